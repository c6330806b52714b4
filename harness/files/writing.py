"""Write a file so that nobody ever sees half of it, and no two writers get in each other's way."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds the old file or the new one and never half of either."""
    for folder in missing_folders(path):
        folder.mkdir(exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put a new folder's name, and the names in it, on the disk."""
    sync(folder)
    sync(folder.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def missing_folders(file: Path) -> list[Path]:
    """The folders above a file that do not exist yet, the outermost first."""
    missing: list[Path] = []
    for folder in file.parents:
        if os.path.lexists(folder):
            break
        missing.insert(0, folder)
    return missing


@contextmanager
def folder_locked(file: Path) -> Iterator[None]:
    """Keep other runs from writing beside this file. A lock on the folder leaves no trace."""
    missing = missing_folders(file)
    descriptor = os.open((missing[0] if missing else file).parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
