"""Runs that work in one folder at once tell each other what they change.

A file does not say who wrote it. So a run could take another's file for the work of its own
command, be done because of it, and remove it in an undo. While a command runs, its run therefore
keeps a mailbox where all runs of the same user find it, whatever their project.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from harness.files import tree
from harness.workspace import Workspace

FOLDER = Path(f"/tmp/agent-harness-commands-{os.geteuid()}")
SLACK_NANOSECONDS = 30_000_000  # A file's times lag behind the clock.


def identity(run_folder: Path) -> str:
    """A name for a run on this machine. A moved project keeps it, and a copy gets another."""
    return f"{run_folder.name}-{run_folder.stat().st_ino}"


class Mailbox:
    """Its first line says who watches which folder. Each other line names what a run changed."""

    def __init__(self, name: str, run: str, workspace: Workspace) -> None:
        self._path = FOLDER / name
        self._run = run
        self._workspace = workspace
        self._file: IO[str] | None = None

    def open(self) -> None:
        header = {
            "run": self._run,
            "root": str(self._workspace.root),
            "protected": [str(path) for path in self._workspace.protected],
            "since": time.time_ns() - SLACK_NANOSECONDS,
        }
        self.close()
        with suppress(OSError):  # A run must work even where /tmp cannot be written.
            FOLDER.mkdir(mode=0o700, exist_ok=True)
            if FOLDER.lstat().st_uid == os.geteuid():
                self._file = self._path.open("a")
                fcntl.flock(self._file, fcntl.LOCK_EX)  # The lock ends with the process.
                self._file.write(json.dumps(header) + "\n")
                self._file.flush()

    def release(self) -> None:
        """Take no more letters, but keep those that have come."""
        with suppress(OSError):
            if self._file:
                self._file.close()

    def close(self) -> None:
        self.release()
        with suppress(OSError):
            self._path.unlink()

    def who_else(self, paths: Iterable[Path]) -> dict[Path, str]:
        """For each path that another run changed meanwhile, or may have, that run's id."""
        # Ask who is running first. One that ends a moment later has left its word by then.
        running = [header for _, header in _open_mailboxes(self._run)]
        told = {}
        with suppress(OSError), self._path.open() as file:
            for line in file:
                with suppress(ValueError):
                    letter = json.loads(line)
                    told.update(dict.fromkeys(letter.get("paths", []), letter["run"]))
        runs = {}
        for path in paths if running or told else []:
            if str(path) in told:
                runs[path] = told[str(path)]
            for header in running:
                stamp = tree.stamp_at(path)
                is_older = stamp and not stamp.is_folder and stamp.touched < header["since"]
                if _watches(header, path) and not is_older:
                    runs[path] = header["run"]
        return runs


def tell(run: str, paths: list[Path]) -> None:
    """Tell each run whose command is running that `run` changes these paths."""
    for mailbox, header in _open_mailboxes(run) if paths else []:
        if theirs := [str(path) for path in paths if _watches(header, path)]:
            with suppress(OSError), mailbox.open("ab", buffering=0) as file:
                file.write(json.dumps({"run": run, "paths": theirs}).encode() + b"\n")


def _watches(header: dict[str, Any], path: Path) -> bool:
    name = f"{path}/"
    protected = tuple(f"{folder}/" for folder in header["protected"])
    return name.startswith(f"{header['root']}/") and not name.startswith(protected)


def _open_mailboxes(own_run: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    for entry in tree.entries_of(FOLDER):
        with suppress(OSError, ValueError), open(entry) as file:
            header = json.loads(file.readline())
            if header["run"] != own_run and FOLDER.lstat().st_uid == os.geteuid():
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield Path(entry), header
