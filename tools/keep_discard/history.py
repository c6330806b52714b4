"""What earlier runs tried, where their diffs are, and how `--from` takes their keeps over."""

from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.events import Event, latest_header, of_type
from harness.runs.plan import Plan
from harness.text import one_line

from . import ledger
from .records import NOTE, Record, record_from
from .repository import Repository

ROWS = 15  # of earlier runs whose keeps may be missing from the files
INHERITED_ROWS = 40
DIFFS_FOLDER = ".experiments"  # in the proposer's copy
START_NOTE = "loop_started"


@dataclass(frozen=True)
class History:
    """This is fixed when a run starts, and journaled."""

    earlier: list[str]  # experiments whose keeps may or may not be in the files
    inherited: list[str]  # those of the run named by `--from`, whose keeps are in the files
    inherited_diffs: dict[str, str]  # the path of each of that run's diffs, by its name


def from_ledger(results_file: Path | None) -> list[str]:
    """Describe the experiments of earlier runs, without the rows of baselines and checkers."""
    if results_file is None:
        return []
    _, rows = ledger.read(results_file)
    lines = []
    for row in rows:
        is_baseline = row.get("description", "baseline") == "baseline"
        is_proposal = row.get("agent_type", "implementer") in ("implementer", "loop_iteration")
        was_tried = "[no_change: " not in row.get("description", "")
        if is_proposal and was_tried and not is_baseline:
            lines.append(one_line(f"{row.get('status')}: {row['description']}", 400))
    return lines[-ROWS:]


def from_records(records: list[Record]) -> list[str]:
    """Describe a run's experiments as the ledger does, with their numbers."""
    lines = []
    for record in records[1:][-INHERITED_ROWS:]:
        if record.verdict != "no_change":
            lines.append(f"{record.decision}: #{record.number} {ledger.description(record)}")
    return lines


def diffs_of(records: list[Record], output: Path, prefix: str = "") -> dict[str, str]:
    """Give the path of each diff that a model may read, by the name that it gets."""
    diffs = {}
    for record in records[1:]:
        if has_readable_diff(record):
            diffs[f"{prefix}{record.number}.diff"] = str(record.folder(output) / "change.diff")
    return diffs


def has_readable_diff(record: Record) -> bool:
    """A diff that was out of scope may show hidden lines."""
    return record.verdict not in ("out_of_scope", "no_change")


@dataclass(frozen=True)
class EarlierRun:
    folder: Path  # in the logs; its name is the run's id
    output: Path
    records: list[Record]
    history: list[str]  # what that run was told of the runs before it


def find_run(plan: Plan, wanted: str, own_id: str = "") -> EarlierRun:
    """Find a run by its id. `last` is the latest that ran experiments on this task's workspace."""
    if wanted != "last":
        folder = plan.project.run(wanted)
        events = plan.project.events(folder)
        run = _read_run(folder, events)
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
            run = _read_run(folder, events)
            if run and len(run.records) > 1:
                return run
    raise InputError("--from last: no earlier run of this task has tried an experiment")


def take_over(repository: Repository, run: EarlierRun, best: str, workspace: str) -> str:
    """Return a commit that has both `workspace` and the keeps up to `best`, that run's branch."""
    baseline = run.records[0]
    base = baseline.workspace_commit or baseline.commit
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


def _read_run(folder: Path, events: list[Event]) -> EarlierRun | None:
    notes = of_type(events, "note")
    starts = [note["data"] for note in notes if note["kind"] == START_NOTE]
    records = [record_from(note["data"]) for note in notes if note["kind"] == NOTE]
    if not starts or not records:
        return None
    history = starts[0]["earlier"] + starts[0].get("inherited", [])
    return EarlierRun(folder, Path(starts[0]["output"]), records, history)
