"""The Markdown of each section of a report. Text from users, models and tools stays text."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.event_lines import HELD_BEFORE, NO_CALLS, describe
from harness.events import (
    Event,
    answered_without_tools,
    ending_of,
    held_before,
    latest_header,
    model_of,
    of_type,
    say_words,
)
from harness.text import clip, dollars, fenced, inline, table

MAX_ROWS = 40
MAX_DIFFS = 200
LATE = "after_crash"
LEFT_OUT = (
    "Undo leaves out folders that a tool rebuilds, such as .venv and node_modules, and all that is"
    " outside the workspace."
)
APPROVALS = {
    "yes": "approved by a person",
    "always": "approved by a person, for the whole run",
    "--yes": "approved by --yes",
    "no": "denied by a person",
    "no_terminal": "denied, with no terminal to ask at",
}


def heading(events: list[Event]) -> str:
    header, ending = latest_header(events), ending_of(events)
    began = datetime.fromtimestamp(events[0]["time"], UTC)
    about = f"{Path(header['file']).name}, {model_of(events)}, {began:%Y-%m-%d %H:%M} UTC"
    parts = [f"# Outcome: {ending['outcome'].replace('_', ' ')}"]
    if ending["reason"]:
        parts.append(fenced(ending["reason"]))
    if ending["outcome"] == "waiting":
        parts.append(f"To answer, run `agent-harness {shlex.join(say_words(events))}`.")
    parts.append(f"Run {header['run']}: {inline(about)}.")
    return "\n\n".join(parts)


def checks(criteria: list[str], results: list[Event], events: list[Event]) -> str:
    if not criteria:
        return "Nothing was checked: there are no criteria."
    if not results:
        return f"Not checked, as the run ended first:\n\n{bullets(criteria)}"
    parts = []
    held = held_before(events)
    for check in results:
        verdict = "Met" if check["met"] else "NOT MET"
        parts.append(f"**{verdict}** ({check['by']}): {inline(check['criterion'])}")
        parts.append(fenced(check["evidence"]))
        if check["met"] and check["criterion"] in held:
            parts.append(f"Note that this {HELD_BEFORE}.")
    return "\n\n".join(parts)


def conversation(events: list[Event]) -> str:
    """What the user said to the run, and what it asked."""
    lines = []
    for event in of_type(events, "turn", "answer"):
        if event["type"] == "answer":
            lines += [f"The model asked: {event['question']}", f"You answered: {event['text']}"]
        elif "by_user" in event:
            lines.append(f"You said: {event['text']}")
    return bullets(lines)


def answer(text: str, events: list[Event]) -> str:
    if not text:
        return ""
    if answered_without_tools(events):
        return f"{fenced(text)}\n\nNote that {NO_CALLS}."
    return fenced(text)


def added_by_tools(events: list[Event]) -> dict[str, str]:
    """The latest section of each title that a tool has written."""
    return {inline(event["title"]): event["markdown"] for event in of_type(events, "section")}


def files_changed(events: list[Event]) -> str:
    changes, in_git = [], []
    for event in of_type(events, "file_change", "file_change_failed", "folder_change"):
        folder, mark, _ = f"{event['path']}/".partition("/.git/")
        if mark:
            in_git.append(f"{folder}/.git")
        else:
            changes.append(event)
    diffs: dict[str, list[str]] = {}
    for event in of_type(changes, "file_change", "file_change_failed"):
        steps = diffs.setdefault(event["name"], [])
        if event["type"] == "file_change":
            steps.append(event["diff"])
        elif steps:
            steps.pop()
    diffs = {name: steps for name, steps in diffs.items() if steps}
    parts = []
    shown = [name for name, steps in diffs.items() if any(steps)][:MAX_DIFFS]
    for name in shown:
        parts.append(f"### {inline(name)}")
        parts.append(fenced(clip("".join(diffs[name]), 12_000), "diff"))

    late = [each["name"] for each in of_type(changes, "file_change") if each.get("seen") == LATE]
    folders = [each["name"] for each in of_type(changes, "folder_change") if "seen" in each]
    touched = set()
    for event in of_type(events, "files_touched"):
        touched.update(event["names"])
    for title, names in {
        "Further files": [name for name in diffs if name not in shown],
        "Repositories that git commands changed": in_git,
        "Folders that were made, removed or given another mode": folders,
        "Changed after the run had died, perhaps by you, so `undo` leaves them alone": late,
        "Changed during the run, but not saved and so beyond `undo`": sorted(touched - set(diffs)),
    }.items():
        if names:
            parts += [f"{title}:", bullets(list(dict.fromkeys(names)))]
    parts = parts or ["None."]
    if of_type(events, "snapshot"):
        parts.append(inline(LEFT_OUT))
    return "\n\n".join(parts)


def approvals_and_refusals(events: list[Event]) -> str:
    lines = []
    for event in of_type(events, "approval", "tool_result"):
        if event["type"] == "approval":
            line = f"{event['subject']} {event['about']}: {APPROVALS[event['answer']]}"
            lines.append(f"{line} ({event['reason']})" if event.get("reason") else line)
        elif event["status"] in ("refused", "denied"):
            lines.append(describe(event))
    return bullets(lines)


def failures(events: list[Event]) -> str:
    return bullets([describe(event) for event in events if _is_failure(event)])


def _is_failure(event: Event) -> bool:
    if event["type"] == "tool_result":
        return event["status"] in ("error", "invalid", "unknown")
    return event["type"] == "model_error" or bool(event.get("problem"))


def warnings(events: list[Event]) -> str:
    return bullets([event["text"] for event in of_type(events, "warning")])


def memory(events: list[Event]) -> str:
    return bullets([describe(event) for event in of_type(events, "memory")])


def usage(used: dict[str, Any], unreported: int, events: list[Event]) -> str:
    """A table of spend against limits. `unreported` requests never told us their usage."""
    limits = latest_header(events)["config"]["budget"]
    rows = []
    for name, spent, key in [
        ("Model calls", used["llm_calls"], "max_llm_calls"),
        ("Tool calls", used["tool_calls"], "max_tool_calls"),
        ("Tokens", used["tokens"], "max_total_tokens"),
        ("Cost", dollars(used["cost_usd"]), "max_cost_usd"),
        ("Seconds", f"{events[-1]['elapsed']:.1f}", "max_wall_seconds"),
    ]:
        rows.append((name, spent, "none" if limits[key] is None else limits[key]))
    text = table(["", "Used", "Limit"], rows)
    if unreported:
        text += (
            f"\n\n{unreported} of the requests reported no usage. They are left out above,"
            " and count against the limits at their worst case."
        )
    return text


def timeline(events: list[Event]) -> str:
    rows = []
    for event in events:
        lines = describe(event).splitlines()
        if event["type"] != "checks":  # Each check has a line. Other long texts stand elsewhere.
            lines = lines[:1]
        rows += [f"{event['elapsed']:.1f} s: {line}" for line in lines]
    return bullets(rows)


def bullets(lines: list[str]) -> str:
    """A Markdown list, with its middle left out if it is long."""
    if len(lines) > MAX_ROWS:
        half = MAX_ROWS // 2
        lines = [*lines[:half], f"({len(lines) - MAX_ROWS} more in the journal)", *lines[-half:]]
    return "\n".join(f"- {inline(line)}" for line in lines)
