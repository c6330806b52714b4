"""The run's workers: make them ready, hand them work, and replace those that are lost."""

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
from .compute.choose import open_compute
from .compute.jobs import Compute
from .compute.remote import Files
from .probe import Probe
from .records import Discard, Record, format_value, last_keep
from .repository import Repository
from .settings import Settings
from .study import Study
from .worker import Reference, Worker

ATTEMPTS = 3  # to get a worker that works
T = TypeVar("T")


class Pool:
    """Only the loop's thread calls this. Each worker works in a thread of its own."""

    def __init__(
        self,
        context: Context,
        settings: Settings,
        repository: Repository,
        study: Study,
        output: Path,
    ) -> None:
        self._context = context.child()  # so that `close` can end all that the workers do
        self._settings = settings
        self._repository = repository
        self._study = study
        self._output = output
        self._workers: list[Worker] = []
        self.idle: list[Worker] = []
        self._experiments: dict[Future[Record], tuple[Worker, int]] = {}
        self._preparing: dict[Future[None], Worker] = {}
        self._baseline_executor: object = None  # if this process has measured the baseline

    @cached_property
    def _compute(self) -> Compute:
        """Nothing is rented or connected to until there is something to run."""
        settings = self._settings
        scratch = self._repository.workers_folder
        files = Files(settings.source, scratch, settings.links, settings.feedback_files)
        return open_compute(self._context, settings.parallel, files)

    def alone(self, work: Callable[[Worker], T]) -> T:
        """Do something on one worker while no experiment runs. Raises ToolError if none stays."""
        worker = self.idle[0] if self.idle else self._worker(0)
        if worker in self._preparing.values():
            wait(self._preparing)
        try:
            return self._on_its_executor(worker, work)
        except WorkerLost as loss:
            raise ToolError(f"worker {worker.number} was lost {ATTEMPTS} times: {loss}") from None

    def note_baseline(self) -> None:
        self._baseline_executor = self._workers[0].executor

    def prepare(self, wanted: int | None) -> None:
        """Start to make workers ready, but no more than there are experiments left."""
        count = min(self._compute.count, wanted or self._compute.count)
        for number in range(count):
            self._start_preparing(self._worker(number))

    def start(self, experiment: Callable[[Worker, int], Record]) -> None:
        worker = self.idle.pop(0)
        number = self._study.begin()
        self._experiments[in_background(partial(experiment, worker, number))] = (worker, number)

    def wait(self, decide: Callable[[Record], None]) -> None:
        """Wait until a worker is ready or an experiment ends. Pass on its record or its error."""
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

    def _worker(self, number: int) -> Worker:
        if number == len(self._workers):
            repository = self._repository
            if not self._settings.parallel.is_plain:
                repository = repository.for_worker(number)
            worker = Worker(self._context, self._settings, repository, number, self._output)
            self._workers.append(worker)
        return self._workers[number]

    def _finish_experiment(self, future: Future[Record], decide: Callable[[Record], None]) -> None:
        worker, number = self._experiments.pop(future)
        try:
            decide(future.result())
        except WorkerLost as loss:
            self._report_loss(worker, f"{loss}; experiment {number} starts again")
        finally:
            self._study.end(number)
            if worker.has_executor:
                self.idle.append(worker)
            else:
                self._start_preparing(worker)

    def _start_preparing(self, worker: Worker) -> None:
        self._preparing[in_background(lambda: self._on_its_executor(worker, self._make_ready))] = (
            worker
        )

    def _finish_preparing(self, future: Future[None]) -> None:
        worker = self._preparing.pop(future)
        try:
            future.result()
        except (WorkerLost, Discard) as problem:
            self._context.warn(f"worker {worker.number} is left out: {one_line(str(problem), 400)}")
            self._compute.give_back(worker.number)
        else:
            self.idle.append(worker)

    def _on_its_executor(self, worker: Worker, work: Callable[[Worker], T]) -> T:
        attempt = 1
        while True:
            try:
                if not worker.has_executor:
                    worker.take(self._compute.executor(worker.number))
                return work(worker)
            except WorkerLost as loss:
                worker.has_executor = False
                if attempt == ATTEMPTS:
                    raise
                self._report_loss(worker, str(loss))
                self._context.deadline.sleep(attempt)
                attempt += 1

    def _make_ready(self, worker: Worker) -> None:
        """Measure the incumbent. That also shows that the worker works, before it is trusted."""
        records = self._study.records
        baseline, best = records[0], last_keep(records)
        has_the_baseline = worker.executor is self._baseline_executor
        if self._may_use_the_records(has_the_baseline):
            worker.references[baseline.commit] = Reference(baseline.groups, baseline.samples)
            worker.references[best.commit] = Reference(records[-1].groups, best.samples)
        reference = worker.reference(records)
        if has_the_baseline and best is baseline and self._settings.metric:
            self._warn_if_disturbed(baseline.groups[0], reference.groups[0])
        # Each machine of a cluster may have an installed copy of its own.
        if self._settings.probe and self._settings.parallel.scheduler and not has_the_baseline:
            known = replace(baseline, commit=best.commit, groups=reference.groups)
            Probe(worker, known, worker.artifacts / "probe").run()
        worker.linked_data.changes(expected=[])  # Experiments answer only for later changes.

    def _may_use_the_records(self, has_the_baseline: bool) -> bool:
        """Were all the values in the records measured by this very worker, working alone?"""
        if self._settings.parallel.is_plain:
            return all(record.worker is None for record in self._study.records)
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

    def _report_loss(self, worker: Worker, why: str) -> None:
        self._context.warn(f"worker {worker.number} was lost: {one_line(why, 400)}")
