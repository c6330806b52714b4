"""Take back a failed attempt, so that the next can start afresh.

A small model builds on its own damage, and cannot put back what it has overwritten. So the file
that an attempt edited gets its text back, through the gate. Those that it made stay.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from harness.errors import ToolError
from harness.events import Event, of_type
from harness.files.store import Store
from harness.files.version import Version
from harness.model import ScriptedCall
from harness.models.failure import telling_lines
from harness.models.small.next_calls import calls_in
from harness.runner import Conversation

MAX_CALLS = 10  # A longer attempt is too much work to throw away.
WRITERS = ("write_file", "edit_file")


class Standing(NamedTuple):
    """What the checks say of the files."""

    met: set[str]
    output: str  # of the commands that fail
    is_known: bool = True

    def may_be_better_than(self, before: "Standing") -> bool:
        """Is one more criterion met, or has a part of the failure gone and nothing new come?"""
        fails_less = _faults(self.output) < _faults(before.output)
        return not before.is_known or bool(self.met - before.met) or fails_less


UNKNOWN = Standing(set(), "", is_known=False)


class Undoing(NamedTuple):
    write: ScriptedCall | None  # There is none if the attempt has edited nothing.
    leaves_new_files: bool


def undoing(conversation: Conversation, store: Store, is_confined: bool) -> Undoing | None:
    """How to take back the latest turn, or None if the model must not forget it.

    It takes one write at most, since a second could be refused, and leave half of a move undone.
    `is_confined` tells whether commands reach nothing but the workspace.
    """
    attempt = _latest_turn(conversation)
    is_short = len(of_type(attempt, "tool_call")) <= MAX_CALLS
    files = _changes_by_file(attempt)
    edited = [
        changes for changes in files if changes[0]["before"] not in (None, changes[-1]["after"])
    ]
    if not is_short or len(edited) > 1 or not _has_stayed_inside(conversation, is_confined):
        return None
    write = _write_that_undoes(edited[0], conversation, store) if edited else None
    if edited and not write:
        return None
    return Undoing(write, any(changes[0]["before"] is None for changes in files))


def write_call(tools: Sequence[str], name: str, old: str, new: str) -> ScriptedCall:
    """The call that gives a file a new text, with whichever tool is allowed."""
    if "write_file" in tools:
        return "write_file", {"path": name, "content": new}
    return "edit_file", {"path": name, "old": old, "new": new}


def _faults(output: str) -> set[str]:
    """An edit moves the lines of a file, so their numbers do not count."""
    return {re.sub(r":\d+", "", line) for line in telling_lines(output)}


def _has_stayed_inside(conversation: Conversation, is_confined: bool) -> bool:
    """What has reached outside, such as a message that was sent, must not be done twice."""
    for name, arguments in calls_in(conversation.history.messages):
        tool = conversation.run.tools.get(name)
        is_safe_command = name == "run_shell" and is_confined and not arguments.get("network")
        if not (name in WRITERS or is_safe_command or (tool and tool.read_only)):
            return False
    return True


def _latest_turn(conversation: Conversation) -> list[Event]:
    events: list[Event] = []
    for event in conversation.run.journal.events:
        if event["type"] == "turn" and event["conversation"] == conversation.name:
            events = []
        events.append(event)
    return events


def _changes_by_file(events: list[Event]) -> list[list[Event]]:
    """Each with the tool that was running. What changes between calls is the work of a check."""
    changes = defaultdict(list)
    tool = None
    for event in events:
        if event["type"] in ("tool_started", "tool_result"):
            tool = event["tool"] if event["type"] == "tool_started" else None
        elif event["type"] == "file_change" and tool:
            changes[event["name"]].append(event | {"tool": tool})
    return list(changes.values())


def _write_that_undoes(
    changes: list[Event], conversation: Conversation, store: Store
) -> ScriptedCall | None:
    """There is none unless these are surely the model's edits, and nobody else has made any."""
    name = changes[0]["name"]
    is_unbroken = all(one["after"] == other["before"] for one, other in pairwise(changes))
    original = store.load(changes[0]["before"])
    if original is None or not is_unbroken or any(each["tool"] not in WRITERS for each in changes):
        return None
    try:
        present = conversation.workspace.resolve(name, write=True).read_bytes()
        old, new = present.decode("utf-8-sig"), original.decode("utf-8-sig")
    except (ToolError, OSError, UnicodeError):
        return None
    if Version.of(present).fingerprint != changes[-1]["after"]:
        return None
    return write_call(conversation.allowed_tools, name, old, new)
