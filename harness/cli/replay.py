"""`replay`: decide a recorded run's steps again, and show the first that differs."""

from argparse import Namespace
from pathlib import Path

from harness.errors import InputError
from harness.events import of_type
from harness.runs.project import Project
from harness.runs.replay import DECISIONS, first_difference
from harness.runs.rights import read_policy


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    folder = project.run(args.run)
    events = project.events(folder, calls_too=True)
    if "batch" in events[0]:
        raise InputError(
            f"{folder.name} is a batch; replay one of its items, as {folder.name}.0001"
        )
    added = {}
    if args.policy:
        added[args.policy] = read_policy(Path(args.policy))
    difference = first_difference(project, folder, events, added)
    if difference is None:
        print(f"same: all {len(of_type(events, *DECISIONS))} decisions of {folder.name}")
        return 0
    print(f"differs at line {difference.line} of the journal")
    print(f"  recorded: {difference.recorded}\n  replayed: {difference.replayed}")
    return 1
