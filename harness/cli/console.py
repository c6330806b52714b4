"""Show a run's events as they happen. The console is an observer of the journal."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from harness.util.event_lines import describe
from harness.util.events import Event
from harness.util.text import printable

RED, GREEN, YELLOW = 31, 32, 33


class Console:
    """Lines go to `progress`, stderr by default, and what a program prints to `program_output`."""

    def __init__(
        self, progress: TextIO | None = None, program_output: TextIO | None = None
    ) -> None:
        self._progress = progress or sys.stderr
        self._output = program_output or self._progress

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # A closed pipe or terminal must not end the run.
            if event["type"] == "output":
                print(printable(event["text"]), file=self._output, flush=True)
                return
            line = describe(event)
            if line:
                print(self._painted(line, _colour(event)), file=self._progress, flush=True)

    def _painted(self, text: str, colour: int | None) -> str:
        is_unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        if colour is None or is_unwanted or not self._progress.isatty():
            return text
        return f"\033[{colour}m{text}\033[0m"


def _colour(event: Event) -> int | None:
    if event["type"] == "run_finished":
        return GREEN if event["outcome"] == "done" else RED
    if event["type"] == "tool_result" and event["status"] != "ok":
        return YELLOW
    if event["type"] in ("warning", "model_error", "stuck"):
        return YELLOW
    return None
