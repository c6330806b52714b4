"""The little that must be known to find a `.git` and put it back. Git itself is never run."""

import os
import re
from collections.abc import Collection
from pathlib import Path

INDEX_SIGNATURE = b"DIRC"


def top_of(folder: Path) -> Path | None:
    """The nearest folder, from this one up, that holds a `.git`."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def folder_of(path: Path) -> Path | None:
    """The `.git` that a path is, or lies in."""
    if ".git" not in path.parts:
        return None
    return Path(*path.parts[: path.parts.index(".git") + 1])


def is_object(path: str | Path) -> bool:
    """Git adds and deletes objects, but never rewrites one, and a spare one does no harm."""
    return re.search(r"/\.git/(modules/.+/)?objects/", str(path)) is not None


def folder_outside(root: Path) -> Path | None:
    """The `.git` that git would use for a subfolder of a repository, or for a linked worktree."""
    for folder in (root, *root.parents):
        found: Path | None = folder / ".git"
        if found and found.is_file():
            named = os.fsdecode(found.read_bytes()).removeprefix("gitdir:").strip()
            found = folder_of(Path(os.path.realpath(folder / named)))
        if found and found.is_dir():
            return None if found.is_relative_to(root) else found.resolve()
    return None


def was_used_since(folder: Path, moment: float, apart_from: Collection[Path]) -> bool:
    """Has something been written that may name a commit, such as a branch, a tag or a stash?"""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = set(subfolders) - {"objects"}
        for path in (Path(parent, name) for name in names):
            if path not in apart_from and path.lstat().st_mtime > moment:
                return True
    return False


def staged_in(data: bytes) -> bytes | None:
    """What an index says is staged, or None if these bytes are no index of the usual format.

    An index also caches the times of files, so even `git status` rewrites it. That is no change.
    """
    if data[:8] not in (INDEX_SIGNATURE + b"\0\0\0\2", INDEX_SIGNATURE + b"\0\0\0\3"):
        return None
    staged = [INDEX_SIGNATURE]
    start = 12
    for _ in range(int.from_bytes(data[8:12])):
        # An entry has 40 bytes of status with the mode at 24, a hash, flags, a name and padding.
        flags = int.from_bytes(data[start + 60 : start + 62])
        name_start = start + (64 if flags & 0x4000 else 62)
        end = name_start + (flags & 0xFFF)
        if data.find(b"\0", name_start) != end:
            return None
        staged.append(data[start + 24 : start + 28] + data[start + 40 : end + 1])
        start += (end - start) // 8 * 8 + 8
    return b"".join(staged)
