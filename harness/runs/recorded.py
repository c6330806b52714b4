"""A run as its folder shows it, from any process: how it stands, and `say`, `stop` and `undo`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Self

from harness.deadline import Clock, wait_until
from harness.errors import InputError
from harness.events import Event, ending_of, latest_header, of_type
from harness.files import other_runs, patch, watcher
from harness.files.record import Recorder
from harness.files.secrets import Secrets
from harness.files.store import Store, saving
from harness.files.undo import Undo
from harness.logger import FILE_NAME, Journal, drop_torn_line
from harness.runs import inbox, liveness
from harness.runs.journals import is_program, last_turn, open_question
from harness.runs.plan import Plan
from harness.runs.project import FileName, Project
from harness.sandbox.confinement import remove_placeholders
from harness.sandbox.processes import Processes
from harness.sandbox.settings import Sandbox
from harness.text import clip, one_line
from harness.workspace import Workspace

STOP_SECONDS = 15
UNDONE = "I ran `undo`, so your changes to the files {} are gone. Read a file before you edit."


def driver_status(events: list[Event]) -> Event:
    """What the run's driver has last logged as its `status`, if anything."""
    notes = [note["data"] for note in of_type(events, "note") if note["kind"] == "status"]
    return notes[-1] if notes and isinstance(notes[-1].get("lines"), list) else {}


