"""Let a copy stand for its original where it cannot be mounted in that one's place.

A command's absolute paths, its variables and Python's imports are led from the original to the
copy, and git is kept from finding the user's repository.
"""

import json
import os
import re
import shlex
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.errors import ToolError
from harness.files.tree import installations_lacking
from harness.files.writing import write_atomically
from harness.sandbox.run_temp import RunTemp
from harness.workspace import Workspace

IMPORT_HOOK = Path(__file__).with_name("import_hook.py")


def to_the_copy(
    command: str, env: dict[str, str], copy: Workspace, temp: RunTemp, cleanup: ExitStack
) -> str:
    """Change `env`, and return the command. Close `cleanup` once that has ended."""
    assert copy.original
    original = re.compile(rf"(?<![\w./-]){re.escape(str(copy.original))}(?![\w.-])")
    if original.search(command) and shlex.quote(str(copy.root)) != str(copy.root):
        raise ToolError(f"the command names {copy.original}; use a relative path")

    def redirected(text: str) -> str:
        return original.sub(lambda _: str(copy.root), text)

    for name in env.keys() - {"HOME", "PATH", "PWD", "HARNESS_TASK_DIR"}:
        env[name] = redirected(env[name])
    for installed in installations_lacking(copy):
        link = copy.root / installed.relative_to(copy.original)
        with suppress(OSError):  # Another command has linked it, or the copy lacks its folder.
            link.symlink_to(installed)
            cleanup.callback(link.unlink, missing_ok=True)

    hook = temp.subfolder("files") / "sitecustomize.py"
    if not hook.exists():
        write_atomically(hook, IMPORT_HOOK.read_bytes())
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hook.parent), env.get("PYTHONPATH")]))
    env["HARNESS_COPY"] = json.dumps({"original": str(copy.original), "copy": str(copy.root)})
    env["GIT_CEILING_DIRECTORIES"] = str(copy.root.parent)
    if _shares_a_repository(copy.root, copy.original):
        env["GIT_DIR"] = os.devnull
    return redirected(command)


def _shares_a_repository(copy: Path, original: Path) -> bool:
    """In a copy of a linked worktree, the `.git` file still leads to the user's index."""
    with suppress(OSError):
        return (copy / ".git").read_bytes() == (original / ".git").read_bytes()
    return False
