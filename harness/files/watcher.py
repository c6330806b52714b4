"""Find out what commands and other programs change in a folder, by looking before and after.

What changes between two commands is the user's own work, and is not recorded. While a command
runs, a heartbeat file holds the time. If the harness is killed, that file shows that a last look
is owed, and tells the command's changes from those that the user has made since.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from harness.events import Event, of_type
from harness.files import git, other_runs, tree
from harness.files.ignore import GitIgnore
from harness.files.record import Content, Recorder, describe, diff_of
from harness.files.snapshot import Check, Difference, Snapshot
from harness.files.store import Store, saving
from harness.files.version import Version, content_at
from harness.workspace import Workspace

MAX_DIFFS = 200  # for one command; further files are only named
HEARTBEAT_SLACK_SECONDS = 1.0


class Watcher:
    """Watches one folder, for as many commands as run in it at once."""

    def __init__(self, workspace: Workspace, number: int, recorder: Recorder) -> None:
        self.workspace = workspace
        self.written: set[Path] = set()  # by this run alone; whoever reads it empties it
        self._recorder = recorder
        self._run = recorder.run_folder.name
        copies = Store(recorder.run_folder, f"snapshot-{number}")
        self._snapshot = Snapshot(workspace, copies)
        self._heartbeat = copies.file.with_suffix(".alive")
        name = f"{other_runs.identity(recorder.run_folder)}-{number}"
        self._mailbox = other_runs.Mailbox(name, self._run, workspace)
        self._commands = 0

    @classmethod
    def start(cls, workspace: Workspace, recorder: Recorder) -> "Watcher":
        with recorder.journal.transaction():
            number = len(of_type(recorder.journal.events, "snapshot")) + 1
            fields = {"number": number, "workspace": asdict(workspace), "with_ignored": True}
            recorder.journal.write("snapshot", **fields)
        return cls(workspace, number, recorder)

    @contextmanager
    def watching(self, check: Check) -> Iterator[None]:
        with saving(), self._recorder.lock:
            if not self._heartbeat.exists():
                self._begin(check)
            self._commands += 1
        try:
            yield
        finally:
            with saving(), self._recorder.lock:
                self._commands -= 1
                self.look(check)

    def _begin(self, check: Check) -> None:
        try:
            self._mailbox.open()
            self._snapshot.refresh(check)
            with self._heartbeat.open("w") as file:
                file.write(f"{time.time():.3f}")
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        self._heartbeat.unlink(missing_ok=True)
        self._mailbox.close()

    def beat(self) -> None:
        with suppress(OSError), self._heartbeat.open("r+") as file:
            file.write(f"{time.time():.3f}")

    def look(self, check: Check, alive_until: float = float("inf")) -> None:
        """Record what has changed, if a command has run since the last look."""
        if not self._heartbeat.exists():
            return
        found = self._snapshot.differences(check)
        written = {self.workspace.root / name for name in self._snapshot.written}
        paths = list(written | {self.workspace.root / each.name for each in found})
        others = self._mailbox.who_else(paths)
        if alive_until == float("inf"):
            other_runs.tell(self._run, paths)
        self._record(found, others, alive_until)
        self.written |= written - others.keys()
        if self._commands:
            self._snapshot.copy_again(each.name for each in found)
        else:
            self._end()

    def _record(self, found: list[Difference], others: dict[Path, str], alive_until: float) -> None:
        """The snapshot moves on last, so whatever fails here, it still has the old files."""
        ignore = GitIgnore(self.workspace.root)
        events, diffs = [], 0
        for difference in found:
            name, old, new, moved_to = difference
            path = self.workspace.root / name
            if old and not old.is_folder and moved_to is None:
                self._recorder.store.take_from(self._snapshot.copies, old.fingerprint)
            diff = ""
            if diffs < MAX_DIFFS and self._is_shown(name, ignore):
                diff = self._diff(difference)
                diffs += bool(diff)
            stamp = tree.stamp_at(path)
            is_late = stamp and stamp.modified / 1e9 > alive_until
            more = {"seen": "after_crash" if is_late else "after_call", "also": others.get(path)}
            events += self._recorder.events_for(path, name, old, new, diff, **more)
        self._recorder.commit(events)
        self._snapshot.advance({each.name: each.new for each in found})

    def _is_shown(self, name: str, ignore: GitIgnore) -> bool:
        """A report shows the content of the files that git would, and of no hidden one."""
        folder = name.rpartition("/")[0]
        if git.folder_of(self.workspace.root / name) or self.workspace.hides(name):
            return False
        return not (ignore.ignores(name, False) or (folder and ignore.ignores_all_in(folder)))

    def _diff(self, difference: Difference) -> str:
        name, old, new, moved_to = difference
        path = self.workspace.root / name
        if all(each is None or each.is_folder for each in (old, new)):
            return ""
        if moved_to and moved_to != name:
            return f"(moved to {moved_to})\n"
        before: Content = b""
        after: Content = b""
        try:
            if old and not old.is_folder:
                store = self._snapshot.copies if moved_to else self._recorder.store
                before = store.source(old.fingerprint)
            if new and not new.is_folder:
                after = content_at(path) if path.is_symlink() else path
            return describe(old, new, diff_of(name, before, after))
        except OSError:
            return f"{name}: changed; it was too large to copy, or unreadable\n"

    @contextmanager
    def own_writes(self, paths: list[Path]) -> Iterator[None]:
        """Keep writes that are recorded already from being taken for a running command's."""
        names = []
        if self._heartbeat.exists():
            inside = [path for path in paths if path.is_relative_to(self.workspace.root)]
            names = list(filter(self._snapshot.covers, map(self.workspace.name, inside)))
        if any(map(self._snapshot.is_behind, names)):
            self.look(lambda: None)
        try:
            yield
        finally:
            self._snapshot.advance({name: Version.at(self.workspace.root / name) for name in names})
            self._snapshot.copy_again(names)

    def finish(self, check: Check, after_crash: bool = False) -> None:
        """Take the last look, if one is owed, and remove the copy of the folder."""
        with saving(), self._recorder.lock:
            self._commands = 0
            alive_until = float("inf")
            if after_crash and self._heartbeat.exists():
                alive_until = float(self._heartbeat.read_text() or 0) + HEARTBEAT_SLACK_SECONDS
            try:
                self.look(check, alive_until)
            finally:
                self._snapshot.copies.close()
                self._mailbox.release()
            self._end()
            self._snapshot.copies.remove()


def has_unfinished(run_folder: Path) -> bool:
    return any(Store(run_folder).folder.glob("snapshot-*.db"))


def finish_after_crash(events: list[Event], recorder: Recorder) -> None:
    """Take the last look that a killed process owed."""
    for event in of_type(events, "snapshot"):
        copies = Store(recorder.run_folder, f"snapshot-{event['number']}")
        if not copies.file.with_suffix(".alive").exists():
            copies.remove()
            continue
        workspace = Workspace.from_journal(event["workspace"])
        with saving():
            watcher = Watcher(workspace, event["number"], recorder)
        watcher.finish(lambda: None, after_crash=True)
