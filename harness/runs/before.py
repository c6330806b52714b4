"""Which criteria hold before any work is done? Those do not show that the run did anything."""

from dataclasses import replace

from harness import evaluator
from harness.formats.criteria import Criterion
from harness.runs.services import Services

MAX_SECONDS = 20  # for all commands together
SHARE_OF_WALL_LIMIT = 0.1


def note_what_holds(services: Services) -> None:
    seconds = services.plan.config.budget.max_wall_seconds
    seconds = min(MAX_SECONDS, (seconds or float("inf")) * SHARE_OF_WALL_LIMIT)
    ends_at = services.deadline.clock.elapsed() + seconds
    held = []
    for criterion in services.plan.criteria:
        if criterion.kind == "passes":
            holds = _passes_harmlessly(services, criterion, ends_at)
        elif criterion.kind in ("judged", "written"):
            holds = False
        else:
            holds, _ = evaluator.check_file(services.plan.workspace, criterion)
        if holds:
            held.append(criterion.text)
    if held:
        services.journal.write("held_before", criteria=held)


def _passes_harmlessly(services: Services, criterion: Criterion, ends_at: float) -> bool:
    """A check may publish or delete things, so here it runs only if it can change nothing."""
    sandbox = services.plan.sandbox
    seconds = ends_at - services.deadline.clock.elapsed()
    if seconds <= 0 or not sandbox.mounts or sandbox.network or sandbox.writable:
        return False
    workspace = services.plan.workspace
    read_only = replace(workspace, protected=(workspace.root,))
    finished = services.processes.shell(
        criterion.subject,
        read_only,
        services.deadline,
        seconds,
        by_model=False,
        env=services.plan.variables_for(criterion),
    )
    return finished.code == 0
