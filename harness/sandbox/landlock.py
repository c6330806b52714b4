"""Confine a command with Landlock, which needs no privilege, and so works in containers too.

Its rights only add up along a path. So it can guard nothing inside a writable folder.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.sandbox.view import View, is_below, real

ENTER = Path(__file__).with_name("enter_landlock.py")
DEVICES = "null zero full random urandom shm ptmx pts".split()
NOT_COVERED = (
    "Commands are confined by Landlock, which cannot hide or protect anything inside the workspace,"
    " such as .env, .git, or the config and logs that a later run goes by. Outside it, they can"
    " still change a file's mode and times, and use UDP and, on older kernels, Unix sockets"
)


def command(program: str, view: View, cleanup: ExitStack) -> list[str]:
    """The words to put before a command."""
    argv = [sys.executable, "-I", "-S", str(ENTER), "online" if view.network else "offline"]
    for path in (*view.readable, view.temp / "files", Path("/proc")):
        argv += ["list", str(path)]
        for part in _around(real(path), view.hidden):
            argv += ["read", str(part)]
    own = [view.workspace, view.temp / "tmp", view.temp / "home"]
    for path in (*own, *view.writable, *view.devices, *(Path("/dev", name) for name in DEVICES)):
        argv += ["write", str(path)]
    return [*argv, "--"]


def _around(path: Path, hidden: list[Path]) -> Iterator[Path]:
    """Split a folder into the largest parts that hold nothing hidden."""
    inside = [each for each in hidden if is_below(each, [path])]
    if not inside:
        yield path
    elif path not in inside:
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from _around(Path(entry.path), inside)
