"""Start a run or a batch in the foreground or the background, and show the result."""

import json
import os
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from harness import logger
from harness.approval import AlwaysYes, Nobody
from harness.cli.console import calls_in_words
from harness.cli.main import command_for
from harness.cli.process import owned_by, signals_end, stdout_kept_clear
from harness.cli.terminal import console_for, forget_typing, person_for
from harness.deadline import wait_until
from harness.errors import InputError
from harness.events import Event, ending_of, latest_header
from harness.formats.config import BudgetConfig
from harness.runs import liveness, report
from harness.runs.journals import answered_without_tools, held_before, is_program, say_words
from harness.runs.plan import Plan
from harness.runs.recorded import driver_status
from harness.runs.report import HELD_BEFORE, NO_CALLS
from harness.runs.supervise import Supervisor, open_run
from harness.sandbox.processes import start_harness
from harness.text import dollars, one_line, printable


def in_foreground(
    args: Namespace, plan: Plan, folder: Path | None, resume: bool, supervisor: Supervisor
) -> list[Event]:
    with ExitStack() as stack:
        if plan.is_program and not args.json:
            console = console_for(sys.stderr, program_output=sys.stdout)
        else:  # stdout is for the answer, or the JSON object, alone.
            console = console_for(sys.stderr)
            stack.enter_context(stdout_kept_clear())
        stack.callback(forget_typing)  # Or the user's shell would run it.
        person = person_for(args.yes, console.paused)
        if "batch" in plan.flags:  # Nobody is asked in the middle of one.
            person = AlwaysYes() if args.yes else Nobody()
        services = stack.enter_context(open_run(plan, person, folder, resume))
        services.journal.subscribe(console)
        stack.enter_context(console.watching(services))
        stack.enter_context(signals_end(services.deadline))
        stack.enter_context(owned_by(services))
        return supervisor.supervise(services)


def show_result(args: Namespace, events: list[Event]) -> int:
    """Print the notes to stderr and the answer to stdout, and return the exit code."""
    result, ending = report.result(events), ending_of(events)
    usage = result["usage"]
    # A driver that was cut short has no answer, and its user still needs to know how far it came.
    notes = [] if ending["answer"] else list(map(str, driver_status(events).get("lines", [])))
    if result["outcome"] == "done" and not result["checks"] and not is_program(events):
        notes.append('nothing was checked: the task has no "Done means"')
    for criterion in held_before(events):
        notes.append(f"{HELD_BEFORE}: {one_line(criterion)}")
    if answered_without_tools(events):
        notes.append(NO_CALLS)
    notes.append(
        f"{calls_in_words(usage['llm_calls'], usage['tool_calls'])},"
        f" {usage['tokens']} tokens, cost {dollars(usage['cost_usd'])}"
    )
    if Path(result["report"]).exists():
        notes.append(f"report: {os.path.relpath(result['report'])}")
    config = latest_header(events)["config_file"]
    resume = command_for(["resume", result["run"]], config, args.yes)
    if result["outcome"] == "waiting":
        notes.append(f"to answer, run: {command_for(say_words(events), config, args.yes)}")
    elif result["outcome"] == "budget":
        limit = next((key for key in BudgetConfig.model_fields if key in ending["reason"]), "KEY")
        more = "--max-cost USD" if limit == "max_cost_usd" else f"--set budget.{limit}=MORE"
        notes.append(f"to go on, raise the budget (add {more}), then run: {resume}")
    elif ending.get("disk_fault"):
        notes.append(f"to go on, make room on the disk, then run: {resume}")
    elif result["outcome"] in ("model_failure", "interrupted", "bad_input"):
        notes.append(f"to go on, run: {resume}")
    print(printable("\n".join(notes)), file=sys.stderr)

    if args.json:
        print(json.dumps(result))
    elif ending["answer"]:
        console_for(sys.stdout).write_answer(ending["answer"])
    return ending["exit_code"]


def in_background(
    args: Namespace, folder: Path, more_words: list[str], stdin: str | None = None
) -> int:
    """Start this same command again, detached, and return once `status` and `stop` can find it."""
    journal, console = folder / logger.FILE_NAME, folder / "console.log"

    def journal_size() -> int:
        return journal.stat().st_size if journal.exists() else 0

    if journal_size():
        with liveness.owning(folder):  # Refuse a live run, whose next event would pass for ours.
            pass
    command, *words = [word for word in args.argv if word != "--detach"]
    if stdin is not None:  # It has been read, and the detached process has none.
        words += ["-p" + stdin]
    size_before = journal_size()
    child = start_harness([command, *more_words, *words], console)
    wait_until(lambda: journal_size() != size_before or child.poll() is not None)
    if journal_size() == size_before:
        raise InputError(console.read_text(errors="replace").rpartition("error: ")[2].strip())

    print("running in the background; see `status`, `log -f` and `stop`", file=sys.stderr)
    if args.json:
        print(json.dumps({"run": folder.name, "outcome": "running"}))
    else:
        print(folder.name)
    return 0
