"""The run's workers: make them ready, hand them work, and replace those that are lost."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from harness.deadline import in_background
from harness.errors import Halt, ToolError, WorkerLost
from harness.runs.context import Context
from harness.text import one_line

from . import noise
from .compute.local import Backend
from .eara.keys import Kaggle, RunPod
from .probe import Probe
from .records import Discard, Record, format_value
from .study import Study
from .worker import Reference, Worker

ATTEMPTS = 3  # to get a worker that works
PODS_NOTE = "pods_rented"
T = TypeVar("T")


class Pool:
    """Only the loop's thread calls this. Each worker works in a thread of its own."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._first = Worker(study, 0)
        self.idle: list[Worker] = []
        self._experiments: dict[Future[Record], tuple[Worker, int]] = {}
        self._preparing: dict[Future[None], Worker] = {}
        self._baseline_executor: object = None  # if this process has measured the baseline

    @cached_property
    def _backend(self) -> Backend:
        """Nothing is rented or connected to until there is something to run."""
        backend = _open_backend(self._study)
        self._study.context.at_end(backend.close)
        return backend

    def alone(self, work: Callable[[Worker], T]) -> T:
        """Do something on one worker while no experiment runs. Raises ToolError if none stays."""
        worker = self.idle[0] if self.idle else self._first
        if worker in self._preparing.values():
            wait(self._preparing)
        try:
            return self._on_its_executor(worker, work)
        except WorkerLost as loss:
            raise ToolError(f"worker {worker.number} was lost {ATTEMPTS} times: {loss}") from None

    def note_baseline(self) -> None:
        self._baseline_executor = self._first.executor

    def prepare(self, wanted: int | None) -> None:
        """Start to make workers ready, but no more than there are experiments left."""
        count = min(self._backend.count, wanted or self._backend.count)
        self._start_preparing(self._first)
        for number in range(1, count):
            self._start_preparing(Worker(self._study, number))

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
        """End all that the workers do."""
        self._study.context.deadline.end(Halt("interrupted", "the loop has ended"))
        wait(self._experiments)
        wait(self._preparing)
        if "_backend" in vars(self):
            self._backend.close()

    def _finish_experiment(self, future: Future[Record], decide: Callable[[Record], None]) -> None:
        worker, number = self._experiments.pop(future)
        try:
            decide(future.result())
        except WorkerLost as loss:
            self._warn(worker, f"was lost: {loss}; experiment {number} starts again")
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
            self._warn(worker, f"is left out: {problem}")
            self._backend.give_back(worker.number)
        else:
            self.idle.append(worker)

    def _on_its_executor(self, worker: Worker, work: Callable[[Worker], T]) -> T:
        attempt = 1
        while True:
            try:
                if not worker.has_executor:
                    worker.take(self._backend.executor(worker.number))
                return work(worker)
            except WorkerLost as loss:
                worker.has_executor = False
                if attempt == ATTEMPTS:
                    raise
                self._warn(worker, f"was lost: {loss}")
                self._study.context.deadline.sleep(attempt)
                attempt += 1

    def _make_ready(self, worker: Worker) -> None:
        """Measure the incumbent. That also shows that the worker works, before it is trusted."""
        study, baseline, best = self._study, self._study.baseline, self._study.best
        has_the_baseline = worker.executor is self._baseline_executor
        if self._may_use_the_records(has_the_baseline):
            for keep, groups in (baseline, baseline.groups), (best, study.records[-1].groups):
                worker.references[keep.commit] = Reference(groups, keep.samples, keep.holdout)
        reference = worker.reference(best)
        if has_the_baseline and best is baseline and study.settings.metric:
            self._warn_if_disturbed(baseline.groups[0], reference.groups[0])
        # Each machine of a cluster may have an installed copy of its own.
        if study.settings.probe and study.settings.parallel.scheduler and not has_the_baseline:
            known = replace(baseline, commit=best.commit, groups=reference.groups)
            Probe(worker, known, worker.artifacts / "probe").run()
        worker.linked_changes(expected=[])  # Experiments answer only for later changes.

    def _may_use_the_records(self, has_the_baseline: bool) -> bool:
        """Were all the values in the records measured by this very worker, working alone?"""
        if self._study.settings.parallel.is_plain:
            return all(record.worker is None for record in self._study.records)
        return has_the_baseline and self._backend.count == 1

    def _warn_if_disturbed(self, alone: list[float], together: list[float]) -> None:
        settings = self._study.settings
        if noise.is_disturbed(settings.rule, alone, together):
            self._study.context.warn(
                f"the workers disturb each other: on worker 0, {settings.metric_name} is"
                f" {format_value(noise.level([alone]))} alone and"
                f" {format_value(noise.level([together]))} while all work. A gain may then come"
                " from a quiet moment, or be missed; use fewer workers, or give each its own"
                " hardware"
            )

    def _warn(self, worker: Worker, what: str) -> None:
        self._study.context.warn(f"worker {worker.number} {one_line(what, 500)}")


def _open_backend(study: Study) -> Backend:
    """A remote back end is imported only now. Raises ToolError if renting is not approved."""
    parallel = study.settings.parallel
    if parallel.rented:
        study.context.approve("renting hardware", f"Rent {parallel.rental()}.")
    if isinstance(parallel.rented, Kaggle):
        from .compute.on_kaggle import KaggleBackend

        return KaggleBackend(study)
    if isinstance(parallel.rented, RunPod):
        from .compute.on_runpod import RunPodBackend

        study.context.log(PODS_NOTE, key_name=parallel.rented.api_key_env)
        return RunPodBackend(study, parallel.rented)
    if parallel.scheduler:
        from .compute.on_dask import DaskBackend

        return DaskBackend(study)
    return Backend(study)


def end_pods_left_behind(context: Context) -> None:
    """End what a killed attempt had rented, even if the settings no longer name RunPod."""
    rentals = context.logged(PODS_NOTE)
    if rentals and context.leftovers():
        from .compute.on_runpod import Pods

        Pods(context, rentals[-1]["key_name"]).close()
