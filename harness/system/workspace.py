"""The one place that turns a path from a model into a file, and says what may happen to it."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from harness.errors import ToolError

CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config/gcloud", ".config/gh"),
    *(".netrc", ".npmrc", ".pypirc", ".git-credentials", ".cache/huggingface/token"),
    *(".codex", ".copilot", ".gemini", ".claude", ".local/share/opencode"),
)
NOT_WALKED = {".git", ".venv", "node_modules", "__pycache__"}
RELATIVE_PATHS = "use a relative path, without a leading / or .., or . for the workspace itself"
Snapshot = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Workspace:
    root: Path
    protected: tuple[Path, ...] = ()  # no tool writes to these
    hidden: tuple[Path, ...] = ()  # no tool reads or writes these
    editable: tuple[str, ...] | None = None  # if set, tools write only what these globs match
    forbidden: tuple[str, ...] = ()  # globs, protected whether or not such a file exists yet

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        """The real file that `path` names, links followed. Raises ToolError if it is off limits."""
        if "\0" in str(path):
            raise ToolError("a path cannot hold a NUL character")
        real = Path(os.path.realpath(self.root / self.unprefixed(os.path.expanduser(path))))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace; {RELATIVE_PATHS}")
        # At a loop of links, realpath gives up and leaves later links unfollowed.
        if os.path.realpath(real) != str(real):
            raise ToolError(f"{path} leads through a loop of links")
        name = self.name(real)
        if is_env_file(real.name) or _inside(real, self.hidden):
            raise ToolError(f"{name} is hidden from tools")
        if write and self.protects(real):
            raise ToolError(f"{name} is protected: no tool may change it")
        if write and self.editable is not None and not matches(name, self.editable):
            raise ToolError(f"{name} may not be changed here; only {', '.join(self.editable)}")
        return real

    def protects(self, real: Path) -> bool:
        name = self.name(real)
        in_git = ".git" in name.lower().split("/")
        return in_git or _inside(real, self.protected) or matches(name, self.forbidden)

    def unprefixed(self, path: str) -> PurePath:
        """`workspace/x` means `x`, unless some other root really holds a folder of that name."""
        parts = PurePath(path).parts
        is_alias = self.root.name == "workspace" or not (self.root / "workspace").is_dir()
        return PurePath(*parts[1:]) if parts[:1] == ("workspace",) and is_alias else PurePath(path)

    def name(self, real: Path) -> str:
        return real.relative_to(self.root).as_posix()

    def walk(self, top: Path | None = None) -> Iterator[Path]:
        """Every file below `top`, in order, without following links to folders."""
        for folder, folders, files in os.walk(top or self.root):
            folders[:] = sorted(set(folders) - NOT_WALKED)
            yield from (Path(folder, name) for name in sorted(files))

    def top_level(self) -> list[Path]:
        """The files and folders right in the root, in order, without those that `walk` skips."""
        entries = sorted(self.root.iterdir())
        return [
            entry for entry in entries if entry.name not in NOT_WALKED and not entry.is_symlink()
        ]

    def snapshot(self) -> Snapshot:
        """Compare two with `changed` to see what commands and other programs wrote."""
        found = {}
        for path in self.walk():
            try:
                status = path.lstat()
            except OSError:  # removed meanwhile
                continue
            found[self.name(path)] = (status.st_mtime_ns, status.st_size)
        return found


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})


def is_env_file(name: str) -> bool:
    return bool(re.fullmatch(r"\.env(\.(?!example$|sample$|template$).+)?", name.lower()))


def _inside(path: Path, places: Iterable[Path]) -> bool:
    # Letter case is ignored because the disks of macOS and Windows ignore it.
    name = f"{path}{os.sep}".lower()
    return any(name.startswith(f"{place}{os.sep}".lower()) for place in places)


def matches(name: str, globs: Iterable[str]) -> bool:
    """`*` and `?` stay within a folder; `**` and a closing `/` cross folders."""
    return any(_glob(glob).fullmatch(name) for glob in globs)


@cache
def _glob(glob: str) -> re.Pattern[str]:
    glob = glob.removeprefix("./") + ("**" if glob.endswith("/") else "")
    meanings = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(found: re.Match[str]) -> str:
        if choices := found["choices"]:
            return f"[{'^/' if found['negated'] else ''}{choices}]"
        return meanings.get(found[0]) or re.escape(found[0])

    pieces = r"\*\*/|/\*\*$|\*\*|\[(?P<negated>!)?(?P<choices>(?:\w-\w|[\w.])+)\]|."
    return re.compile(re.sub(pieces, translate, glob, flags=re.DOTALL), re.DOTALL)
