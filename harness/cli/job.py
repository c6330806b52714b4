"""`job`: run a tool's program on a cluster's worker, with no keys. People do not type it."""

import os
import sys
import uuid
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from harness.cli.orders import take_order
from harness.errors import Halt
from harness.files.secrets import Secrets
from harness.sandbox.processes import Processes
from harness.sandbox.settings import Sandbox


def main(args: Namespace) -> int:
    """Run the order's `argv`. Files that it keeps in $WORKER_FOLDER outlast the job."""
    order, stop = take_order()
    processes = Processes(uuid.uuid4().hex, Secrets(os.environ), Sandbox())
    env = {"WORKER_FOLDER": order["worker_folder"]}
    with suppress(Halt):
        finished = processes.run(order["argv"], Path.cwd(), stop, env=env)
        if finished.code:
            print(finished.output or finished.ending, file=sys.stderr)
            return 1
    return 0
