"""The "Done means" lines that code can check."""

import re
import shutil

from harness.shell_words import commands_in
from harness.task import OF_THE_ANSWER, Criterion

NOT_FOUND = 127  # a shell's exit code
# These are the pieces of the sentences in _FORMS.
_MUST = r" +(?:must |should )?"
# A file's name may be bare, quoted or bold, with the word "file" before or after it.
_PLACEHOLDER = r"\{\{[\w -]+\}\}"
_NAME = rf'`[^`]+`|"[^"]+"|(?:{_PLACEHOLDER}|[^\s`"*])++'
_FILE = rf"(?:(?:the )?file )?\**(?P<subject>{_NAME})\**(?: file)?" + _MUST
# A command is always in backticks.
_COMMAND = r"(?:(?:the )?command )?(?P<subject>`[^`]+`|``.+``)" + _MUST
# A text may be in any kind of quotation marks.
_QUOTED = r"""(?P<value>"[^"]+"|“[^“”]+”|'[^']+'|‘[^‘’]+’|`[^`]+`|「[^「」]+」)"""
_IS = r"(?:is|be|has|have|contains?) +"
# A length is written like "300 words" or "1,000 words long".
_WORDS = r" +(?P<value>\d{1,3}(?:,\d{3})+|\d+|\{\{[\w -]+\}\}) +words?(?: long)?"
_ANSWER = r"the (?:final )?answer" + _MUST
_TEXT = rf"(?:{_QUOTED}|(?P<bare>{_PLACEHOLDER}))"
_FORMS = {
    "answer is": _ANSWER + r"(?:is|be) +" + _TEXT,
    "answer contains": _ANSWER + r"contains? +" + _TEXT,
    "passes": _COMMAND + r"(?:pass(?:es)?|succeeds?)",
    "exists": _FILE + r"exists?",
    "written": _FILE + r"(?:was|be|has been) written(?: (?:by|in) this run)?",
    "contains": _FILE + r"contains? +" + _QUOTED,
    "under": _FILE + _IS + r"(?:under|less than|fewer than)" + _WORDS,
    "at most": _FILE + _IS + r"(?:at most|no more than)" + _WORDS,
    "at least": _FILE + _IS + r"at least" + _WORDS,
}
_ALL_BOLD = re.compile(r"^\*\*([^*]+)\*\*$")

# A sentence that only a run can show to be true, such as "all tests pass" or "`make` exits with 0".
_CLAIMS_A_RUN = re.compile(
    r"(?:^|[,;] | and )(?:[\w-]+ ){0,3}"
    r"(?:`.+`|(?:py|\S*/)?tests?(?:[_/]\S+)?(?: (?:in|of|for) \S+)?"
    r"|suite|lint\w*|ruff|mypy|build|make|CI)"
    r"(?: (?:must|should|still|all|now|is|are|command))* "
    r"(?:pass(?:es|ing)?|succeeds?|green|exits?|runs? (?:cleanly|without))"
    r"(?:$|[,;]| (?:\d|\(|(?:with|without|on|in|and|again|cleanly|errors?)\b))",
    re.IGNORECASE,
)
_STARTS_LIKE_A_COMMAND = re.compile(r"[a-z][a-z\d_.+-]*|\S*/\S+|[A-Z_]+=\S*")
_SHELL_SYNTAX = re.compile(r"^\.?/|^\w+=| --?[A-Za-z]| && | \|\|? ")
_QUOTATION = re.compile(r"""(["']).*?\1""")
# A sentence has one of these, and a command line seldom does.
_WORDS_OF_PROSE = {
    *("the", "a", "an", "is", "are", "was", "were", "be", "has", "have", "does", "do", "it", "its"),
    *("no", "not", "of", "to", "in", "on", "for", "with", "by", "and", "or", "that", "sure"),
    *("must", "should", "each", "every"),
}


def method_of(criterion: Criterion) -> str:
    """How a criterion is checked, in words."""
    if criterion.kind == "judged":
        return "model-judged"
    if criterion.kind == "passes":
        return "code: runs the command"
    if criterion.kind in OF_THE_ANSWER:
        return "code: reads the answer"
    if criterion.kind == "written":
        return f"code: sees whether this run writes {criterion.subject}"
    return f"code: reads {criterion.subject}"


def parse_criterion(text: str) -> Criterion:
    """Read one line. If it has none of the known forms, a model will judge it."""
    sentence = _ALL_BOLD.sub(r"\1", text.strip()).rstrip(".;。 ")
    for kind, form in _FORMS.items():
        found = re.fullmatch(form, sentence, re.IGNORECASE)
        if not found:
            continue
        if kind == "passes":
            return Criterion(text, kind, found["subject"].strip("`").strip())
        if kind in OF_THE_ANSWER:
            return Criterion(text, kind, value=found["bare"] or found["value"][1:-1])
        file = found["subject"].strip("`\"'“”").strip()
        if kind in ("exists", "written"):
            return Criterion(text, kind, file)
        if kind == "contains":
            unquoted = found["value"][1:-1]
            return Criterion(text, kind, file, unquoted)
        return Criterion(text, kind, file, found["value"].replace(",", ""))
    return Criterion(text)


def needs_a_run(text: str) -> bool:
    """Is this a command line, or a claim that one passes? A model could only guess at either."""
    sentence = text.strip().strip("*").rstrip(".") or text
    if _CLAIMS_A_RUN.search(sentence) or re.fullmatch(r"(?i)(run:? )?`[^`]+`", sentence):
        return True
    program, *words = _QUOTATION.sub("_", sentence.removeprefix("$ ")).split() or [""]
    if not _STARTS_LIKE_A_COMMAND.fullmatch(program):
        return False
    is_installed, has_syntax = shutil.which(program), _SHELL_SYNTAX.search(sentence)
    if _WORDS_OF_PROSE.intersection(words):
        return bool(is_installed and has_syntax)
    is_subcommand = words[:1] in (["test"], ["run"], ["build"], ["check"], ["lint"])
    return bool(is_installed or has_syntax or is_subcommand)


def missing_program(command: str, exit_code: int | None, output: str) -> str | None:
    """The program, named in a command without a folder, that the shell could not find."""
    if exit_code != NOT_FOUND:
        return None
    for words in commands_in(command):
        if words and re.search(rf"(^|\s){re.escape(words[0])}: (command )?not found", output):
            return words[0]
    return None
