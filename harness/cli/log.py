"""`log`: show a run's events. It only reads the journal, so it works from any terminal."""

import os
import sys
import time
from argparse import Namespace

from harness import logger
from harness.cli.console import Console
from harness.events import decode
from harness.runs import liveness
from harness.runs.project import Project


def main(args: Namespace) -> int:
    folder = Project.find(args.config).run(args.run)
    show = Console(sys.stdout)
    number = 0
    with (folder / logger.FILE_NAME).open("rb") as journal:
        while True:
            # Ask before reading, or the last events of a run that ends meanwhile would be lost.
            more_to_come = args.follow and liveness.is_running(folder)
            line = journal.readline()
            while line.endswith(b"\n"):
                number += 1
                show(decode(line, f"{journal.name}:{number}"))
                line = journal.readline()
            journal.seek(-len(line), os.SEEK_CUR)  # The rest of this line is still to be written.
            if not more_to_come:
                return 0
            time.sleep(0.1)
