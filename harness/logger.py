"""The journal: a run's only record, with one JSON event on each line.

All state, such as the messages and the spend, is built by applying the events in order. This is
called a fold. To resume a run is to apply its old events again, and then to append new ones.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.deadline import Clock
from harness.errors import Halt, InputError
from harness.events import Event, decode, encode
from harness.files.secrets import Secrets
from harness.files.writing import why_not_written, write_all
from harness.observers import Observers

FILE_NAME = "journal.jsonl"


class Journal:
    def __init__(self, path: Path, secrets: Secrets, clock: Clock) -> None:
        self.events: list[Event] = []
        # The `apply` of each piece of state: the histories, the budget and the approvals.
        self.folds: list[Callable[[Event], None]] = []
        self.failure: Halt | None = None  # why it can no longer be written
        self._observers = Observers()
        self._secrets = secrets
        self._clock = clock
        self._file = path.open("ab", buffering=0)
        self._lock = threading.RLock()
        self._open_transactions = 0

    def subscribe(self, observer: Callable[[Event], None]) -> None:
        """Pass each new event to `observer`, such as the console, in order and outside the lock."""
        self._observers.add(observer)

    def restore(self, past: list[Event]) -> None:
        """Resume: apply the events that `read` found. No observer sees them, and nothing reruns."""
        for event in past:
            self.apply(event)

    def begin(self, **settings: Any) -> None:
        """Write this process's first event, with the config and policy that are in force now."""
        self.write("run_resumed" if self.events else "run_started", **settings)

    def write(self, type: str, **fields: Any) -> Event:
        """Store an event and then apply it. Callers write the event before its effect happens.

        Keys are redacted here, so they reach no model, console or report, which all read events.
        """
        with self.transaction():
            if self._file.closed:  # Stop a thread that outlived its run, before its next effect.
                raise self.failure or Halt("interrupted", "the run has ended")
            event = self._event(type, fields)
            with self._ending_the_run_on_failure():
                write_all(self._file, encode(event))
            self.apply(event)
            self._observers.queue(event)
        return event

    def _event(self, type: str, fields: dict[str, Any]) -> Event:
        stamp = {"time": round(time.time(), 3), "elapsed": round(self._clock.elapsed(), 3)}
        return {"type": type, **stamp, **self._secrets.redact(fields)}

    def tell(self, type: str, **fields: Any) -> None:
        """Show the observers a last event that the disk has no room for."""
        self.events.append(self._event(type, fields))
        self._observers.queue(self.events[-1])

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
            self._observers.deliver()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def wait_for_observers(self) -> None:
        self._observers.deliver(wait=True)


def read(path: Path) -> list[Event]:
    """Read a journal back. A last line without its newline was cut by a crash, and is left out."""
    *lines, _torn = path.read_bytes().split(b"\n")
    events = [decode(line, f"{path}:{number}") for number, line in enumerate(lines, 1)]
    if not events or events[0]["type"] != "run_started":
        raise InputError(f"{path}: the run ended before it began; start it again")
    return events
