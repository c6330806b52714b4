"""Workers of a Dask cluster. This needs the `cluster` extra."""

import shlex
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.deadline import Clock, Deadline
from harness.errors import Halt, InputError, WorkerLost
from harness.extras.cluster import WORKERS_SECONDS, Cluster

from ..study import Study
from .local import Backend
from .remote import RemoteExecutor

RUN_SCRIPT = {"argv": ["bash", "-c", "bash job/script >job/printed 2>&1; rm job/script"]}
TIDY_SECONDS = 5


class DaskBackend(Backend):
    """Each of our workers is one worker of the cluster, whatever its number of threads.

    The address of one that was left out stays taken, so that no other number gets it.
    """

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        context, parallel = study.context, study.settings.parallel
        self.cluster = Cluster(parallel.scheduler, context.deadline)
        self.count = parallel.workers or len(self.cluster.workers())
        self.running: set[Future[str]] = set()
        self.home = f'"$WORKER_FOLDER"/{shlex.quote(context.run_id)}'
        self._taken: dict[int, str] = {}  # the address of each worker, by its number
        self._lock = threading.Lock()
        self._is_closed = False

    def executor(self, worker: int) -> RemoteExecutor:
        data = shlex.quote(str(self.study.settings.source))  # It has the same path there as here.
        machine = DaskMachine(self, self._take_address(worker), self.home, data)
        return RemoteExecutor(self.study, machine, worker)

    def _take_address(self, number: int) -> str:
        give_up_at = time.monotonic() + WORKERS_SECONDS
        while time.monotonic() < give_up_at:
            with self._lock:
                self._taken.pop(number, None)
                free = sorted(self.cluster.workers().keys() - self._taken.values())
                if free:
                    self._taken[number] = free[0]
                    return free[0]
            self.study.context.deadline.sleep(1)
        raise WorkerLost(f"the cluster had no free worker for {WORKERS_SECONDS} s")

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self.cluster.stop()
            wait(self.running.copy())
            self.cluster.close()
            with suppress(InputError, Halt):
                self._remove_our_files()

    def _remove_our_files(self) -> None:
        """Connect anew, since a cluster that was told to stop ends each further job at once."""
        deadline = Deadline(Clock(), TIDY_SECONDS, Halt("error", "the cluster does not answer"))
        request = {"argv": ["bash", "-c", f"chmod -R u+rwx {self.home}; rm -rf {self.home}"]}
        with (
            closing(Cluster(self.study.settings.parallel.scheduler, deadline)) as cluster,
            tempfile.TemporaryDirectory() as folder,
        ):
            jobs = []
            for address in cluster.workers().keys() & self._taken.values():
                jobs.append(cluster.run("job", request, Path(folder), ["nothing"], address))
            wait(jobs, TIDY_SECONDS)


@dataclass
class DaskMachine:
    dask: DaskBackend
    place: str  # the worker's address
    home: str
    data: str
    keeps_files: bool = True

    def run_script(self, script: str, seconds: float) -> str:
        dask = self.dask
        scratch = dask.study.repository.unseen
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
            Path(folder, "job").mkdir()
            Path(folder, "job/script").write_text(script)
            job = dask.cluster.run("job", RUN_SCRIPT, Path(folder), ["job"], self.place)
            dask.running.add(job)
            job.add_done_callback(dask.running.discard)
            try:
                dask.study.context.deadline.run(job.result)
            except WorkerLost:
                raise WorkerLost(f"the Dask worker {self.place} has gone") from None
            return Path(folder, "job/printed").read_text(errors="replace")
