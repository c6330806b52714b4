"""Questions for a person. Without a terminal nobody is asked, and the answer is no."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.context import Context
from harness.util.text import printable

if TYPE_CHECKING:
    from harness.history import Call
    from harness.logger import Event, Journal
    from harness.runner import Conversation
    from harness.tools import Tool
    from harness.util.deadline import Clock

OBJECTIONS = {
    "no": "the user said no",
    "no_terminal": "it needs approval, and there is no terminal to ask at; --yes would give it",
}


def has_terminal() -> bool:
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


def ask(question: str, choices: tuple[str, ...] = ("yes", "no")) -> str:
    """Anything but a choice or its first letter is a no."""
    print(printable(question), end=" ", file=sys.stderr, flush=True)
    typed = sys.stdin.readline().strip().lower()
    return next((choice for choice in choices if typed in (choice, choice[0])), "no")


class Approver:
    def __init__(self, journal: Journal, clock: Clock, yes: bool) -> None:
        self._journal, self._clock, self.yes = journal, clock, yes
        self._always: set[str] = set()
        self._one_at_a_time = threading.Lock()

    def apply(self, event: Event) -> None:
        if event["type"] == "approval" and event["answer"] == "always":
            self._always.add(event["subject"])

    def objection(self, talk: Conversation, tool: Tool, call: Call) -> str | None:
        """Why a tool call may not run. None if it is approved."""
        return self.objection_to(
            tool.name, call.facts()["about"], lambda: _preview(talk, tool, call)
        )

    def objection_to(self, subject: str, about: str, preview: Callable[[], str]) -> str | None:
        """`always` holds for the same subject, for the rest of this run."""
        with self._one_at_a_time:
            if self.yes:
                answer = "--yes"
            elif subject in self._always:
                answer = "always"
            elif not has_terminal():
                answer = "no_terminal"
            else:
                shown = self._journal.secrets.clean(f"\n{subject} needs approval:\n{preview()}")
                with self._clock.paused():
                    question = "Allow? [y]es, [n]o, [a]lways in this run:"
                    answer = ask(f"{shown.rstrip()}\n{question}", ("yes", "no", "always"))
            self._journal.write("approval", subject=subject, about=about, answer=answer)
        return OBJECTIONS.get(answer)


def _preview(talk: Conversation, tool: Tool, call: Call) -> str:
    arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False, default=str)
    if not hasattr(tool.module, "preview"):
        return arguments
    try:
        return str(tool.invoke("preview", talk.resolved(call), Context(talk, call)))
    except Exception as error:
        return f"{arguments}\n(no preview: {error})"
