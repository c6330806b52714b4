"""`undo` and `diff`: put back what a run changed, or show it."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from harness.approval import BY_FLAG, BY_NOBODY, Question
from harness.cli.terminal import console_for, person_for
from harness.errors import Halt, InputError
from harness.events import Event, of_type
from harness.files import git
from harness.files.git_patch import patch_of
from harness.files.store import Store
from harness.files.undo import Undo
from harness.runs.recorded import RecordedRun
from harness.runs.report import LEFT_OUT
from harness.text import one_line


def main(args: Namespace) -> int:
    return take_back(RecordedRun.find_own(args.config, args.run), args.last, args.yes)


def diff(args: Namespace) -> int:
    return show_diff(RecordedRun.find(args.config, args.run))


def show_diff(run: RecordedRun) -> int:
    """A pipe or a file gets the exact bytes. A terminal gets text, without binary files."""
    is_terminal = sys.stdout.isatty()
    secrets = run.project.secrets(os.environ)
    with closing(Store(run.folder)) as store:
        patch, left_out = patch_of(store, run.events, secrets, with_binary=not is_terminal)
    if is_terminal:
        console_for(sys.stdout).write_diff(patch.decode(errors="replace") or "no changes\n")
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    for path, reason in left_out.items():
        print(f"left out {_shown(path)}: {reason}", file=sys.stderr)
    if run.state != "running" and run.has_unrecorded_changes():
        print("the last command's changes may be missing; `status` records them", file=sys.stderr)
        return 1
    return 1 if left_out else 0


def take_back(run: RecordedRun, last: bool, yes: bool) -> int:
    try:
        with run.planning_undo(os.environ, last) as planned:
            return _undo(run, planned, yes)
    except Halt as fault:
        print(f"error: {fault}; make room, then run `undo` again", file=sys.stderr)
        return 1


def _undo(run: RecordedRun, undo: Undo, yes: bool) -> int:
    if undo.since:
        print(f"the turn: {run.words_of(undo)}")
    _show(undo, run.events)
    if not undo.wanted:
        print("nothing to put back")
        if undo.since and not undo.refusals and not undo.lost:
            run.undo(undo)
            print("once more takes back the turn before it")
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
