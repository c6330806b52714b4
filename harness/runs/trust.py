"""The record of trust: which folders the user has chosen, and which runs they have started.

It lies in the user's own folder, because anything in a project may have come with a clone.
"""

import json
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError
from harness.logger import FILE_NAME
from harness.sandbox import host
from harness.sandbox.environment import own_folder

FOLDERS = "trust.jsonl"  # A later line about a folder replaces an earlier one.
RUNS = "runs.txt"


def answer_for(folder: Path) -> bool | None:
    """Whether the user trusts this very folder, or None if they have never said."""
    answer = None
    for number, line in enumerate(_lines(FOLDERS), 1):
        try:
            entry = json.loads(line) if line.strip() else {"folder": None}
            if entry["folder"] == str(folder.resolve()):
                answer = entry["trusted"] is True
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{own_folder() / FOLDERS}:{number}: is damaged; remove it") from None
    return answer


def mark(folder: Path, trusted: bool = True) -> None:
    if answer_for(folder) != trusted:
        _append(FOLDERS, json.dumps({"folder": str(folder.resolve()), "trusted": trusted}))


def note_run(run_id: str) -> None:
    """A job with no home to write to still runs, and is known later by where it began."""
    with suppress(OSError):
        _append(RUNS, run_id)


def noted_runs() -> set[str]:
    return set(_lines(RUNS))


def came_with_a_clone(run: Path) -> bool:
    """Does git track the run's journal? The repository's own monitor program is not started."""
    git = ["git", "-C", str(run), "-c", "core.fsmonitor="]
    git += ["-c", "safe.directory=*"]
    return not host.ask([*git, "ls-files", "--error-unmatch", FILE_NAME])[1]


def _lines(name: str) -> list[str]:
    try:
        return (own_folder() / name).read_text("utf-8-sig", errors="replace").splitlines()
    except OSError:
        return []


def _append(name: str, line: str) -> None:
    own_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (own_folder() / name).open("a", encoding="utf-8") as record:
        record.write(f"{line}\n")
