"""`stop`: ask a run to end cleanly, and wait until it has."""

import sys
import time
from argparse import Namespace

from harness.runs import liveness
from harness.runs.project import Project

PATIENCE_SECONDS = 15


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    candidates = [project.run(args.run)] if args.run else reversed(project.runs())
    folder = next(filter(liveness.is_running, candidates), None)
    if folder is None:
        print("nothing to stop: no such run is running")
        return 0
    liveness.stop_request(folder).touch()
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while liveness.is_running(folder):
        if time.monotonic() > give_up_at:
            print(f"{folder.name} was asked to stop, and has not yet", file=sys.stderr)
            return 1
    print(f"stopped {folder.name}; `resume {folder.name}` goes on with it")
    return 0
