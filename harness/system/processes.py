"""The one place that starts processes: no keyboard, no keys, capped output, no survivors."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness.parsing.shell_words import plain_words
from harness.system.capture import Capture
from harness.system.sandbox import Sandbox
from harness.system.workspace import Workspace
from harness.util.deadline import POLL_SECONDS, Deadline
from harness.util.secrets import Secrets

MAX_OUTPUT_CHARS = 16_000
GRACE_SECONDS = 0.2  # A process gets this long between SIGTERM and SIGKILL.
# Children inherit this variable, so it finds even one that has left its process group.
MARK = "HARNESS_JOB"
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
    """Starts the child processes of one run, and sees to it that they end."""

    def __init__(self, run_id: str, secrets: Secrets, sandbox: Sandbox) -> None:
        self._run_id = run_id
        self._secrets = secrets
        self._sandbox = sandbox
        self._jobs = itertools.count(1)
        self._alive: dict[str, subprocess.Popen[bytes]] = {}

    def shell(
        self,
        command: str,
        workspace: Workspace,
        deadline: Deadline,
        timeout: float | None,
        *,
        by_model: bool,
        stderr_apart: bool = False,
    ) -> Finished:
        """Run a command line. Plain words reach the program exactly as a rule read them."""
        argv = ["/bin/sh", "-c", command]
        words = plain_words(command)
        if words:
            argv = ["/bin/sh", "-c", '"$@"', "sh", *words]
        if self._sandbox.confines(by_model):
            argv = self._sandbox.around(argv, workspace)
        return self.run(argv, workspace.root, deadline, timeout, stderr_apart=stderr_apart)

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        deadline: Deadline,
        timeout: float | None = None,
        *,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        stderr_apart: bool = False,
        max_chars: int = MAX_OUTPUT_CHARS,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Finished:
        """Run a program until it exits or its time is up.

        This waits for the process and not for its pipes, which a background child may hold open.
        """
        deadline.check()
        ends_at = float("inf") if timeout is None else time.monotonic() + timeout
        with self.started(argv, cwd, env, stdin is not None, stderr_apart) as process:
            assert process.stdout
            output = Capture(process.stdout, max_chars)
            errors = Capture(process.stderr, max_chars) if process.stderr else None
            if process.stdin and stdin is not None:
                threading.Thread(target=_feed, args=(process.stdin, stdin), daemon=True).start()
            exited = threading.Thread(target=process.wait, daemon=True)
            exited.start()
            while exited.is_alive() and time.monotonic() < ends_at:
                exited.join(POLL_SECONDS)
                deadline.check()
                meanwhile()
            code = process.returncode
        if errors is None:
            return Finished(code, output.text(self._secrets))
        return Finished(code, output.text(self._secrets), errors.text(self._secrets))

    def environment(self) -> dict[str, str]:
        """Build a child's environment: no API keys, no prompts, and a mark to find it by."""
        env = self._secrets.child_env(self._sandbox.pass_env) | NO_PROMPTS
        # Add our own Python's folder, because under cron no virtual environment is active.
        env["PATH"] = env.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
        env[MARK] = f"{self._run_id}/{next(self._jobs)}/"
        return env

    @contextmanager
    def started(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        with_stdin: bool = False,
        stderr_apart: bool = False,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Start a process. It ends, with all that it started, when the block or the run does."""
        whole_env = self.environment() | {"PWD": str(cwd), **(env or {})}
        job = whole_env[MARK]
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

    def end_all(self) -> None:
        """End every child, including those that an earlier, killed attempt left behind."""
        _end(list(self._alive.values()), f"{self._run_id}/")


def _end(processes: "list[subprocess.Popen[bytes]]", job: str) -> None:
    """Send SIGTERM to the processes and their children, and then SIGKILL to any that remain."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        groups = [-process.pid for process in processes]  # A negative id means the whole group.
        found = False
        for pid in groups + _marked(job):
            with suppress(OSError):
                os.kill(pid, signal_number)
                found = True
        if not found:
            return
        give_up_at = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, give_up_at - time.monotonic()))


def _marked(job: str) -> list[int]:
    """Find the processes whose mark starts with `job`. This needs /proc, and so Linux."""
    mark = f"\0{MARK}={job}".encode()
    pids = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            variables = b"\0" + (folder / "environ").read_bytes()
            if mark in variables:
                pids.append(int(folder.name))
    return pids


def _feed(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError), pipe:
        data = memoryview(text.encode(errors="replace"))
        while data:
            written = pipe.write(data)
            data = data[written:]


def detach(argv: Sequence[str], log: Path) -> "subprocess.Popen[bytes]":
    """Start the harness itself in the background. It is the one child meant to outlive us."""
    with log.open("ab") as output:
        return subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )


def failure_of(argv: Sequence[str]) -> str | None:
    """Try a quick command before any run exists. Return why it failed, or None if it worked."""
    try:
        finished = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, env={}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if finished.returncode == 0:
        return None
    return finished.stderr.decode(errors="replace").strip() or "it failed"
