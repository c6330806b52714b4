"""A copy of a folder, kept up to date, which shows what a command changed and what was there.

The first look reads every file. A later one reads only those whose stamps have changed.
"""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.files import git, placeholders, tree
from harness.files.store import SMALL_BYTES, Store
from harness.files.version import Version, content_at
from harness.workspace import Workspace

# So much is copied of small files, and as much again of large ones. The rest gets hard links.
MAX_COPIED_BYTES = 1_000_000_000
HUGE_BYTES = 100_000_000  # Such a file is not copied to a disk that it would nearly fill.
# A file's times are coarse. One that changed this recently may change again and keep them.
UNSETTLED_NANOSECONDS = 30_000_000
Check = Callable[[], None]  # raises when time is up


class Difference(NamedTuple):
    name: str
    old: Version | None
    new: Version | None
    moved_to: str | None = None  # where the old file is now


class Snapshot:
    def __init__(self, workspace: Workspace, copies: Store) -> None:
        self.workspace = workspace
        self.copies = copies
        self.written: list[str] = []  # by the last comparison, even if with the same bytes
        self._protected = {str(path).lower() for path in workspace.protected}
        self._versions: dict[str, Version] = {}
        self._stamps: tree.Stamps = {}
        self._unsure: set[str] = set()  # These are read at the next look, whatever their stamps.
        # A name stays left out while it exists. Otherwise a command that deletes a cache's tag
        # would seem to have made the files that it uncovers, and `undo` would remove them.
        self._left_out: set[str] = set()
        self._small_room = MAX_COPIED_BYTES
        self._large_room = 0 if workspace.original else MAX_COPIED_BYTES  # No copy is ever undone.

        copies.query("CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, mode, fingerprint, data)")
        # An earlier release kept each copy beside its name.
        copies.query(
            "INSERT OR IGNORE INTO saved SELECT fingerprint, data FROM files WHERE data NOT NULL"
        )
        for name, mode, fingerprint in copies.query("SELECT name, mode, fingerprint FROM files"):
            if mode is None:
                self._left_out.add(os.fsdecode(name))
            else:
                self._versions[os.fsdecode(name)] = Version(mode, fingerprint)
        self._unsure.update(self._versions)
        self._unread = {each.fingerprint for each in self._versions.values() if each.is_unread}

    # Before a command

    def refresh(self, check: Check) -> None:
        """Copy all that is new or has changed since the last look."""
        stamps, doubtful, unsettled = self._scan(check)

        def by_need(name: str) -> tuple[bool, int]:
            """A large file that was written lately, such as a database, may soon be again."""
            stamp = stamps.get(name)
            return (stamp.size > SMALL_BYTES, -stamp.modified) if stamp else (False, 0)

        versions = {}
        for name in sorted(doubtful, key=by_need):
            check()
            with suppress(FileNotFoundError):  # It was removed meanwhile.
                versions[name] = self._copy(name, stamps[name]) if name in stamps else None
        self.advance(versions)
        self._stamps, self._unsure = stamps, unsettled

    def _copy(self, name: str, stamp: tree.Stamp) -> Version | None:
        path = f"{self.workspace.root}/{name}"
        if stamp.is_folder:
            return Version(stamp.mode)
        if stamp.size <= min(SMALL_BYTES, self._small_room) or stat.S_ISLNK(stamp.mode):
            self._small_room -= stamp.size
            with suppress(PermissionError):
                return Version(stamp.mode, self.copies.add(content_at(path)))

        unread, old = Version.unread(stamp), self._versions.get(name)
        if git.is_object(path) and self.copies.add_link(Path(path), unread.fingerprint):
            return unread
        is_copied = self._has_room_for(stamp.size)
        # A file that was read before is read again, so that its versions can be compared.
        was_read = old is not None and not old.is_unread
        if old and old.fingerprint == unread.fingerprint:
            is_copied = False
        version = Version.at(path) if is_copied or was_read else unread
        if version is None or self.copies.has_large(version.fingerprint):
            return version
        if is_copied and not version.is_unread:
            self.copies.add_file(Path(path), version.fingerprint)
            self._large_room -= stamp.size
        else:
            self.copies.add_link(Path(path), version.fingerprint)
        return version

    def _has_room_for(self, size: int) -> bool:
        if size > HUGE_BYTES and 2 * size > shutil.disk_usage(self.copies.folder).free:
            return False
        return SMALL_BYTES < size <= self._large_room

    # After a command

    def differences(self, check: Check) -> list[Difference]:
        """What has changed since the last look. It stays changed until `advance` is told of it."""
        stamps, doubtful, unsettled = self._scan(check)
        found = []
        for name in sorted(doubtful):
            check()
            old, new = self._versions.get(name), None
            if name in stamps:
                with suppress(FileNotFoundError):
                    new = self._read(name, stamps[name])
            if new != old:
                found.append(Difference(name, old, new))

        found = self._with_moves(found, stamps)
        self.written = tree.written(self._stamps, stamps, doubtful)
        self._stamps, self._unsure = stamps, unsettled | {each.name for each in found}
        return found

    def _read(self, name: str, stamp: tree.Stamp) -> Version | None:
        """An unread file stays unread, wherever it has been moved."""
        whole = Version.unread(stamp).fingerprint
        for fingerprint in (whole, whole.rpartition(":")[0]):  # Older snapshots have no inodes.
            if fingerprint in self._unread:
                return Version(stamp.mode, fingerprint)
        return Version.at(f"{self.workspace.root}/{name}")

    def _with_moves(self, found: list[Difference], stamps: tree.Stamps) -> list[Difference]:
        arrived = {}
        for name, _, new, _ in found:
            if new and not new.is_folder:
                arrived[new.fingerprint, stamps[name].last_write] = name
        moves, size = {}, 0
        for name, old, _, _ in found:
            stamp = self._stamps.get(name)
            if old and stamp and (old.fingerprint, stamp.last_write) in arrived:
                moves[name] = arrived[old.fingerprint, stamp.last_write]
                size += stamp.size
        # A copy of a few small files costs nothing, and outlasts an edit at their new place.
        if size <= SMALL_BYTES:
            return found
        return [each._replace(moved_to=moves.get(each.name)) for each in found]

    def advance(self, versions: dict[str, Version | None]) -> None:
        """Take these for what is at their names, also after a crash."""
        for name, version in versions.items():
            if version is None:
                self.copies.query("DELETE FROM files WHERE name = ?", os.fsencode(name))
            elif version != self._versions.get(name):
                row = (os.fsencode(name), *version)
                self.copies.query("REPLACE INTO files VALUES (?, ?, ?, NULL)", *row)
        self.copies.commit()
        for name, version in versions.items():
            self._unsure.add(name)
            if version is None:
                self._versions.pop(name, None)
            else:
                self._versions[name] = version
                if version.is_unread:
                    self._unread.add(version.fingerprint)

    def copy_again(self, names: Iterable[str]) -> None:
        """Copy changed files at once, because a command that may change them is still running."""
        for name in names:
            if stamp := tree.stamp_at(self.workspace.root / name):
                with suppress(FileNotFoundError):
                    self._copy(name, stamp)

    def is_behind(self, name: str) -> bool:
        old = self._versions.get(name)
        return Version.at(self.workspace.root / name, old and old.fingerprint) != old

    def covers(self, name: str) -> bool:
        return not any(str(above) in self._left_out for above in (Path(name), *Path(name).parents))

    # Scanning

    def _scan(self, check: Check) -> tuple[tree.Stamps, set[str], set[str]]:
        """The stamps, the names that must be read now, and those to read at the next look too."""
        left_out = set()

        def is_wanted(name: str, entry: tree.Entry) -> bool:
            if name in self._versions:
                return True
            check()
            if name in self._left_out or self._should_leave_out(entry):
                left_out.add(name)
                return False
            return True

        settled_before = time.time_ns() - UNSETTLED_NANOSECONDS
        stamps = tree.scan(self.workspace.root, is_wanted, self._stamps)
        self._note_left_out(left_out)
        doubtful = tree.touched(self._stamps, stamps) | self._unsure
        unsettled = {n for n in doubtful if n in stamps and stamps[n].touched >= settled_before}
        return stamps, doubtful, unsettled

    def _should_leave_out(self, entry: tree.Entry) -> bool:
        if entry.path.lower() in self._protected:  # The harness itself writes there.
            return True
        if not entry.is_dir(follow_symlinks=False):
            return False
        is_closed = not os.access(entry, os.R_OK | os.X_OK)
        return is_closed or tree.is_rebuilt(entry) or placeholders.is_placeholder(Path(entry))

    def _note_left_out(self, names: set[str]) -> None:
        for name in self._left_out - names:
            self.copies.query("DELETE FROM files WHERE name = ?", os.fsencode(name))
        for name in names - self._left_out:
            self.copies.query("REPLACE INTO files (name) VALUES (?)", os.fsencode(name))
        self._left_out = names
