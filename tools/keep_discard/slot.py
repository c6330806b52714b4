"""A place for one experiment at a time: a worker, its folders, and its values of the incumbent.

Workers differ in speed, and even in what they compute. So a slot has values of its own to compare
a candidate with, and forgets them with its worker.
"""

from pathlib import Path
from typing import NamedTuple

from harness.runs.context import Context

from . import noise
from .bench import Bench
from .compute.jobs import Worker
from .linked import LinkedData
from .records import Discard, Record, last_keep
from .repository import Repository
from .settings import Measurement, Settings


class Reference(NamedTuple):
    """What one worker has measured of one commit."""

    groups: noise.Groups
    samples: list[Measurement]


class Slot:
    worker: Worker
    linked_data: LinkedData

    def __init__(
        self,
        context: Context,
        settings: Settings,
        repository: Repository,
        number: int,
        output: Path,
    ) -> None:
        self.context = context
        self.settings = settings
        self.repository = repository
        self.number = number
        self.artifacts = output / "workers" / str(number)
        self.has_worker = False
        self.references: dict[str, Reference] = {}  # by commit

    def take(self, worker: Worker) -> None:
        self.worker = worker
        self.linked_data = LinkedData(self.settings, worker)
        self.references = {}
        self.has_worker = True

    def sign(self, record: Record) -> None:
        """Note in the record where it was measured."""
        if not self.settings.parallel.is_plain:
            record.worker = self.number
            record.place = self.worker.place

    def bench(self, folder: Path, version: str, artifacts: Path) -> Bench:
        """Return a bench for a folder that has just been filled."""
        self.worker.forget(folder)
        return Bench(self.context, self.settings, folder, version, artifacts, self.worker)

    def set_up(self, name: str, commit: str, artifacts: Path) -> Bench:
        """Fill the spare folder `name` and run the gates there, since one of them may build it."""
        bench = self.bench(self.repository.copy_to_measure(name, commit), commit, artifacts)
        bench.run_gates(name)
        return bench

    def reference(self, records: list[Record]) -> Reference:
        """Return this worker's values of the last keep in `records`. Measure them if need be."""
        commit = last_keep(records).commit
        if commit not in self.references:
            try:
                self.references[commit] = self._measure(commit, records[0])
            except Discard as failure:
                raise failure.without_the_change() from None
        return self.references[commit]

    def _measure(self, commit: str, baseline: Record) -> Reference:
        bench = self.set_up("incumbent", commit, self.artifacts / commit[:7])
        metric = self.settings.metric
        if not metric:
            return Reference([], [])
        samples = []
        for number in range(1, noise.reference_runs(baseline.groups[0]) + 1):
            samples.append(bench.measure(metric, f"sample-{number}"))
        return Reference([[sample.value for sample in samples]], samples)
