"""Show a run's events as they happen. The console is an observer of the journal."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

from harness.util.event_lines import describe
from harness.util.events import Event
from harness.util.text import one_line, printable

RED = 31
GREEN = 32
YELLOW = 33
ERASE_LINE = "\r\033[K"
WRAPPING_OFF = "\033[?7l"
WRAPPING_ON = "\033[?7h"
BAR_WIDTH = 20
LINES_IN_A_LOG = 4  # for each counted job
# After one of these events the job that was counting may be over, even if it did not finish.
ENDS_THE_BAR = ("tool_result", "run_finished", "run_resumed")


class Console:
    """Lines go to `progress`, stderr by default, and what a program prints to `program_output`.

    At a terminal, `count` events are drawn as a bar on the last line. The bar is erased before
    each other line and drawn again below it. In a log or a pipe, they become a few plain lines.
    """

    def __init__(
        self, progress: TextIO | None = None, program_output: TextIO | None = None
    ) -> None:
        self._progress = progress or sys.stderr
        self._output = program_output or self._progress
        self._jobs: dict[str, _Job] = {}  # the unfinished ones, by title
        self._bar = ""  # what belongs on the last line
        self._bar_on_screen = ""  # what is there now
        self._calls_awaiting_approval: set[tuple[str, str]] = set()

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # A closed pipe or terminal must not end the run.
            self._follow_approvals(event)
            if event["type"] in ENDS_THE_BAR:
                self._bar = ""

            if event["type"] == "count":
                self._count(event)
            elif event["type"] == "output":
                self._print(printable(event["text"]), self._output)
            elif line := describe(event):
                self._print(self._painted(line, _colour(event)), self._progress)

            if self._calls_awaiting_approval:  # The question needs the last line.
                self._draw("")
            else:
                self._draw(self._bar)

    def _follow_approvals(self, event: Event) -> None:
        """Note each call from when the gate decides to ask until it starts or is turned down."""
        if event["type"] == "tool_call" and event["action"] == "ask":
            self._calls_awaiting_approval.add((event["conversation"], event["id"]))
        elif event["type"] in ("tool_started", "tool_result"):
            self._calls_awaiting_approval.discard((event["conversation"], event["id"]))
        elif event["type"] == "run_resumed":
            self._calls_awaiting_approval.clear()

    def _count(self, event: Event) -> None:
        title, done, total = event["title"], event["done"], event["total"]
        job = self._jobs.get(title)
        if job is None or done == 0 or done < job.done:  # The job is new, or has started again.
            job = _Job(started_at=event["elapsed"], done_at_start=done)
            self._jobs[title] = job
        line = _count_line(event, job)

        if done >= total:
            del self._jobs[title]
            self._bar = ""
            self._print(line, self._progress)
        elif self._is_terminal():
            self._bar = line
        elif done * LINES_IN_A_LOG // total > job.done * LINES_IN_A_LOG // total:
            self._print(line, self._progress)  # Another quarter of the job is done.
        job.done = done

    def _print(self, line: str, stream: TextIO) -> None:
        self._draw("")
        print(line, file=stream, flush=True)

    def _draw(self, bar: str) -> None:
        """Replace the bar on the screen. An empty text erases it."""
        if bar == self._bar_on_screen:
            return
        self._bar_on_screen = bar
        codes = ERASE_LINE
        if bar:  # Keep the bar on one line, since only the last line can be erased.
            codes += WRAPPING_OFF + bar + WRAPPING_ON
        print(codes, end="", file=self._progress, flush=True)

    def _painted(self, text: str, colour: int | None) -> str:
        if colour is None or os.environ.get("NO_COLOR") or not self._is_terminal():
            return text
        return f"\033[{colour}m{text}\033[0m"

    def _is_terminal(self) -> bool:
        """Does the stream understand escape codes?"""
        return self._progress.isatty() and os.environ.get("TERM") != "dumb"


@dataclass
class _Job:
    """What the console remembers between the `count` events of one title."""

    started_at: float
    done_at_start: int
    done: int = 0


def _count_line(event: Event, job: _Job) -> str:
    """Return a line such as ` 25% |#####     | 3/12 files [00:10, 00:30 left]`."""
    done, total = event["done"], event["total"]
    percent = 100
    if done < total and total > 0:
        percent = int(100 * done / total)
    bar = "#" * (BAR_WIDTH * percent // 100)

    seconds = event["elapsed"] - job.started_at
    times = _minutes_and_seconds(seconds)
    if job.done_at_start < done < total:
        seconds_each = seconds / (done - job.done_at_start)
        times += f", {_minutes_and_seconds(seconds_each * (total - done))} left"
    return f"{percent:3}% |{bar:{BAR_WIDTH}}| {done}/{total} {one_line(event['title'])} [{times}]"


def _minutes_and_seconds(duration: float) -> str:
    minutes, seconds = divmod(round(duration), 60)
    return f"{minutes:02}:{seconds:02}"


def _colour(event: Event) -> int | None:
    if event["type"] == "run_finished":
        return GREEN if event["outcome"] == "done" else RED
    if event["type"] == "tool_result" and event["status"] != "ok":
        return YELLOW
    if event["type"] in ("warning", "model_error", "stuck"):
        return YELLOW
    return None
