"""A run's inbox, where `say` leaves messages. It lies with the logs, which no tool may change."""

import fcntl
import json
import os
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from harness.approval import Answer, Message, Person, Question
from harness.runs import liveness

FILE_NAME = "inbox.jsonl"


class Inbox(Person):
    """Passes questions on to the real person, and adds the messages that were left for the run."""

    def __init__(self, folder: Path, person: Person) -> None:
        self.is_present = person.is_present
        self.approves_all = person.approves_all
        self.can_grant = person.can_grant
        self._person = person
        self._file = _open(folder)
        self._size = 0
        self._messages: list[Message] = []

    def ask(self, question: Question) -> Answer:
        return self._person.ask(question)

    def messages(self) -> list[Message]:
        size = os.fstat(self._file.fileno()).st_size
        if size != self._size:
            self._size = size
            self._messages = []
            for line in os.pread(self._file.fileno(), size, 0).splitlines():
                with suppress(ValueError, TypeError):  # A crash may have cut a line short.
                    self._messages.append(Message(**json.loads(line)))
        return self._messages + self._person.messages()

    def hold_messages(self, hold: bool) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX if hold else fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


def leave(folder: Path, text: str, answers: str | None = None) -> None:
    with _open(folder) as file:
        _append(file, text, answers)


def leave_if_running(folder: Path, text: str) -> bool:
    """A run holds its inbox from its last look into it until it has ended. So none is missed."""
    with _open(folder) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not liveness.is_running(folder):
            return False
        _append(file, text, None)
        return True


def _open(folder: Path) -> IO[bytes]:
    return (folder / FILE_NAME).open("a+b", buffering=0)


def _append(file: IO[bytes], text: str, answers: str | None) -> None:
    message = Message(uuid.uuid4().hex, text, answers)
    file.write(b"\n" + json.dumps(asdict(message)).encode())
    os.fsync(file.fileno())
