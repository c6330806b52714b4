"""How a command that runs on a cluster's worker learns what to do, and when to stop."""

import json
import os
import sys
import threading
from typing import Any

from harness.deadline import Clock, Deadline
from harness.errors import Halt


def take_order() -> tuple[dict[str, Any], Deadline]:
    """Read the order, which is one line on stdin. The deadline ends when stdin closes."""
    order = json.loads(sys.stdin.readline())
    for name, value in order["unset"].items():
        if os.environ.get(name) == value:
            del os.environ[name]
    stop = Deadline(Clock(), None, Halt("interrupted", "stopped by the cluster"))

    def end_with_stdin() -> None:
        os.read(0, 1)
        stop.end(stop.late)

    threading.Thread(target=end_with_stdin, daemon=True).start()
    return order, stop
