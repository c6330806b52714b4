"""Run the harness's `worker` on a Dask cluster, with no shared disk. It needs the `cluster` extra.

A job is a request and some files going out, and those files coming back.
"""

import json
import shutil
import tempfile
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from harness.deadline import Deadline, in_background, wait_until
from harness.errors import InputError, WorkerLost
from harness.files import archive
from harness.sandbox.processes import start_harness
from harness.version import __version__

LOOPBACK = ("127.0.0.1", "localhost", "::1")
CONNECT_SECONDS = 10
WORKERS_SECONDS = 60  # how long a cluster may be without any worker
STOP_SECONDS = 10
POLL_SECONDS = 0.2
ROLL_CALL_SECONDS = 2
Request = dict[str, Any]


class Job(NamedTuple):
    id: str
    request: Request  # for the stdin of `worker`
    files: bytes
    names: list[str]  # the files and folders that come back
    stop_signal: str
    version: str


def check_address(address: str, setting: str = "--scheduler") -> None:
    """Refuse plain TCP off this machine: whoever reaches a scheduler can run any code on it."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_whole = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        is_whole = False
    if not is_whole:
        raise InputError(f"{setting}: '{address}' is no address such as tls://host:8786")
    if parts.scheme != "tls" and parts.hostname not in LOOPBACK:
        raise InputError(f"{setting}: {address} is not encrypted; use tls://, or an SSH tunnel")
    if not find_spec("distributed"):
        raise InputError(f"{setting} needs the `cluster` extra (pip install '.[cluster]')")


class Cluster:
    def __init__(self, address: str, deadline: Deadline, shared: bytes | None = None) -> None:
        """Connect, and wait for a worker. `shared` is an archive of files that every job gets."""
        check_address(address)
        import distributed

        self._address = address
        self._stop_signal = f"harness-stop-{uuid.uuid4().hex}"
        self._stopped = threading.Event()
        options = {"timeout": CONNECT_SECONDS, "set_as_default": False}
        with self._reachable():
            self._client = deadline.run(lambda: distributed.Client(address, **options))
        try:
            if not wait_until(lambda: deadline.run(self.workers), WORKERS_SECONDS):
                raise self._no_workers()
            # The scheduler keeps this task, so the files outlive any worker.
            self._shared = shared and self._submit(bytes, shared)
        except BaseException:
            self.close()
            raise

    def workers(self) -> dict[str, int]:
        """The number of threads of each worker, by its address. A restart changes the address."""
        with self._reachable():
            return dict(self._client.nthreads())

    def run(
        self, kind: str, request: Request, home: Path, names: list[str], worker: str | None = None
    ) -> Future[str]:
        """Send these names in `home`, do the job, and bring them back as it left them.

        A `job` runs the request's `argv`, and an `item` is an attempt at an item of a batch.
        The result is the worker's name. It raises WorkerLost if that worker dies, and InputError
        if the job or the cluster fails.
        """
        request, files = {**request, "kind": kind}, archive.pack(home, names)
        job = Job(uuid.uuid4().hex, request, files, names, self._stop_signal, __version__)
        return in_background(lambda: self._see_through(job, home, worker))

    def stop(self) -> None:
        """Tell every job to end. It still sends its files back."""
        if not self._stopped.is_set():
            self._stopped.set()
            with suppress(InputError), self._reachable():
                self._event(self._stop_signal).set()

    def close(self) -> None:
        """Leave the cluster, which also ends any job of ours that is still running."""
        self._client.close()

    def _see_through(self, job: Job, home: Path, worker: str | None) -> str:
        # The job goes inside a function, since Dask would search plain data for tasks of its own.
        sent = self._submit(_run_on_worker, self._shared, lambda: job, workers=worker)
        try:
            name, files = self._result(sent, worker)
        finally:
            sent.release()
        _take_files(files, home, job.names)
        return name

    def _result(self, sent: Any, worker: str | None) -> tuple[str, bytes]:
        """Wait for a job. Dask itself would wait without end for a worker that is gone."""
        import distributed

        seen_at = running_at = time.monotonic()
        while True:
            try:
                return sent.result(ROLL_CALL_SECONDS)
            except TimeoutError:
                pass
            except (distributed.KilledWorker, CancelledError):
                self.workers()  # This raises if it is the scheduler that has gone.
                raise WorkerLost from None
            except WorkerLost:
                raise
            except Exception as error:
                raise InputError(f"a worker failed: {error}") from None

            present, now = self.workers(), time.monotonic()
            if present:
                seen_at = now
            if not self._stopped.is_set():
                running_at = now
            if (worker and worker not in present) or now > running_at + STOP_SECONDS:
                raise WorkerLost
            if now > seen_at + WORKERS_SECONDS:
                raise self._no_workers()

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Submit a call as impure, or Dask would merge equal ones and repeats would run once."""
        warnings.filterwarnings("ignore", "Sending large graph")
        with self._reachable():
            return self._client.submit(function, *arguments, pure=False, **options)

    def _event(self, name: str) -> Any:
        import distributed

        return distributed.Event(name, self._client)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        """Give one error for the many that Dask raises when it has no scheduler to talk to."""
        try:
            yield
        except Exception as error:
            problem = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
            raise InputError(f"the cluster at {self._address} cannot be used: {problem}") from None

    def _no_workers(self) -> InputError:
        return InputError(f"the cluster at {self._address} had no worker for {WORKERS_SECONDS} s")


