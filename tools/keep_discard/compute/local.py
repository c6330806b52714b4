"""The back end for this machine. Its workers differ only in their variables and their launcher."""

import time
import uuid

from harness.errors import WorkerLost
from harness.sandbox.processes import Finished

from ..folders import standing_in
from ..study import Study
from .jobs import Executor, Job, Result, read_ending, timed

# Only a command that starts in the checkout can remove the file that was put there for it.
IN_THE_CHECKOUT = """sh -c 'rm -- "$0" && exec "$@"'"""
LAUNCHER_CURE = (
    "The launcher itself runs in the sandbox. One that hands commands to a service or to another"
    " machine needs `policy.sandbox: off`"
)


class Backend:
    """Gives each worker its executor. A remote back end overrides what it does otherwise."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.count = study.settings.parallel.workers or 1  # how many workers to use

    def executor(self, worker: int) -> Executor:
        """Get a first one, or another in place of a lost one. Raises WorkerLost if none comes."""
        return LocalExecutor(self.study, worker)

    def give_back(self, worker: int) -> None:
        """This worker will not be used again."""

    def close(self) -> None:
        """End every job, and give back what was rented. This may be called twice."""


class LocalExecutor(Executor):
    def __init__(self, study: Study, worker: int) -> None:
        self._study = study
        self._env = study.settings.parallel.env_of(worker)
        self._launcher = study.settings.parallel.launcher.replace("{worker}", str(worker))
        words = [f"{name}={value}" for name, value in self._env.items()]
        self.place = " ".join([*words, self._launcher]).strip() or "this machine"

    def run(self, job: Job) -> Result:
        if self._launcher:
            return self._launch(job)
        began = time.monotonic()
        finished = self._shell(job, job.command, job.limit)
        return Result(finished.code, finished.output, finished.errors, time.monotonic() - began)

    def _launch(self, job: Job) -> Result:
        """The time limit goes inside the launcher, which may first wait in a queue for hours.

        The sandbox shows the checkout at the source's path. A launcher that leaves the sandbox
        would find the user's own files there, so the command must prove where it is.
        """
        proof = job.folder / f".checkout-{uuid.uuid4().hex}"
        proof.touch()
        command = f"{IN_THE_CHECKOUT} {proof.name} {timed(job.command, job.limit)}"
        try:
            finished = self._shell(job, f"{self._launcher} {command}", None)
            return read_ending(finished.output, finished.errors)
        except WorkerLost as loss:
            if proof.exists() and self._study.context.plan.sandbox.confines():
                raise WorkerLost(f"{LAUNCHER_CURE}. Here {loss}") from None
            raise
        finally:
            proof.unlink(missing_ok=True)

    def _shell(self, job: Job, command: str, timeout: float | None) -> Finished:
        context = self._study.context
        workspace = standing_in(self._study, context.workspace_at(job.folder))
        options = {"env": self._env | job.env, "log": job.log, "fresh": job.role == "metric"}
        return context.shell_in(workspace, command, timeout, stderr_apart=True, **options)
