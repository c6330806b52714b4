"""`run`, `resume` and `say`: make the plan, and then start the run or go on with it."""

import json
import os
import stat
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.cli import dry_run, flags, launch, trust
from harness.cli.process import stdout_kept_clear
from harness.errors import InputError
from harness.formats import settings
from harness.runs.journals import is_program, open_question
from harness.runs.options import Options
from harness.runs.plan import Plan
from harness.runs.prepare import driver_of, prepare
from harness.runs.project import Project
from harness.runs.recorded import RecordedRun
from harness.runs.supervise import Supervisor
from harness.text import one_line

NOT_READ = (
    "standard input (stdin) is not read; to send it, pipe the whole text to `-p -`, as in"
    " `(echo Review this; git diff) | agent-harness run -p -`"
)


def main(args: Namespace) -> int:
    if args.help:
        return _show_help(args)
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
        options = with_shared_flags(options, args)
        plan = prepare(
            options, os.environ, lambda driver: flags.parse(driver, args.driver_flags), args.dry_run
        )
    if args.prompt not in (None, "-") and _has_piped_input():
        plan.warnings.append(NOT_READ)
    if args.dry_run:
        return dry_run.show(plan, args.json)
    plan.project.make_folders(plan.workspace.root)
    folder = Path(args.run_folder) if args.run_folder else plan.project.new_run()
    if args.detach:
        stdin = options.prompt if args.prompt == "-" else None
        return launch.in_background(args, folder, ["--run-folder", str(folder)], stdin)
    return _go(args, plan, folder, resume=False)


def _has_piped_input() -> bool:
    """It is not read unasked, since it may never end, or be the list of a loop around us."""
    with suppress(AttributeError, OSError, ValueError):
        found = os.fstat(sys.stdin.fileno())
        return stat.S_ISFIFO(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_size > 0)
    return False


def _show_help(args: Namespace) -> int:
    print(args.help(), end="")
    options = with_shared_flags(Options(args.file, config=args.config), args)
    if (options.file or options.driver) and (driver := driver_of(options)):
        print(f"\nflags of the driver {driver.name}:")
        for flag, schema in flags.of(driver).items():
            print(f"  {flag:<21} {schema.get('description', '')}")
    return 0


def _go(args: Namespace, plan: Plan, folder: Path, resume: bool) -> int:
    return launch.show_result(args, launch.in_foreground(args, plan, folder, resume, Supervisor()))


def with_shared_flags(options: Options, args: Namespace) -> Options:
    """Some flags are the driver's if it has a parameter of that name, and otherwise ours."""
    if not args.shared_flags:
        return options
    drivers_own = flags.of(driver_of(options)) if options.file or options.driver else {}
    variables = []
    for flag, value in args.shared_flags:
        if flag in drivers_own:
            args.driver_flags.append(flag if value is None else f"{flag}={value}")
        elif not value or not value.strip():
            raise InputError(f"{flag} needs a value")
        elif flag == "--check":
            options = replace(options, checks=(*options.checks, value.strip()))
        elif flag == "--driver":
            options = replace(options, driver=value)
        elif flag == "--var":
            variables.append(value)
        else:
            options = replace(options, max_cost=flags.dollars(value))
    return replace(options, params={**options.params, **flags.parameters(variables)})


def resume(args: Namespace) -> int:
    run = RecordedRun.find_own(args.config, args.run)
    if run.is_batch and not args.detach:
        from harness.cli import batch

        return batch.resume(args, run)
    if args.apply and not run.is_batch:
        raise InputError(f"--apply is for a batch, and {run.id} is a run")
    if run.ending["outcome"] == "done" and not is_program(run.events):
        print(f"the run {run.id} is done already; `say` follows up on it", file=sys.stderr)
        return launch.show_result(args, run.events)
    if args.detach:
        return launch.in_background(args, run.folder, [] if args.run else [run.id])
    return _go(args, plan_again(args, run), run.folder, resume=True)


def say(args: Namespace) -> int:
    run = RecordedRun.find_own(args.config, args.run)
    text = flags.text_or_stdin(args.text, "say")
    if run.state == "running" and args.settings:
        raise InputError(f"--set cannot change {run.id} while it runs; `stop` it first")
    if run.state == "waiting" and not args.run:
        _check_that_one_waits(run.project)
    if plan := run.say(text, os.environ, lambda: plan_again(args, run)):
        return _go(args, plan, run.folder, resume=True)
    print(f"{run.id} will hear it before its next model call", file=sys.stderr)
    if args.json:
        print(json.dumps({"run": run.id, "outcome": "running"}))
    return 0


def _check_that_one_waits(project: Project) -> None:
    """An answer that was meant for one run must not approve another's call."""
    waiting = []
    for folder in project.runs():
        with suppress(InputError):
            if question := open_question(project.events(folder)):
                waiting.append(f"  {folder.name}: {one_line(question['text'], 200)}")
    if len(waiting) > 1:
        lines = [f"{len(waiting)} runs wait for an answer; name one, as in `say TEXT RUN`:"]
        raise InputError("\n".join(lines + waiting))


def options_again(args: Namespace, run: RecordedRun) -> Options:
    """The options of a run that goes on. This also goes to the folder in which it began."""
    header = run.as_given()
    if header.get("function_tools"):
        names = ", ".join(header["function_tools"])
        raise InputError(f"the run had the functions {names} as tools, which only its caller has")
    if settings.sets(args.settings, "policy", "workspace_root"):
        raise InputError("--set policy.workspace_root: a run keeps its workspace; start a new one")
    options = Options.of_run(header)
    options = replace(
        options,
        config=args.config and Path(args.config).absolute(),
        max_cost=flags.cap_from_now_on(args, options.max_cost),
        settings=(*options.settings, *args.settings),
    )

    # A program's state file, and the paths in its flags, start where the run did.
    os.chdir(header["cwd"] if os.path.isdir(header["cwd"]) else run.project.file.parent)
    return options


def plan_again(args: Namespace, run: RecordedRun) -> Plan:
    """The plan of a run that goes on, from today's files."""
    header, options = run.as_given(), options_again(args, run)
    with stdout_kept_clear():
        plan = prepare(options, os.environ, lambda driver: header["driver_arguments"])
    was_a_function = header["model"].startswith("scripted/") and not header["model"].endswith(".py")
    if was_a_function and not plan.model.label.startswith("scripted/"):
        raise InputError(f"{header['model']} was a function, and a real model would take its place")
    return plan
