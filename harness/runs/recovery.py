"""Clear up after a process that died: end its commands, and record what they had changed."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path

from harness import logger
from harness.deadline import Clock
from harness.events import Event, latest_header, of_type
from harness.files import patch, watcher
from harness.files.record import Recorder
from harness.files.secrets import Secrets
from harness.logger import Journal, drop_torn_line
from harness.runs import liveness
from harness.runs.project import Project
from harness.sandbox.processes import Processes
from harness.sandbox.settings import Sandbox
from harness.workspace import Workspace


def is_needed(folder: Path) -> bool:
    return watcher.has_unfinished(folder)


def end_commands(project: Project, folder: Path) -> None:
    """End the commands that a killed run left running, and remove what their sandbox left."""
    processes = Processes(liveness.identity(folder), Secrets({}), Sandbox())
    processes.end_leftovers()
    workspace = latest_header(project.events(folder))["workspace"]
    processes.remove_placeholders(Workspace.from_journal(workspace))


def clear_up(project: Project, folder: Path, environment: Mapping[str, str]) -> list[Event]:
    """Return the run's events, made complete. The caller holds the run's lock."""
    events = project.events(folder)
    if not is_needed(folder):
        remove_half_written_file(events)
        return events
    secrets = project.secrets(environment)
    header = latest_header(events)
    secrets.spare([Path(header["config_file"]), Path(header["workspace"]["root"])])
    with reopened(folder, events, secrets) as journal:
        root = {"root": header["workspace"]["root"]}
        journal.write("cleared_up", config_file=header["config_file"], workspace=root)
        record_unseen_changes(folder, events, journal, secrets)
    return project.events(folder)


def reopened(
    folder: Path, events: list[Event], secrets: Secrets
) -> AbstractContextManager[Journal]:
    """The journal of a run that is not running, for a few more events."""
    drop_torn_line(folder / logger.FILE_NAME)
    return closing(Journal(folder / logger.FILE_NAME, secrets.redact, Clock(events[-1]["elapsed"])))


def record_unseen_changes(
    folder: Path, events: list[Event], journal: Journal, secrets: Secrets
) -> None:
    remove_half_written_file(events)
    secrets.spare(Path(event["workspace"]["root"]) for event in of_type(events, "snapshot"))
    recorder = Recorder(folder, journal, secrets)
    with closing(recorder.store):
        watcher.finish_after_crash(events, recorder)


def remove_half_written_file(events: list[Event]) -> None:
    for event in of_type(events, "file_change"):
        temporary = patch.temporary_for(Path(event["path"]))
        if "seen" not in event and os.path.lexists(temporary):
            temporary.unlink()
