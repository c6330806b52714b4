"""A batch from its first event to its report.

A batch has a folder and a journal like any run. So `status`, `log`, `stop`, `resume` and `undo`
find it in the same way, and its `--apply` is recorded like any change.
"""

import hashlib
import json
from collections import Counter
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

from harness.errors import Ending
from harness.events import Event, of_type
from harness.extras.batch import copies, report
from harness.extras.batch.apply import apply
from harness.extras.batch.items import Batch
from harness.extras.batch.ledger import Ledger
from harness.extras.batch.results import INPUTS, Results
from harness.extras.batch.schedule import Scheduler
from harness.extras.batch.spec import run_id
from harness.extras.batch.workers import OnCluster, Threads
from harness.files import tree
from harness.files.store import Store, saving
from harness.files.writing import write_atomically
from harness.formats.config import BudgetConfig
from harness.formats.input_table import Row
from harness.runs.plan import Plan
from harness.runs.services import Services
from harness.runs.supervise import Supervisor


class BatchSupervisor(Supervisor):
    unwind_seconds = None  # The items that are stopped still hand in their records and changes.

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def plan(self) -> Plan:
        """The batch's own plan. It calls no model, so only its items have limits."""
        batch = self._batch
        no_limits = BudgetConfig.model_validate({"max_wall_seconds": "unlimited"})
        config = batch.first.config.model_copy(update={"budget": no_limits})
        flags = {"batch": asdict(batch.spec)}
        return replace(batch.first, config=config, flags=flags, warnings=batch.warnings())

    def begin(self, services: Services) -> None:
        """`resume` must have the same inputs, even if their file has changed or they hold a key."""
        if not services.journal.events:
            rows = self._batch.rows
            with saving():
                saved = {"rows": services.secrets.redact(rows), **services.exact(rows)}
            write_atomically(services.folder / INPUTS, json.dumps(saved).encode())
        super().begin(services)

    def work(self, services: Services) -> Ending:
        return _run_items(self._batch, services)

    def write_report(self, services: Services) -> None:
        events = services.journal.events
        report.write(Results(services.folder, events), events)


def _run_items(batch: Batch, services: Services) -> Ending:
    work = services.folder / "work"
    bases = _frozen_workspaces(batch, services, work)
    _note_tasks(batch, services)
    _note_models(batch, services)
    kind = OnCluster if batch.spec.scheduler else Threads
    with closing(kind(batch, services, bases)) as workers:
        _note_models(batch, services)  # Another may have had to take the place of the default.
        early = Scheduler(batch, services, workers).run(near_the_end=report.get_ready)

    ledger, items = Ledger(services.journal.events), batch.items()
    _warn_of_misleading_results(ledger, services)
    is_over = all(ledger.is_over(item.number) for item in items)
    for folder in [work] if is_over else work.glob("*/spare-*"):
        with suppress(OSError):
            tree.remove(folder)
    if early and early.outcome == "interrupted":
        return early
    refused = _apply(batch, services, ledger) if batch.spec.apply else 0
    if early:
        return early
    problems = []
    if ledger.tally["done"] < len(items):
        problems.append(f"{ledger.tally['done']} of {len(items)} items are done")
    if refused:
        problems.append(f"the changes of {refused} done items were refused")
    return Ending("not_done", reason="; ".join(problems)) if problems else Ending("done")


def _frozen_workspaces(batch: Batch, services: Services, work: Path) -> dict[Path, Path]:
    """Each base is named after the first task that uses it, which a move does not change."""
    bases: dict[Path, Path] = {}
    ledger = Ledger(services.journal.events)
    if all(ledger.is_over(item.number) for item in batch.items()):
        return bases
    for (task, _), plan in batch.plans.items():
        if plan.workspace.root not in bases:
            name = hashlib.sha256(task.encode(errors="replace")).hexdigest()[:12]
            bases[plan.workspace.root] = work / name / "base"
            copies.freeze(plan, bases[plan.workspace.root])
    return bases


def _note_tasks(batch: Batch, services: Services) -> None:
    """Record each task's parameters, and notice a task that was edited since items of it ran."""
    tasks = {}
    for (name, _), plan in batch.plans.items():
        task = plan.task
        wording = ascii([task.text, task.cannot_do, task.criteria, task.settings.params])
        digest = hashlib.sha256(wording.encode()).hexdigest()
        tasks[name] = {"task": name, "params": list(task.settings.params or {}), "digest": digest}
    results = Ledger(services.journal.events).results
    have_run = set()
    for item in batch.items():
        if item.number in results and results[item.number]["got_replies"]:
            have_run.add(item.task)
    for earlier in of_type(services.journal.events, "batch_tasks")[-1:]:
        for old, new in zip(earlier["tasks"], tasks.values(), strict=True):
            if old["digest"] != new["digest"] and new["task"] in have_run:
                services.warn(
                    f"{new['task']} was edited after some of its items had run, so the rates mix"
                    " two versions of it; start a new batch for rates of one"
                )
    services.journal.write("batch_tasks", tasks=list(tasks.values()))


def _warn_of_misleading_results(ledger: Ledger, services: Services) -> None:
    """Say where a rate tells more of the set-up than of the model."""
    done_anyway = unapproved = 0
    for result in ledger.results.values():
        if result["outcome"] == "done":
            done_anyway += result["held_before"]
        else:
            unapproved += result["lacked_approval"]
    if done_anyway:
        services.warn(
            f"in {done_anyway} of the done items, every criterion already held before the model"
            " did anything; `F was written` cannot be met in that way"
        )
    if unapproved:
        services.warn(
            f"in {unapproved} of the failed items, a call was refused because it needs approval;"
            " --yes would give it"
        )


def _note_models(batch: Batch, services: Services) -> None:
    labels = [[task, model, plan.model.label] for (task, model), plan in batch.plans.items()]
    services.journal.write("batch_models", labels=labels)


def _apply(batch: Batch, services: Services, ledger: Ledger) -> int:
    applied = _applied_before(services.journal.events)
    if applied:
        services.warn(f"{len(applied)} items were applied before, and are not applied again")
    done, numbers = {}, _done_in(ledger) - applied
    for item in batch.items():
        if item.number in numbers:
            folder = services.folder.with_name(run_id(services.id, item.number))
            done[item.number] = (batch.plan_of(item).workspace, folder)
    refusals = apply(services, done)
    left_out = Counter(name for _, folder in done.values() for name in copies.left_out_of(folder))
    for name, count in left_out.items():
        services.warn(f"{count} of the done items changed {name}, and that is not applied")
    count = len(applied) + len(done) - len(refusals)
    services.journal.write("applied", items=count, refused=[*refusals.items()])
    return len(refusals)


def _applied_before(events: list[Event]) -> set[int]:
    """An item is applied once. Otherwise `resume` would bring back what the user has undone."""
    applied: set[int] = set()
    ledger = Ledger([])
    for event in events:
        ledger.apply(event)
        if event["type"] == "applied":
            applied |= _done_in(ledger) - {number for number, _ in event["refused"]}
    return applied


def _done_in(ledger: Ledger) -> set[int]:
    results = ledger.results.items()
    return {
        number for number, end in results if ledger.is_over(number) and end["outcome"] == "done"
    }


def saved_inputs(folder: Path) -> list[Row]:
    saved = json.loads((folder / INPUTS).read_text())
    return Store(folder).load_value(saved.get("exact"), saved["rows"])
