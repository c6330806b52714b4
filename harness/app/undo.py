"""Work out, from the journal, what undoing a run would put back and what it must leave alone."""

import zlib
from itertools import pairwise
from pathlib import Path

from harness import changes
from harness.util.events import Event, of_type


def plan_undo(
    folder: Path, events: list[Event]
) -> tuple[dict[Path, bytes | None], dict[Path, str]]:
    """Return what each file held before the run, or None if it is new, and the refusals."""
    crashed_mid_write = events[-1]["type"] == "file_change"
    originals: dict[Path, bytes | None] = {}
    refusals = {}
    for file, steps in _changes_by_file(events).items():
        now = changes.fingerprint(changes.contents(file))
        if not steps or now == steps[0]["before"]:
            continue
        if not _is_our_work(now, steps, crashed_mid_write) or file.resolve() != file:
            refusals[file] = "it was edited after the run changed it"
        elif steps[0]["before"] is None:
            originals[file] = None
        else:
            try:
                originals[file] = changes.saved_bytes(folder, steps[0]["before"])
            except (OSError, zlib.error):
                refusals[file] = "the saved copy of it is missing or damaged"
    return originals, refusals


def _changes_by_file(events: list[Event]) -> dict[Path, list[Event]]:
    by_file: dict[Path, list[Event]] = {}
    for event in of_type(events, "file_change", "file_change_failed"):
        steps = by_file.setdefault(Path(event["path"]), [])
        if event["type"] == "file_change":
            steps.append(event)
        elif steps:
            steps.pop()
    return by_file


def _is_our_work(now: str | None, steps: list[Event], crashed_mid_write: bool) -> bool:
    """Has only the run changed this file, between its own writes and since the last one?"""
    for earlier, later in pairwise(steps):
        if later["before"] not in (earlier["after"], earlier["before"]):
            return False
    if now == steps[-1]["after"]:
        return True
    # A crash may have come between announcing the last change and making it.
    return crashed_mid_write and len(steps) > 1 and now == steps[-2]["after"]
