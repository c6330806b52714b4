"""Ask a program of this machine a quick question, outside any run."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.sandbox.view import follow, is_below

SECONDS = 20


def find(program: str, search_path: str, writable: Sequence[Path]) -> str | None:
    """Look on the PATH, but not where a command could have put a program of its own."""
    folders = []
    for folder in map(Path, search_path.split(os.pathsep)):
        if folder.is_absolute() and follow(folder, lambda path: is_below(path, writable))[0]:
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
