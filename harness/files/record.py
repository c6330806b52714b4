"""Changes in the journal: how they are written down, and how they are read back."""

import stat
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.events import Event
from harness.files.diffs import unified_diff
from harness.files.secrets import Secrets
from harness.files.store import Store
from harness.files.version import Version
from harness.logger import Journal
from harness.text import clip, decode_text

MAX_DIFF_CHARS = 8_000
MAX_DIFFED_BYTES = 5_000_000
Content = bytes | Path  # the bytes, or the file that holds them


class Recorder:
    def __init__(self, run_folder: Path, journal: Journal, secrets: Secrets) -> None:
        self.run_folder = run_folder
        self.store = Store(run_folder)
        self.journal = journal
        self.lock = threading.RLock()  # held from looking at a file until its change is committed
        self._secrets = secrets

    def events_for(
        self,
        path: Path,
        name: str,
        old: Version | None,
        new: Version | None,
        diff: str,
        **more: Any,
    ) -> list[Event]:
        """Say that `path` goes from one version to another. None means that nothing is there."""
        place = {"path": path, "name": name, **self._exact_path(path), **more}
        old_folder, old = _folder_and_file(old)
        new_folder, new = _folder_and_file(new)
        events = []
        if old_folder != new_folder:
            modes = {"before": old_folder, "after": new_folder}
            events.append({"type": "folder_change", **place, **modes})
        if old != new:
            events.append(
                {
                    "type": "file_change",
                    **place,
                    "before": old and old.fingerprint,
                    "after": new and new.fingerprint,
                    "modes": [old and old.mode, new and new.mode],
                    "diff": clip(self._secrets.redact(diff), MAX_DIFF_CHARS),
                }
            )
        return events

    def commit(self, events: list[Event]) -> None:
        """Put all on the disk: the copies first, so that no event speaks of one that is lost."""
        if events:
            self.store.commit()
            for event in events:
                self.journal.write(**event)
            self.journal.sync()

    def _exact_path(self, path: Path) -> dict[str, str]:
        """If redaction will alter the path, keep its end exactly, from the first altered part."""
        recorded = Path(self._secrets.redact(path)).parts
        for index, part in enumerate(path.parts):
            if part != recorded[index]:
                return {"exact": self.store.save_value(path.parts[index:])}
        return {}


def _folder_and_file(version: Version | None) -> tuple[int | None, Version | None]:
    """Split a version into a folder's mode and a file, of which at most one is there."""
    if version and version.is_folder:
        return version.mode, None
    return None, version


@dataclass
class History:
    """The events of one path, either as a file or as a folder, the oldest first."""

    steps: list[Event]

    @property
    def first(self) -> Version | None:
        """What was there before the run."""
        return version_in(self.steps[0], "before")

    @property
    def last(self) -> Version | None:
        return version_in(self.steps[-1], "after")


def histories(store: Store, events: list[Event], type: str, since: int = 0) -> dict[Path, History]:
    """Each path's `file_change` or `folder_change` events, but for those that were undone.

    `since` is the index of the first event that counts, here as in the event of an undo.
    """
    by_path: dict[str, list[int]] = defaultdict(list)
    for index, event in enumerate(events):
        if event["type"] == type:
            by_path[event.get("exact") or event["path"]].append(index)
        elif event["type"] == f"{type}_failed":
            del by_path[event.get("exact") or event["path"]][-1:]
        elif event["type"] == "undone":
            left = set(event["left"])
            for steps in by_path.values():
                if not any(events[step]["name"] in left for step in steps):
                    steps[:] = [step for step in steps if step < event.get("since", 0)]
    found = [
        History([events[step] for step in steps if step >= since]) for steps in by_path.values()
    ]
    return {_exact_path(store, each.steps[0]): each for each in found if each.steps}


def version_in(step: Event, when: str) -> Version | None:
    """What was there `before` or `after` a step."""
    if step[when] is None:
        return None
    if step["type"] == "folder_change":
        return Version(step[when])
    before, after = step.get("modes", [None, None])
    return Version((before if when == "before" else after) or stat.S_IFREG, step[when])


def _exact_path(store: Store, event: Event) -> Path:
    parts = Path(event["path"]).parts
    ending = store.load_value(event.get("exact"), [])
    return Path(*parts[: len(parts) - len(ending)], *ending)


def describe(old: Version | None, new: Version | None, diff: str) -> str:
    """A diff, below what it does not show."""
    if new is None or new.is_folder:
        return f"(deleted)\n{diff}"
    if stat.S_ISLNK(new.mode):
        return f"(a link)\n{diff}"
    if old and not old.is_folder and old.mode != new.mode:
        return f"(mode {stat.S_IMODE(old.mode):o} becomes {stat.S_IMODE(new.mode):o})\n{diff}"
    return diff or "(empty)\n"


def diff_of(name: str, old: Content, new: Content) -> str:
    """A diff. Where the old content is large or no text, all of the new text is shown."""
    before, after = _text_of(old), _text_of(new)
    if before is not None and after is not None:
        return unified_diff(name, before, after)
    sizes = f"{name}: {_size_of(old)} bytes become {_size_of(new)} bytes\n"
    return sizes + unified_diff(name, "", after or "")


def _text_of(content: Content) -> str | None:
    if _size_of(content) > MAX_DIFFED_BYTES:
        return None
    return decode_text(content.read_bytes() if isinstance(content, Path) else content)


def _size_of(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)
