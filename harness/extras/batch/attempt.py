"""One attempt at an item: an ordinary run, or the resume of one, in its own workspace."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness import logger
from harness.approval import AlwaysYes, Nobody
from harness.deadline import Deadline
from harness.events import Event, ending_of
from harness.extras.batch import records
from harness.extras.batch.copies import Copies
from harness.formats.input_table import Row
from harness.runs.guidance import with_guidance
from harness.runs.plan import Plan
from harness.runs.prepare import with_params
from harness.runs.supervise import Supervisor, open_run

QUIET_ENDINGS = ("done", "not_done", "stuck")  # No tool was abandoned, so none is still writing.


@dataclass(frozen=True)
class Attempt:
    """Plain data, so that it can be sent to another machine."""

    run: str
    values: Row
    allowance: float | None  # the most dollars that the item may have spent by its end
    yes: bool
    answers: int  # the most that the model may give


def run_attempt(
    attempt: Attempt, shared: Plan, copies: Copies, stop: Deadline, model_is_loaded: bool
) -> None:
    """All that the caller needs to know afterwards is in the item's folder."""
    folder = shared.project.logs / attempt.run
    folder.mkdir(exist_ok=True)
    events = records.events_of(folder)
    if not events:  # A kill may have left less than one whole line.
        (folder / logger.FILE_NAME).unlink(missing_ok=True)
    root = copies.lend(folder)
    if not events or not records.is_over(events):
        plan = _plan(attempt, shared, root, events)
        person = AlwaysYes() if attempt.yes else Nobody()
        with open_run(plan, person, folder, resume=bool(events)) as services:
            services.approver.waits = False
            services.deadline.follow(stop)
            if model_is_loaded:
                services.borrowed.add(plan.model)
            events = Supervisor().supervise(services)
    is_quiet = ending_of(events)["outcome"] in QUIET_ENDINGS
    copies.take_back(root, folder, records.is_over(events), is_quiet)


def tools_of_an_item(plan: Plan) -> tuple[str, ...]:
    """Nobody is asked in the middle of a batch."""
    return tuple(name for name in plan.allowed if name != "ask_user")


def _plan(attempt: Attempt, shared: Plan, root: Path, past: list[Event]) -> Plan:
    protected = [path for path in shared.workspace.protected if not root.is_relative_to(path)]
    hidden = [path for path in shared.workspace.hidden if not root.is_relative_to(path)]
    workspace = replace(
        shared.workspace,
        root=root,
        original=shared.workspace.root,
        protected=tuple(protected),
        hidden=tuple(hidden),
        kept_in=tuple(path for path in shared.workspace.hidden if path not in hidden),
    )

    limits = shared.config.budget
    own_cap = limits.max_cost_usd
    is_rationed = attempt.allowance is not None and (own_cap is None or attempt.allowance < own_cap)
    if is_rationed:
        limits = limits.model_copy(update={"max_cost_usd": attempt.allowance})
    if limits.max_wall_seconds is not None:  # Time lost to a rate limit is not the item's.
        seconds = limits.max_wall_seconds + records.seconds_rate_limited(past)
        limits = limits.model_copy(update={"max_wall_seconds": seconds})

    plan = replace(
        shared,
        workspace=workspace,
        config=shared.config.model_copy(update={"budget": limits}),
        attempts=attempt.answers,
        allowed=tools_of_an_item(shared),
        flags={**shared.flags, "item_of": attempt.run.rpartition(".")[0], "rationed": is_rationed},
        warnings=list(shared.warnings),
    )
    return with_params(with_guidance(plan), attempt.values)
