"""`say`: steer a running run, answer a waiting one, or follow up on a finished one."""

import json
import os
import sys
from argparse import Namespace
from contextlib import suppress
from datetime import date
from pathlib import Path

from harness.cli import launch, resume
from harness.cli.flags import text_or_stdin
from harness.errors import InputError
from harness.events import Event, of_type
from harness.runs import inbox, liveness
from harness.runs.journals import is_program, open_question
from harness.runs.project import Project
from harness.text import one_line


def main(args: Namespace) -> int:
    project = Project.find(args.config)
    folder = project.own_run(args.run)
    text = text_or_stdin(args.text, "say")
    text = project.secrets(os.environ).redact(text)

    events = project.events(folder)
    if liveness.is_running(folder):
        _check_that_it_listens(folder, events)
        if args.settings:
            raise InputError(f"--set cannot change {folder.name} while it runs; `stop` it first")
        if inbox.leave_if_running(folder, text):
            print(f"{folder.name} will hear it before its next model call", file=sys.stderr)
            if args.json:
                print(json.dumps({"run": folder.name, "outcome": "running"}))
            return 0
        events = project.events(folder)

    question = open_question(events)
    if question and not args.run:
        _check_that_one_waits(project)
    if not question:
        _check_that_it_listens(folder, events)
        if date.fromtimestamp(events[0]["time"]) != date.today():
            text += f"\n\n(Today is {date.today()}.)"
    plan = resume.plan_again(args, project, folder)  # If this fails, no message is left behind.
    inbox.leave(folder, text, question["key"] if question else None)
    return launch.in_foreground(args, plan, folder, resume=True)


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


def _check_that_it_listens(folder: Path, events: list[Event]) -> None:
    names = [event["conversation"] for event in of_type(events, "conversation")]
    if "batch" in events[0]:
        raise InputError(f"{folder.name} is a batch, which takes no message")
    if is_program(events) or "driver" in names:
        raise InputError(
            f"code drives the run {folder.name}, so it takes no message unless it waits for one"
        )
