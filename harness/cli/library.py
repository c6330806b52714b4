"""`run` for a caller in Python. The process is the caller's, so nothing of it is taken over."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from harness.approval import BY_FUNCTION, BY_NOBODY, Answer, Person, Question
from harness.cli import trust
from harness.cli.terminal import person_for
from harness.errors import InputError
from harness.runs.handle import RunHandle
from harness.runs.options import Options
from harness.runs.services import Services


class Function(Person):
    """The caller's `approve`. Like `--yes`, it widens no sandbox and answers no open question."""

    is_present = True

    def __init__(self, approve: Callable[[Question], bool]) -> None:
        self._approve = approve

    def ask(self, question: Question) -> Answer:
        if not question.subject or question.needs_person:
            return Answer(BY_NOBODY)
        answer = self._approve(question)
        if not isinstance(answer, bool):  # The text "no" is true, and so is a coroutine.
            raise InputError(f"`approve` must return True or False, and returned {answer!r:.60}")
        return Answer(BY_FUNCTION if answer else "no")


def start(options: Options, yes: bool, approve: Callable[[Question], bool] | None) -> RunHandle:
    if (options.file is None) == (options.prompt is None) or options.prompt == "":
        raise InputError("give either a task's file, or its text as `prompt`")
    if not all(isinstance(check, str) and check.strip() for check in options.checks):
        raise InputError('each `check` must be a text, like an item of "Done means"')
    if approve is not None and (yes or not callable(approve)):
        raise InputError("`approve` must be a function, and cannot be given with `yes`")
    trust.ask_if_needed(options.config, options.file)
    person = Function(approve) if approve else person_for(yes)
    return RunHandle(options, dict(os.environ), person, _with_its_own_print)


@contextmanager
def _with_its_own_print(services: Services) -> Iterator[None]:
    """A program's output is its answer. So it gets a `print` that leaves `sys.stdout` alone."""
    hosts_stdout = sys.stdout

    def program_print(*values: object, file: TextIO | None = None, **options: Any) -> None:
        stream = file or sys.stdout  # The program may have redirected it for a while.
        print(*values, file=services.output if stream is hosts_stdout else stream, **options)

    services.program_print = program_print
    yield