def _take_files(files: bytes, home: Path, names: list[str]) -> None:
    """Take only what was asked for, so that a worker cannot write elsewhere in the project."""
    with tempfile.TemporaryDirectory(dir=(home / names[0]).parent, prefix=".") as scratch:
        archive.unpack(files, Path(scratch))
        for name in names:
            arrived = Path(scratch, name)
            if arrived.exists() and arrived.resolve() == Path(scratch).resolve() / name:
                shutil.rmtree(home / name, ignore_errors=True)
                shutil.move(arrived, home / name)


# The rest runs on a worker.


def _run_on_worker(shared: bytes | None, sealed_job: Callable[[], Job]) -> tuple[str, bytes]:
    import distributed

    job = sealed_job()
    if job.version != __version__:
        raise InputError(f"it has agent-harness {__version__}, and you have {job.version}")
    # Dask quietly runs a task again when its worker dies, which would spend its money twice.
    began = distributed.Event(f"harness-began-{job.id}")
    if began.is_set():
        raise WorkerLost
    began.set()

    worker = distributed.get_worker()
    with tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as top:
        home, log = Path(top, "project"), Path(top, "log")
        home.mkdir()
        for files in filter(None, (shared, job.files)):
            archive.unpack(files, home)
        code = _run_command(job, worker, home, log)
        if code < 0:
            raise WorkerLost
        if code:
            raise InputError(log.read_text(errors="replace")[-600:].removeprefix("error: ").strip())
        return str(worker.name), archive.pack(home, job.names)


def _run_command(job: Job, worker: Any, home: Path, log: Path) -> int:
    """The command ends when its stdin closes, as that also does if this worker dies."""
    import distributed

    about_worker = {"worker_folder": worker.local_directory, "unset": _set_by_dask(worker)}
    stop = distributed.Event(job.stop_signal)
    task = worker.state.tasks[worker.get_current_task()]
    with start_harness(["worker"], log, home, with_stdin=True) as process:
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job.request | about_worker).encode() + b"\n")
            process.stdin.flush()
        exited = in_background(process.wait)
        # Dask cancels a task whose client has gone, but leaves it running.
        while not exited.done() and task.state != "cancelled" and not stop.is_set():
            with suppress(TimeoutError):
                exited.result(POLL_SECONDS)
    return process.returncode


def _set_by_dask(worker: Any) -> dict[str, str]:
    """The variables with which Dask limits threads and fixes hashing. A job must not get them."""
    import dask

    if not worker.nanny:
        return {}
    variables = {"PYTHONHASHSEED": 6640, **dask.config.get("distributed.nanny.pre-spawn-environ")}
    return {name: str(value) for name, value in variables.items()}
