"""`resume`: make the plan again from today's files, and go on from the journal's last event."""

import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from harness.cli import flags, launch
from harness.cli.process import stdout_kept_clear
from harness.errors import InputError
from harness.events import ending_of, latest_header
from harness.files.store import Store
from harness.formats import settings
from harness.runs.journals import is_program
from harness.runs.options import Options, as_given
from harness.runs.plan import Plan
from harness.runs.prepare import prepare
from harness.runs.project import Project


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    folder = project.own_run(args.run)
    events = project.events(folder)
    if "batch" in events[0] and not args.detach:
        from harness.cli import batch

        return batch.resume(args, folder, events)
    if args.apply and "batch" not in events[0]:
        raise InputError(f"--apply is for a batch, and {folder.name} is a run")
    if ending_of(events)["outcome"] == "done" and not is_program(events):
        print(f"the run {folder.name} is done already; `say` follows up on it", file=sys.stderr)
        return launch.show_result(args, events)
    if args.detach:
        return launch.in_background(args, folder, [] if args.run else [folder.name])
    return launch.in_foreground(args, plan_again(args, project, folder), folder, resume=True)


def plan_again(args: Namespace, project: Project, folder: Path) -> Plan:
    header = as_given(latest_header(project.events(folder)), Store(folder))
    if header.get("function_tools"):
        names = ", ".join(header["function_tools"])
        raise InputError(f"the run had the functions {names} as tools, which only its caller has")
    if settings.sets(args.settings, "policy", "workspace_root"):
        raise InputError("--set policy.workspace_root: a run keeps its workspace; start a new one")
    options = Options.of_run(header)
    if args.config:
        options = replace(options, config=Path(args.config).absolute())
    options = replace(
        options,
        max_cost=flags.cap_from_now_on(args, options.max_cost),
        settings=(*options.settings, *args.settings),
    )

    # A program's state file, and the paths in its flags, start where the run did.
    os.chdir(header["cwd"] if os.path.isdir(header["cwd"]) else project.file.parent)
    with stdout_kept_clear():
        plan = prepare(options, os.environ, lambda driver: header["driver_arguments"])
    was_a_function = header["model"].startswith("scripted/") and not header["model"].endswith(".py")
    if was_a_function and not plan.model.label.startswith("scripted/"):
        raise InputError(f"{header['model']} was a function, and a real model would take its place")
    return plan
