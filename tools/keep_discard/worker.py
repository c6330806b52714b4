"""A place for one experiment at a time: a worker, its folders, and its values of the incumbent.

Workers differ in speed, and even in what they compute. So a worker has values of its own to compare
a candidate with, and forgets them with its worker.
"""

from pathlib import Path
from typing import NamedTuple

from harness.runs.context import Context

from . import noise
from .checkout import Checkout
from .compute.jobs import Executor
from .linked import LinkedData
from .records import Discard, Record, last_keep
from .repository import Repository
from .settings import Measurement, Settings


class Reference(NamedTuple):
    """What one worker has measured of one commit."""

    groups: noise.Groups
    samples: list[Measurement]


class Worker:
    executor: Executor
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
        self.has_executor = False
        self.references: dict[str, Reference] = {}  # by commit

    def take(self, executor: Executor) -> None:
        self.executor = executor
        self.linked_data = LinkedData(self.settings, executor)
        self.references = {}
        self.has_executor = True

    def sign(self, record: Record) -> None:
        """Note in the record where it was measured."""
        if not self.settings.parallel.is_plain:
            record.worker = self.number
            record.place = self.executor.place

    def checkout(self, folder: Path, version: str, artifacts: Path) -> Checkout:
        """Return a checkout for a folder that has just been filled."""
        self.executor.forget(folder)
        return Checkout(self.context, self.settings, folder, version, artifacts, self.executor)

    def set_up(self, name: str, commit: str, artifacts: Path) -> Checkout:
        """Fill the spare folder `name` and run the gates there, since one of them may build it."""
        checkout = self.checkout(self.repository.copy_to_measure(name, commit), commit, artifacts)
        checkout.run_gates(name)
        return checkout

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
        checkout = self.set_up("incumbent", commit, self.artifacts / commit[:7])
        metric = self.settings.metric
        if not metric:
            return Reference([], [])
        samples = []
        for number in range(1, noise.reference_runs(baseline.groups[0]) + 1):
            samples.append(checkout.measure(metric, f"sample-{number}"))
        return Reference([[sample.value for sample in samples]], samples)
