"""What a run does to its own process: signals, stdout and the environment. Each is put back."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout

from harness.deadline import Deadline
from harness.errors import Halt
from harness.runs.services import Services
from harness.sandbox.processes import JOB_VARIABLE

STDOUT, STDERR = 1, 2


@contextmanager
def signals_end(deadline: Deadline, pass_on: bool = False) -> Iterator[None]:
    """Let Ctrl-C, SIGTERM and SIGHUP end the run cleanly, with a report.

    With `pass_on`, the process's own handler then gets the signal too, as a library's host must.
    """
    received = []

    def end_run(number: int, frame: object) -> None:
        received.append(number)
        deadline.end(Halt("interrupted", signal.Signals(number).name, 128 + number))

    before = {}
    if threading.current_thread() is threading.main_thread():  # Only it can handle signals.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            handler = signal.getsignal(number)
            stays_ignored = handler == signal.SIG_IGN and (pass_on or number == signal.SIGHUP)
            if handler is not None and not stays_ignored:  # nohup ignores SIGHUP on purpose.
                before[number] = signal.signal(number, end_run)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if pass_on:
            for signal_number in dict.fromkeys(received):
                signal.raise_signal(signal_number)


def exit_on_signals() -> None:
    """Let SIGTERM and SIGHUP unwind the main thread, so that it can end its runs first."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))


@contextmanager
def stdout_kept_clear() -> Iterator[None]:
    """Send to stderr whatever a tool, or a process that it starts, writes to stdout."""
    if sys.stdout is None or sys.stderr is None:  # The process was started with one closed.
        yield
        return
    sys.stdout.flush()
    original = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if sys.__stdout__:
            sys.__stdout__.flush()
        os.dup2(original, STDOUT)
        os.close(original)


@contextmanager
def owned_by(services: Services) -> Iterator[None]:
    """Give the process to one run: its prints go to the journal, and its children end with it."""
    exported = []

    def export(settings: Mapping[str, str]) -> None:
        for name, value in settings.items():
            if name not in os.environ:
                os.environ[name] = value
                exported.append(name)

    services.export_settings = export
    # What a user's program or tool starts by itself inherits this mark.
    os.environ[JOB_VARIABLE] = services.processes.new_job()
    try:
        with redirect_stdout(services.output):
            yield
    finally:
        for name in (JOB_VARIABLE, *exported):
            os.environ.pop(name, None)
