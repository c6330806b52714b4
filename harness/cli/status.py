"""`status`: how a run stands. It reads the journal, so it works from any terminal."""

import json
import os
import sqlite3
import textwrap
from argparse import Namespace
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.cli.results import command_for
from harness.cli.status_line import calls_in_words
from harness.errors import Halt, InputError
from harness.events import Event, ending_of, latest_header, of_type
from harness.extras.batch import report as batch_report
from harness.extras.batch.ledger import Ledger
from harness.extras.batch.results import Results
from harness.report import describe, usage_of
from harness.runs import liveness, recovery, report
from harness.runs.journals import is_program, leftovers_of, model_of, open_question, say_words
from harness.runs.project import Project
from harness.text import clip, dollars, one_line, printable

RECENT_RUNS = 10
RECENT_FACTS = ("run", "state", "outcome", "task", "started", "usage")


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    if not args.run and not project.runs():
        nothing: dict[str, Any] = {"run": None, "state": None, "outcome": None, "recent": []}
        print(
            json.dumps(nothing)
            if args.json
            else f"no runs yet in {project.logs}{project.note_on_other_runs()}"
        )
        return 0
    folder = project.run(args.run)
    _make_up_for_a_crash(project, folder)
    recent = [] if args.run else project.runs()[-RECENT_RUNS:][::-1]
    if args.json:
        print(json.dumps(_facts(project, folder) | {"recent": _each_readable(project, recent)}))
        return 0
    lines = _details(project, folder)
    if recent:
        lines += ["", "Recent runs:", *(_summary(project, each) for each in recent)]
    print(printable("\n".join(lines)))
    return 0


def _make_up_for_a_crash(project: Project, folder: Path) -> None:
    """Record the last changes and write the report, if the run's own process never got to."""
    state, _ = _look_at(project, folder)
    if state == "crashed" or (state != "running" and recovery.is_needed(folder)):
        # The disk may be full or read-only, and that must not keep the status from being shown.
        with suppress(OSError, Halt, InputError, sqlite3.Error), liveness.owning(folder):
            events = recovery.clear_up(project, folder, os.environ)
            if "batch" in events[0]:
                batch_report.write(Results(folder, events), events)
            else:
                report.write(events)


def _look_at(project: Project, folder: Path) -> tuple[str, list[Event]]:
    """Return whether a run is running, waiting, crashed or finished, and its events."""
    running = liveness.is_running(folder)  # Ask first, or a run that just ended would look crashed.
    events = project.events(folder)
    if running:
        return "running", events
    outcome = ending_of(events)["outcome"]
    return (outcome if outcome in ("crashed", "waiting") else "finished"), events


def _in_words(state: str, events: list[Event]) -> str:
    if state == "finished":
        return f"finished, {ending_of(events)['outcome'].replace('_', ' ')}"
    return state


def _facts(project: Project, folder: Path) -> dict[str, Any]:
    """The result of `run --json`, as far as there is one, with what a script may want besides."""
    state, events = _look_at(project, folder)
    header = latest_header(events)
    facts = report.result(events) | {
        "state": state,
        "exit_code": ending_of(events).get("exit_code"),
        "task": header["file"],
        "model": model_of(events),
        "started": datetime.fromtimestamp(events[0]["time"], UTC).isoformat(timespec="seconds"),
        "seconds": events[-1]["elapsed"],
        "usage": _usage(events),
    }
    if "batch" in header:
        facts |= Results(folder, events).as_json()
    if state == "running":
        facts |= {"outcome": "running", "report": None}
    elif leftovers := leftovers_of(events):
        facts["leftovers"] = leftovers
    return {"question": None} | facts


def _usage(events: list[Event]) -> dict[str, Any]:
    if "batch" in events[0]:
        return Ledger(events).usage()
    return usage_of(events).totals()


def _each_readable(project: Project, folders: list[Path]) -> list[dict[str, Any]]:
    found = []
    for folder in folders:
        with suppress(InputError):
            facts = _facts(project, folder)
            found.append({key: facts[key] for key in RECENT_FACTS})
    return found


def _details(project: Project, folder: Path) -> list[str]:
    state, events = _look_at(project, folder)
    header, used = latest_header(events), _usage(events)
    task = one_line(header["prompt"], 70) if header.get("prompt") else header["file"]
    lines = [
        f"{folder.name}: {_in_words(state, events)}",
        f"  {task} on {model_of(events)}",
        f"  {calls_in_words(used['llm_calls'], used['tool_calls'])}, {used['tokens']} tokens,"
        f" cost {dollars(used['cost_usd'])}, {events[-1]['elapsed']:.0f} s",
    ]
    if "batch" in header:
        results = Results(folder, events)
        done, failed = results.ledger.tally["done"], results.ledger.tally["failed"]
        tasks, models = ", ".join(results.spec.tasks), ", ".join(results.by_model)
        lines[1] = f"  a batch of {one_line(tasks, 100)} on {models}"
        lines.append(f"  {len(results.records)} items: {done} done, {failed} failed")
    if state == "waiting" and (question := open_question(events)):
        lines.append(textwrap.indent(question["text"], "  > "))
        lines.append(f"  to answer, run: {command_for(say_words(events), header['config_file'])}")
    else:
        lines.append(f"  last: {one_line(next(filter(None, map(describe, reversed(events)))))}")
    if is_program(events):
        lines += _agents(events, state == "running")
        lines.append(f"  state: {_program_state(header)}")
    if state != "running":
        lines += [f"  left behind: {one_line(text, 400)}" for text in leftovers_of(events).values()]
    if state == "crashed":
        lines.append(f"  `resume {folder.name}` goes on with it")
    if state != "running" and os.path.exists(header["report"]):
        lines.append(f"  report: {header['report']}")
    return lines


def _summary(project: Project, folder: Path) -> str:
    try:
        state, events = _look_at(project, folder)
    except InputError:
        return f"  {folder.name}  unreadable"
    cost = dollars(_usage(events)["cost_usd"])
    name = one_line(events[0].get("prompt") or Path(events[0]["file"]).name, 50)
    if "batch" in events[0]:
        name = f"a batch of {name}"
    if state != "running" and leftovers_of(events):
        name += f" (left behind: {one_line(', '.join(leftovers_of(events)))})"
    state = _in_words(state, events)
    return f"  {folder.name}  {state.removeprefix('finished, '):<13}  {cost:>8}  {name}"


def _agents(events: list[Event], running: bool) -> list[str]:
    """One line for each conversation of a program."""
    models = {event["conversation"]: event["model"] for event in of_type(events, "conversation")}
    lines = []
    for name, model in models.items():
        own = [event for event in events if event.get("conversation") == name]
        turns = of_type(own, "turn")
        line = f"  agent {name} ({model}): {_activity(own[-1], running)}, turn {len(turns)}"
        if turns:
            line += f": {one_line(turns[-1]['text'], 60)}"
        lines.append(line)
    return lines


def _activity(last: Event, running: bool) -> str:
    answered = last["type"] == "model_reply" and "tool_calls" not in (last["message"] or {})
    if answered or last["type"] in ("conversation", "stuck"):
        return "idle"
    return "working" if running else "stopped"


def _program_state(header: Event) -> str:
    from harness.extras.programs.state import State

    try:
        state = State(Path(header["cwd"]), Path(header["file"]))
        return clip(json.dumps(state.get(), ensure_ascii=False), 2_000)
    except InputError as error:
        return str(error)
