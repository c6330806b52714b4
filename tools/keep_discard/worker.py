"""A worker takes one experiment at a time. It has an executor, folders and values of its own.

Machines differ in speed, and even in what they compute. So a worker compares a candidate only with
its own values of the incumbent, and forgets them when it loses its executor.
"""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from harness.files import tree

from . import noise
from .checkout import Checkout
from .compute.jobs import Executor
from .folders import Folders
from .guards import by_product_pattern
from .records import Discard, Record
from .settings import Measurement
from .study import Study

LINKED_DATA_CURE = (
    "later measurements would see that. Put it back as it was, and have the commands write"
    " outside `link_paths`"
)


class Reference(NamedTuple):
    """What one worker has measured of one commit."""

    groups: noise.Groups
    samples: list[Measurement]
    holdout: list[float]


class Worker:
    executor: Executor

    def __init__(self, study: Study, number: int) -> None:
        self.study = study
        self.number = number
        self.folders = Folders(study, number)
        self.artifacts = study.output / "workers" / str(number)
        self.has_executor = False
        self.references: dict[str, Reference] = {}  # by commit
        self._linked_stamps: tree.Stamps = {}

    def take(self, executor: Executor) -> None:
        self.executor = executor
        self.has_executor = True
        self.references = {}
        self._linked_stamps = self._scan_linked_data()

    def sign(self, record: Record) -> None:
        """Note in the record where it was measured, unless that goes without saying."""
        if not self.study.settings.parallel.is_plain:
            record.worker = self.number
            record.place = self.executor.place

    def check_out(self, version: str, artifacts: Path, spare: str = "") -> Checkout:
        """Fill the worktree, or else the spare folder of that name."""
        folder = self.folders.spare(spare, version) if spare else self.folders.check_out(version)
        self.executor.forget(folder)
        return Checkout(self.study, folder, version, artifacts, self.executor)

    def set_up(self, spare: str, commit: str, artifacts: Path) -> Checkout:
        """Fill a spare folder, and build it."""
        checkout = self.check_out(commit, artifacts, spare)
        checkout.run_gates(spare, lambda gate: gate.name == "build")
        return checkout

    def reference(self, keep: Record) -> Reference:
        """Return this worker's values of a version that was kept. Measure them if need be."""
        if keep.commit not in self.references:
            try:
                self.references[keep.commit] = self._measure(keep.commit)
            except Discard as failure:
                raise failure.without_the_change() from None
        return self.references[keep.commit]

    def _measure(self, commit: str) -> Reference:
        checkout = self.set_up("incumbent", commit, self.artifacts / commit[:7])
        metric = self.study.settings.metric
        if not metric:
            return Reference([], [], [])
        samples = []
        for number in range(1, noise.reference_runs(self.study.baseline.groups[0]) + 1):
            samples.append(checkout.measure(metric, f"sample-{number}"))
        return Reference([[sample.value for sample in samples]], samples, [])

    def linked_changes(self, expected: list[str]) -> list[str]:
        """Name the linked files that changed since the last call, but for the `expected` patterns.

        Linked data cannot be thrown away like a checkout, and only the sandbox keeps it read-only.
        """
        before = self._linked_stamps
        self._linked_stamps = self._scan_linked_data()
        names = [*tree.written(before, self._linked_stamps), *self.executor.linked_changes()]
        return [name for name in names if by_product_pattern(name) not in expected]

    def _scan_linked_data(self) -> tree.Stamps:
        stamps = {}
        for link in self.study.settings.links:
            top = (self.study.settings.source / link).resolve()
            # Python keeps its cache true by itself.
            found = tree.scan(top, lambda name, entry: entry.name != "__pycache__")
            for name, stamp in found.items():
                if stat.S_ISLNK(stamp.mode):
                    stamp = tree.stamp_at(os.path.realpath(top / name)) or stamp
                stamps[f"{link}/{name}"] = stamp
            if own := tree.stamp_at(top):
                stamps[link] = own
        return stamps
