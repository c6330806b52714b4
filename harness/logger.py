"""The journal: a run's only record. Budget, history, console and report all follow its events."""

import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.errors import Halt, InputError
from harness.util.deadline import Clock
from harness.util.secrets import Secrets

FORMAT = 1
FILE_NAME = "journal.jsonl"
Event = dict[str, Any]
Listener = Callable[[Event], None]


class Journal:
    def __init__(self, path: Path, secrets: Secrets, clock: Clock) -> None:
        self.events: list[Event] = []
        self.listeners: list[Listener] = []
        self.lock = threading.RLock()  # hold it to check and write in one step
        self.secrets, self._clock = secrets, clock
        self._file = path.open("ab")

    def write(self, type: str, **fields: Any) -> Event:
        """Listeners get the event as written, so a key reaches no model, console or report."""
        with self.lock:
            if self._file.closed:  # stops a thread that outlived its run, before its next effect
                raise Halt("interrupted", "the run has ended")
            stamp = {"time": round(time.time(), 3), "elapsed": round(self._clock.elapsed(), 3)}
            event: Event = {"type": type, **stamp, **self.secrets.clean(fields)}
            self._file.write(encode(event))
            self._file.flush()
            self.apply(event)
            return event

    def apply(self, event: Event) -> None:
        """All state is built here, so resuming is applying the old events again."""
        self.events.append(event)
        for listener in self.listeners:
            listener(event)

    def close(self) -> None:
        with self.lock:
            self._file.close()


def encode(event: Event) -> bytes:
    return json.dumps(event, ensure_ascii=False, default=str).encode() + b"\n"


def decode(line: bytes, where: str) -> Event:
    try:
        event = json.loads(line)
    except ValueError:
        event = None
    if not isinstance(event, dict) or not {"type", "time", "elapsed"} <= event.keys():
        raise InputError(f"{where}: this line of the journal is damaged")
    if event["type"] == "run_started" and event.get("format") != FORMAT:
        raise InputError(f"{where}: journal format {event.get('format')} needs a newer release")
    return event


def read(path: Path) -> list[Event]:
    """A last line without its newline was cut by a crash, and what it announced never began."""
    *lines, _torn = path.read_bytes().split(b"\n")
    events = [decode(line, f"{path}:{number}") for number, line in enumerate(lines, 1)]
    if not events or events[0]["type"] != "run_started":
        raise InputError(f"{path}: the run ended before it began; start it again")
    return events


def drop_torn_line(path: Path) -> bool:
    with path.open("rb+") as file:
        data = file.read()
        return file.truncate(data.rfind(b"\n") + 1) < len(data)


def of_type(events: list[Event], *types: str) -> list[Event]:
    return [event for event in events if event["type"] in types]


def flat_log(path: Path, prefix: str, run_id: str) -> Listener:
    """Copies the events whose type starts with `prefix` to a file that all runs share."""
    path.parent.mkdir(parents=True, exist_ok=True)

    def append(event: Event) -> None:
        if event["type"].startswith(prefix):
            with path.open("ab", buffering=0) as file:
                file.write(encode({"run": run_id, **event}))

    return append
