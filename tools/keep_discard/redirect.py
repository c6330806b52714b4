"""Lead a command's absolute paths and Python imports from the user's folder to a checkout.

Outside the sandbox nothing can be mounted over that folder, so this is how an editable install
comes to see the candidate. What git ignores has no twin in a checkout, and is used where it is.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness.context import Context
from harness.system.workspace import Workspace

IMPORT_HOOK = Path(__file__).with_name("import_hook.py")
PLACES = "places.json"  # import_hook.py reads this.


def standing_for(
    context: Context, copy: Workspace, source: Path, links: Iterable[str]
) -> Workspace:
    """Let a copy take the source's place. Its commands may read the data that is linked into it."""
    borrowed = [context.run_folder / "scratch" / "linked" / name for name in links]
    return replace(copy, original=source, borrowed=(*borrowed, hook_folder(copy.root)))


def prepare(folder: Path, source: Path, deleted: list[str]) -> None:
    """Call this whenever a checkout is filled. `deleted` names the source's files that it lacks.

    A command must miss those, or deleting a module that is needed would break nothing.
    """
    hooks = hook_folder(folder)
    hooks.mkdir(exist_ok=True)
    shutil.copyfile(IMPORT_HOOK, hooks / "sitecustomize.py")
    places = {"source": str(source), "checkout": str(folder), "deleted": deleted}
    (hooks / PLACES).write_text(json.dumps(places))


def hook_folder(folder: Path) -> Path:
    """With this on PYTHONPATH, any Python starts by running import_hook.py for the checkout."""
    return folder.with_name(f"{folder.name}.imports")


def in_command(command: str, folder: Path, source: Path) -> str:
    """Replace the command's absolute paths into the source with paths into the checkout."""
    if shlex.quote(str(folder)) != str(folder):
        return command  # The path would need quotes, and it may already be inside some.

    def redirect(path: re.Match[str]) -> str:
        name = path["name"] or ""
        is_missing = os.path.lexists(source / name) and not os.path.lexists(folder / name)
        if is_missing and not _was_deleted(folder, name):
            return path[0]
        return str(folder) + path[0].removeprefix(str(source))

    pattern = rf"(?<![\w./-]){re.escape(str(source))}(?:/(?P<name>[\w.-]+))?(?![\w.-])"
    return re.sub(pattern, redirect, command)


def _was_deleted(folder: Path, name: str) -> bool:
    deleted = json.loads((hook_folder(folder) / PLACES).read_bytes())["deleted"]
    return any(Path(file).is_relative_to(name) for file in deleted)
