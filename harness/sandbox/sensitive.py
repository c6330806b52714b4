"""Find what in a folder needs a guard: secret files, those that a rule hides, and repositories."""

import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.workspace import NOT_WALKED, Workspace, is_secret_name

# Each folder above a guarded file costs a mount, so a much deeper file would stop every command.
MAX_DEPTH = 100
# A folder that changed this recently could change again without getting a new time stamp.
SETTLED_NANOSECONDS = 2_000_000_000
Withholds = Callable[[Path, Workspace], bool]  # Does a rule keep this path from read_file?


@dataclass
class Findings:
    secret_files: list[Path] = field(default_factory=list)
    withheld: list[Path] = field(default_factory=list)
    repositories: set[Path] = field(default_factory=set)  # each `.git`, be it a folder or a file
    unreadable: set[Path] = field(default_factory=set)  # folders that `chmod` could open


@dataclass
class _Listing(Findings):
    """What one folder holds itself."""

    stamp: tuple[int, int] = (0, 0)  # the folder's inode, and when it last changed
    folders: list[str] = field(default_factory=list)


class Scanner:
    """Walks a folder around every command, and lists again only the subfolders that changed."""

    def __init__(self, withholds: Withholds | None) -> None:
        self._withholds = withholds
        self._listings: dict[str, _Listing] = {}

    def scan(self, top: Path, workspace: Workspace) -> Findings:
        findings = Findings()
        hidden = set(map(str, workspace.hidden))
        waiting = [(str(top), 0)]
        while waiting:
            folder, depth = waiting.pop()
            try:
                listing = self._listing(folder, workspace)
            except PermissionError:
                if is_own(Path(folder)):
                    findings.unreadable.add(Path(folder))
                continue
            except OSError:  # It is a file, was removed during the walk, or has too long a path.
                continue
            findings.repositories |= listing.repositories
            findings.secret_files += listing.secret_files
            findings.withheld += listing.withheld
            if depth < MAX_DEPTH:
                waiting += [(below, depth + 1) for below in listing.folders if below not in hidden]
        return findings

    def _listing(self, folder: str, workspace: Workspace) -> _Listing:
        status = os.lstat(folder)
        stamp = (status.st_ino, status.st_ctime_ns)
        known = self._listings.get(folder)
        if known and known.stamp == stamp:
            return known
        if status.st_uid != os.geteuid() and not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
            return _Listing()  # In the sandbox, not even root can enter this folder.
        if stat.S_ISDIR(status.st_mode) and not os.access(folder, os.R_OK | os.X_OK):
            raise PermissionError(folder)
        is_settled = time.time_ns() - status.st_ctime_ns > SETTLED_NANOSECONDS
        listing = _Listing(stamp=stamp)
        with os.scandir(folder) as entries:
            for entry in entries:
                self._sort(entry, listing, workspace)
        if is_settled:
            self._listings[folder] = listing
        return listing

    def _sort(self, entry: os.DirEntry[str], listing: _Listing, workspace: Workspace) -> None:
        if entry.name == ".git":
            listing.repositories.add(Path(entry.path))
        elif self._is_withheld(entry.path, workspace):
            listing.withheld.append(Path(entry.path))
        elif entry.is_dir(follow_symlinks=False):
            if entry.name not in NOT_WALKED:
                listing.folders.append(entry.path)
        elif is_secret_name(entry.name):
            listing.secret_files.append(Path(entry.path))

    def _is_withheld(self, path: str, workspace: Workspace) -> bool:
        """A link hides nothing: the rule is about the file that it leads to."""
        if self._withholds is None or os.path.islink(path):
            return False
        return self._withholds(Path(path), workspace)


def is_own(path: Path) -> bool:
    """Does this belong to the user, whose commands can therefore change its mode?"""
    try:
        return path.lstat().st_uid == os.geteuid()
    except OSError:
        return False
