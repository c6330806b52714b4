"""`undo`: put back what a run changed."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from harness.approval import BY_FLAG, BY_NOBODY, Question
from harness.cli.terminal import person_for
from harness.errors import Halt, InputError
from harness.events import Event, of_type
from harness.files import git
from harness.files.undo import Undo
from harness.runs.recorded import RecordedRun
from harness.runs.report import LEFT_OUT
from harness.text import one_line


def main(args: Namespace) -> int:
    run = RecordedRun.find_own(args.config, args.run)
    try:
        with run.planning_undo(os.environ) as planned:
            return _undo(run, planned, args.yes)
    except Halt as fault:
        print(f"error: {fault}; make room, then run `undo` again", file=sys.stderr)
        return 1


def _undo(run: RecordedRun, undo: Undo, yes: bool) -> int:
    _show(undo, run.events)
    if not undo.wanted:
        print("nothing to put back")
        return 1 if undo.refusals or undo.lost else 0
    if not _is_approved(yes):
        return 1
    problems = run.undo(undo)
    for path, problem in problems.items():
        print(f"failed {_shown(path)}: {problem}")
    if undo.kept_in.exists():
        print(f"what was removed or replaced is kept in {_shown(undo.kept_in)}")
    return 1 if undo.refusals or undo.lost or problems else 0


def _show(undo: Undo, events: list[Event]) -> None:
    for path, reason in undo.refusals.items():
        print(f"refused {_shown(path)}: {one_line(reason, 2_000)}")
    for path, reason in undo.lost.items():
        print(f"cannot restore {_shown(path)}: {reason}")
    repositories = set()
    for path, first in undo.wanted.items():
        repository = git.folder_of(path)
        if repository is None or path == repository:
            print(f"{'restore' if first else 'remove'} {_shown(path)}")
        else:
            repositories.add(repository)
    for repository in sorted(repositories - undo.wanted.keys() - undo.refusals.keys()):
        print(f"restore {_shown(repository)}: its commits, branches and index")
    if of_type(events, "snapshot"):
        print(LEFT_OUT)
    elif not {"workspace_flag", "batch"} & events[0].keys():
        print("this run is from a release whose undo covers the file tools only")


def _shown(path: Path) -> str:
    return one_line(str(path), 400)


def _is_approved(yes: bool) -> bool:
    choice = person_for(yes).ask(Question("Go ahead?")).choice
    if choice == BY_NOBODY:
        raise InputError("undo needs approval, and there is no terminal; --yes would give it")
    return choice in ("yes", BY_FLAG)
