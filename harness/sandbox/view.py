"""What one command may see and change. All else is absent, whichever way confines it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class View:
    workspace: Path
    seen_at: Path  # where the command finds the workspace: a copy appears in its original's place
    temp: Path  # the run's own folder, which holds `tmp`, `home` and `files`
    readable: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)  # besides the workspace
    devices: list[Path] = field(default_factory=list)
    network: bool = False
    # These three take away from the folders above. Their paths hold no link.
    protected: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    stand_ins: dict[Path, Path] = field(default_factory=dict)  # a file, and what appears instead

    def shows(self, path: Path) -> bool:
        return is_below(path, [self.seen_at, *self.readable, *self.writable, *self.devices])

    def place_of(self, path: Path) -> Path:
        """Where the command finds one of this machine's files."""
        if path.is_relative_to(self.workspace):
            return self.seen_at / path.relative_to(self.workspace)
        return path


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def is_below(path: Path, folders: Iterable[Path]) -> bool:
    """Is `path` one of the folders, or inside one?"""
    return f"{path}/".startswith(tuple(os.path.join(folder, "") for folder in folders))


def outermost(paths: Iterable[Path]) -> list[Path]:
    """The paths without those that lie inside another."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not is_below(path, kept[-1:]):
            kept.append(path)
    return kept
