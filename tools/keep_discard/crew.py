"""The run's slots: get workers for them, hand them work, and replace the workers that are lost."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from harness.deadline import in_background
from harness.errors import Halt, ToolError, WorkerLost
from harness.runs.context import Context
from harness.text import one_line

from . import noise
from .board import Board
from .compute.choose import open_compute
from .compute.jobs import Compute
from .compute.remote import Files
from .probe import Probe
from .records import Discard, Record, format_value, last_keep
from .repository import Repository
from .settings import Settings
from .slot import Reference, Slot

ATTEMPTS = 3  # to get a worker that works
T = TypeVar("T")


class Crew:
    """Only the loop's thread calls this. Each slot works in a thread of its own."""

    def __init__(
        self,
        context: Context,
        settings: Settings,
        repository: Repository,
        board: Board,
        output: Path,
    ) -> None:
        self._context = context.child()  # so that `close` can end all that the slots do
        self._settings = settings
        self._repository = repository
        self._board = board
        self._output = output
        self._slots: list[Slot] = []
        self.idle: list[Slot] = []
        self._experiments: dict[Future[Record], tuple[Slot, int]] = {}
        self._preparing: dict[Future[None], Slot] = {}
        self._baseline_worker: object = None  # if this process has measured the baseline

    @cached_property
    def _compute(self) -> Compute:
        """Nothing is rented or connected to until there is something to run."""
        settings = self._settings
        scratch = self._repository.workers_folder
        files = Files(settings.source, scratch, settings.links, settings.feedback_files)
        return open_compute(self._context, settings.parallel, files)

    def alone(self, work: Callable[[Slot], T]) -> T:
        """Do something on one worker while no experiment runs. Raises ToolError if none stays."""
        slot = self.idle[0] if self.idle else self._slot(0)
        if slot in self._preparing.values():
            wait(self._preparing)
        try:
            return self._on_its_worker(slot, work)
        except WorkerLost as loss:
            raise ToolError(f"worker {slot.number} was lost {ATTEMPTS} times: {loss}") from None

    def note_baseline(self) -> None:
        self._baseline_worker = self._slots[0].worker

    def prepare(self, wanted: int | None) -> None:
        """Start to make slots ready, but no more than there are experiments left."""
        count = min(self._compute.count, wanted or self._compute.count)
        for number in range(count):
            self._start_preparing(self._slot(number))

    def start(self, experiment: Callable[[Slot, int], Record]) -> None:
        slot = self.idle.pop(0)
        number = self._board.begin()
        self._experiments[in_background(partial(experiment, slot, number))] = (slot, number)

    def wait(self, decide: Callable[[Record], None]) -> None:
        """Wait until a slot is ready or an experiment ends, and pass its record or its error on."""
        if not self._experiments and not self._preparing:
            raise ToolError("no worker is left; the warnings say why, and `resume` tries again")
        pending: list[Future[Any]] = [*self._experiments, *self._preparing]
        wait(pending, return_when=FIRST_COMPLETED)
        for preparation in [future for future in self._preparing if future.done()]:
            self._finish_preparing(preparation)
        for experiment in self._experiments:
            if experiment.done():
                self._finish_experiment(experiment, decide)
                return

    def close(self) -> None:
        self._context.deadline.end(Halt("interrupted", "the loop has ended"))
        wait(self._experiments)
        wait(self._preparing)
        if "_compute" in vars(self):
            self._compute.close()

    def _slot(self, number: int) -> Slot:
        if number == len(self._slots):
            repository = self._repository
            if not self._settings.parallel.is_plain:
                repository = repository.for_worker(number)
            slot = Slot(self._context, self._settings, repository, number, self._output)
            self._slots.append(slot)
        return self._slots[number]

    def _finish_experiment(self, future: Future[Record], decide: Callable[[Record], None]) -> None:
        slot, number = self._experiments.pop(future)
        try:
            decide(future.result())
        except WorkerLost as loss:
            self._report_loss(slot, f"{loss}; experiment {number} starts again")
        finally:
            self._board.end(number)
            if slot.has_worker:
                self.idle.append(slot)
            else:
                self._start_preparing(slot)

    def _start_preparing(self, slot: Slot) -> None:
        self._preparing[in_background(lambda: self._on_its_worker(slot, self._make_ready))] = slot

    def _finish_preparing(self, future: Future[None]) -> None:
        slot = self._preparing.pop(future)
        try:
            future.result()
        except (WorkerLost, Discard) as problem:
            self._context.warn(f"worker {slot.number} is left out: {one_line(str(problem), 400)}")
            self._compute.give_back(slot.number)
        else:
            self.idle.append(slot)

    def _on_its_worker(self, slot: Slot, work: Callable[[Slot], T]) -> T:
        attempt = 1
        while True:
            try:
                if not slot.has_worker:
                    slot.take(self._compute.worker(slot.number))
                return work(slot)
            except WorkerLost as loss:
                slot.has_worker = False
                if attempt == ATTEMPTS:
                    raise
                self._report_loss(slot, str(loss))
                self._context.deadline.sleep(attempt)
                attempt += 1

    def _make_ready(self, slot: Slot) -> None:
        """Measure the incumbent. That also shows that the worker works, before it is trusted."""
        records = self._board.records
        baseline, best = records[0], last_keep(records)
        has_the_baseline = slot.worker is self._baseline_worker
        if self._may_use_the_records(has_the_baseline):
            slot.references[baseline.commit] = Reference(baseline.groups, baseline.samples)
            slot.references[best.commit] = Reference(records[-1].groups, best.samples)
        reference = slot.reference(records)
        if has_the_baseline and best is baseline and self._settings.metric:
            self._warn_if_disturbed(baseline.groups[0], reference.groups[0])
        # Each machine of a cluster may have an installed copy of its own.
        if self._settings.probe and self._settings.parallel.scheduler and not has_the_baseline:
            known = replace(baseline, commit=best.commit, groups=reference.groups)
            Probe(slot, known, slot.artifacts / "probe").run()
        slot.linked_data.changes(expected=[])  # Experiments answer only for later changes.

    def _may_use_the_records(self, has_the_baseline: bool) -> bool:
        """Were all the values in the records measured by this very worker, working alone?"""
        if self._settings.parallel.is_plain:
            return all(record.worker is None for record in self._board.records)
        return has_the_baseline and self._compute.count == 1

    def _warn_if_disturbed(self, alone: list[float], together: list[float]) -> None:
        if noise.is_disturbed(self._settings.rule, alone, together):
            self._context.warn(
                f"the workers disturb each other: on worker 0, {self._settings.metric_name} is"
                f" {format_value(noise.level([alone]))} alone and"
                f" {format_value(noise.level([together]))} while all work. A gain may then come"
                " from a quiet moment, or be missed; use fewer workers, or give each its own"
                " hardware"
            )

    def _report_loss(self, slot: Slot, why: str) -> None:
        self._context.warn(f"worker {slot.number} was lost: {one_line(why, 400)}")
