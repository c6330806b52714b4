"""`run`: make the plan, and then show it or start it."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from harness.cli import dry_run, flags, launch, trust
from harness.cli.process import stdout_kept_clear
from harness.errors import InputError
from harness.runs.options import Options
from harness.runs.prepare import driver_of, prepare


def main(args: Namespace) -> int:
    if (args.file is None) == (args.prompt is None):
        raise InputError("give either a task's FILE, or its text with -p")
    options = Options(
        file=args.file,
        prompt=None if args.file else flags.text_or_stdin(args.prompt, "-p"),
        config=args.config,
        model=args.model,
        workspace=args.workspace,
        is_guest=args.prompt is not None or args.workspace is not None,
        settings=tuple(args.settings),
    )
    trust.ask_if_needed(args.config, args.file)
    with stdout_kept_clear():  # A tool file may print as it is imported.
        options = _with_shared_flags(options, args)
        plan = prepare(
            options, os.environ, lambda driver: flags.parse(driver, args.driver_flags), args.dry_run
        )
    if args.dry_run:
        return dry_run.show(plan, args.json)
    plan.project.make_folders(plan.workspace.root)
    folder = Path(args.run_folder) if args.run_folder else plan.project.new_run()
    if args.detach:
        stdin = options.prompt if args.prompt == "-" else None
        return launch.in_background(args, folder, ["--run-folder", str(folder)], stdin)
    return launch.in_foreground(args, plan, folder, resume=False)


def _with_shared_flags(options: Options, args: Namespace) -> Options:
    """Some flags are the driver's if it has a parameter of that name, and otherwise ours."""
    if not args.shared_flags:
        return options
    drivers_own = flags.of(driver_of(options))
    for flag, value in args.shared_flags:
        if flag in drivers_own:
            args.driver_flags.append(flag if value is None else f"{flag}={value}")
        elif not value or not value.strip():
            raise InputError(f"{flag} needs a value")
        elif flag == "--check":
            options = replace(options, checks=(*options.checks, value.strip()))
        elif flag == "--var":
            name, equals, text = value.partition("=")
            if not equals or name in options.params:
                raise InputError(f"--var {name}: give each parameter once, as NAME=VALUE")
            options = replace(options, params={**options.params, name: text})
        else:
            options = replace(options, max_cost=flags.dollars(value))
    return options
