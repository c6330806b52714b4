"""Stand an empty folder where a missing path needs a mount, for as long as a command runs.

A placeholder is a folder even where a file is meant. Git does not list an empty folder, nobody
takes it for a config, and `rmdir` can never remove something that a person has written.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.files import folder_locks

# This unusual mode marks a placeholder from the instant that it exists, so a later run can tell
# one that `kill -9` left behind from an empty folder of the user's.
MODE = stat.S_ISVTX | stat.S_IRWXU


def hold(path: Path, cleanup: ExitStack) -> None:
    """See to it that `path` exists until `cleanup` is closed.

    Commands share a placeholder and the last one removes it, because removing it would also
    take the mount away from a command that is still running.
    """
    for step in [*reversed(path.parents), path]:
        _hold_one(step, cleanup)


def is_placeholder(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return _is_marked(status)


def sweep(paths: Iterable[Path]) -> None:
    """Remove the placeholders at and above these paths that no running command holds."""
    steps = set()
    for path in paths:
        steps.update([path, *path.parents])
    for step in sorted(steps, key=os.fspath, reverse=True):  # A folder goes after what it holds.
        if is_placeholder(step):
            _remove_if_unused(step)


def _is_marked(status: os.stat_result) -> bool:
    mode = status.st_mode & ~stat.S_ISGID  # A new folder inherits this bit.
    return mode == stat.S_IFDIR | MODE and status.st_uid == os.geteuid()


def _hold_one(path: Path, cleanup: ExitStack) -> None:
    descriptor = None
    while descriptor is None:  # Another command may remove it before we have a share.
        try:
            if not _is_marked(path.lstat()):
                return
        except FileNotFoundError:
            try:
                path.mkdir(MODE)
            except FileExistsError:
                continue
        descriptor = folder_locks.share(path)
    cleanup.callback(_release, path, descriptor)


def _release(path: Path, descriptor: int) -> None:
    os.close(descriptor)
    _remove_if_unused(path)


def _remove_if_unused(path: Path) -> None:
    with folder_locks.unused(path) as is_unused, suppress(OSError):
        if not is_unused:
            return
        names = os.listdir(path)
        if not names:
            path.rmdir()
        elif not all(is_placeholder(path / name) for name in names):
            # It has come to hold something, such as another run's report, so it stays for good.
            path.chmod(stat.S_IRWXU)
