"""Let a small model mend code as plain fenced text, in attempts that do not poison each other.

Code does not travel well in a JSON string, and a small model builds on its own damage. So each
attempt is one short request with no tools: the files, the task, and how the check fails. The code
in its reply becomes an ordinary call, which passes the gate like any other.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from harness.errors import ToolError
from harness.model import ScriptedCall
from harness.models import failure
from harness.models.small import splice
from harness.models.small.attempts import WRITERS, write_call
from harness.runner import Conversation
from harness.text import fenced

ROLE = "You are an expert programmer."
FAILS = "The tests fail:"
CODE_ALONE = "Reply with the corrected function in a code block."
REASON_FIRST = (
    "Say in one or two sentences which line is wrong and why. "
    "Then give the corrected function in a code block."
)
IDEA_FIRST = (
    "Say in one sentence what you will change and why. "
    "Then give the changed function in a code block."
)
# A block opens with a word that opens a line of the files, such as `def`.
# A model writes a closing fence and the line breaks after it as one token.
CODE_PATTERN = r"```[a-z]*\n({opening})(`?`?[^`])+```\n?\n?"
MAX_WORDS_CHARS = 400
WORDS_PATTERN = rf"(`?[^`\n]){{20,{MAX_WORDS_CHARS}}}`?\.?\n\n"
MAX_CHARS = 6_000  # of all the files together
FAILURE_CHARS = 350
_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.M | re.S)


@dataclass
class Rewrite:
    """The attempts of one conversation. After a resume, they start from the files as they are."""

    turn: int = 0  # the one in which an attempt is open
    prompt: str = ""
    requests: int = 0
    _files: dict[str, str] = field(default_factory=dict)  # as the model is shown them
    _failure: str = ""  # of those files
    _tools: Sequence[str] = ()

    def begin(
        self, conversation: Conversation, task: str, names: Sequence[str], output: str = ""
    ) -> str | None:
        """Return the next turn's prompt, or None if these files cannot be mended in this way.

        `output` is that of the failing check.
        """
        self._tools = conversation.allowed_tools
        if "read_file" not in self._tools or not set(WRITERS) & set(self._tools):
            return None
        if not any(splice.has_functions(_text_of(conversation, name)) for name in names):
            return None
        self._files, self._failure = _read(conversation, names), output
        if not any(map(splice.has_functions, self._files.values())):
            return None
        parts = []
        for name, text in self._files.items():
            parts.append(f"{name}:\n{fenced(text, PurePosixPath(name).suffix.lstrip('.'))}")
        parts.append(task)
        if output:
            parts.append(f"{FAILS}\n{failure.gist(output, FAILURE_CHARS)}")
        self.turn, self.prompt = conversation.history.turns + 1, "\n\n".join(parts)
        return self.prompt

    def next_request(self) -> tuple[str, str, int]:
        """Its text, the pattern of its reply, and its sample. No two requests are the same.

        With code alone and with a reason first, a model mends different bugs. After those two, it
        is sampled, since at temperature 0 it would repeat itself.
        """
        self.requests += 1
        # Left free, it quotes the wrong line in a block, and takes that for the end of its reply.
        words = re.findall(r"^(?:\w+|@)", "\n".join(self._files.values()), re.M | re.A)
        code = CODE_PATTERN.format(opening="|".join(sorted(set(words))))
        if not self._failure:
            return f"{self.prompt}\n\n{IDEA_FIRST}", WORDS_PATTERN + code, self.requests - 1
        sample = max(0, self.requests - 2)
        if self.requests % 2:
            return f"{self.prompt}\n\n{CODE_ALONE}", code, sample
        return f"{self.prompt}\n\n{REASON_FIRST}", WORDS_PATTERN + code, sample

    def call_for(self, reply: str) -> ScriptedCall | None:
        """The call that writes a reply's code. A model may quote the old code before the new."""
        for code in reversed(_FENCED.findall(reply)):
            shared = {name: splice.shared_names(old, code) for name, old in self._files.items()}
            name = max(shared, key=lambda name: len(shared[name]))
            new = splice.spliced(self._files[name], code, wanted=self.prompt)
            if new != self._files[name]:
                return write_call(self._tools, name, self._files[name], new)
        return None


def _read(conversation: Conversation, names: Sequence[str]) -> dict[str, str]:
    """The files that fit, each read through the gate.

    One counts only if that gives its very text: not a page of it, and with no key struck out.
    """
    files, room = {}, MAX_CHARS
    for name in names:
        text = _text_of(conversation, name)
        if not text or len(text) > room:
            break
        if conversation.call_tool("read_file", {"path": name})[:2] == ("ok", text):
            files[name] = text
            room -= len(text)
    return files


def _text_of(conversation: Conversation, name: str) -> str:
    """The start of a file that may be written, which shows whether it is short enough."""
    try:
        with conversation.workspace.resolve(name, write=True).open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARS + 1)
    except (ToolError, OSError, UnicodeError):
        return ""
