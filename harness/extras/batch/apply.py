"""Bring the changes of done items back into the workspace. An item comes whole or not at all."""

import stat
from collections import defaultdict
from pathlib import Path

from harness.errors import ToolError
from harness.extras.batch.copies import CHANGED, changes_of
from harness.files import tree
from harness.files.version import Version
from harness.runs.services import Services
from harness.workspace import Workspace

Writers = dict[Path, dict[int, str | None]]  # the fingerprint that each item wants at a path


def apply(services: Services, items: dict[int, tuple[Workspace, Path]]) -> dict[int, str]:
    """Apply each item from its folder. Returns why each that was refused was, by its number."""
    all_changes = {number: _Item(*item) for number, item in items.items()}
    writers: Writers = defaultdict(dict)
    for number, item in all_changes.items():
        for path, new in item.wanted.items():
            writers[path][number] = new and new.fingerprint

    refusals = {}
    for number, item in all_changes.items():
        try:
            item.check(writers, number)
            services.changes.apply(item.as_patch(), item.sources.__getitem__, item.workspace.name)
        except (ToolError, OSError) as error:
            refusals[number] = str(error)
    return refusals


class _Item:
    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self.workspace = workspace
        self.wanted: dict[Path, Version | None] = {}
        self.sources: dict[str, Path] = {}  # the file that has each fingerprint
        self._before: dict[Path, str | None] = {}
        for name, change in changes_of(folder).items():
            new = Version.at(folder / CHANGED / name) if change["exists"] else None
            if new:
                self.sources[new.fingerprint] = folder / CHANGED / name
            self.wanted[workspace.root / name] = new
            self._before[workspace.root / name] = change["before"]

    def as_patch(self) -> dict[Path, Version | None]:
        """A deleted folder stays if it holds more than the item knew of, such as a cache."""
        wanted = dict(self.wanted)
        for path in sorted(wanted, reverse=True):
            inside = tree.entries_of(path) if wanted[path] is None else []
            if any(Path(entry) not in wanted for entry in inside):
                del wanted[path]
        return wanted

    def check(self, writers: Writers, number: int) -> None:
        """Raise ToolError if the item would overwrite another's work, or write where it may not."""
        real = tree.RealFolders()
        for path, new in self.wanted.items():
            name, own = self.workspace.name(path), writers[path][number]
            rivals = [other for other, theirs in writers[path].items() if theirs != own]
            if rivals:
                raise ToolError(
                    f"a collision: item {rivals[0]} changed {name} too, and differently"
                )
            if self.workspace.resolve(path, write=True) != path or (new and stat.S_ISLNK(new.mode)):
                raise ToolError(f"{name} is a link, or lies behind one")
            now = real.stamp_at(path) and Version.at(path)
            if (now and now.fingerprint) not in (self._before[path], own):
                raise ToolError(f"a collision: {name} was changed in the workspace meanwhile")
            if any(above.is_file() and above not in self.wanted for above in path.parents):
                raise ToolError(f"a collision: a folder above {name} is a file in the workspace")
