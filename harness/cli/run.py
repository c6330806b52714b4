"""`run`: make the plan, and then show it or start it."""

import os
from argparse import Namespace
from pathlib import Path

from harness.app.prepare import prepare
from harness.cli import dry_run, flags, launch
from harness.cli.process import stdout_kept_clear


def main(args: Namespace) -> int:
    with stdout_kept_clear():  # A tool file may print as it is imported.
        plan = prepare(
            args.file,
            os.environ,
            args.config,
            args.model,
            lambda driver: flags.parse(driver, args.driver_flags),
            args.dry_run,
        )
    if args.dry_run:
        return dry_run.show(plan, args.json)
    folder = Path(args.run_folder) if args.run_folder else plan.project.new_run()
    if args.detach:
        return launch.in_background(args, folder, ["--run-folder", str(folder)])
    return launch.in_foreground(args, plan, folder, resume=False)
