"""`worker`: do one job on a cluster's worker. People do not type it.

The job is one line of JSON on stdin, and must end when stdin closes.
"""

import json
import os
import sys
import threading
import uuid
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.deadline import Clock, Deadline
from harness.errors import Halt
from harness.files.secrets import Secrets
from harness.sandbox.processes import Processes
from harness.sandbox.settings import Sandbox


def main(args: Namespace) -> int:
    job = json.loads(sys.stdin.readline())
    for name, value in job["unset"].items():
        if os.environ.get(name) == value:
            del os.environ[name]
    stop = Deadline(Clock(), None, Halt("interrupted", "stopped by the cluster"))

    def end_with_stdin() -> None:
        os.read(0, 1)
        stop.end(stop.late)

    threading.Thread(target=end_with_stdin, daemon=True).start()
    if job["kind"] == "job":
        return _run_program(job, stop)
    from harness.extras.batch.workers import run_on_worker

    run_on_worker(job, os.environ, stop)
    return 0


def _run_program(job: dict[str, Any], stop: Deadline) -> int:
    """Run a tool's program, with no keys. Files that it keeps in $WORKER_FOLDER outlast the job."""
    processes = Processes(uuid.uuid4().hex, Secrets(os.environ), Sandbox())
    env = {"WORKER_FOLDER": job["worker_folder"]}
    with suppress(Halt):
        finished = processes.run(job["argv"], Path.cwd(), stop, env=env)
        if finished.code:
            print(finished.output or finished.ending, file=sys.stderr)
            return 1
    return 0
