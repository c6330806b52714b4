"""The "Done means" lines that code can check."""

import operator
import re
from dataclasses import dataclass

_MUST = r" +(?:must |should )?"
_FILE = r'(?:(?:the )?file )?\**(?P<subject>`[^`]+`|"[^"]+"|[^\s`"*]+)\**(?: file)?' + _MUST
_COMMAND = r"(?:(?:the )?command )?(?P<subject>`[^`]+`|``.+``)" + _MUST
_QUOTED = r"""(?P<value>"[^"]+"|“[^“”]+”|'[^']+'|‘[^‘’]+’|`[^`]+`|「[^「」]+」)"""
_IS = r"(?:is|be|has|have|contains?) +"
_WORDS = r" +(?P<value>\d{1,3}(?:,\d{3})+|\d+) +words?(?: long)?"
_FORMS = {
    "passes": _COMMAND + r"(?:pass(?:es)?|succeeds?)",
    "exists": _FILE + r"exists?",
    "contains": _FILE + r"contains? +" + _QUOTED,
    "under": _FILE + _IS + r"(?:under|less than|fewer than)" + _WORDS,
    "at most": _FILE + _IS + r"(?:at most|no more than)" + _WORDS,
    "at least": _FILE + _IS + r"at least" + _WORDS,
}
WORD_LIMITS = {"under": operator.lt, "at most": operator.le, "at least": operator.ge}
# Chinese and Japanese have no spaces, so each character counts as a word, as in word processors.
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"


@dataclass(frozen=True)
class Criterion:
    text: str
    kind: str = "judged"  # or a key of _FORMS
    subject: str = ""  # the file or the command
    value: str = ""

    @property
    def method(self) -> str:
        if self.kind == "judged":
            return "model-judged"
        return "code: runs the command" if self.kind == "passes" else f"code: reads {self.subject}"


def parse_criterion(text: str) -> Criterion:
    sentence = re.sub(r"^\*\*([^*]+)\*\*$", r"\1", text.strip()).rstrip(".;。 ")
    for kind, form in _FORMS.items():
        if found := re.fullmatch(form, sentence, re.IGNORECASE):
            value = found.groupdict().get("value", "")
            value = value[1:-1] if kind == "contains" else value.replace(",", "")
            subject = found["subject"].strip("`" if kind == "passes" else "`\"'“”").strip()
            return Criterion(text, kind, subject, value)
    return Criterion(text)


def count_words(text: str) -> int:
    """Marks that stand alone, such as Markdown's `#` and `-`, are not words."""
    pieces = re.findall(f"[{_CJK}]|[^\\s{_CJK}]+", text)
    return sum(any(character.isalnum() for character in piece) for piece in pieces)
