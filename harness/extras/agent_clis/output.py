"""Read what an agent CLI printed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from harness.events import Event
from harness.sandbox.processes import Finished
from harness.text import one_line

_ERROR_LINE = re.compile(r"\W*error\b", re.IGNORECASE)
# The first of these arguments that a tool call has says best what the call was about.
MAIN_ARGUMENTS = ("command", "pattern", "path", "file_path", "filePath", "dir_path")


@dataclass
class Outcome:
    """What came of one turn, as the CLI told it."""

    text: str = ""
    session: str | None = None
    tokens: tuple[int, int] | None = None  # input and output
    steps: list[str] = field(default_factory=list)
    error: str | None = None


def json_lines(output: str) -> list[Event]:
    """Parse the lines that are events, and skip whatever else the CLI printed."""
    events = []
    for line in output.split("\n"):  # `splitlines` would also split inside a JSON string.
        try:
            event = json.loads(line)
        except ValueError:
            continue
        if isinstance(event, dict) and "type" in event:
            events.append(event)
    return events


def exit_error(finished: Finished) -> str | None:
    """Explain a failing exit code from stderr, in case the CLI's events name no error."""
    if not finished.code:
        return None
    lines = finished.errors.strip().split("\n")
    for line in lines:
        if _ERROR_LINE.match(line):
            return f"{finished.ending}: {line}"
    return f"{finished.ending}: {' '.join(lines[-3:])}"


def describe_step(tool: str, arguments: Any) -> str:
    """Describe one of the CLI's own tool calls in a line."""
    if not isinstance(arguments, dict):
        return one_line(f"{tool} {arguments or ''}", 160)
    for name in MAIN_ARGUMENTS:
        if arguments.get(name):
            return one_line(f"{tool} {arguments[name]}", 160)
    return one_line(f"{tool}", 160)
