"""Workers on this machine. They differ only in their variables and their launcher."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from harness.runs.context import Context
from harness.sandbox.processes import Finished

from ..linked import standing_for
from .jobs import Job, Result
from .options import Parallel
from .timed import read_ending, timed


@dataclass(frozen=True)
class LocalExecutor:
    context: Context
    source: Path  # the folder for which a checkout stands in
    links: Collection[str]
    env: dict[str, str] = field(default_factory=dict)
    launcher: str = ""

    @property
    def place(self) -> str:
        words = [f"{name}={value}" for name, value in self.env.items()]
        return " ".join([*words, self.launcher]).strip() or "this machine"

    def run(self, job: Job) -> Result:
        command = job.command
        if self.launcher:
            # The limit goes inside the launcher, which may first wait in a queue for hours.
            finished = self._shell(job, f"{self.launcher} {timed(command, job.timeout)}", None)
            return read_ending(finished.output, finished.errors)
        began = time.monotonic()
        finished = self._shell(job, command, job.timeout)
        return Result(finished.code, finished.output, finished.errors, time.monotonic() - began)

    def forget(self, folder: Path) -> None:
        """This worker uses the folder itself."""

    def linked_changes(self) -> list[str]:
        """This worker has no copy. It uses the user's data, which linked.py watches."""
        return []

    def _shell(self, job: Job, command: str, timeout: float | None) -> Finished:
        copy = self.context.workspace_at(job.folder)
        workspace = standing_for(self.context, copy, self.source, self.links)
        env = self.env | job.env
        return self.context.shell_in(
            workspace, command, timeout, stderr_apart=True, env=env, log=job.log
        )


@dataclass(frozen=True)
class LocalCompute:
    context: Context
    parallel: Parallel
    source: Path
    links: Collection[str]

    @property
    def count(self) -> int:
        return self.parallel.workers or 1

    def executor(self, number: int) -> LocalExecutor:
        env = self.parallel.env_of(number)
        return LocalExecutor(
            self.context, self.source, self.links, env, self.parallel.launcher_of(number)
        )

    def give_back(self, number: int) -> None:
        """Nothing was taken."""

    def close(self) -> None:
        """The run ends its own processes."""