class RecordedRun:
    """A run or a batch, which may still be running. Its journal is read at the first need."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.project = project
        self.folder = folder
        self.id = folder.name
        self._events: list[Event] = []
        self._was_running = False

    @classmethod
    def find(cls, config: FileName | None, wanted: str | None) -> Self:
        """Find a run to look at. The default is the latest."""
        project = Project.find(config)
        return cls(project, project.run(wanted))

    @classmethod
    def find_own(cls, config: FileName | None, wanted: str | None) -> Self:
        """Find a run to act on, which must belong to this project."""
        project = Project.find(config)
        return cls(project, project.own_run(wanted))

    # How it stands

    def refresh(self) -> None:
        # Ask first, or a run that ends meanwhile would look crashed.
        self._was_running = liveness.is_running(self.folder)
        self._events = self.project.events(self.folder)

    @property
    def events(self) -> list[Event]:
        if not self._events:
            self.refresh()
        return self._events

    @property
    def header(self) -> Event:
        return latest_header(self.events)

    @property
    def ending(self) -> Event:
        return ending_of(self.events)

    @property
    def state(self) -> str:
        """One of running, waiting, crashed and finished."""
        outcome = self.ending["outcome"]
        if self._was_running:
            return "running"
        return outcome if outcome in ("crashed", "waiting") else "finished"

    @property
    def is_batch(self) -> bool:
        return "batch" in self.events[0]

    def as_given(self) -> Event:
        """The header with the caller's own words, where a key in them was redacted."""
        return self.header | Store(self.folder).load_value(self.header.get("exact"), {})

    # Say and stop

    def say(
        self, text: str, environment: Mapping[str, str], plan_again: Callable[[], Plan]
    ) -> Plan | None:
        """Leave a message. A running run will hear it. For any other, return the plan to resume."""
        text = self.project.secrets(environment).redact(text)
        if self.state == "running":
            if not driver_status(self.events).get("listens"):
                self.check_that_it_listens()
            if inbox.leave_if_running(self.folder, text):
                return None
            self.refresh()
        question = open_question(self.events)
        if not question:
            self.check_that_it_listens()
            if date.fromtimestamp(self.events[0]["time"]) != date.today():
                text += f"\n\n(Today is {date.today()}.)"
        plan = plan_again()  # If this fails, no message is left behind.
        inbox.leave(self.folder, text, question["key"] if question else None)
        return plan

    def check_that_it_listens(self) -> None:
        if self.is_batch:
            raise InputError(f"{self.id} is a batch, which takes no message")
        if is_program(self.events) or self.header.get("driver") or self._has_opened("driver"):
            raise InputError(
                f"code drives the run {self.id}, so it takes no message unless it waits for one"
            )

    def _has_opened(self, conversation: str) -> bool:
        opened = of_type(self.events, "conversation")
        return any(event["conversation"] == conversation for event in opened)

    def stop(self) -> bool:
        """Ask the run to end cleanly, and return whether it has done so in time."""
        liveness.stop_request(self.folder).touch()
        return wait_until(lambda: not liveness.is_running(self.folder), STOP_SECONDS)

    # After a crash

    def has_unrecorded_changes(self) -> bool:
        return watcher.has_unfinished(self.folder)

    def clear_up(self, environment: Mapping[str, str]) -> None:
        """Record what a process that died had changed. The caller holds the run's lock."""
        self._events = self.project.events(self.folder)
        if not self.has_unrecorded_changes():
            _remove_half_written_file(self.events)
            return
        config_file, root = self.header["config_file"], self.header["workspace"]["root"]
        secrets = self.project.secrets(environment)
        secrets.spare([Path(config_file), Path(root)])
        with self._reopened(secrets) as journal:
            journal.write("cleared_up", config_file=config_file, workspace={"root": root})
            record_unseen_changes(self.folder, self.events, journal, secrets)
        self._events = self.project.events(self.folder)

    def _reopened(self, secrets: Secrets) -> AbstractContextManager[Journal]:
        """The journal, for a few more events."""
        path = self.folder / FILE_NAME
        drop_torn_line(path)
        return closing(Journal(path, secrets.redact, Clock(self.events[-1]["elapsed"])))

    # Undo

    @contextmanager
    def planning_undo(self, environment: Mapping[str, str], last: bool = False) -> Iterator[Undo]:
        """Hold the run's lock, and give what `undo` would do. Raises Halt if the disk is full."""
        with saving(), liveness.owning(self.folder), closing(Store(self.folder)) as store:
            processes = Processes(other_runs.identity(self.folder), Secrets({}), Sandbox())
            processes.end_leftovers()
            remove_placeholders(Workspace.from_journal(self.header["workspace"]))
            self.clear_up(environment)
            self._mark_changes_of_other_runs()
            yield Undo(store, self.events, last_turn(self.events) if last else 0)

    def undo(self, planned: Undo) -> dict[Path, str]:
        """Put the files back, and return what failed. If the run goes on, its model hears of it."""
        problems = planned.carry_out()
        left = planned.left(problems)
        with self._reopened(Secrets({})) as journal:
            journal.write("undone", left=left, since=planned.since)
            journal.sync()
        if planned.wanted and self._has_opened("main") and not is_program(self.events):
            when = f'since I said "{self.words_of(planned)}"' if planned.since else "so far"
            exceptions = f" Not put back: {clip(', '.join(left), 500)}" if left else ""
            inbox.leave(self.folder, UNDONE.format(when) + exceptions)
        return problems

    def words_of(self, planned: Undo) -> str:
        """What began the turn that is to be taken back. Notes of earlier undos may precede it."""
        index = planned.since
        while index + 1 < len(self.events) and self.events[index + 1]["type"] == "turn":
            index += 1
        return one_line(self.events[index]["text"], 80)

    def _mark_changes_of_other_runs(self) -> None:
        """In an earlier release, runs did not tell each other what they changed. Journals do."""
        began, changes = self.events[0]["time"], of_type(self.events, "file_change")
        unsure = [event for event in changes if "seen" in event and "also" not in event]
        for other in self.project.runs() if unsure else []:
            if other == self.folder or (other / FILE_NAME).stat().st_mtime < began:
                continue
            with suppress(InputError):
                theirs = of_type(self.project.events(other), "file_change")
                times = {(event["path"], event["after"]): event["time"] for event in theirs}
                for event in unsure:
                    if began <= times.get((event["path"], event["after"]), 0) <= unsure[-1]["time"]:
                        event["also"] = other.name


def record_unseen_changes(
    folder: Path, events: list[Event], journal: Journal, secrets: Secrets
) -> None:
    """Write down what the commands of a process that died had changed."""
    _remove_half_written_file(events)
    secrets.spare(Path(event["workspace"]["root"]) for event in of_type(events, "snapshot"))
    recorder = Recorder(folder, journal, secrets)
    with closing(recorder.store):
        watcher.finish_after_crash(events, recorder)


def _remove_half_written_file(events: list[Event]) -> None:
    for event in of_type(events, "file_change"):
        temporary = patch.temporary_for(Path(event["path"]))
        if "seen" not in event and os.path.lexists(temporary):
            temporary.unlink()
