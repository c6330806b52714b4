"""What is at a path at one time, in a form that can be compared and written into a journal."""

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from harness.files import git
from harness.files.tree import Stamp, stamp_at

UNREAD = "unsaved:"  # A file that was not read has this and its stamp for a fingerprint.
MAX_READ_BYTES = 1_000_000_000
MAX_INDEX_BYTES = 50_000_000


class Version(NamedTuple):
    mode: int
    fingerprint: str = ""  # the SHA-256 of a file's bytes or a link's target; a folder has none

    @classmethod
    def of(cls, data: bytes, mode: int = stat.S_IFREG) -> "Version":
        return cls(mode, hashlib.sha256(git.staged_in(data) or data).hexdigest())

    @classmethod
    def unread(cls, stamp: Stamp) -> "Version":
        return cls(stamp.mode, f"{UNREAD}{stamp.size}:{stamp.modified}:{stamp.inode}")

    @classmethod
    def at(cls, path: str | Path, like: str | None = None) -> "Version | None":
        """Look at what is there, without following a link, in little memory.

        The result can be compared with the fingerprint `like`, even if that is of an unread file.
        """
        stamp = stamp_at(path)
        if stamp is None:
            return None
        if stamp.is_folder:
            return cls(stamp.mode)
        if stat.S_ISLNK(stamp.mode):
            return cls.of(content_at(path), stamp.mode)
        unread = cls.unread(stamp)
        if like and like.startswith(UNREAD):  # Older journals have no inode in it.
            return cls(stamp.mode, like) if unread.fingerprint.startswith(f"{like}:") else unread
        if stamp.size > MAX_READ_BYTES or not os.access(path, os.R_OK):
            return unread
        with open(path, "rb") as file:
            if file.peek().startswith(git.INDEX_SIGNATURE) and stamp.size < MAX_INDEX_BYTES:
                return cls.of(file.read(), stamp.mode)
            return cls(stamp.mode, hashlib.file_digest(file, "sha256").hexdigest())

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_unread(self) -> bool:
        return self.fingerprint.startswith(UNREAD)

    @property
    def without_inode(self) -> tuple[int, list[str]]:
        """What a file has in common with a copy of it."""
        return self.mode, self.fingerprint.split(":")[:3]

    def fits(self, now: "Version | None") -> bool:
        """Is this what is there now? A file that was about to be made has no permissions yet."""
        if now is None or now.fingerprint != self.fingerprint:
            return False
        return self.mode in (now.mode, stat.S_IFREG)


def content_at(path: str | Path) -> bytes:
    """A file's bytes, or a link's target."""
    if os.path.islink(path):
        return os.readlink(os.fsencode(path))
    with open(path, "rb") as file:
        return file.read()
