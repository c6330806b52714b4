"""Take back a failed attempt, so that the next can start afresh.

A small model builds on its own damage, and cannot put back what it has overwritten. So the files
that an attempt edited get their text back, through the gate. Those that it made stay.
"""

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
from harness.runner import Conversation

MAX_CALLS = 10  # A longer attempt is too much work to throw away.
WRITERS = ("write_file", "edit_file")
# Any other tool may have done what must not be done twice, such as sending a message.
SAFE_TO_FORGET = (*WRITERS, "run_shell")


class Standing(NamedTuple):
    """What the checks say of the files."""

    met: set[str]
    output: str  # of the commands that fail
    is_known: bool = True

    def may_be_better_than(self, before: "Standing") -> bool:
        """Is one more criterion met, or has a part of the failure gone and nothing new come?"""
        fails_less = set(telling_lines(self.output)) < set(telling_lines(before.output))
        return not before.is_known or bool(self.met - before.met) or fails_less


def take_back(conversation: Conversation, store: Store) -> bool:
    """Undo the latest turn's edits, and tell whether the model may now forget that turn."""
    run = conversation.run
    for event in of_type(run.journal.events, "tool_started"):
        tool = run.tools.get(event["tool"])
        if not (tool and (tool.read_only or tool.name in SAFE_TO_FORGET)):
            return False
    attempt = _latest_turn(conversation)
    if len(of_type(attempt, "tool_call")) > MAX_CALLS:
        return False
    writes = []
    for changes in _changes_by_file(attempt):
        if changes[0]["before"] in (None, changes[-1]["after"]):
            continue
        write = _write_that_undoes(changes, conversation, store)
        if write is None:
            return False
        writes.append(write)
    return all(conversation.call_tool(*write).status == "ok" for write in writes)


def write_call(tools: Sequence[str], name: str, old: str, new: str) -> ScriptedCall:
    """The call that gives a file a new text, with whichever tool is allowed."""
    if "write_file" in tools:
        return "write_file", {"path": name, "content": new}
    return "edit_file", {"path": name, "old": old, "new": new}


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
