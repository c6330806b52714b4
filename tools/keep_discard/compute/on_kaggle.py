"""Measure in sessions of a Kaggle notebook, one at a time. This needs the `kaggle` extra.

It is tested with Kaggle's client against a mock, and was never run against the service. The client
runs as a program, because to import it would log in, and its calls have no time limit.
"""

import json
import math
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError, WorkerLost
from harness.sandbox.processes import Finished
from harness.text import one_line

from ..eara.keys import Kaggle
from ..study import Study
from .jobs import Job, Result
from .local import Backend, LocalExecutor
from .remote import RemoteExecutor

# A push carries one file of code and nothing else, so the job's files are inside it.
NOTEBOOK = """import subprocess, tempfile
with tempfile.NamedTemporaryFile("w") as script, open("printed.txt", "w") as printed:
    script.write({script!r})
    script.flush()
    subprocess.run(["bash", script.name], stdout=printed, stderr=printed)
"""
STILL_GOING = ("QUEUED", "RUNNING", "NEW_SCRIPT", "CANCEL_REQUESTED")
REFUSAL = re.compile(r"\b40[0-4] Client Error|Authentication required")
MAX_SOURCE_BYTES = 1_000_000  # Kaggle answers a longer one with a bare 400.
CALL_SECONDS = 300
SET_UP_SECONDS = 300  # what a session gets beyond its command's own limit
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30
ATTEMPTS = 8  # at one question, since the client itself gives up at the first 429


class Sessions:
    """Kaggle has no call that cancels a session. So one that a stop leaves is a leftover."""

    home = '"$(mktemp -d)"'
    data = "/kaggle/input /kaggle/input/datasets/* /kaggle/input/{datasets,competitions}"
    keeps_files = False

    def __init__(self, study: Study, options: Kaggle) -> None:
        self.place = f"Kaggle, {options.kernel_ref}"
        self._context = study.context
        self._options = options
        self._scratch = study.repository.unseen

    def run_script(self, script: str, seconds: float) -> str:
        # eARA allows one remote run at a time, so wait for any that an earlier attempt left.
        if self._options.kernel_ref in self._context.leftovers():
            with suppress(WorkerLost):  # If the first push never arrived, there is no notebook.
                self._wait_for(self._options.kernel_ref)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            version = self._push(Path(folder), script, math.ceil(seconds) + SET_UP_SECONDS)
            state = self._wait_for(version)
            if state != "COMPLETE":
                raise WorkerLost(f"Kaggle's session {version} ended as {state}")
            self._ask("output", version, "-p", folder, "--file-pattern", "^printed.txt$")
            printed = Path(folder, "printed.txt")
            return printed.read_text(errors="replace") if printed.is_file() else ""

    def _push(self, folder: Path, script: str, seconds: int) -> str:
        """Return owner/slug/version, so that no other version's output is taken for this one's."""
        options = self._options
        metadata = {
            **options.metadata,
            "id": options.kernel_ref,
            "title": options.kernel_ref.partition("/")[2],
            "code_file": "job.py",
            "language": "python",
            "kernel_type": "script",
            "is_private": True,
            "enable_gpu": bool(options.accelerator),
            "machine_shape": options.accelerator or None,
        }
        (folder / "kernel-metadata.json").write_text(json.dumps(metadata))
        size = (folder / "job.py").write_bytes(NOTEBOOK.format(script=script).encode())
        if size > MAX_SOURCE_BYTES:
            raise InputError(
                f"the project's files pack to {size:,} bytes, and Kaggle takes"
                f" {MAX_SOURCE_BYTES:,}; put large ones into a dataset, and name it in `link_paths`"
            )
        # The push may arrive though its answer does not, so note the notebook first.
        advice = f"may run for {seconds} s; cancel it on Kaggle's site"
        self._context.note_leftover(options.kernel_ref, f"{options.kernel_ref} {advice}")
        answer = self._client("push", "-p", str(folder), "--timeout", str(seconds))
        said = one_line(self._context.redact(answer.output), 400)
        # The client exits with 0 even if the push is refused.
        pushed = re.search(r"Kernel version (\d+) successfully pushed", answer.output)
        if pushed:
            return f"{options.kernel_ref}/{pushed[1]}"
        if answer.code != 0 and not REFUSAL.search(answer.output):
            raise WorkerLost(f"Kaggle did not answer the push: {said}")
        self._context.note_leftover(options.kernel_ref, None)
        raise InputError(f"Kaggle did not take the job: {said}")

    def _wait_for(self, version: str) -> str:
        wait = FIRST_WAIT_SECONDS
        while True:
            found = re.search(r'has status "(?:\w+\.)?(\w+)"', self._ask("status", version))
            state = found[1] if found else "unknown"
            if state not in STILL_GOING:
                self._context.note_leftover(self._options.kernel_ref, None)
                return state
            self._context.deadline.sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT_SECONDS)

    def _ask(self, *words: str) -> str:
        for attempt in range(ATTEMPTS):
            finished = self._client(*words)
            if finished.code == 0:
                return finished.output
            self._context.deadline.sleep(FIRST_WAIT_SECONDS * 2**attempt)
        said = one_line(self._context.redact(finished.output), 400)
        raise WorkerLost(f"Kaggle does not answer: {said}")

    def _client(self, *words: str) -> Finished:
        env = {"KAGGLE_API_TOKEN": self._context.secret(self._options.api_token_env) or ""}
        argv = [sys.executable, "-P", "-m", "kaggle", "--no-warn", "kernels", *words]
        return self._context.execute(argv, self._scratch, env=env, timeout=CALL_SECONDS)


class KaggleExecutor(RemoteExecutor):
    """As in eARA, the gates run on this machine, and only the metric uses the weekly quota."""

    def run(self, job: Job) -> Result:
        if job.role == "metric":
            return super().run(job)
        return LocalExecutor(self._study, 0).run(job)


class KaggleBackend(Backend):
    def executor(self, worker: int) -> KaggleExecutor:
        options = self.study.settings.parallel.rented
        assert isinstance(options, Kaggle)
        return KaggleExecutor(self.study, Sessions(self.study, options), worker)

    def close(self) -> None:
        for advice in self.study.context.leftovers().values():
            self.study.context.warn(advice)
