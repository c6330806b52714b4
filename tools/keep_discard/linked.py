"""Notice when a command changes linked data. Unlike a checkout, that cannot be thrown away."""

import os
import stat
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness.files import tree
from harness.runs.context import Context
from harness.workspace import Workspace

from .compute.jobs import Executor
from .guards import by_product_pattern
from .settings import Settings

CURE = (
    "later measurements would see that. Put it back as it was, and have the commands write"
    " outside `link_paths`"
)


def standing_for(
    context: Context, copy: Workspace, source: Path, links: Iterable[str]
) -> Workspace:
    """Let a copy take the source's place. Its commands may read the data that is linked into it."""
    borrowed = [context.run_folder / "scratch" / "linked" / name for name in links]
    return replace(copy, original=source, borrowed=tuple(borrowed))


class LinkedData:
    def __init__(self, settings: Settings, executor: Executor) -> None:
        self._settings = settings
        self._executor = executor
        self._stamps = self._look()

    def changes(self, expected: list[str]) -> list[str]:
        """Name the files that changed since the last look, but for the `expected` patterns."""
        before = self._stamps
        self._stamps = self._look()
        names = [*tree.written(before, self._stamps), *self._executor.linked_changes()]
        return [name for name in names if by_product_pattern(name) not in expected]

    def _look(self) -> tree.Stamps:
        stamps = {}
        for link in self._settings.links:
            top = (self._settings.source / link).resolve()
            # Python keeps its cache true by itself.
            found = tree.scan(top, lambda name, entry: entry.name != "__pycache__")
            for name, stamp in found.items():
                if stat.S_ISLNK(stamp.mode):
                    stamp = tree.stamp_at(os.path.realpath(top / name)) or stamp
                stamps[f"{link}/{name}"] = stamp
            if own := tree.stamp_at(top):
                stamps[link] = own
        return stamps
