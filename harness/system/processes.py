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
from harness.system.sandbox import Sandbox
from harness.system.workspace import Workspace
from harness.util.deadline import POLL_SECONDS, Deadline
from harness.util.secrets import Secrets
from harness.util.text import clip

MAX_OUTPUT_CHARS = 16_000
GRACE_SECONDS = 0.2  # between TERM and KILL, and for the last output
MARK = "HARNESS_JOB"  # inherited, so it finds a child that left its process group
NO_PROMPTS = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}


@dataclass(frozen=True)
class Finished:
    code: int | None  # None: it timed out
    output: str  # with stderr, unless that was asked for apart
    errors: str = ""

    @property
    def ending(self) -> str:
        return "timed out" if self.code is None else f"exit code {self.code}"


class Processes:
    def __init__(self, run_id: str, secrets: Secrets, sandbox: Sandbox) -> None:
        self._run_id, self._secrets, self._sandbox = run_id, secrets, sandbox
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
        """A command line. Plain words reach the program exactly as a rule read them."""
        if words := plain_words(command):
            argv = ["/bin/sh", "-c", '"$@"', "sh", *words]
        else:
            argv = ["/bin/sh", "-c", command]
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
        """Waits for the process, not for its pipes, which a background child may hold open."""
        deadline.check()
        ends_at = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self.started(argv, cwd, env, stdin is not None, stderr_apart) as process:
            pipes = [_Capture(pipe, max_chars) for pipe in (process.stdout, process.stderr) if pipe]
            if process.stdin and stdin is not None:
                threading.Thread(target=_feed, args=(process.stdin, stdin), daemon=True).start()
            exited = threading.Thread(target=process.wait, daemon=True)
            exited.start()
            while exited.is_alive() and time.monotonic() < ends_at:
                exited.join(POLL_SECONDS)
                deadline.check()
                meanwhile()
            code = process.returncode
        return Finished(code, *(pipe.text(self._secrets) for pipe in pipes))

    def environment(self) -> dict[str, str]:
        """For a child of this run: no keys, no prompts, and the mark by which it is ended."""
        env = self._secrets.child_env(self._sandbox.pass_env) | NO_PROMPTS
        # Under cron no virtual environment is active, and `python` may mean nothing.
        path = [env.get("PATH", os.defpath), os.path.dirname(sys.executable)]
        return env | {"PATH": os.pathsep.join(path), MARK: f"{self._run_id}/{next(self._jobs)}/"}

    @contextmanager
    def started(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        with_stdin: bool = False,
        stderr_apart: bool = False,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """A process that ends, with all that it started, when the block or the run does."""
        whole_env = self.environment() | {"PWD": str(cwd), **(env or {})}
        job = whole_env[MARK]
        process = self._alive[job] = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            env=whole_env,
            stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if stderr_apart else subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            _end([process], job)
            del self._alive[job]

    def end_all(self) -> None:
        """Also finds what an earlier, killed attempt at this run left behind."""
        _end(list(self._alive.values()), f"{self._run_id}/")


def _end(processes: "list[subprocess.Popen[bytes]]", job: str) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        found = False
        for pid in [*(-process.pid for process in processes), *_marked(job)]:  # minus: its group
            with suppress(OSError):
                os.kill(pid, how)
                found = True
        if not found:
            return
        give_up_at = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, give_up_at - time.monotonic()))


def _marked(job: str) -> Iterator[int]:
    for environ in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"\0{MARK}={job}".encode() in b"\0" + (environ / "environ").read_bytes():
                yield int(environ.name)


def _feed(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError), pipe:
        data = memoryview(text.encode(errors="replace"))
        while data:
            data = data[pipe.write(data) :]


class _Capture:
    """Drains a pipe and keeps only its head and tail, however much comes."""

    MARGIN = 1_000  # longer than any key, which our own cut may have halved

    def __init__(self, pipe: IO[bytes], max_chars: int) -> None:
        self._max_chars, self._head, self._tail, self._dropped = max_chars, b"", b"", 0
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        keep = 2 * self._max_chars + self.MARGIN
        with pipe:
            while chunk := pipe.read(65_536):
                room = keep - len(self._head)
                self._head += chunk[:room]
                tail = self._tail + chunk[room:]
                self._tail, self._dropped = tail[-keep:], self._dropped + max(0, len(tail) - keep)

    def text(self, secrets: Secrets) -> str:
        self._reader.join(GRACE_SECONDS * 5)
        parts = [self._head, self._tail] if self._dropped else [self._head + self._tail]
        texts = [secrets.redact(part.decode(errors="replace")) for part in parts]
        if not self._dropped:
            return clip(texts[0], self._max_chars)
        kept = texts[0][: -self.MARGIN] + texts[1][self.MARGIN :]
        return clip(kept, self._max_chars, self._dropped + 2 * self.MARGIN)


def detach(argv: Sequence[str], log: Path) -> "subprocess.Popen[bytes]":
    """The harness itself, in the background: the one child that is meant to outlive us."""
    with log.open("ab") as output:
        return subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )


def failure_of(argv: Sequence[str]) -> str | None:
    """Try a quick command before any run exists. None if it works."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, env={}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (
        (done.stderr.decode(errors="replace").strip() or "it failed") if done.returncode else None
    )
