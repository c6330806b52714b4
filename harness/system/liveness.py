"""Is a run alive? Its process holds a lock, which the system frees however that process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import InputError


@contextmanager
def owning(folder: Path, patience: float = 0.5) -> Iterator[None]:
    """Hold a run's lock. This waits a little, because `status` takes the lock for an instant."""
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise InputError(f"the run {folder.name} is still running; `stop` it first") from None
    try:
        yield
    finally:
        lock.release()


def is_running(folder: Path) -> bool:
    try:
        with owning(folder, patience=0.06):
            return False
    except InputError:
        return True


def stop_request(folder: Path) -> Path:
    """Return the file that asks a run to stop.

    A signal would not be safe, because a recorded process id may be someone else's by now.
    """
    return folder / "stop"
