"""The one place that turns a path from a model into a file, and says what may happen to it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any

from harness.errors import ToolError
from harness.globs import matches

NOT_WALKED = {".git", ".venv", "node_modules", "__pycache__"}
# These names are meant for secrets, wherever they lie.
_BY_CONVENTION = re.compile(
    r"\.env([._-].+|rc)?|.+\.env|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials)|(secrets|credentials)\.(toml|json|ya?ml)"
)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template)($|\.env$)")
Entry = os.DirEntry[str]
Wanted = Callable[[str, Entry], bool]
RELATIVE_PATHS = "use a relative path, without a leading / or .., or . for the workspace itself"


@dataclass(frozen=True)
class Workspace:
    """The folder that tools work in, and the parts of it that they must leave alone."""

    root: Path  # absolute, and with no link in it
    protected: tuple[Path, ...] = ()  # no tool writes to these
    hidden: tuple[Path, ...] = ()  # no tool reads or writes these
    editable: tuple[str, ...] | None = None  # if set, tools write only what these globs match
    forbidden: tuple[str, ...] = ()  # globs, protected whether or not such a file exists yet
    original: Path | None = None  # the folder that this one is a copy of, and stands for
    borrowed: tuple[Path, ...] = ()  # what links in the copy lead to, for commands to read
    kept_in: tuple[Path, ...] = ()  # hidden folders around the copy, such as the logs

    def __post_init__(self) -> None:
        if not self.root.is_absolute():
            raise ValueError(f"the workspace {self.root} needs an absolute path; use resolve()")

    @classmethod
    def from_journal(cls, recorded: dict[str, Any]) -> "Workspace":
        editable = recorded["editable"]
        return cls(
            Path(recorded["root"]),
            protected=tuple(map(Path, recorded["protected"])),
            hidden=tuple(map(Path, recorded["hidden"])),
            editable=None if editable is None else tuple(editable),
            forbidden=tuple(recorded.get("forbidden", ())),
            original=Path(recorded["original"]) if recorded.get("original") else None,
        )

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        """Return the real file that `path` names, or raise ToolError if it is off limits."""
        if "\0" in str(path):
            raise ToolError("a path cannot hold a NUL character")
        real = Path(os.path.realpath(self.root / self.unprefixed(os.path.expanduser(path))))
        is_outside = not real.is_relative_to(self.root)
        if is_outside and self.original and real.is_relative_to(self.original):
            # Commands find a copy in its original's place, and print its paths so.
            real = Path(os.path.realpath(self.root / real.relative_to(self.original)))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace; {RELATIVE_PATHS}")
        # At a loop of links, realpath gives up and leaves later links unfollowed.
        if os.path.realpath(real) != str(real):
            raise ToolError(f"{path} leads through a loop of links")
        name = self.name(real)
        if self.hides(name) or matches(name.lower(), ["**/.git/**/config"]):  # It may hold a token.
            raise ToolError(f"{name} is hidden from tools")
        if write and self.protects(real):
            raise ToolError(f"{name} is protected: no tool may change it")
        if write and self.editable is not None and not matches(name, self.editable):
            raise ToolError(f"{name} may not be changed here; only {', '.join(self.editable)}")
        return real

    def protects(self, real: Path) -> bool:
        """Is this a file that no tool may change?"""
        name = self.name(real)
        if ".git" in name.lower().split("/"):
            return True
        return _inside(real, self.protected) or matches(name, self.forbidden)

    def unprefixed(self, path: str) -> PurePath:
        """Read `workspace/x` as `x`, because people and models write it both ways.

        The prefix stays if the root has another name and really holds a folder `workspace`.
        """
        parts = PurePath(path).parts
        is_alias = self.root.name == "workspace" or not (self.root / "workspace").is_dir()
        if is_alias and parts[:1] == ("workspace",):
            return PurePath(*parts[1:])
        return PurePath(path)

    def name(self, real: Path) -> str:
        return real.relative_to(self.root).as_posix()

    def guards(self, name: str) -> bool:
        """Is this name, from the root, hidden or protected? It is `resolve`'s test, made quick."""
        path = f"{self.root}/{name}/".lower()
        return is_secret_name(name) or path.startswith(self._guarded)

    def hides(self, name: str) -> bool:
        path = f"{self.root}/{name}/".lower()
        return is_secret_name(name) or path.startswith(self._hidden)

    @cached_property
    def _hidden(self) -> tuple[str, ...]:
        return tuple(f"{path}/".lower() for path in self.hidden)

    @cached_property
    def _guarded(self) -> tuple[str, ...]:
        return self._hidden + tuple(f"{path}/".lower() for path in self.protected)

    def walk(self, top: Path | None = None) -> Iterator[Path]:
        """Yield every file below `top`, in order, without following links to folders."""
        for _, entry in walk(top or self.root, is_walked):
            if not is_folder(entry):
                yield Path(entry)


def is_secret_name(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return _BY_CONVENTION.fullmatch(name) is not None and not _TEMPLATE.search(name)


def walk(top: Path, wanted: Wanted = lambda name, entry: True) -> Iterator[tuple[str, Entry]]:
    """Yield each wanted entry with its name from `top`. An unwanted folder is not entered.

    A folder's own entries come in order, and before those of its subfolders.
    """
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        subfolders = []
        for entry in entries_of(f"{top}/{prefix}"):
            name = prefix + entry.name
            if wanted(name, entry):
                yield name, entry
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(f"{name}/")
        waiting += reversed(subfolders)


def entries_of(folder: str | Path) -> list[Entry]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=attrgetter("name"))
    except OSError:  # It is unreadable, or was removed during the walk.
        return []


def is_walked(name: str, entry: Entry) -> bool:
    return entry.name not in NOT_WALKED or not is_folder(entry)


def is_folder(entry: Entry) -> bool:
    """Is this a folder, or a link to one?"""
    if entry.is_symlink():
        return os.path.isdir(entry)
    return entry.is_dir()


def _inside(path: Path, parents: Iterable[Path]) -> bool:
    """Is `path` one of `parents`, or below one? Letter case is ignored, as macOS disks do."""
    name = f"{path}/".lower()
    return any(name.startswith(f"{parent}/".lower()) for parent in parents)
