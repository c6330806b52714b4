"""`init`: write a starter project. It overwrites nothing."""

import os
import shlex
import sys
from argparse import Namespace
from fnmatch import fnmatch
from pathlib import Path

from harness.errors import InputError
from harness.formats.tool_files import BUNDLED
from harness.runs import trust
from harness.text import printable

# pyproject.toml puts the same folders into a wheel, without the same leftovers.
FOLDERS = (
    "policies",
    "tasks",
    ".agents",
    "workspace/notes",
    "workspace/fix_tests",
    "workspace/optimize",
)
LEFTOVERS = (".*", "__pycache__", "*.pyc", "*auto-state*", "results.tsv")
EXAMPLE_ENTRY = b"  word_count: {risk: low}  # your own, in tools/word_count.py\n"
# This is not copied, because a checkout's memory.md may hold the notes of its runs.
MEMORY = b"""# Memory

<!-- One note to a list item, the newest last. A run adds a note only if you approve it. -->

"""
GITIGNORE = b""".env
.venv/
__pycache__/
.*_cache/
/logs/
/reports/
*auto-state*
.autoresearch-runs/
"""


def main(args: Namespace) -> int:
    folder = Path(args.folder)
    files = starter_files()
    # Check every path before writing any, so that half a project is never left behind.
    for name in files:
        for parent in (folder / name).parents:
            if os.path.lexists(parent) and not parent.is_dir():
                raise InputError(f"{parent} is not a folder; nothing was written")
    kept = []
    for name, content in files.items():
        created = _create(folder / name, content)
        if not created:
            kept.append(name)

    lines = [f"kept {name}: it was there already" for name in kept]
    if ".gitignore" in kept:
        lines.append("make sure that your .gitignore lists .env, logs/ and reports/")
    try:
        trust.mark(folder)
        lines.append("the folder is now trusted, so its config and tools apply to every run in it")
    except OSError as error:
        lines.append(f"the folder could not be marked as trusted: {error}")
    lines.append(f"wrote {len(files) - len(kept)} files to {folder.resolve()}; next:")
    if not folder.samefile("."):
        lines.append(f"  cd {shlex.quote(str(folder))}")
    lines.append(f"  {_own_command()} run tasks/hello.md")
    print(printable("\n".join(lines)))
    return 0


def _own_command() -> str:
    """Return the command that starts the harness the way the user just did."""
    if sys.argv[0].endswith(".py"):
        return f"python {shlex.quote(os.path.abspath(sys.argv[0]))}"
    return "agent-harness"


def starter_files() -> dict[str, bytes]:
    """Return the content of each file of a new project, by its path."""
    config = (BUNDLED / "harness.yaml").read_bytes().replace(b"\r\n", b"\n")
    files = {
        "harness.yaml": config.replace(b"\ntools:\n", b"\ntools:\n" + EXAMPLE_ENTRY, 1),
        "memory.md": MEMORY,
        ".gitignore": GITIGNORE,
        ".env.example": (BUNDLED / ".env.example").read_bytes(),
        "tools/word_count.py": Path(__file__).with_name("example_tool.py").read_bytes(),
    }
    for folder in FOLDERS:
        for file in sorted((BUNDLED / folder).rglob("*")):
            parts = file.relative_to(BUNDLED / folder).parts
            if file.is_file() and not any(_is_leftover(part) for part in parts):
                files[file.relative_to(BUNDLED).as_posix()] = file.read_bytes()
    return files


def _is_leftover(name: str) -> bool:
    return name != ".gitignore" and any(fnmatch(name, glob) for glob in LEFTOVERS)


def _create(path: Path, content: bytes) -> bool:
    """Write a new file. Return False if anything is there already, even a link to nowhere."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True
