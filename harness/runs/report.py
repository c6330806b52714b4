"""A run's report and its `--json` result: the core's, with what the rest of the harness adds."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import report
from harness.events import Event, ending_of, latest_header, of_type
from harness.files.record import version_in
from harness.files.writing import write_atomically
from harness.report import bullets, describe
from harness.runs.journals import (
    answered_without_tools,
    held_before,
    is_program,
    model_of,
    open_question,
    say_words,
    words_beside_calls,
)
from harness.text import clip, fenced, inline

MAX_DIFFS = 200
MAX_SAID_CHARS = 4_000
LATE = "after_crash"
LEFT_OUT = (
    "Undo leaves out folders that a tool rebuilds, such as .venv and node_modules, and all that is"
    " outside the workspace."
)
HELD_BEFORE = "already held before the run"
NO_CALLS = "the model made no tool call, so it read and changed nothing for this answer"


def result(events: list[Event]) -> dict[str, Any]:
    summary = {**report.result(events), "report": latest_header(events)["report"]}
    summary["files_changed"] = _names_changed(events)
    if is_program(events):  # A program's answer is what it printed.
        printed = "\n".join(event["text"] for event in of_type(events, "output"))
        summary["answer"] = clip(printed, 20_000)
    if question := open_question(events):
        summary["question"] = question["text"]
    return summary


def write(events: list[Event]) -> None:
    header, summary = latest_header(events), result(events)
    sections = report.sections(events)
    began = datetime.fromtimestamp(events[0]["time"], UTC)
    about = f"{Path(header['file']).name}, {model_of(events)}, {began:%Y-%m-%d %H:%M} UTC"
    lead = [f"Run {header['run']}: {inline(about)}."]
    if ending_of(events)["outcome"] == "waiting":
        lead.insert(0, f"To answer, run `agent-harness {shlex.join(say_words(events))}`.")
    if header["criteria"] and not summary["checks"]:
        unchecked = bullets(header["criteria"])
        sections["Done means"] = f"Not checked, as the run ended first:\n\n{unchecked}"
    for criterion in held_before(events):
        sections["Done means"] += f"\n\nNote that this {HELD_BEFORE}: {inline(criterion)}"
    if summary["answer"]:
        note = f"\n\nNote that {NO_CALLS}." if answered_without_tools(events) else ""
        sections["Answer"] = fenced(summary["answer"]) + note
    sections = {
        "Done means": sections.pop("Done means"),
        "Answer": sections.pop("Answer"),
        "Conversation": _conversation(events),
        **{inline(event["title"]): event["markdown"] for event in of_type(events, "section")},
        "Files changed": files_changed(events),
        "Asked of the model, not enforced": bullets(header["not_enforced"]),
        "Memory proposed": bullets([describe(event) for event in of_type(events, "memory")]),
        **sections,
    }
    text = report.markdown(events, sections, lead)
    write_atomically(Path(header["report"]), text.encode())


def _conversation(events: list[Event]) -> str:
    """What the user said to the run, what it asked, and what it said beside its calls."""
    lines = [f"You said: {events[0]['prompt']}"] if events[0].get("prompt") else []
    for event in of_type(events, "turn", "answer", "model_reply"):
        if event["type"] == "answer":
            lines += [f"The model asked: {event['question']}", f"You answered: {event['text']}"]
        elif "by_user" in event:
            lines.append(f"You said: {event['text']}")
        elif words := words_beside_calls(event):
            lines.append(f"The model said: {words}")
    return bullets(lines, MAX_SAID_CHARS)


def _names_changed(events: list[Event]) -> list[str]:
    """The files that the run has left other than it found them, apart from what was undone."""
    standing: list[int] = []
    for index, event in enumerate(events):
        if event["type"] == "undone":
            standing = [each for each in standing if each < event.get("since", 0)]
        standing.append(index)
    events = [events[index] for index in standing]
    steps_by_name = _steps_by_name(events)
    names = _touched(events) - steps_by_name.keys()
    for name, steps in steps_by_name.items():
        if version_in(steps[0], "before") != version_in(steps[-1], "after"):
            names.add(name)
    return sorted(names)


def _steps_by_name(events: list[Event]) -> dict[str, list[Event]]:
    """The changes that took place in each file, apart from git's own."""
    by_name: dict[str, list[Event]] = {}
    for event in of_type(events, "file_change", "file_change_failed"):
        steps = by_name.setdefault(event["name"], [])
        if event["type"] == "file_change" and not _repository_of(event):
            steps.append(event)
        elif steps:
            steps.pop()
    return {name: steps for name, steps in by_name.items() if steps}


def _repository_of(change: Event) -> str:
    """The `.git` folder that a change lies in, if it does."""
    folder, git, _ = f"{change['path']}/".partition("/.git/")
    return f"{folder}/.git" if git else ""


def _touched(events: list[Event]) -> set[str]:
    return {name for event in of_type(events, "files_touched") for name in event["names"]}


def files_changed(events: list[Event]) -> str:
    changes = of_type(events, "file_change", "file_change_failed", "folder_change")
    in_git = list(filter(None, map(_repository_of, changes)))
    changes = [event for event in changes if not _repository_of(event)]
    diffs = {}
    for name, steps in _steps_by_name(events).items():
        diffs[name] = [step["diff"] for step in steps]
    parts = []
    shown = [name for name, steps in diffs.items() if any(steps)][:MAX_DIFFS]
    for name in shown:
        parts.append(f"### {inline(name)}")
        parts.append(fenced(clip("".join(diffs[name]), 12_000), "diff"))

    late = [each["name"] for each in of_type(changes, "file_change") if each.get("seen") == LATE]
    folders = [each["name"] for each in of_type(changes, "folder_change") if "seen" in each]
    touched = _touched(events)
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
