"""`status`, `log` and `stop`. They only read the journal, so they work from any terminal."""

import json
import sys
import time
from argparse import Namespace
from pathlib import Path

from harness import logger, report
from harness.budget import Usage
from harness.cli.console import Console, describe, ending_of, latest_header, model_of
from harness.errors import InputError
from harness.extras.programs.state import State
from harness.logger import Event, of_type
from harness.system import liveness
from harness.system.project import Project
from harness.util.text import clip, dollars, one_line, printable

RECENT_RUNS = 10
STOP_PATIENCE_SECONDS = 15


def status(args: Namespace) -> int:
    project = Project.find(args.config)
    if not args.run and not project.runs():
        print(f"no runs yet in {project.logs}")
        return 0
    folder = project.run(args.run)
    state, events = _look_at(folder)
    header, used = latest_header(events), Usage.of(events)
    lines = [
        f"{folder.name}: {state}",
        f"  {header['file']} on {model_of(events)}",
        f"  {used.llm_calls} model calls, {used.tool_calls} tool calls, {used.tokens} tokens,"
        f" cost {dollars(used.as_json()['cost_usd'])}, {events[-1]['elapsed']:.0f} s",
        f"  last: {one_line(next(filter(None, map(describe, reversed(events)))))}",
    ]
    if header["file"].endswith(".py"):
        lines += _agents(events, state == "running") + [f"  state: {_state(header)}"]
    if state == "crashed":
        report.write(events)  # its own process never got to
        lines.append(f"  `resume {folder.name}` goes on with it")
    if state != "running":
        lines.append(f"  report: {header['report']}")
    if not args.run:
        lines += ["", "Recent runs:", *map(_summary, project.runs()[: -RECENT_RUNS - 1 : -1])]
    print(printable("\n".join(lines)))
    return 0


def _look_at(folder: Path) -> tuple[str, list[Event]]:
    running = liveness.is_running(folder)  # first, or a run that just ended would look crashed
    events = logger.read(folder / logger.FILE_NAME)
    outcome = ending_of(events)["outcome"]
    if running or outcome == "crashed":
        return "running" if running else "crashed", events
    return f"finished, {outcome.replace('_', ' ')}", events


def _summary(folder: Path) -> str:
    try:
        state, events = _look_at(folder)
    except InputError:
        return f"  {folder.name}  unreadable"
    cost = dollars(Usage.of(events).as_json()["cost_usd"])
    name = one_line(Path(events[0]["file"]).name)
    return f"  {folder.name}  {state.removeprefix('finished, '):<13}  {cost:>8}  {name}"


def _agents(events: list[Event], running: bool) -> list[str]:
    lines = []
    for name, opened in {e["conversation"]: e for e in of_type(events, "conversation")}.items():
        own = [event for event in events if event.get("conversation") == name]
        turns, last = of_type(own, "turn"), own[-1]
        answered = last["type"] == "model_reply" and "tool_calls" not in (last["message"] or {})
        idle = answered or last["type"] in ("conversation", "stuck")
        doing = "idle" if idle else "working" if running else "stopped"
        asked = f": {one_line(turns[-1]['text'], 60)}" if turns else ""
        lines.append(f"  agent {name} ({opened['model']}): {doing}, turn {len(turns)}{asked}")
    return lines


def _state(header: Event) -> str:
    try:
        return clip(json.dumps(State(Path(header["cwd"])).get(), ensure_ascii=False), 2_000)
    except InputError as error:
        return str(error)


def log(args: Namespace) -> int:
    folder, show = Project.find(args.config).run(args.run), Console(sys.stdout)
    with (folder / logger.FILE_NAME).open("rb") as journal:
        number = 0
        while True:
            more_to_come = args.follow and liveness.is_running(folder)
            while (line := journal.readline()).endswith(b"\n"):
                number += 1
                show(logger.decode(line, f"{journal.name}:{number}"))
            journal.seek(-len(line), 1)
            if not more_to_come:
                return 0
            time.sleep(0.1)


def stop(args: Namespace) -> int:
    project = Project.find(args.config)
    candidates = [project.run(args.run)] if args.run else reversed(project.runs())
    folder = next(filter(liveness.is_running, candidates), None)
    if folder is None:
        print("nothing to stop: no such run is running")
        return 0
    liveness.stop_request(folder).touch()
    give_up_at = time.monotonic() + STOP_PATIENCE_SECONDS
    while liveness.is_running(folder):
        if time.monotonic() > give_up_at:
            print(f"{folder.name} was asked to stop, and has not yet", file=sys.stderr)
            return 1
    print(f"stopped {folder.name}; `resume {folder.name}` goes on with it")
    return 0
