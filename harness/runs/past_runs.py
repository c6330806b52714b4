"""What a task learns from its other runs: when it was last done, and who else is at it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from harness.errors import InputError
from harness.events import of_type
from harness.runs import liveness
from harness.runs.plan import Plan
from harness.runs.project import Project, first_event
from harness.runs.relocation import relocated

MAX_RUNS_READ = 2_000


def last_done(plan: Plan, own: Path | None = None) -> datetime | None:
    """When this task last ended as done in this workspace, in local time."""
    for folder in _runs_of_the_task(plan, _comparable_runs(plan), own):
        with suppress(InputError, OSError):
            for ending in reversed(of_type(plan.project.events(folder), "run_finished")):
                if ending["outcome"] == "done":
                    return datetime.fromtimestamp(ending["time"]).astimezone()
    return None


def still_running(plan: Plan, own: Path) -> list[str]:
    running = list(filter(liveness.is_running, _comparable_runs(plan)))
    return [folder.name for folder in _runs_of_the_task(plan, running, own)]


def hidden_before(project: Project, workspace: Path) -> list[Path]:
    """What was hidden from the latest run in this workspace."""
    for folder in reversed(project.runs()[-MAX_RUNS_READ:]):
        with suppress(InputError, OSError, KeyError):
            recorded = first_event(folder)["workspace"]
            if recorded["root"] == str(workspace):
                return list(map(Path, recorded["hidden"]))
    return []


def _comparable_runs(plan: Plan) -> list[Path]:
    """A batch, and each of its items, works in copies of the workspace that no other run has."""
    if "batch" in plan.flags or "item_of" in plan.flags:
        return []
    return plan.project.runs()[-MAX_RUNS_READ:]


def _runs_of_the_task(plan: Plan, runs: list[Path], own: Path | None) -> Iterator[Path]:
    """The newest first. Only the first line of each journal is read."""
    params = plan.flags.get("params", {})
    wanted = plan.secrets.redact([plan.file, plan.prompt, params, plan.workspace.root])
    for folder in reversed(runs):
        if folder == own:
            continue
        try:
            header = first_event(folder)
            [header] = relocated([header], plan.project.home_of(folder, header))
        except (InputError, OSError, KeyError):  # It is damaged, or is only just starting.
            continue
        found = [header["file"], header.get("prompt"), header.get("params", {})]
        if [*found, header["workspace"]["root"]] == wanted and "batch" not in header:
            yield folder
