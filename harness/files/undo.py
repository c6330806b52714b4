"""Work out from the journal what can be put back, and put it back.

An undo destroys nothing. What it takes away is kept in the run's folder, and it can be repeated
after a crash or a full disk at any step.
"""

import os
import shutil
import stat
import uuid
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from harness.errors import why_not_written
from harness.events import Event, latest_header, of_type
from harness.files import git, patch, tree, writing
from harness.files.record import History, histories, version_in
from harness.files.secrets import REDACTED
from harness.files.store import Store
from harness.files.version import Version, content_at

EDITED = "it was edited after the run changed it"
AFTER_CRASH = "it changed after the run had died, so that may be your work"
DAMAGED = "the saved copy of it is missing or damaged"
NOT_COPIED = "it was too large to copy, or unreadable"
MAY_BE_A_COPY = "it may hold the only copy of a file that cannot be restored"


class Undo:
    def __init__(self, store: Store, events: list[Event], since: int = 0) -> None:
        self.since = since  # the index of the first event that is taken back
        self.wanted: dict[Path, Version | None] = {}  # what will be put back; None removes
        self.refusals: dict[Path, str] = {}  # what is left alone, since it may be another's work
        self.lost: dict[Path, str] = {}  # what cannot be put back
        self.kept_in = store.folder / f"undone-{uuid.uuid4().hex[:8]}"
        self._store = store
        self._root = Path(latest_header(events)["workspace"]["root"])
        self._files = histories(store, events, "file_change", since)
        self._folders = histories(store, events, "folder_change", since)
        self._places: dict[str, list[Path]] = defaultdict(list)  # of each content, today
        self._plan_files()
        self._find_unrecorded_losses(events[since:])
        self._plan_folders()
        self._plan_repositories()
        self._keep_moved_files_that_stay()

    # Planning

    def _plan_files(self) -> None:
        real = tree.RealFolders()
        for file, history in self._files.items():
            first, last = history.first, history.last
            now = _file_at(file, last, real)
            if now:
                self._places[now.fingerprint].append(file)
            is_alike = bool(first and first.is_unread) == bool(last and last.is_unread)
            if _fits(first, now if is_alike else _file_at(file, first, real)):
                continue
            if reason := _why_not_ours(history, now):
                self.refusals[file] = reason
            else:
                self.wanted[file] = first

        for file in [*self.wanted, *self.refusals]:
            first = self._files[file].first
            if first is None or self._places[first.fingerprint]:
                continue
            if not self._store.holds(first.fingerprint):
                self.lost[file] = NOT_COPIED if first.is_unread else DAMAGED
                self.wanted.pop(file, None)
                self.refusals.pop(file, None)

    def _find_unrecorded_losses(self, events: list[Event]) -> None:
        """An earlier release saved no ignored files, but named those that it saw change."""
        if any("with_ignored" not in event for event in of_type(events, "snapshot")):
            for event in of_type(events, "files_touched"):
                for file in (self._root / name for name in event["names"]):
                    is_named = file not in self._files and REDACTED not in str(file)
                    if is_named and not os.path.lexists(file):
                        self.lost[file] = "the release that made this run did not save it"

    def _plan_folders(self) -> None:
        real = tree.RealFolders()
        for folder, history in self._folders.items():
            stamp = real.stamp_at(folder)
            now = Version(stamp.mode) if stamp and stamp.is_folder else None
            if now == history.first or folder in self.refusals or folder in self.lost:
                continue
            if history.first is None:
                self.wanted.setdefault(folder, None)
            elif stamp and not stamp.is_folder and folder not in self.wanted:
                self.refusals[folder] = EDITED
            elif history.last is None or history.last.fits(now):
                self.wanted[folder] = history.first
            else:
                self.refusals[folder] = EDITED

        if self.lost:
            moved = set(self._moves().values())
            for file in self._files.keys() & self.wanted.keys() - moved:
                if self._files[file].first is None and not git.folder_of(file):
                    del self.wanted[file]
                    self.refusals[file] = MAY_BE_A_COPY

    def _plan_repositories(self) -> None:
        """A `.git` goes back whole or not at all, and never loses an object that may be in use."""
        recorded: dict[Path | None, dict[Path, History]] = defaultdict(dict)
        for path, history in (self._folders | self._files).items():
            recorded[git.folder_of(path)][path] = history
        for folder, paths in recorded.items():
            if folder is None:
                continue
            began = min(history.steps[0]["time"] for history in paths.values())
            is_new = folder in self.wanted and self.wanted[folder] is None
            was_used = git.was_used_since(folder, began, apart_from=paths)
            reasons = [self.refusals.pop(path) for path in paths if path in self.refusals]
            if is_new and (was_used or self.lost):
                reasons.append(EDITED if was_used else MAY_BE_A_COPY)
            if reasons:
                self.refusals[folder] = reasons[0] + self._way_back(folder, paths)
            for path in paths.keys() & self.wanted.keys():
                if not git.is_object(path):
                    is_done = not reasons
                else:
                    is_done = bool(self.wanted[path]) or not (reasons or was_used or self.lost)
                if not is_done:
                    del self.wanted[path]

    def _keep_moved_files_that_stay(self) -> None:
        """A file that cannot go back to its old place stays at its new one, as it has no copy."""
        for file, history in self._files.items():
            first = history.first
            is_refused = file in self.refusals or git.folder_of(file) in self.refusals
            if first and is_refused and not self._store.holds(first.fingerprint):
                for place in self._places[first.fingerprint]:
                    if place in self.wanted and file not in self.wanted:
                        del self.wanted[place]
                        self.refusals[place] = MAY_BE_A_COPY

    def _way_back(self, repository: Path, paths: dict[Path, History]) -> str:
        commands = []
        for path, history in paths.items():
            is_branch = path.is_relative_to(repository / "refs/heads")
            commit = is_branch and history.first and self._store.load(history.first.fingerprint)
            if commit:
                branch = path.relative_to(repository)
                commands.append(f"`git update-ref {branch} {os.fsdecode(commit).strip()}`")
        if not commands:
            return "; `git reflog` and `git status` show where it stands"
        return f"; to take its branches back all the same, run {' and '.join(commands)}"

    def _moves(self) -> dict[Path, Path]:
        """For each file that can simply be moved back, the new file that it is today."""
        spare = {}
        for fingerprint, places in self._places.items():
            spare[fingerprint] = [p for p in places if p in self.wanted and not self.wanted[p]]
        moves = {}
        for file, first in self.wanted.items():
            if first and spare.get(first.fingerprint):
                moves[file] = spare[first.fingerprint].pop(0)
        return moves

    # Carrying it out

    def carry_out(self) -> dict[Path, str]:
        """Returns why each path that was to be put back was not."""
        wanted = dict(self.wanted)
        real = tree.RealFolders()
        for folder in sorted(self._folders.keys() & wanted.keys()):
            with suppress(OSError):  # A command may have left it read-only.
                if real.holds(folder):
                    folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        moved = self._move_back(real)
        self._save_what_was_moved(moved)

        # A new folder stays for the sake of what is refused in it, which is reason enough.
        for folder in {above for path in self.refusals for above in path.parents}:
            if folder in wanted and wanted[folder] is None:
                del wanted[folder]
        problems = {}
        for path in sorted(wanted.keys() - moved.keys(), reverse=True):
            try:
                self._keep(path, real)
            except OSError as error:
                problems[path] = why_not_written(error)
                del wanted[path]
        problems |= patch.apply(wanted, self._store.source)
        for first in wanted.values():  # A second name would keep a deleted file on the disk.
            if first and first.is_unread and not problems:
                self._store.drop_large(first.fingerprint)
        return problems

    def _move_back(self, real: tree.RealFolders) -> dict[Path, Path]:
        moved = {}
        for file, place in self._moves().items():
            with suppress(OSError):  # Something is in its way, so it goes by way of the store.
                if not os.path.lexists(file):
                    patch.make_folders_above(file, real)
                    moved[file] = place
                    place.rename(file)
        return {file: place for file, place in moved.items() if not os.path.lexists(place)}

    def _save_what_was_moved(self, moved: dict[Path, Path]) -> None:
        """Take all that is needed and still lies in the workspace, before any of it is replaced."""
        went_to = {place: file for file, place in moved.items()}
        for file, first in self.wanted.items():
            places = self._places[first.fingerprint] if first and file not in moved else []
            if first and places and file not in places and not self._store.holds(first.fingerprint):
                place = went_to.get(places[0], places[0])
                self._store.drop_large(first.fingerprint)
                if place.is_symlink():
                    self._store.add(content_at(place))
                elif not self._store.add_link(place, first.fingerprint):
                    self._store.add_file(place, first.fingerprint)
        self._store.commit()

    def _keep(self, path: Path, real: tree.RealFolders) -> None:
        """Keep the file that is about to go. A folder that is to go loses its caches."""
        now, first = real.stamp_at(path), self.wanted[path]
        if now is None or (now.is_folder and first and first.is_folder):
            return
        if now.is_folder:
            for entry in tree.entries_of(path):
                if tree.is_rebuilt(entry) and Path(entry) not in self._folders:
                    shutil.move(entry, self._place_for(Path(entry)))
        elif not (first and path in self._places[first.fingerprint]):
            tree.link_or_copy(path, self._place_for(path))

    def _place_for(self, path: Path) -> Path:
        top = self._root if path.is_relative_to(self._root) else path.anchor
        place = self.kept_in / path.relative_to(top)
        self._store.folder.mkdir(mode=0o700, exist_ok=True)
        for folder in writing.missing_folders(place):
            folder.mkdir()
        return place

    def left(self, problems: dict[Path, str]) -> list[str]:
        """The recorded names that a later undo must look at again."""
        stays = {*problems, *self.refusals, *self.lost}
        repositories = set(map(git.folder_of, stays)) - {None}
        stays.update([above for path in stays for above in path.parents])
        names = []
        for path, history in (self._folders | self._files).items():
            if path in stays or git.folder_of(path) in repositories:
                names.append(history.steps[0]["name"])
        return names


def _file_at(path: Path, like: Version | None, real: tree.RealFolders) -> Version | None:
    now = real.stamp_at(path) and Version.at(path, like and like.fingerprint)
    return now if now and not now.is_folder else None


def _fits(version: Version | None, now: Version | None) -> bool:
    return version.fits(now) if version else now is None


def _why_not_ours(history: History, now: Version | None) -> str | None:
    """Has anyone else changed this file, during the run's changes, between them or since?"""
    for step in history.steps:
        if step.get("also"):
            return f"the run {step['also']} changed it meanwhile, or may have"
        if step.get("seen") == "after_crash":
            return AFTER_CRASH
    for earlier, later in pairwise(history.steps):
        if later["before"] not in (earlier["after"], earlier["before"]):
            return EDITED
    last = history.steps[-1]
    # A crash may have come between announcing the last change and making it.
    was_not_made = "seen" not in last and _fits(version_in(last, "before"), now)
    return None if _fits(history.last, now) or was_not_made else EDITED
