"""Walk, scan, copy and remove a folder, however deep it is, without following links."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness.workspace import Entry, Wanted, Workspace, entries_of, is_walked

REBUILT = {".venv", "node_modules", "site-packages", "__pycache__"}
INSTALLED = (".venv", "*/lib/python*/site-packages", "node_modules", "*/node_modules")
CACHE_TAG = "CACHEDIR.TAG"  # Cargo, pytest and others put this into their caches.
KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)  # A pipe or a device counts as nothing.
MAX_PATH_GROWTH = 500


class Stamp(NamedTuple):
    """What a file's status tells without reading it. Of a folder, only the mode counts."""

    mode: int
    size: int = 0
    modified: int = 0
    inode: int = 0
    touched: int = 0  # No program can set this time back. A move or a new hard link renews it.

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            return cls(mode)
        return cls(mode, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def last_write(self) -> tuple[int, int, int]:
        """This stays the same when the file is moved, and changes when it is written."""
        return self.size, self.modified, self.inode


Stamps = dict[str, Stamp]


def everything(name: str, entry: Entry) -> bool:
    return True


def is_rebuilt(entry: Entry) -> bool:
    """Is this a folder that a tool makes again when it is missing?"""
    if not entry.is_dir(follow_symlinks=False):
        return False
    return entry.name in REBUILT or os.path.lexists(f"{entry.path}/{CACHE_TAG}")


def scan(top: Path, wanted: Wanted = everything, known: Stamps | None = None) -> Stamps:
    """The stamp of each wanted file, link and folder, by its name from `top`.

    This runs twice for each command, so it has a loop of its own. A name in `known`, an earlier
    scan, counts as wanted, and its stamp is used again if it still fits.
    """
    known = known or {}
    stamps = {}
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        for entry in entries_of(f"{top}/{prefix}"):
            name = prefix + entry.name
            stamp = known.get(name)
            if stamp is None and not wanted(name, entry):
                continue
            try:
                now = entry.stat(follow_symlinks=False)
            except OSError:  # It was removed during the scan.
                continue
            if stamp == (now.st_mode, now.st_size, now.st_mtime_ns, now.st_ino, now.st_ctime_ns):
                stamps[name] = stamp
            elif stat.S_IFMT(now.st_mode) in KINDS:
                stamps[name] = Stamp.of(now)
                if stat.S_ISDIR(now.st_mode):
                    waiting.append(f"{name}/")
    return stamps


def scan_workspace(workspace: Workspace) -> Stamps:
    """The stamps of all that a tool may have changed, ignored files too."""

    def is_wanted(name: str, entry: Entry) -> bool:
        if not entry.is_dir(follow_symlinks=False):
            return True
        return is_walked(name, entry) and not workspace.guards(name)

    return scan(workspace.root, is_wanted)


def stamp_at(path: str | Path) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return Stamp.of(status) if stat.S_IFMT(status.st_mode) in KINDS else None


def touched(before: Stamps, after: Stamps) -> set[str]:
    """All the names at which something may have changed between two scans."""
    if before == after:
        return set()
    names = {name for name, stamp in after.items() if stamp != before.get(name)}
    return names | (before.keys() - after.keys())


def written(before: Stamps, after: Stamps, among: set[str] | None = None) -> list[str]:
    """The files that were created, written or deleted between two scans."""
    names = touched(before, after) if among is None else among
    return sorted(name for name in names if _write(before, name) != _write(after, name))


def _write(stamps: Stamps, name: str) -> tuple[int, int, int] | None:
    stamp = stamps.get(name)
    return None if stamp is None or stamp.is_folder else stamp.last_write


def copy(source: Path, target: Path, wanted: Wanted = everything, is_mounted: bool = True) -> None:
    """Make a new folder that stands for `source`. A link into `source` leads into the copy.

    Unless the copy `is_mounted` in the source's place, a link that leads out is made absolute.
    """
    stamps = scan(source, wanted)
    target.mkdir(parents=True)
    mirror(stamps, source, target)
    for name in (name for name, stamp in stamps.items() if stat.S_ISLNK(stamp.mode)):
        link, folder = target / name, (source / name).parent
        leads_to = Path(os.path.normpath(folder / link.readlink()))
        if leads_to.is_relative_to(source) and link.readlink().is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(leads_to, folder))
        elif not leads_to.is_relative_to(source) and not is_mounted:
            link.unlink()
            link.symlink_to(leads_to)


def installations_lacking(copy: Workspace) -> list[Path]:
    """The original's environments and packages that a copy lacks, and so uses in place."""
    lacking = []
    for pattern in INSTALLED if copy.original else ():
        assert copy.original
        for installed in copy.original.glob(pattern):
            name = installed.relative_to(copy.original)
            if installed.name == "site-packages" and _is_empty(copy.root / name.parents[2]):
                name = name.parents[2]
            twin = copy.root / name
            has_no_link = all(path.resolve() == path for path in (twin, copy.original / name))
            if has_no_link and _is_empty(twin):
                lacking.append(copy.original / name)
    return list(dict.fromkeys(lacking))


def _is_empty(folder: Path) -> bool:
    return not os.path.isfile(folder) and not entries_of(folder)


def mirror(names: Iterable[str], source: Path, target: Path) -> None:
    """Make these names in a copy what they are in `source`. For a user's folder, see `patch`."""
    in_source, in_target = RealFolders(source), RealFolders(target)
    folders = {}
    for name in sorted(names):
        old, new = in_target.stamp_at(target / name), in_source.stamp_at(source / name)
        if old and not (old.is_folder and new and new.is_folder):
            remove(target / name)
        if new and new.is_folder:
            (target / name).mkdir(parents=True, exist_ok=True)
            folders[target / name] = stat.S_IMODE(new.mode)
        elif new:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target / name, follow_symlinks=False)
    for folder in reversed(folders):  # One that is read-only had to be filled first.
        folder.chmod(folders[folder])


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, which takes no room. On another disk that takes a copy."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def remove(path: Path) -> None:
    """Remove what is there, if anything, even a folder that a command has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    folders = [path]
    for folder in folders:  # The list grows on the way.
        folder.chmod(stat.S_IRWXU)
        for entry in entries_of(folder):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
            elif len(entry.path) < len(str(path)) + MAX_PATH_GROWTH:
                folders.append(Path(entry))
            else:  # Paths may only be so long, so a very deep folder is moved to the top first.
                os.chmod(entry, stat.S_IRWXU)
                folders.append(Path(entry).rename(path / uuid.uuid4().hex))
    for folder in reversed(folders):
        folder.rmdir()


class RealFolders:
    """Tells whether a path is a folder with no link on the way from `top`. A yes is remembered."""

    def __init__(self, top: Path = Path("/")) -> None:
        self._known = {"", str(top)}

    def holds(self, folder: Path) -> bool:
        unknown = []
        path = str(folder).rstrip("/")
        while path not in self._known:
            unknown.append(path)
            path = path.rpartition("/")[0]
        for path in reversed(unknown):
            if os.path.islink(path) or not os.path.isdir(path):
                return False
            self._known.add(path)
        return True

    def stamp_at(self, path: Path) -> Stamp | None:
        """What lies behind a link is not at this path."""
        return stamp_at(path) if self.holds(path.parent) else None
