"""Every change to the user's files is written down, for the report, the checks and `undo`.

A write through the harness is announced before it is made. What a command will do cannot be known
beforehand, so the workspace is compared with a copy of it afterwards.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.errors import ToolError, why_not_written
from harness.events import of_type
from harness.files import git, other_runs, patch, tree, writing
from harness.files.record import Content, Recorder, describe, diff_of, histories
from harness.files.secrets import Secrets
from harness.files.snapshot import Check
from harness.files.store import saving
from harness.files.version import MAX_READ_BYTES, Version
from harness.files.watcher import Watcher
from harness.logger import Journal
from harness.workspace import Workspace


class Changes:
    def __init__(
        self,
        run_folder: Path,
        journal: Journal,
        secrets: Secrets,
        workspace: Workspace,
        writable: tuple[Path, ...],
    ) -> None:
        """`writable` holds the other folders in which a command can write."""
        self._run_folder = run_folder
        self._journal = journal
        self._secrets = secrets
        self._workspace = workspace
        self._writable = writable
        self._recorder = Recorder(run_folder, journal, secrets)
        self.store = self._recorder.store
        self._watchers: dict[Path, Watcher] = {}
        self._outputs: list[Path] = []

    # Writes through the harness

    def write(
        self,
        file: Path,
        name: str,
        data: bytes | None,
        based_on: str | None = None,
        mode: int | None = None,
    ) -> None:
        """Replace a file's bytes, or delete it if `data` is None. The report shows it as `name`.

        `based_on` is the fingerprint of what the caller read. If somebody has changed the file
        since, the write is refused, as it would wipe their change out.
        """
        try:
            with self._recorder.lock, writing.folder_locked(file):
                if os.path.lexists(file) and not file.is_file():
                    raise ToolError(f"{name} is not a file")
                old = Version.at(file)
                if based_on and based_on != (old and old.fingerprint):
                    raise ToolError(
                        f"{name} was changed by someone else meanwhile; make the call again"
                    )
                new = None
                if data is not None:
                    new = Version.of(data, mode or (old.mode if old else stat.S_IFREG))
                names = {file: name}
                self.apply({file: new}, lambda _: data or b"", lambda p: names.get(p, p.name))
        except OSError as error:
            raise ToolError(f"{name} was not written: {why_not_written(error)}") from None
        self._note_written({file})

    def apply(
        self, wanted: patch.Patch, source: patch.Source, name_of: Callable[[Path], str]
    ) -> None:
        """Make all of these changes, or raise ToolError and make none."""
        wanted = dict(wanted)
        for path in [path for path in wanted if wanted[path]]:
            for folder in writing.missing_folders(path):
                wanted.setdefault(folder, Version(stat.S_IFDIR))
        with self._recorder.lock, ExitStack() as stack:
            stack.enter_context(saving())
            for watcher in self._watchers.values():
                stack.enter_context(watcher.own_writes(list(wanted)))
            # Tell the other runs before and after, since a command may begin or end in between.
            other_runs.tell(self._run_folder.name, list(wanted))
            stack.callback(other_runs.tell, self._run_folder.name, list(wanted))

            real = tree.RealFolders()
            old = {path: real.stamp_at(path) and Version.at(path) for path in wanted}
            wanted = {path: new for path, new in wanted.items() if new != old[path]}
            names = {path: name_of(path) for path in wanted}
            events = []
            for path, new in wanted.items():
                diff = self._save(path, names[path], old[path], new, source)
                # What happens in the run's own scratch folder is no change to the user's files.
                if not path.is_relative_to(self._run_folder):
                    events += self._recorder.events_for(path, names[path], old[path], new, diff)
            self._recorder.commit(events)

            if problems := patch.apply(wanted, source):
                stuck = patch.apply({path: old[path] for path in wanted}, self.store.source)
                for event in events:
                    if event["path"] not in stuck:
                        place = {k: event[k] for k in ("path", "name", "exact") if k in event}
                        self._journal.write(f"{event['type']}_failed", **place)
                path, why = next(iter(problems.items()))
                hint = "; `undo` takes back the part that was" if stuck else ""
                raise ToolError(f"{names[path]} was not written: {why}{hint}")

    def _save(
        self, path: Path, name: str, old: Version | None, new: Version | None, source: patch.Source
    ) -> str:
        """Save the file that is about to be replaced, and return the diff."""
        before: Content = b""
        if old and not old.is_folder:
            if not old.mode & stat.S_IWUSR:
                mode = stat.S_IMODE(old.mode)
                raise ToolError(f"{name} is read-only (mode {mode:o}), so it stays as is")
            if old.is_unread:
                raise ToolError(
                    f"{name} is unreadable or has over {MAX_READ_BYTES:,} bytes, so a change to it"
                    " could not be undone"
                )
            self.store.add_file(path, old.fingerprint)
            before = self.store.source(old.fingerprint)
        after = source(new.fingerprint) if new and not new.is_folder else b""
        return describe(old, new, diff_of(name, before, after))

    # What commands and other programs do

    @contextmanager
    def watching(self, workspace: Workspace, check: Check) -> Iterator[None]:
        """Record what changes in the workspace, and in its repository, during the block."""
        self._journal.sync()  # After a power cut, the journal must show that this had begun.
        if workspace.root.is_relative_to(self._run_folder):
            yield
            return
        if workspace.root.is_relative_to(self._workspace.root):
            workspace = self._workspace
        watchers = [self._watcher_of(workspace)]
        repository = None if workspace.original else git.folder_outside(workspace.root)
        if repository and any(map(repository.is_relative_to, self._writable)):
            watchers.append(self._watcher_of(Workspace(repository)))
        with ExitStack() as stack:
            for watcher in watchers:
                stack.enter_context(watcher.watching(check))
            yield
        with self._recorder.lock:
            self._note_written(watchers[0].written)
            watchers[0].written.clear()

    def _watcher_of(self, workspace: Workspace) -> Watcher:
        with saving(), self._recorder.lock:
            if workspace.root not in self._watchers:
                self._watchers[workspace.root] = Watcher.start(workspace, self._recorder)
            return self._watchers[workspace.root]

    def beat(self) -> None:
        for watcher in list(self._watchers.values()):
            watcher.beat()

    def finish(self, check: Check) -> None:
        """The run is over, and its commands have ended."""
        with ExitStack() as stack:
            stack.callback(self.store.close)
            for watcher in list(self._watchers.values()):
                stack.callback(watcher.finish, check)

    # What the run has changed so far

    def so_far(self) -> dict[Path, Version | None]:
        """Each file that the run has changed, with what was there first: None if nothing was."""
        changed = {}
        real = tree.RealFolders()
        for path, history in histories(self.store, self._journal.events, "file_change").items():
            first = history.first
            now = real.stamp_at(path) and Version.at(path, like=first and first.fingerprint)
            is_as_before = first.fits(now) if first else now is None or now.is_folder
            if not is_as_before:
                changed[path] = first
        return changed

    def copy_workspace(self, target: Path, put_back: Iterable[Path], is_mounted: bool) -> None:
        """Make a scratch copy of the workspace, with some of its files as they were at first.

        Hidden files, the logs and the folders that a tool rebuilds are left out. Raises ToolError
        if a file cannot be put back.
        """
        workspace, logs = self._workspace, str(self._run_folder.parent)

        def is_copied(name: str, entry: tree.Entry) -> bool:
            return not (entry.path == logs or workspace.hides(name) or tree.is_rebuilt(entry))

        tree.copy(workspace.root, target, is_copied, is_mounted)
        changed = self.so_far()
        wanted = {}
        for path in changed.keys() & set(put_back):
            name = workspace.name(path)
            if not workspace.hides(name):
                wanted[target.resolve() / name] = changed[path]
        for path, why in patch.apply(wanted, self._saved).items():
            name = os.path.relpath(path, target.resolve())
            raise ToolError(f"{name} cannot be put back as it was: {why}")

    def _saved(self, fingerprint: str) -> Content:
        """A saved copy or, if the file was only moved, the file itself."""
        if self.store.holds(fingerprint) and not Version(0, fingerprint).is_unread:
            return self.store.source(fingerprint)
        for path, history in histories(self.store, self._journal.events, "file_change").items():
            last = history.last
            if last and last.fingerprint == fingerprint and last.fits(Version.at(path)):
                return path
        raise OSError(0, "there is no whole copy of it")

    # Files that the task is to write

    def expect(self, outputs: Iterable[Path]) -> None:
        """Note each write to these files, even one that leaves the same bytes as before."""
        self._outputs = list(outputs)

    def has_written(self, file: Path) -> bool:
        now = Version.at(file)
        recorded = (self._secrets.redact(file), now and now.fingerprint)
        for event in of_type(self._journal.events, "file_written", "file_change"):
            is_certain = event.get("seen") != "after_crash" and not event.get("also")
            if (event["path"], event["after"]) == recorded and is_certain:
                return True
        return False

    def _note_written(self, written: set[Path]) -> None:
        for file in written.intersection(self._outputs):
            if version := Version.at(file):
                self._journal.write("file_written", path=file, after=version.fingerprint)
