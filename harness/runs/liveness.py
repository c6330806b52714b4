"""Is a run alive? Its process holds a lock, which the system frees however that process dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from harness.deadline import wait_until
from harness.errors import InputError

PATIENCE_SECONDS = 0.5


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Hold a run's lock. This waits a little, because `status` takes the lock for an instant."""
    with (folder / "lock").open("a") as lock:
        if not wait_until(lambda: _try_lock(lock, fcntl.LOCK_EX), PATIENCE_SECONDS):
            raise InputError(f"the run {folder.name} is still running; `stop` it first")
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A child that a tool forked may share the file.


def is_running(folder: Path) -> bool:
    """This writes nothing, so it works on a full or read-only disk."""
    try:
        with (folder / "lock").open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def stop_request(folder: Path) -> Path:
    """Return the file that asks a run to stop.

    A signal would not be safe, because a recorded process id may be someone else's by now.
    """
    return folder / "stop"
