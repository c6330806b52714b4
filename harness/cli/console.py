"""Show a run's events as plain lines, for a pipe or a log. A terminal gets screen.py's console."""

import os
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from harness.events import Event
from harness.report import describe
from harness.runs.journals import words_beside_calls
from harness.text import clip, one_line, printable

if TYPE_CHECKING:  # `log` uses the console too, and should not wait for this import.
    from harness.runs.services import Services

BAR_WIDTH = 20
LINES_IN_A_LOG = 4  # for each counted job
LAST_LINES = 5  # of a command's output
MAX_PROMPT_CHARS = 600


class Console:
    """Lines go to `progress`, stderr by default, and what a program prints to `program_output`."""

    def __init__(
        self, progress: TextIO | None = None, program_output: TextIO | None = None
    ) -> None:
        self._progress = progress or sys.stderr
        self._output = program_output or self._progress
        self._jobs: dict[str, _Job] = {}  # the unfinished ones, by title
        self._commands: dict[str, str] = {}  # those that have not started, by their call's id
        self._running: dict[str, str] = {}
        self._pauses = 0
        self._held: list[Event] = []  # what came during a pause
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._held.append(event)
            if not self._pauses or event["type"] == "run_finished":  # A question may stay open.
                self._show_held()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the screen to a question, and hold new lines back meanwhile."""
        with self._lock:
            self._pauses += 1
            self.refresh()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._show_held()

    def _show_held(self) -> None:
        held, self._held = self._held, []
        with suppress(OSError):  # A closed pipe or terminal must not end the run.
            for event in held:
                self.show(event)
        self.refresh()

    def show(self, event: Event) -> None:
        if event["type"] == "tool_result":
            self._running.pop(event["id"], None)
        while self._running and event["type"] in ("run_finished", "run_resumed"):
            self.write(f"cut short: {self._running.popitem()[1]}")
        match event["type"]:
            case "count":
                self._count(event)
            case "output":
                self.write_output(printable(event["text"]))
            case "tool_call" if event["tool"] == "run_shell":
                self._commands[event["id"]] = event["about"]
            case "tool_started" if event["id"] in self._commands:
                self._running[event["id"]] = self._commands.pop(event["id"])
                self.name_command(self._running[event["id"]])
            case "tool_result" if event["tool"] == "run_shell" and event["status"] == "ok":
                ending, _, output = event["content"].partition("\n")
                self.write(describe(event | {"content": ending}), event)
                for line in last_lines(output):
                    self.write(line)
            case _:
                if words := words_beside_calls(event):
                    speaker = "model" if event["conversation"] == "main" else event["conversation"]
                    self.write_answer(f"{speaker}: {words}")
                self.write(describe(event), event)
                if event["type"] == "run_started" and event.get("prompt"):
                    self.write(f"you said: {printable(clip(event['prompt'], MAX_PROMPT_CHARS))}")

    def _count(self, event: Event) -> None:
        title, done, total = event["title"], event["done"], event["total"]
        job = self._jobs.get(title)
        if job is None or done == 0 or done < job.done:  # The job is new, or has started again.
            job = _Job(started_at=event["elapsed"], done_at_start=done)
            self._jobs[title] = job
        if done >= total:
            del self._jobs[title]
            self.write(_count_line(event, job), event)
        else:
            is_news = done * LINES_IN_A_LOG // total > job.done * LINES_IN_A_LOG // total
            self.show_bar(_count_line(event, job), is_news)
        job.done = done

    # A terminal does more in each of these.

    def write(self, line: str, event: Event | None = None) -> None:
        if line:
            print(line, file=self._progress, flush=True)

    def write_output(self, text: str) -> None:
        print(text, file=self._output, flush=True)

    def write_answer(self, markdown: str) -> None:
        self.write(printable(markdown))

    def write_diff(self, text: str) -> None:
        """Write a text that may hold a diff, and leave the cursor at its end."""
        print(printable(text), end="", file=self._progress, flush=True)

    def name_command(self, command: str) -> None:
        self.write(f"running: {command}")

    def show_bar(self, line: str, is_news: bool) -> None:
        if is_news:
            self.write(line)

    def watching(self, services: "Services") -> AbstractContextManager[None]:
        """Show what this run has under way, for as long as the block lasts."""
        return nullcontext()

    def refresh(self) -> None:
        """Bring up to date what is shown as under way."""


def is_in_background(terminal: TextIO) -> bool:
    with suppress(OSError, ValueError):
        return os.tcgetpgrp(terminal.fileno()) not in (0, os.getpgrp())
    return False


def last_lines(output: str) -> list[str]:
    """The end of a command's output. Of a line that was redrawn, only its last form counts."""
    lines = [line.rstrip().rpartition("\r")[2] for line in output.rstrip().split("\n")]
    ending = "\n".join(printable(line[:200]) for line in lines[-LAST_LINES:])
    return textwrap.indent(ending, "  | ", lambda line: True).splitlines()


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
    times = minutes_and_seconds(seconds)
    if job.done_at_start < done < total:
        seconds_each = seconds / (done - job.done_at_start)
        times += f", {minutes_and_seconds(seconds_each * (total - done))} left"
    title = one_line(": ".join(filter(None, [event["title"], event.get("note")])))
    return f"{percent:3}% |{bar:{BAR_WIDTH}}| {done}/{total} {title} [{times}]"


def calls_in_words(model_calls: int, tool_calls: int) -> str:
    return f"{_counted(model_calls, 'model call')}, {_counted(tool_calls, 'tool call')}"


def _counted(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number} {thing}s"


def minutes_and_seconds(duration: float) -> str:
    minutes, seconds = divmod(round(duration), 60)
    return f"{minutes:02}:{seconds:02}"
