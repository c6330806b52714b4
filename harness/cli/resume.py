"""`resume`: make the plan again from today's files, and go on from the journal's last event."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from harness import logger
from harness.app.prepare import prepare
from harness.cli import launch
from harness.cli.process import stdout_kept_clear
from harness.errors import InputError
from harness.system.project import Project
from harness.util.events import ending_of, is_program, latest_header


def main(args: Namespace) -> int:
    folder = Project.find(args.config).run(args.run)
    events = logger.read(folder / logger.FILE_NAME)
    header = latest_header(events)
    if ending_of(events)["outcome"] == "done" and not is_program(events):
        print(f"the run {folder.name} is done already", file=sys.stderr)
        return launch.show_result(args, events)
    if args.detach:
        return launch.in_background(args, folder, [] if args.run else [folder.name])

    config = Path(args.config or header["config_file"]).absolute()
    os.chdir(header["cwd"])  # A program's state file, and the paths in its flags, start there.
    with stdout_kept_clear():
        plan = prepare(
            header["file"],
            os.environ,
            config if config.exists() else None,
            header["model_flag"],
            lambda driver: header["driver_arguments"],
        )
    was_a_function = header["model"].startswith("scripted/") and not header["model"].endswith(".py")
    if was_a_function and not plan.model.label.startswith("scripted/"):
        raise InputError(f"{header['model']} was a function, and a real model would take its place")
    return launch.in_foreground(args, plan, folder, resume=True)
