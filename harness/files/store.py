"""Exact copies of files, by their fingerprints.

They may hold keys, so they lie apart from the journal, in a folder that only the user can read.
A small one is a row of a database, which is quick for thousands. A large one is a file, so that it
never has to fit into memory and can be a hard link.
"""

import json
import os
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.errors import DISK_FAULTS, Halt, why_not_written
from harness.files import tree
from harness.files.version import UNREAD, Version, content_at
from harness.files.writing import sync

SMALL_BYTES = 1_000_000


@contextmanager
def saving() -> Iterator[None]:
    """End the run if copies cannot be saved, since its changes could then not be undone."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, OSError) and error.errno not in DISK_FAULTS:
            raise
        reason = why_not_written(error) if isinstance(error, OSError) else error
        raise Halt("error", f"the copies for undo cannot be written: {reason}") from None


class Store:
    """A run has one store that stays, and one more for each folder that it is watching."""

    def __init__(self, run_folder: Path, name: str = "saved") -> None:
        self.folder = run_folder / "originals"
        self.file = self.folder / f"{name}.db"
        self._large = self.folder / name
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    # Saving. Rows reach the disk with the next `commit`, which may carry many.

    def add(self, data: bytes) -> str:
        fingerprint = Version.of(data).fingerprint
        level = 0 if b"\0" in data else 1  # Only text is worth the time that compressing takes.
        self._add_row(fingerprint, zlib.compress(data, level))
        return fingerprint

    def add_file(self, path: Path, fingerprint: str) -> None:
        if path.lstat().st_size <= SMALL_BYTES and not fingerprint.startswith(UNREAD):
            self.add(content_at(path))
        elif not self.has_large(fingerprint):
            unfinished = self._place_for("unfinished")
            try:
                shutil.copy2(path, unfinished)
                unfinished.replace(self._large / fingerprint)
            finally:
                unfinished.unlink(missing_ok=True)

    def add_link(self, path: Path, fingerprint: str) -> bool:
        """Keep a file from being deleted or replaced, at no cost. A rewrite in place spoils it."""
        with suppress(OSError):  # It is there already, or this is another disk.
            os.link(path, self._place_for(fingerprint))
        return self.has_large(fingerprint)

    def take_from(self, other: "Store", fingerprint: str) -> None:
        if packed := other._row(fingerprint):
            self._add_row(fingerprint, packed)
        elif other.has_large(fingerprint) and not self.has_large(fingerprint):
            is_spoiled = fingerprint.startswith(UNREAD) and not other.holds(fingerprint)
            if not is_spoiled:
                sync((other._large / fingerprint).rename(self._place_for(fingerprint)))

    def commit(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.commit()

    # Loading

    def holds(self, fingerprint: str) -> bool:
        """Is the copy there, and whole?"""
        if not self.has_large(fingerprint):
            return self.load(fingerprint) is not None
        now = Version.at(self._large / fingerprint, like=fingerprint)
        return now is not None and now.without_inode == Version(now.mode, fingerprint).without_inode

    def source(self, fingerprint: str) -> bytes | Path:
        """The copy, or the file that it is in. Ask first whether the store `holds` it."""
        if self.has_large(fingerprint):
            return self._large / fingerprint
        data = self.load(fingerprint)
        if data is None:
            raise OSError(0, "the saved copy of it is missing or damaged")
        return data

    def load(self, fingerprint: str) -> bytes | None:
        """The bytes of a row, or None if it is missing or damaged."""
        own_file = self.folder / fingerprint  # Release 0.1.0 kept each row in a file.
        try:
            packed = own_file.read_bytes() if own_file.is_file() else self._row(fingerprint)
            data = zlib.decompress(packed or b"")
        except (OSError, sqlite3.Error, zlib.error):
            return None
        return data if Version.of(data).fingerprint == fingerprint else None

    def has_large(self, fingerprint: str) -> bool:
        return os.path.lexists(self._large / fingerprint)

    def drop_large(self, fingerprint: str) -> None:
        tree.remove(self._large / fingerprint)

    # Values that the run will need again exactly, where the journal has them redacted

    def save_value(self, value: Any) -> str:
        fingerprint = self.add(json.dumps(value, default=str).encode())
        self.commit()
        return fingerprint

    def load_value(self, fingerprint: str | None, redacted: Any) -> Any:
        data = self.load(fingerprint) if fingerprint else None
        return redacted if data is None else json.loads(data)

    # The database

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            if self._connection is None:
                self.folder.mkdir(mode=0o700, exist_ok=True)
                connection = sqlite3.connect(self.file, check_same_thread=False)
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS saved (fingerprint PRIMARY KEY, data)"
                )
                self._connection = connection
            return self._connection.execute(sql, values).fetchall()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def remove(self) -> None:
        self.close()
        tree.remove(self._large)
        tree.remove(self.file)
        tree.remove(self.file.with_suffix(".db-journal"))  # A crash may have left one.

    def _add_row(self, fingerprint: str, packed: bytes) -> None:
        self.query("INSERT OR IGNORE INTO saved VALUES (?, ?)", fingerprint, packed)

    def _row(self, fingerprint: str) -> bytes | None:
        if not self.file.exists():
            return None
        rows = self.query("SELECT data FROM saved WHERE fingerprint = ?", fingerprint)
        return rows[0][0] if rows else None

    def _place_for(self, name: str) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._large.mkdir(exist_ok=True)
        return self._large / name
