"""`status`, `log`, `stop` and `replay`. They go by a run's folder, so any terminal will do."""

import json
import os
import sqlite3
import sys
import textwrap
from argparse import Namespace
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import logger
from harness.cli.console import Console, calls_in_words
from harness.cli.main import command_for
from harness.cli.terminal import console_for
from harness.deadline import wait_until
from harness.errors import Halt, InputError
from harness.events import Event, decode, latest_header, of_type
from harness.extras.batch import report as batch_report
from harness.extras.batch.ledger import Ledger
from harness.extras.batch.results import Results
from harness.report import describe, usage_of
from harness.runs import liveness, report
from harness.runs.journals import is_program, leftovers_of, model_of, open_question, say_words
from harness.runs.project import Project
from harness.runs.recorded import RecordedRun, driver_status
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
    run = RecordedRun(project, project.run(args.run))
    _make_up_for_a_crash(run)
    folders = [] if args.run else project.runs()[-RECENT_RUNS:][::-1]
    recent = [RecordedRun(project, folder) for folder in folders]
    if args.json:
        print(json.dumps(_facts(run) | {"recent": _each_readable(recent)}))
        return 0
    lines = _details(run)
    if recent:
        lines += ["", "Recent runs:", *map(_summary, recent)]
    print(printable("\n".join(lines)))
    return 0


def log(args: Namespace) -> int:
    folder = RecordedRun.find(args.config, args.run).folder
    show = _print_in_full if args.full else console_for(sys.stdout)
    number = 0

    def show_what_is_new() -> bool:
        nonlocal number
        # Ask before reading, or the last events of a run that ends meanwhile would be lost.
        is_all = not args.follow or not liveness.is_running(folder)
        while (line := journal.readline()).endswith(b"\n"):
            number += 1
            show(decode(line, f"{journal.name}:{number}"))
        journal.seek(-len(line), os.SEEK_CUR)  # The rest of this line is still to be written.
        return is_all

    with (folder / logger.FILE_NAME).open("rb") as journal:
        wait_until(show_what_is_new)
    return 0


def _print_in_full(event: Event) -> None:
    """All that went to a model or came from one, as the journal has it, and the other lines."""
    parts: dict[str, object] = {}
    match event["type"]:
        case "run_started" | "tools_added":
            for tool in event["tools"]:
                parts[f"tool {tool['name']}"] = f"{tool['description']}\n{tool['parameters']}"
        case "conversation" if "system" in event:
            parts["system"] = event["system"]
        case "system_prompt":
            parts["system"] = event["text"]
        case "turn" | "nudge":
            parts["user"] = event["text"]
        case "model_reply":
            message = event["message"] or event.get("raw") or {}
            parts["thought"] = event.get("thought") or message.get("reasoning_content")
            parts["model"] = (
                event.get("rewrite") or message.get("content") or message.get("refusal")
            )
            for call in message.get("tool_calls", []):
                function = call.get("function") or {}
                parts[f"call {call.get('id')}: {function.get('name')}"] = function.get("arguments")
        case "tool_result":
            parts[f"result of {event['id']}: {event['status']}"] = event["content"]
        case "output":
            parts["output"] = event["text"]
    if not parts or event["type"] == "run_started" or event.get("problem"):
        Console(sys.stdout).write(describe(event))
    for title, text in parts.items():
        if text:
            print(printable(f"--- {event.get('conversation', 'run')}: {title}\n{text}"))


def stop(args: Namespace) -> int:
    project = Project.find(args.config)
    candidates = [project.run(args.run)] if args.run else reversed(project.runs())
    folder = next(filter(liveness.is_running, candidates), None)
    if folder is None:
        print("nothing to stop: no such run is running")
        return 0
    if not RecordedRun(project, folder).stop():
        print(f"{folder.name} was asked to stop, and has not yet", file=sys.stderr)
        return 1
    print(f"stopped {folder.name}; `resume {folder.name}` goes on with it")
    return 0


def replay(args: Namespace) -> int:
    from harness.runs.replay import DECISIONS, first_difference
    from harness.runs.rights import read_policy

    run = RecordedRun.find(args.config, args.run)
    if run.is_batch:
        raise InputError(f"{run.id} is a batch; replay one of its items, as {run.id}.0001")
    added = {args.policy: read_policy(Path(args.policy))} if args.policy else {}
    events = run.project.events(run.folder, calls_too=True)
    difference = first_difference(run.project, run.folder, events, added)
    if difference is None:
        print(f"same: all {len(of_type(events, *DECISIONS))} decisions of {run.id}")
        return 0
    print(f"differs at line {difference.line} of the journal")
    print(f"  recorded: {difference.recorded}\n  replayed: {difference.replayed}")
    return 1


# The parts of a status


