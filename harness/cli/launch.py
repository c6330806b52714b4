"""`run` and `resume`."""

import json
import os
import shlex
import sys
import time
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from harness import logger
from harness.app.prepare import Plan, prepare
from harness.cli import dry_run, flags
from harness.cli.console import Console, ending_of, latest_header
from harness.errors import InputError
from harness.logger import Event
from harness.system.processes import adopting_children, detach
from harness.system.project import Project
from harness.tools import PACKAGE
from harness.util.text import dollars, printable


def run(args: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # a tool file may print as it is imported
        plan = prepare(
            args.file,
            args.config,
            args.model,
            lambda driver: flags.parse(driver, args.driver_flags),
            args.dry_run,
        )
    if args.dry_run:
        return dry_run.show(plan, args.json)
    if args.detach:
        folder = plan.project.new_run()
        return _in_background(args, folder, ["--run-folder", str(folder)])
    return _in_foreground(args, plan, Path(args.run_folder) if args.run_folder else None, False)


def resume(args: Namespace) -> int:
    folder = Project.find(args.config).run(args.run)
    events = logger.read(folder / logger.FILE_NAME)
    header = latest_header(events)
    if ending_of(events)["outcome"] == "done" and not header["file"].endswith(".py"):
        print(f"the run {folder.name} is done already", file=sys.stderr)
        return _show_result(args, events)
    if args.detach:
        return _in_background(args, folder, [] if args.run else [folder.name])
    config = Path(args.config or header["config_file"]).absolute()
    os.chdir(header["cwd"])  # a program's state file, and the paths in its flags, start there
    with redirect_stdout(sys.stderr):
        plan = prepare(
            header["file"],
            config if config.exists() else None,
            header["model_flag"],
            lambda driver: header["driver_arguments"],
        )
    return _in_foreground(args, plan, folder, True)


def _in_foreground(args: Namespace, plan: Plan, folder: Path | None, resume: bool) -> int:
    from harness.app import supervise as session

    console = Console(program_output=sys.stdout if plan.is_program and not args.json else None)
    folder = folder or plan.project.new_run()
    with adopting_children(folder.name):
        events = session.start(plan, args.yes, [console], folder, resume)
    return _show_result(args, events)


def _show_result(args: Namespace, events: list[Event]) -> int:
    from harness import report

    result, ending, header = report.result(events), ending_of(events), latest_header(events)
    usage = result["usage"]
    notes = [
        f"{usage['llm_calls']} model calls, {usage['tool_calls']} tool calls,"
        f" {usage['tokens']} tokens, cost {dollars(usage['cost_usd'])}",
        f"report: {os.path.relpath(result['report'])}",
    ]
    if (
        not header["criteria"]
        and result["outcome"] == "done"
        and not header["file"].endswith(".py")
    ):
        notes.insert(0, 'nothing was checked: the task has no "Done means"')
    if report.answered_without_tools(events):
        notes.insert(0, report.NO_CALLS)
    if result["outcome"] in ("budget", "model_failure", "interrupted"):
        program = "python agent.py" if sys.argv[0].endswith("agent.py") else "agent-harness"
        elsewhere = Path(header["config_file"]) != Path("harness.yaml").resolve()
        words = ["resume", result["run"], *["--config", header["config_file"]] * elsewhere]
        first = "raise the budget, then " * (result["outcome"] == "budget")
        notes.append(f"to go on, {first}run: {program} {shlex.join(words + ['--yes'] * args.yes)}")
    print(printable("\n".join(notes)), file=sys.stderr)
    if args.json:
        print(json.dumps(result))
    elif ending["answer"]:
        print(printable(ending["answer"]))
    return ending["exit_code"]


def _in_background(args: Namespace, folder: Path, more_words: list[str]) -> int:
    """Returns once the run has its first event, so that `status` and `stop` find it."""
    journal, console = folder / logger.FILE_NAME, folder / "console.log"

    def size() -> int:
        return journal.stat().st_size if journal.exists() else 0

    if size():
        from harness.system import liveness

        with liveness.owning(folder):  # or a live run's next event would pass for our start
            pass
    words = [word for word in args.argv if word != "--detach"]
    start = f"import sys; sys.path[0] = {str(PACKAGE.parent)!r}; import harness.__main__"
    before = size()
    child = detach([sys.executable, "-c", start, words[0], *more_words, *words[1:]], console)
    while size() == before and child.poll() is None:
        time.sleep(0.02)
    if size() == before:
        raise InputError(console.read_text(errors="replace").rpartition("error: ")[2].strip())
    print("running in the background; see `status`, `log -f` and `stop`", file=sys.stderr)
    print(json.dumps({"run": folder.name, "outcome": "running"}) if args.json else folder.name)
    return 0
