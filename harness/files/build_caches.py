"""Keep what was built from a file's older contents from deciding a check.

Tools tell by time stamps whether to build again. Python takes a source of the same size and the
same whole second for unchanged. make misses a file that `mv` or `cp -p` gave an older time.
"""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.errors import ToolError
from harness.workspace import Workspace


@contextmanager
def seen_as_changed(workspace: Workspace, paths: Iterable[str]) -> Iterator[None]:
    """During the block, these files have no bytecode, and bear the time when they last changed."""
    with ExitStack() as stack:
        for path in paths:
            with suppress(ToolError, OSError):  # It is gone, or is not ours to touch.
                file = workspace.resolve(path, write=True)
                if file.suffix == ".py":
                    for cached in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc"):
                        (workspace.resolve(cached.parent, write=True) / cached.name).unlink()
                stack.enter_context(_with_its_true_time(file))
        yield


@contextmanager
def _with_its_true_time(file: Path) -> Iterator[None]:
    """A file's ctime cannot be set back. Its own time returns afterwards, as it may be wanted."""
    before = file.stat()
    if before.st_mtime_ns >= before.st_ctime_ns:
        yield
        return
    os.utime(file, ns=(before.st_atime_ns, before.st_ctime_ns))
    try:
        yield
    finally:
        with suppress(OSError):
            if file.stat().st_mtime_ns == before.st_ctime_ns:  # Nothing has written it meanwhile.
                os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
