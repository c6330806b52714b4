"""The one place that turns a path from a model into a file, and says what may happen to it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from harness.errors import ToolError
from harness.files import tree
from harness.files.secret_files import is_secret_name
from harness.globs import matches

NOT_WALKED = {".git", ".venv", "node_modules", "__pycache__"}
INSTALLED = (".venv", "*/lib/python*/site-packages", "node_modules", "*/node_modules")
RELATIVE_PATHS = "use a relative path, without a leading / or .., or . for the workspace itself"


@dataclass(frozen=True)
class Workspace:
    """The folder that tools work in, and the parts of it that they must leave alone."""

    root: Path
    protected: tuple[Path, ...] = ()  # no tool writes to these
    hidden: tuple[Path, ...] = ()  # no tool reads or writes these
    editable: tuple[str, ...] | None = None  # if set, tools write only what these globs match
    forbidden: tuple[str, ...] = ()  # globs, protected whether or not such a file exists yet
    original: Path | None = None  # the folder that this one is a copy of, and stands for
    borrowed: tuple[Path, ...] = ()  # what links in the copy lead to, for commands to read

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

    def installations_lacking(self) -> list[Path]:
        """The original's environments and packages that this copy lacks, and so uses in place."""
        lacking = []
        for pattern in INSTALLED if self.original else ():
            assert self.original
            for installed in self.original.glob(pattern):
                name = installed.relative_to(self.original)
                if installed.name == "site-packages" and _is_empty(self.root / name.parents[2]):
                    name = name.parents[2]
                twin = self.root / name
                has_no_link = all(path.resolve() == path for path in (twin, self.original / name))
                if has_no_link and _is_empty(twin):
                    lacking.append(self.original / name)
        return list(dict.fromkeys(lacking))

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
        for _, entry in tree.walk(top or self.root, is_walked):
            if not is_folder(entry):
                yield Path(entry)

    def top_level(self) -> list[Path]:
        """List the root's own files and folders, without links and what `walk` skips."""
        entries = []
        for entry in sorted(self.root.iterdir()):
            if entry.name not in NOT_WALKED and not entry.is_symlink():
                entries.append(entry)
        return entries

    def scan(self) -> tree.Stamps:
        """The stamps of all that a tool may have changed, ignored files too."""
        return tree.scan(self.root, self._is_walked_and_unprotected)

    def _is_walked_and_unprotected(self, name: str, entry: tree.Entry) -> bool:
        if not entry.is_dir(follow_symlinks=False):
            return True
        return is_walked(name, entry) and not self.guards(name)


def is_walked(name: str, entry: tree.Entry) -> bool:
    return entry.name not in NOT_WALKED or not is_folder(entry)


def is_folder(entry: tree.Entry) -> bool:
    """Is this a folder, or a link to one?"""
    if entry.is_symlink():
        return os.path.isdir(entry)
    return entry.is_dir()


def _is_empty(folder: Path) -> bool:
    return not os.path.isfile(folder) and not tree.entries_of(folder)


def _inside(path: Path, parents: Iterable[Path]) -> bool:
    """Is `path` one of `parents`, or below one? Letter case is ignored, as macOS disks do."""
    name = f"{path}/".lower()
    return any(name.startswith(f"{parent}/".lower()) for parent in parents)
