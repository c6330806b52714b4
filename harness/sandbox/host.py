"""Ask a program of this machine a quick question, outside any run."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.sandbox.view import is_below, real

SECONDS = 20


def find(program: str, search_path: str, writable: Sequence[Path]) -> str | None:
    """Look on the PATH, but not where a command could have put a program of its own."""
    folders = []
    for folder in map(Path, search_path.split(os.pathsep)):
        is_theirs = is_below(folder, writable) or is_below(real(folder), writable)
        if folder.is_absolute() and not is_theirs:
            folders.append(str(folder))
    return shutil.which(program, path=os.pathsep.join([*folders, os.defpath]))


def ask(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> tuple[str, str]:
    """Return what the program printed, and why it failed if it did."""
    try:
        finished = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS, env=env or {}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    failure = ""
    if finished.returncode:
        failure = finished.stderr.decode(errors="replace").strip() or "it failed"
    return os.fsdecode(finished.stdout), failure
