"""`undo`: put back what a run's file tools changed."""

import zlib
from argparse import Namespace
from itertools import pairwise
from pathlib import Path

from harness import approval, changes, logger
from harness.errors import InputError
from harness.logger import Event, of_type
from harness.system import liveness
from harness.system.project import Project
from harness.system.workspace import write_atomically
from harness.util.text import one_line


def undo(args: Namespace) -> int:
    folder = Project.find(args.config).run(args.run)
    with liveness.owning(folder):
        events = logger.read(folder / logger.FILE_NAME)
        originals, refused = _sort_out(folder, events)
        for line in refused:
            print(line)
        for file, data in originals.items():
            print(f"{'remove' if data is None else 'restore'} {one_line(str(file), 400)}")
        print("undo covers the file tools only: what shell commands and other programs did stays")
        if not originals:
            print("nothing to put back")
        elif not args.yes and not approval.has_terminal():
            raise InputError("undo needs approval, and there is no terminal; --yes would give it")
        elif not args.yes and approval.ask("Go ahead? [y]es, [n]o:") != "yes":
            return 1
        for file, data in originals.items():
            file.unlink() if data is None else write_atomically(file, data)
    return 1 if refused else 0


def _sort_out(folder: Path, events: list[Event]) -> tuple[dict[Path, bytes | None], list[str]]:
    """What each file held before the run, and the files that must be left alone."""
    by_file: dict[Path, list[Event]] = {}
    for event in of_type(events, "file_change", "file_change_failed"):
        steps = by_file.setdefault(Path(event["path"]), [])
        steps.append(event) if event["type"] == "file_change" else steps.pop()
    originals, refused = {}, []
    for file, steps in by_file.items():
        now = changes.fingerprint(changes.contents(file))
        if not steps or now == steps[0]["before"]:
            continue
        # A crash may have come between announcing the last change and making it.
        ours = {steps[-1]["after"], *(step["after"] for step in steps[-2:-1] if _cut_off(events))}
        name, first = one_line(str(file), 400), steps[0]["before"]
        edited_between = any(
            b["before"] not in (a["after"], a["before"]) for a, b in pairwise(steps)
        )
        if now not in ours or edited_between or file.resolve() != file:
            refused.append(f"refused {name}: it was edited after the run changed it")
            continue
        try:
            originals[file] = changes.saved_bytes(folder, first) if first else None
        except (OSError, zlib.error):
            refused.append(f"refused {name}: the saved copy of it is missing or damaged")
    return originals, refused


def _cut_off(events: list[Event]) -> bool:
    return events[-1]["type"] == "file_change"
