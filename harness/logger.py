"""The journal: a run's only record, with one JSON event on each line.

All state, such as the messages and the spend, is built by applying the events in order. This is
called a fold. To resume a run is to apply its old events again, and then to append new ones:

    past = read(path)
    drop_torn_line(path)
    journal = Journal(path, clock=Clock(past[-1]["elapsed"]))
    run = Run(journal, ...)
    journal.restore(past)

From `journal.begin` on, all is then as for a new run.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.deadline import Clock
from harness.errors import EXIT_CODES, Ending, Halt, InputError, why_not_written
from harness.events import FORMAT, Event, decode, encode

FILE_NAME = "journal.jsonl"


class Journal:
    def __init__(
        self,
        path: Path,
        redact: Callable[[Any], Any] = lambda value: value,
        clock: Clock | None = None,
    ) -> None:
        self.redact = redact  # takes the API keys out of a text, a list or a dict
        self.clock = clock or Clock()
        self.events: list[Event] = []
        # The `apply` of each piece of state: the histories, the budget and the approvals.
        self.folds: list[Callable[[Event], None]] = []
        self.failure: Halt | None = None  # why it can no longer be written
        self._observers: list[Callable[[Event], None]] = []
        self._unseen: deque[Event] = deque()  # by the observers
        self._delivering = threading.Lock()
        self._file = path.open("ab", buffering=0)
        self._lock = threading.RLock()
        self._open_transactions = 0

    def subscribe(self, observer: Callable[[Event], None]) -> None:
        """Pass each new event to `observer`, such as the console, in order and outside the lock."""
        self._observers.append(observer)

    def restore(self, past: list[Event]) -> None:
        """Resume: apply the events that `read` found. No observer sees them, and nothing reruns."""
        assert self.folds, "make the Run first, since its state is what the events are applied to"
        for event in past:
            self.apply(event)

    def begin(self, **settings: Any) -> None:
        """Write this process's first event, with the settings that are in force now.

        The report reads `run` (its name), `model`, and the limits under `config["budget"]`.
        """
        self.write("run_resumed" if self.events else "run_started", format=FORMAT, **settings)

    def finish(self, ending: Ending, **fields: Any) -> None:
        """Write the last event. A thread that outlives the run can write no more."""
        ending = ending._replace(exit_code=ending.exit_code or EXIT_CODES[ending.outcome])
        with self.transaction():
            self.write("run_finished", **ending._asdict(), **fields)
            self.close()

    def write(self, type: str, **fields: Any) -> Event:
        """Store an event and then apply it. Callers write the event before its effect happens.

        Keys are redacted here, so they reach no model, console or report, which all read events.
        """
        with self.transaction():
            if self._file.closed:  # Stop a thread that outlived its run, before its next effect.
                raise self.failure or Halt("interrupted", "the run has ended")
            event = self._event(type, fields)
            with self._ending_the_run_on_failure():
                line = encode(event)
                while line:  # A disk that is nearly full may take only a part.
                    line = line[self._file.write(line) :]
            self.apply(event)
            self._unseen.append(event)
        return event

    def _event(self, type: str, fields: dict[str, Any]) -> Event:
        stamp = {"time": round(time.time(), 3), "elapsed": round(self.clock.elapsed(), 3)}
        return {"type": type, **stamp, **self.redact(fields)}

    def tell(self, type: str, **fields: Any) -> None:
        """Show the observers a last event that the disk has no room for."""
        self.events.append(self._event(type, fields))
        self._unseen.append(self.events[-1])

    def sync(self) -> None:
        """Force the events onto the disk. That is slow, so do it only before a lasting effect."""
        with self._lock:
            if not self._file.closed:
                with self._ending_the_run_on_failure():
                    os.fsync(self._file.fileno())

    @contextmanager
    def _ending_the_run_on_failure(self) -> Iterator[None]:
        """Nothing may happen unrecorded. So a full disk ends the run, which `resume` can finish."""
        try:
            yield
        except OSError as error:
            self._file.close()
            self.failure = Halt("error", f"the journal cannot be written: {why_not_written(error)}")
            raise self.failure from None

    def apply(self, event: Event) -> None:
        """Bring all state up to date with an event: a new one or, on resume, an old one."""
        self.events.append(event)
        for fold in self.folds:
            fold(event)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep other threads out, so that checking the state and writing an event is one step."""
        with self._lock:
            self._open_transactions += 1
            try:
                yield
            finally:
                self._open_transactions -= 1
            outermost = self._open_transactions == 0
        if outermost:  # A slow observer must not hold up the other threads.
            self.deliver()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def deliver(self, wait: bool = False) -> None:
        """Pass the new events to the observers, unless another thread is doing that already.

        With `wait`, return only once every event has been seen.
        """
        while self._delivering.acquire(blocking=wait):
            try:
                while self._unseen:
                    event = self._unseen.popleft()
                    for observer in self._observers:
                        observer(event)
            finally:
                self._delivering.release()
            if not self._unseen:  # One may have come in just before the release.
                return


def read(path: Path) -> list[Event]:
    """Read a journal back. A last line without its newline was cut by a crash, and is left out."""
    *lines, _torn = path.read_bytes().split(b"\n")
    events = [decode(line, f"{path}:{number}") for number, line in enumerate(lines, 1)]
    if not events or events[0]["type"] != "run_started":
        raise InputError(f"{path}: the run ended before it began; start it again")
    return events


def drop_torn_line(journal: Path) -> bool:
    """Remove a last line that a crash cut short, and return whether there was one."""
    with journal.open("rb+") as file:
        data = file.read()
        return file.truncate(data.rfind(b"\n") + 1) < len(data)
