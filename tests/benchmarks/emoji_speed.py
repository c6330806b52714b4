"""How much overlapping the emoji benchmark's 108 calls saves. A script, not a test.

    python tests/benchmarks/emoji_speed.py [--delay SECONDS] [--repeats N]

It runs the shipped task as a user would, with `--baseline-only`, against a scripted server on
loopback that waits a fixed time before each reply: with `--concurrency 1`, and with the default.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS / "support"), str(TESTS.parent)]

from conftest import ROOT, Project  # noqa: E402
from emoji_players import TASK, Players, copy_task, flags  # noqa: E402
from scripted import Server  # noqa: E402

CALLS = 108
SOLVERS = [*(f"openai:full:big-{n}:m-strong" for n in range(3)), "openai:mini:little:m-weak"]


def timed_run(delay: float, more_flags: list[str]) -> tuple[float, float]:
    """Seconds from the first request to the last reply, and for the whole command."""
    players = Players()

    def reply_slowly(body):
        time.sleep(delay)
        return players(body)

    server = Server()
    server.play(reply_slowly)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder).resolve(), server, None)
        copy_task(project)
        words = ["run", TASK, "--baseline-only", *flags(solver_backend=SOLVERS), *more_flags]
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, ROOT / "agent.py", *words], cwd=folder, capture_output=True, text=True
        )
        whole = time.monotonic() - began
        server.close()
        if done.returncode or len(server.requests) != CALLS:
            sys.exit(f"{len(server.requests)} calls, exit code {done.returncode}:\n{done.stderr}")
        events = project.events("model_request", "model_reply")
    return events[-1]["time"] - events[0]["time"], whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--delay", type=float, default=2.0, help="seconds a call; default 2")
    parser.add_argument("--repeats", type=int, default=3, help="of the overlapped run; default 3")
    args = parser.parse_args()
    print(f"{CALLS} calls of {args.delay:g} s; {os.cpu_count()} cores, {platform.platform()}")
    serial = timed_run(args.delay, ["--concurrency", "1"])
    runs = [timed_run(args.delay, []) for _ in range(args.repeats)]
    for index, title in enumerate(("calls", "command")):
        slow = serial[index]
        fast = [run[index] for run in runs]
        median = statistics.median(fast)
        print(
            f"{title}: {slow:.1f} s one at a time, {median:.1f} s overlapped"
            f" ({min(fast):.1f} to {max(fast):.1f}): {slow / median:.1f} times faster"
        )


if __name__ == "__main__":
    main()
