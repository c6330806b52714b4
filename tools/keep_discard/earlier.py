"""Start from an earlier run's best version and its history, as `--from` asks."""

from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.events import Event, latest_header, of_type
from harness.runs.plan import Plan

from .records import NOTE, Record, last_keep, record_from
from .repository import Repository

START_NOTE = "loop_started"


@dataclass(frozen=True)
class EarlierRun:
    folder: Path  # in the logs; its name is the run's id
    output: Path
    records: list[Record]
    history: list[str]  # what that run was told of the runs before it


def find(plan: Plan, wanted: str, own_id: str = "") -> EarlierRun:
    """Find a run by its id. `last` is the latest that ran experiments on this task's workspace."""
    if wanted != "last":
        folder = plan.project.run(wanted)
        events = plan.project.events(folder)
        run = _read(folder, events)
        if run is None:
            raise InputError(f"--from: the run {folder.name} has measured no baseline")
        if latest_header(events)["workspace"]["root"] != str(plan.workspace.root):
            raise InputError(f"--from: the run {folder.name} worked on another workspace")
        return run

    for folder in reversed(plan.project.runs()):
        try:
            events = plan.project.events(folder)
            header = latest_header(events)
            place = (header["file"], header["workspace"]["root"])
        except (InputError, OSError, KeyError):  # It is damaged, or is only just starting.
            continue
        if folder.name != own_id and place == (str(plan.file), str(plan.workspace.root)):
            run = _read(folder, events)
            if run and len(run.records) > 1:
                return run
    raise InputError("--from last: no earlier run of this task has tried an experiment")


def take_over(repository: Repository, run: EarlierRun, workspace: str) -> str:
    """Return a commit that has both the commit `workspace` and the earlier run's keeps."""
    baseline = run.records[0]
    base = baseline.workspace_commit or baseline.commit
    best = last_keep(run.records).commit
    if not repository.fetch(best, run.folder):
        raise InputError(f"--from: git no longer has the best version of {run.folder.name}")
    if base == workspace:
        return best  # Nothing has changed, so the earlier commits are taken as they are.

    # Skip the keeps that the user has merged or applied already.
    workspace_tree = repository.tree_of(workspace)
    not_merged = repository.commits_between(workspace, best)
    since = base
    for commit in repository.commits_between(base, best):
        is_merged = commit not in not_merged
        if is_merged or repository.replay(since, commit, onto=workspace) == workspace_tree:
            since = commit
    tree = repository.replay(since, best, onto=workspace)
    if tree is None:
        raise InputError(
            f"--from: the keeps of {run.folder.name} conflict with changes to the workspace since"
            f" then; merge {run.output / 'best.diff'} yourself, and run without --from"
        )
    if tree == workspace_tree:
        return workspace
    return repository.commit(tree, workspace, f"Take over the keeps of run {run.folder.name}")


def _read(folder: Path, events: list[Event]) -> EarlierRun | None:
    notes = of_type(events, "note")
    starts = [note["data"] for note in notes if note["kind"] == START_NOTE]
    records = [record_from(note["data"]) for note in notes if note["kind"] == NOTE]
    if not starts or not records:
        return None
    history = starts[0]["earlier"] + starts[0].get("inherited", [])
    return EarlierRun(folder, Path(starts[0]["output"]), records, history)
