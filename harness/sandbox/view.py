"""What one command may see and change. All else is absent, whichever way confines it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

MAX_STEPS = 500  # along one path, which may hold a loop of links


@dataclass
class View:
    workspace: Path
    seen_at: Path  # where the command finds the workspace: a copy appears in its original's place
    temp: Path  # the run's own folder, which holds `tmp`, `home` and `files`
    readable: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)  # besides the workspace
    links: dict[Path, Path] = field(default_factory=dict)  # other spellings of those paths
    devices: list[Path] = field(default_factory=list)
    network: bool = False
    repository: Path | None = None  # its `.git`, if that lies outside the workspace
    kept_in: tuple[Path, ...] = ()  # hidden, apart from the workspace that lies in them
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


def follow(path: Path, is_writable: Callable[[Path], bool]) -> tuple[Path | None, dict[Path, Path]]:
    """Where an absolute path really leads, and the links on the way there.

    It leads nowhere if it ends in a writable folder, or takes a link there. A command could have
    made that link.
    """
    links: dict[Path, Path] = {}
    reached, waiting = Path("/"), list(path.parts[1:])
    for _ in range(MAX_STEPS):
        if not waiting:
            return None if is_writable(reached) else reached, links
        reached = Path(os.path.normpath(reached / waiting.pop(0)))
        if os.path.islink(reached):
            if is_writable(reached):
                break
            links[reached] = reached.parent / os.readlink(reached)
            reached, waiting = Path("/"), [*links[reached].parts[1:], *waiting]
    return None, links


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
