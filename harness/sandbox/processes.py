"""The one place that starts processes: no keyboard, no keys, capped output, no survivors."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness.deadline import POLL_SECONDS, Deadline
from harness.files.secrets import Secrets
from harness.sandbox.capture import Capture, open_log
from harness.sandbox.run_temp import RunTemp
from harness.sandbox.settings import Sandbox

MAX_OUTPUT_CHARS = 16_000
GRACE_SECONDS = 0.2  # A process gets this long between SIGTERM and SIGKILL.
# Children inherit this variable, so it finds even one that has left its process group.
JOB_VARIABLE = "HARNESS_JOB"
# Nobody is at the keyboard, so editors fail at once and pagers do not wait.
NO_PROMPTS = {
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}


@dataclass(frozen=True)
class Finished:
    code: int | None  # The exit code, or None if the process timed out.
    output: str  # This includes stderr, unless `stderr_apart` put that in `errors`.
    errors: str = ""

    @property
    def ending(self) -> str:
        return "timed out" if self.code is None else f"exit code {self.code}"


class Processes:
    """Starts the child processes of one run, and sees to it that they end and leave nothing."""

    def __init__(self, run_id: str, secrets: Secrets, sandbox: Sandbox) -> None:
        self.run_id = run_id
        self._secrets = secrets
        self._pass_env = sandbox.pass_env
        self._jobs = itertools.count(1)
        self.commands: dict[Capture, str] = {}  # the command lines that are running, by output
        self._may_have_children = False  # The search for them reads all of /proc, which is slow.
        self._alive: dict[str, subprocess.Popen[bytes]] = {}
        self.temp = RunTemp(run_id)
        self._cleanups: set[ExitStack] = set()  # one for each command that is running

    @contextmanager
    def cleanup(self) -> Iterator[ExitStack]:
        """Collect what is to be undone when the block ends, or when the run does if sooner."""
        with ExitStack() as cleanup:
            self._cleanups.add(cleanup)
            cleanup.callback(self._cleanups.discard, cleanup)
            yield cleanup

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        deadline: Deadline,
        timeout: float | None = None,
        *,
        env: Mapping[str, str] | None = None,
        inherit: bool = True,
        stdin: str | None = None,
        stderr_apart: bool = False,
        max_chars: int = MAX_OUTPUT_CHARS,
        redact: bool = True,
        log: Path | None = None,
        shown_as: str = "",
    ) -> Finished:
        """Run a program until it exits or its time is up.

        This waits for the process and not for its pipes, which a background child may hold open.
        The output loses its keys and escape sequences. With `redact=False` it is exact, up to
        `max_chars`, for a caller that parses it and shows it to nobody.
        """
        deadline.check()
        ends_at = float("inf") if timeout is None else time.monotonic() + timeout
        secrets = self._secrets if redact else None
        with open_log(log) if log else nullcontext() as log_file:
            with self.started(argv, cwd, env, stdin is not None, stderr_apart, inherit) as process:
                assert process.stdout
                output = Capture(process.stdout, max_chars, secrets, log_file)
                errors = None
                if process.stderr:
                    errors = Capture(process.stderr, max_chars, secrets, log_file)
                if process.stdin and stdin is not None:
                    threading.Thread(target=_feed, args=(process.stdin, stdin), daemon=True).start()
                if shown_as:
                    self.commands[output] = shown_as
                try:
                    code = _wait(process, ends_at, deadline)
                finally:
                    self.commands.pop(output, None)
            if errors is None:
                return Finished(code, output.text())
            return Finished(code, output.text(), errors.text())

    def environment(self) -> dict[str, str]:
        """Build a child's environment: no API keys, no prompts, and a job to find it by."""
        env = self._secrets.child_env(self._pass_env) | NO_PROMPTS
        # Add our own Python's folder, because under cron no virtual environment is active.
        env["PATH"] = env.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
        env[JOB_VARIABLE] = self.new_job()
        return env

    def new_job(self) -> str:
        """A value for JOB_VARIABLE. A process that has it ends with the run."""
        self._may_have_children = True
        return f"{self.run_id}/{next(self._jobs)}/"

    @contextmanager
    def started(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        with_stdin: bool = False,
        stderr_apart: bool = False,
        inherit: bool = True,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Start a process. It ends, with all that it started, when the block or the run does."""
        whole_env = (self.environment() if inherit else {}) | {"PWD": str(cwd), **(env or {})}
        job = whole_env[JOB_VARIABLE]
        process = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            env=whole_env,
            stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if stderr_apart else subprocess.STDOUT,
            start_new_session=True,
        )
        self._alive[job] = process
        try:
            yield process
        finally:
            _end([process], job)
            del self._alive[job]

    def end_leftovers(self) -> None:
        """End what an earlier attempt at this run left behind when it was killed."""
        self._may_have_children = True
        self.end_all()

    def end_all(self) -> None:
        """End every child, and remove the run's /tmp."""
        if self._may_have_children:
            _end(list(self._alive.values()), f"{self.run_id}/")
        for cleanup in list(self._cleanups):
            cleanup.pop_all().close()
        self.temp.remove()


def _wait(
    process: "subprocess.Popen[bytes]",
    ends_at: float,
    deadline: Deadline,
) -> int | None:
    """Return the exit code, or None if the process is still running at `ends_at`."""
    exited = threading.Thread(target=process.wait, daemon=True)
    exited.start()
    while exited.is_alive() and time.monotonic() < ends_at:
        exited.join(POLL_SECONDS)
        deadline.check()
    return process.returncode


def _end(processes: "list[subprocess.Popen[bytes]]", job: str) -> None:
    """Send SIGTERM to the processes and their children, and then SIGKILL to any that remain."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        groups = [-process.pid for process in processes]  # A negative id means the whole group.
        found = False
        for pid in groups + _pids_of(job):
            with suppress(OSError):
                os.kill(pid, signal_number)
                found = True
        if not found:
            return
        give_up_at = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, give_up_at - time.monotonic()))
    # A signal only starts the dying. A sandbox must be empty before its placeholders go.
    while time.monotonic() < give_up_at and any(_group_lives(p.pid) for p in processes):
        time.sleep(0.001)


def _group_lives(group: int) -> bool:
    """Does this process group have a member that is not yet a zombie?"""
    for pid in _all_pids():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
                if state != b"Z":
                    return True
    return False


def _pids_of(job: str) -> list[int]:
    """Find the processes whose job starts with `job`. This needs /proc, and so Linux."""
    entry = f"\0{JOB_VARIABLE}={job}".encode()
    pids = []
    for pid in _all_pids():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as variables:
            if entry in b"\0" + variables.read():
                pids.append(pid)
    return pids


def _all_pids() -> list[int]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    return [int(name) for name in names if name.isdigit()]


def _feed(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError), pipe:
        data = memoryview(text.encode(errors="replace"))
        while data:
            written = pipe.write(data)
            data = data[written:]


def start_harness(
    words: Sequence[str], log: Path, cwd: Path | None = None, with_stdin: bool = False
) -> "subprocess.Popen[bytes]":
    """Start a command of this same harness, with our keys. Only this child may outlive us."""
    home = str(Path(__file__).resolve().parents[2])
    start = f"import sys; sys.path[0] = {home!r}; import harness.__main__"
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-c", start, *words],
            cwd=cwd,
            stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
