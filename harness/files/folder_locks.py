"""Count the users of a temporary folder with locks, which the system frees if a process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER_ITSELF = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def share(folder: Path) -> int | None:
    """Count as a user until the returned descriptor is closed. None means the folder is gone."""
    try:
        descriptor = os.open(folder, _FOLDER_ITSELF)
    except FileNotFoundError:
        return None
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    if _is_still_at(descriptor, folder):
        return descriptor
    os.close(descriptor)
    return None


@contextmanager
def unused(folder: Path) -> Iterator[bool]:
    """Say whether the folder is there and has no user. If so, it gets none during the block."""
    descriptor = None
    is_unused = False
    with suppress(OSError):
        descriptor = os.open(folder, _FOLDER_ITSELF)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_unused = _is_still_at(descriptor, folder)
    try:
        yield is_unused
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _is_still_at(descriptor: int, folder: Path) -> bool:
    """The last user may have removed the folder between our opening and our locking it."""
    try:
        return os.path.samestat(os.fstat(descriptor), folder.lstat())
    except FileNotFoundError:
        return False
