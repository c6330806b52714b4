"""Undo a run of a project: plan it, and afterwards let the journal and the model know."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError
from harness.events import Event, of_type
from harness.files.secrets import Secrets
from harness.files.undo import Undo
from harness.logger import FILE_NAME
from harness.runs import inbox, recovery
from harness.runs.journals import is_program
from harness.runs.project import Project
from harness.text import clip

UNDONE = "I ran `undo`, so your changes to the files so far are gone. Read a file before you edit."


def events_to_undo(project: Project, folder: Path, environment: Mapping[str, str]) -> list[Event]:
    """The run's events, made complete. The caller holds the run's lock."""
    recovery.end_commands(project, folder)
    events = recovery.clear_up(project, folder, environment)
    # In an earlier release, runs did not tell each other what they changed. Their journals do.
    unsure = [e for e in of_type(events, "file_change") if "seen" in e and "also" not in e]
    for other in project.runs() if unsure else []:
        if other != folder and (other / FILE_NAME).stat().st_mtime >= events[0]["time"]:
            with suppress(InputError):
                theirs = of_type(project.events(other), "file_change")
                times = {(event["path"], event["after"]): event["time"] for event in theirs}
                for event in unsure:
                    time = times.get((event["path"], event["after"]), 0)
                    if events[0]["time"] <= time <= unsure[-1]["time"]:
                        event["also"] = other.name
    return events


def note_undone(folder: Path, events: list[Event], undo: Undo, problems: dict[Path, str]) -> None:
    """If the run goes on, it starts from the files as they are now, and its model hears of that."""
    left = undo.left(problems)
    with recovery.reopened(folder, events, Secrets({})) as journal:
        journal.write("undone", left=left)
        journal.sync()
    names = [event["conversation"] for event in of_type(events, "conversation")]
    if "main" in names and not is_program(events):
        exceptions = f" Not put back: {clip(', '.join(left), 500)}" if left else ""
        inbox.leave(folder, UNDONE + exceptions)
