"""The one way to run a gate or a metric. Whoever uses it cannot tell where the command ran.

A checkout, a command and limits go in. The exit code and the output come out, and the log and the
files that the command wrote are then on this machine.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.sandbox.processes import Finished


@dataclass(frozen=True)
class Job:
    command: str
    folder: Path  # a commit's files; what one job builds there is still there for the next
    timeout: float  # It counts from the command's own start.
    log: Path  # The output is appended to it.
    seed: int | None = None  # the value of SEED
    is_metric: bool = False
    results: tuple[str, ...] = ()  # files that this job must write anew, if git ignores them too

    @property
    def env(self) -> dict[str, str]:
        return {} if self.seed is None else {"SEED": str(self.seed)}


@dataclass(frozen=True)
class Result(Finished):
    seconds: float = 0.0  # of the command alone, without any queue or transfer


class Executor(Protocol):
    """One device or machine. Only values from the same worker are ever compared."""

    @property
    def place(self) -> str:
        """Where it is, for people."""

    def run(self, job: Job) -> Result:
        """Raises WorkerLost if the job has no result, through no fault of its command."""

    def forget(self, folder: Path) -> None:
        """Drop any copy of this folder, because it was filled anew."""

    def linked_changes(self) -> list[str]:
        """Name the files in its own copy of the linked data that changed since the last call."""


class Compute(Protocol):
    """A source of workers."""

    @property
    def count(self) -> int:
        """How many workers to use."""

    def executor(self, number: int) -> Executor:
        """Get the worker with this number, or another in its place if it was lost.

        Raises WorkerLost if there is none to be had.
        """

    def give_back(self, number: int) -> None:
        """This worker will not be used again."""

    def close(self) -> None:
        """End every job, and give back what was rented. This may be called twice."""
