"""A person at a terminal."""

import os
import sys
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TextIO

from harness.approval import BY_NOBODY, AlwaysYes, Answer, Nobody, Person, Question
from harness.cli.console import Console, is_in_background
from harness.text import one_line

Pause = Callable[[], AbstractContextManager[object]]  # keeps the console off the screen


class Terminal(Person):
    is_present = True
    can_grant = True

    def __init__(self, paused: Pause = nullcontext) -> None:
        self._paused = paused

    def ask(self, question: Question) -> Answer:
        with self._paused():
            return self._ask_until_clear(question)

    def _ask_until_clear(self, question: Question) -> Answer:
        """A choice can be given by its first letter."""
        prompt = f"\n{question.text}{_choices(question)}"
        while True:
            # Whatever was typed before the question appeared cannot be an answer to it.
            forget_typing()
            console_for(sys.stderr).write_diff(prompt)
            typed = _read_line()
            if not typed:  # Ctrl-D, or the terminal is gone.
                return Answer("no" if question.choices else BY_NOBODY)
            if answer := question.read(typed):
                return answer
            prompt = f"That was not understood.{_choices(question)}"


class YesAtTerminal(Terminal):
    """`--yes` approves, and whoever is at the terminal still answers what it does not."""

    is_present = False  # for approvals
    approves_all = True

    def ask(self, question: Question) -> Answer:
        answer = AlwaysYes().ask(question)
        return super().ask(question) if answer.choice == BY_NOBODY else answer


def _choices(question: Question) -> str:
    if not question.choices:
        return "\nYour answer: "
    if "always" in question.choices:
        scope = f"for `{one_line(question.scope, 60)}`" if question.scope else "in this run"
        return f" [y]es, [n]o (a reason may follow), [a]lways {scope}: "
    return " [y]es, [n]o: "


def _read_line() -> str:
    """Read past Python's buffer, in which a line that was typed early could otherwise lie."""
    try:
        return os.read(sys.stdin.fileno(), 65_536).decode(errors="replace")
    except OSError:
        return ""


def person_for(yes: bool, paused: Pause = nullcontext) -> Person:
    """Who answers questions: `--yes`, the terminal, or nobody if there is no terminal."""
    if sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty():
        return YesAtTerminal(paused) if yes else Terminal(paused)
    return AlwaysYes() if yes else Nobody()


def forget_typing() -> None:
    """Throw away what was typed and not read. In the background, that is meant for the shell."""
    if sys.stdin is not None and not is_in_background(sys.stdin):
        with suppress(termios.error, OSError, ValueError):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def console_for(stream: TextIO, program_output: TextIO | None = None) -> Console:
    """Only a terminal that understands escape codes is worth the time that importing rich takes."""
    if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        return Console(stream, program_output)
    from harness.cli.screen import Screen

    return Screen(stream, program_output)
