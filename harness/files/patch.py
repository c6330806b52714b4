"""The one way to write into a user's folder: for a file tool, for `--apply` and for `undo`.

Each file is replaced in one step, so that a crash or a full disk never leaves half of one. No link
is followed, and a folder is removed only if it is empty.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import why_not_written
from harness.files import tree, writing
from harness.files.version import Version, content_at

Patch = Mapping[Path, Version | None]  # what is to be at each path; None means nothing
Source = Callable[[str], bytes | Path]  # gives the content that has a fingerprint


def apply(patch: Patch, source: Source) -> dict[Path, str]:
    """Do as much as can be done. Returns why each of the other paths was not written."""
    problems: dict[Path, str] = {}
    paths = sorted(patch, key=lambda path: len(path.parts))
    folders = {path: new for path in paths if (new := patch[path]) and new.is_folder}

    @contextmanager
    def trying(path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problems.setdefault(path, why_not_written(error))

    # Clear away first, because a file may need the name of a folder, or a folder that of a file.
    real = tree.RealFolders()
    for path in reversed(paths):
        now = real.stamp_at(path)
        if now and (patch[path] is None or now.is_folder != (path in folders)):
            with trying(path):
                path.rmdir() if now.is_folder else path.unlink()

    real = tree.RealFolders()
    for path in paths:
        new = patch[path]
        if new and path not in problems:
            with trying(path):
                make_folders_above(path, real)
                if new.is_folder:
                    path.mkdir(exist_ok=True)
                else:
                    _put(path, new, source)

    for path, new in reversed(folders.items()):  # One that is read-only had to be filled first.
        if stat.S_IMODE(new.mode) and path not in problems:
            with trying(path):
                path.chmod(stat.S_IMODE(new.mode))
    return problems


def make_folders_above(path: Path, real: tree.RealFolders) -> None:
    missing = writing.missing_folders(path)
    if not real.holds((missing[0] if missing else path).parent):
        raise OSError(0, "a folder above it has become a link or a file")
    for folder in missing:
        folder.mkdir(exist_ok=True)


def temporary_for(file: Path) -> Path:
    """Where a file is written first. The name is fixed, so what a crash leaves can be found."""
    return file.with_name(f".{hashlib.sha256(os.fsencode(file.name)).hexdigest()[:16]}.tmp")


def _put(file: Path, new: Version, source: Source) -> None:
    """A version without permissions keeps those of the file that it replaces."""
    now = Version.at(file, like=new.fingerprint)
    mode = stat.S_IMODE(new.mode)
    if now and stat.S_ISREG(now.mode) and stat.S_ISREG(new.mode):
        mode = mode or stat.S_IMODE(now.mode)
        if now.fingerprint == new.fingerprint:
            file.chmod(mode)
            return
    temporary = temporary_for(file)
    try:
        temporary.unlink(missing_ok=True)
        _create(temporary, new, mode, source(new.fingerprint))
        temporary.replace(file)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _create(path: Path, new: Version, mode: int, content: bytes | Path) -> None:
    if stat.S_ISLNK(new.mode):
        os.symlink(content_at(content) if isinstance(content, Path) else content, path)
    elif new.is_unread and isinstance(content, Path):  # It is too large to copy without need.
        tree.link_or_copy(content, path)
        path.chmod(mode)
    else:
        with path.open("xb") as file:
            if mode:
                path.chmod(mode)
            if isinstance(content, Path):
                with content.open("rb") as original:
                    shutil.copyfileobj(original, file)
            else:
                file.write(content)
            file.flush()
            os.fsync(file.fileno())