def _make_up_for_a_crash(run: RecordedRun) -> None:
    """Record the last changes and write the report, if the run's own process never got to."""
    if run.state == "crashed" or (run.state != "running" and run.has_unrecorded_changes()):
        # The disk may be full or read-only, and that must not keep the status from being shown.
        with suppress(OSError, Halt, InputError, sqlite3.Error), liveness.owning(run.folder):
            run.clear_up(os.environ)
            if run.is_batch:
                batch_report.write(Results(run.folder, run.events), run.events)
            else:
                report.write(run.events)


def _in_words(run: RecordedRun) -> str:
    if run.state == "finished":
        return f"finished, {run.ending['outcome'].replace('_', ' ')}"
    return run.state


def _facts(run: RecordedRun) -> dict[str, Any]:
    """The result of `run --json`, as far as there is one, with what a script may want besides."""
    events = run.events
    facts = report.result(events) | {
        "state": run.state,
        "exit_code": run.ending.get("exit_code"),
        "task": run.header["file"],
        "model": model_of(events),
        "started": datetime.fromtimestamp(events[0]["time"], UTC).isoformat(timespec="seconds"),
        "seconds": events[-1]["elapsed"],
        "usage": _usage(run),
    }
    if run.is_batch:
        facts |= Results(run.folder, events).as_json()
    if standing := driver_status(events):
        facts["driver"] = standing
    if run.state == "running":
        facts |= {"outcome": "running", "report": None}
    elif leftovers := leftovers_of(events):
        facts["leftovers"] = leftovers
    return {"question": None} | facts


def _usage(run: RecordedRun) -> dict[str, Any]:
    return Ledger(run.events).usage() if run.is_batch else usage_of(run.events).totals()


def _each_readable(runs: list[RecordedRun]) -> list[dict[str, Any]]:
    found = []
    for run in runs:
        with suppress(InputError):
            facts = _facts(run)
            found.append({key: facts[key] for key in RECENT_FACTS})
    return found


def _details(run: RecordedRun) -> list[str]:
    state, events, header, used = run.state, run.events, run.header, _usage(run)
    task = one_line(header["prompt"], 70) if header.get("prompt") else header["file"]
    lines = [
        f"{run.id}: {_in_words(run)}",
        f"  {task} on {model_of(events)}",
        f"  {calls_in_words(used['llm_calls'], used['tool_calls'])}, {used['tokens']} tokens,"
        f" cost {dollars(used['cost_usd'])}, {events[-1]['elapsed']:.0f} s",
    ]
    if run.is_batch:
        results = Results(run.folder, events)
        done, failed = results.ledger.tally["done"], results.ledger.tally["failed"]
        tasks, models = ", ".join(results.spec.tasks), ", ".join(results.by_model)
        lines[1] = f"  a batch of {one_line(tasks, 100)} on {models}"
        lines.append(f"  {len(results.records)} items: {done} done, {failed} failed")
    lines += [f"  {line}" for line in driver_status(events).get("lines", [])]
    if state == "waiting" and (question := open_question(events)):
        lines.append(textwrap.indent(question["text"], "  > "))
        lines.append(f"  to answer, run: {command_for(say_words(events), header['config_file'])}")
    else:
        lines.append(f"  last: {one_line(next(filter(None, map(describe, reversed(events)))))}")
    if state == "running":
        lines += [f"  running: {call['tool']} {call['about']}" for call in _under_way(events)]
    if is_program(events):
        lines += _agents(events, state == "running")
        lines.append(f"  state: {_program_state(header)}")
    if state != "running":
        lines += [f"  left behind: {one_line(text, 400)}" for text in leftovers_of(events).values()]
    if state == "crashed":
        lines.append(f"  `resume {run.id}` goes on with it")
    if state != "running" and os.path.exists(header["report"]):
        lines.append(f"  report: {header['report']}")
    return lines


def _under_way(events: list[Event]) -> list[Event]:
    """The calls that have started since the last resume, and have no result yet."""
    events = events[events.index(latest_header(events)) :]
    started = {event["id"] for event in of_type(events, "tool_started")}
    ended = {event["id"] for event in of_type(events, "tool_result")}
    return [call for call in of_type(events, "tool_call") if call["id"] in started - ended]


def _summary(run: RecordedRun) -> str:
    try:
        events = run.events
    except InputError:
        return f"  {run.id}  unreadable"
    cost = dollars(_usage(run)["cost_usd"])
    name = one_line(events[0].get("prompt") or Path(events[0]["file"]).name, 50)
    if run.is_batch:
        name = f"a batch of {name}"
    if run.state != "running" and leftovers_of(events):
        name += f" (left behind: {one_line(', '.join(leftovers_of(events)))})"
    return f"  {run.id}  {_in_words(run).removeprefix('finished, '):<13}  {cost:>8}  {name}"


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
