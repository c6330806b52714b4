"""What a model really said, where the journal holds a mark in place of a key.

Redaction protects what leaves the run, and must never change what the run does. A password can be
an ordinary word, as in `POSTGRES_PASSWORD=postgres`, which a model has every reason to write. So
its calls and answers are kept here as they were made, in memory alone.
"""

import json
from collections.abc import Callable
from typing import Any

from harness.events import Event
from harness.files.secrets import MARK, Secrets
from harness.formats.arguments import Arguments
from harness.tools import Call

WRITES_THE_MARK = (
    f"{MARK} stands for a secret that was hidden from you, and this call would put the mark in its"
    " place, so it did not run; change only the text around the mark, as edit_file can"
)


class Unredacted:
    def __init__(self, secrets: Secrets, is_read_only: Callable[[str], bool]) -> None:
        self._secrets = secrets
        self._is_read_only = is_read_only
        self._replies: dict[str, dict[str, Any]] = {}  # the latest of each conversation

    def resume(self, past: list[Event]) -> None:
        """A mark that the model saw before the run was interrupted may stand for a key too."""
        if self._secrets.keys and MARK in json.dumps(past):
            self._secrets.has_redacted = True

    def keep(self, conversation: str, fields: dict[str, Any]) -> None:
        """Keep a reply, and note in its `fields` each call that would write the mark somewhere."""
        message = fields["message"] or {}
        self._replies[conversation] = message
        for call in message.get("tool_calls", []):
            problem = self.problem_with(call["function"]["name"], call["function"]["arguments"])
            if problem:
                fields["broken"][call["id"]] = problem

    def problem_with(self, tool: str, arguments: str) -> str | None:
        if self._secrets.has_redacted and MARK in arguments and not self._is_read_only(tool):
            return WRITES_THE_MARK
        return None

    def arguments(self, conversation: str, call: Call) -> Arguments:
        for made in self._replies.get(conversation, {}).get("tool_calls", []):
            if made["id"] == call.id:
                return json.loads(made["function"]["arguments"])
        return call.arguments

    def answer(self, conversation: str, recorded: str) -> str:
        said = self._replies.get(conversation, {}).get("content")
        if said and MARK in recorded and self._secrets.redact(said) == recorded:
            return said
        return recorded
