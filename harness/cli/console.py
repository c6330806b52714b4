"""Show a run's events as they happen. The console is an observer of the journal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from harness.cli.footer import Footer
from harness.cli.live_text import LiveText
from harness.cli.status_line import StatusLine, minutes_and_seconds
from harness.events import Event
from harness.report import describe, is_failed_command
from harness.text import one_line, printable

if TYPE_CHECKING:  # `log` uses the console too, and should not wait for this import.
    from harness.runs.services import Services

RED = 31
GREEN = 32
YELLOW = 33
FAINT = 2
BAR_WIDTH = 20
LINES_IN_A_LOG = 4  # for each counted job
REFRESH_SECONDS = 0.05
# After one of these events the job that was counting may be over, even if it did not finish.
ENDS_THE_BAR = ("tool_result", "run_finished", "run_resumed")


class Console:
    """Lines go to `progress`, stderr by default, and what a program prints to `program_output`.

    At a terminal, a footer below the lines shows what is under way: the replies as they are
    written, a bar for `count` events, and the status line. It is erased before each new line, and
    leaves nothing behind. A log or a pipe gets plain lines alone.
    """

    def __init__(
        self, progress: TextIO | None = None, program_output: TextIO | None = None
    ) -> None:
        self._progress = progress or sys.stderr
        self._output = program_output or self._progress
        self._jobs: dict[str, _Job] = {}  # the unfinished ones, by title
        self._bar = ""
        self._footer = Footer(self._progress)
        self._replies: LiveText | None = None
        self._status: StatusLine | None = None
        self._pauses = 0
        self._held: list[tuple[str, TextIO]] = []  # the lines that came during a pause
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        with self._lock, suppress(OSError):  # A closed pipe or terminal must not end the run.
            if self._status:
                self._status.apply(event)
            if event["type"] in ENDS_THE_BAR:
                self._bar = ""

            if event["type"] == "count":
                self._count(event)
            elif event["type"] == "output":
                self._print(printable(event["text"]), self._output)
            elif line := describe(event):
                self._print(self._painted(line, _colour(event)), self._progress)

            if event["type"] == "run_finished":  # A question may be left open for good.
                self._print_held_lines()
            if not self._status:  # Nothing else redraws it.
                self.refresh()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the screen to a question: erase the footer, and hold new lines back meanwhile."""
        with self._lock:
            self._pauses += 1
            self.refresh()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._print_held_lines()
                self.refresh()

    @contextmanager
    def watching(self, services: "Services") -> Iterator[None]:
        """At a terminal, show this run's replies as they are written, and its status line."""
        if not self._is_terminal():
            yield
            return
        self._replies = LiveText(services.secrets, services.budget.used)
        self._status = StatusLine(services.budget.used, services.deadline.clock)
        services.show_text = self._replies.add
        is_over = threading.Event()

        def keep_fresh() -> None:
            while not is_over.wait(REFRESH_SECONDS):
                self.refresh()

        threading.Thread(target=keep_fresh, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            with self._lock:
                self._replies = self._status = None
                self._bar = ""
                self.refresh()

    def refresh(self) -> None:
        """Bring the footer up to date."""
        with self._lock, suppress(OSError):
            if self._footer.is_in_background():
                return
            if self._pauses:
                self._footer.draw([])
                return
            lines = []
            if self._replies:
                lines += self._replies.lines(*self._footer.room())
            if self._bar:
                lines.append(self._bar)
            if self._status and self._status.is_busy:
                lines.append(self._painted(self._status.text(), FAINT))
            self._footer.draw(lines)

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
        self._held.append((line, stream))
        if not self._pauses:
            self._print_held_lines()

    def _print_held_lines(self) -> None:
        held, self._held = self._held, []
        with suppress(OSError):
            self._footer.draw([])
            for line, stream in held:
                print(line, file=stream, flush=True)

    def _painted(self, text: str, colour: int | None) -> str:
        if colour is None or os.environ.get("NO_COLOR") or not self._is_terminal():
            return text
        return f"\033[{colour}m{text}\033[0m"

    def _is_terminal(self) -> bool:
        """Does the stream understand escape codes?"""
        if self._progress is None:  # The process was started without stderr.
            return False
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
    times = minutes_and_seconds(seconds)
    if job.done_at_start < done < total:
        seconds_each = seconds / (done - job.done_at_start)
        times += f", {minutes_and_seconds(seconds_each * (total - done))} left"
    title = one_line(": ".join(filter(None, [event["title"], event.get("note")])))
    return f"{percent:3}% |{bar:{BAR_WIDTH}}| {done}/{total} {title} [{times}]"


def _colour(event: Event) -> int | None:
    if event["type"] == "run_finished":
        return {"done": GREEN, "waiting": YELLOW}.get(event["outcome"], RED)
    if event["type"] == "tool_result" and (event["status"] != "ok" or is_failed_command(event)):
        return YELLOW
    if event["type"] in ("warning", "model_error", "stuck"):
        return YELLOW
    return None
