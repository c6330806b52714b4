"""`status`: how a run stands. It reads the journal, so it works from any terminal."""

import json
from argparse import Namespace
from pathlib import Path

from harness import logger, report
from harness.errors import InputError
from harness.system import liveness
from harness.system.project import Project
from harness.util.event_lines import describe
from harness.util.events import Event, ending_of, is_program, latest_header, model_of, of_type
from harness.util.text import clip, dollars, one_line, printable

RECENT_RUNS = 10


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    if not args.run and not project.runs():
        print(f"no runs yet in {project.logs}")
        return 0
    lines = _details(project.run(args.run))
    if not args.run:
        lines += ["", "Recent runs:"]
        for folder in reversed(project.runs()[-RECENT_RUNS:]):
            lines.append(_summary(folder))
    print(printable("\n".join(lines)))
    return 0


def _look_at(folder: Path) -> tuple[str, list[Event]]:
    """Return a run's state in words, and its events."""
    running = liveness.is_running(folder)  # Ask first, or a run that just ended would look crashed.
    events = logger.read(folder / logger.FILE_NAME)
    if running:
        return "running", events
    outcome = ending_of(events)["outcome"]
    if outcome == "crashed":
        return outcome, events
    return f"finished, {outcome.replace('_', ' ')}", events


def _details(folder: Path) -> list[str]:
    state, events = _look_at(folder)
    header, used = latest_header(events), report.usage_of(events)
    last_line = next(filter(None, map(describe, reversed(events))))
    lines = [
        f"{folder.name}: {state}",
        f"  {header['file']} on {model_of(events)}",
        f"  {used.llm_calls} model calls, {used.tool_calls} tool calls, {used.tokens} tokens,"
        f" cost {dollars(used.known_cost())}, {events[-1]['elapsed']:.0f} s",
        f"  last: {one_line(last_line)}",
    ]
    if is_program(events):
        lines += _agents(events, state == "running")
        lines.append(f"  state: {_program_state(header)}")
    if state == "crashed":
        report.write(events)  # Its own process never got to.
        lines.append(f"  `resume {folder.name}` goes on with it")
    if state != "running":
        lines.append(f"  report: {header['report']}")
    return lines


def _summary(folder: Path) -> str:
    try:
        state, events = _look_at(folder)
    except InputError:
        return f"  {folder.name}  unreadable"
    cost = dollars(report.usage_of(events).known_cost())
    name = one_line(Path(events[0]["file"]).name)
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
        return clip(json.dumps(State(Path(header["cwd"])).get(), ensure_ascii=False), 2_000)
    except InputError as error:
        return str(error)
