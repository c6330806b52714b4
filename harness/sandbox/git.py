"""What git needs from outside the workspace: the user's identity, and the repository around it."""

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.files.git import top_of
from harness.sandbox import host
from harness.sandbox.view import is_below, real
from harness.workspace import NOT_WALKED, is_secret_name

# Of the user's own settings, only these reach a command. The others may hold a login.
SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|excludesfile)|init\.defaultbranch|filter\.lfs\.)"
CONTROLS = ("config", "config.worktree", "commondir", "gitdir")
MAX_HIDDEN = 200  # Each costs a mount.
_LOGIN = re.compile(rb"(?<=://)[^/@\s]+@|^\s*extraheader\s*=.*", re.IGNORECASE | re.MULTILINE)


@dataclass
class Repository:
    """The parts of a workspace's repository that lie outside the workspace."""

    git_folders: list[Path] = field(default_factory=list)
    work_tree: list[Path] = field(default_factory=list)  # its top, unless that cannot be shown
    untracked: list[Path] = field(default_factory=list)
    secrets: list[Path] = field(default_factory=list)  # tracked files with secret names


class Git:
    """Only reads. A repository's config can name commands, and these questions run none of them."""

    def __init__(self, environment: Mapping[str, str], writable: list[Path]) -> None:
        self._program = host.find("git", environment.get("PATH", ""), writable)
        names = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
        self._env = {name: environment[name] for name in names if name in environment}

    def _ask(self, folder: Path, *words: str) -> list[str]:
        if not self._program:
            return []
        argv = [self._program, "-c", "core.fsmonitor=false", "-C", str(folder), *words]
        return host.ask(argv, self._env)[0].split("\0")[:-1]

    def settings(self, folder: Path) -> dict[str, str]:
        words = ("config", "--global", "--includes", "-z", "--get-regexp", SETTINGS)
        return dict(entry.partition("\n")[::2] for entry in self._ask(folder, *words))

    def ignored(self, folder: Path) -> list[Path]:
        """The files that git ignores one by one, and the folders that it ignores whole."""
        if not top_of(folder):
            return []
        words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return [folder / name for name in self._ask(folder, *words)]

    def around(self, workspace: Path, seen_at: Path, home: Path) -> Repository:
        """Without the other tracked files, git would take them for deleted. It has them anyway."""
        if os.path.isdir(workspace / ".git"):
            return Repository()
        if linked := _linked_folders(workspace, seen_at):
            return Repository(linked)
        top = top_of(seen_at.parent)
        if not top or is_below(home, [top]) or not self._ask(seen_at, "ls-files", "-z"):
            return Repository()
        found = Repository(_linked_folders(top, top) or [top / ".git"], [top])
        for entry in self._ask(top, "ls-files", "-z", "-t", "--cached", "--others", "--directory"):
            is_tracked, name = entry[0] != "?", entry[2:]
            if is_tracked and not is_secret_name(name):
                continue
            path = top / name
            if is_below(path, [seen_at]) or path.name in NOT_WALKED or path.is_symlink():
                continue
            (found.secrets if is_tracked else found.untracked).append(path)
        if len(found.untracked) > MAX_HIDDEN:
            return Repository(found.git_folders)
        return found


def _linked_folders(top: Path, seen_at: Path) -> list[Path]:
    """Where a `.git` file leads. A command can write one, so the other side must agree."""
    with suppress(OSError, ValueError):
        own = real(top / (top / ".git").read_text().removeprefix("gitdir:").strip())
        above = top_of(seen_at.parent)
        if above and own.is_relative_to(above / ".git/modules"):
            return [own]
        named_back = real(own / (own / "gitdir").read_text().strip())
        if own.parent.name == "worktrees" and named_back.parent in (top, seen_at):
            return [own.parent.parent, own]
    return []


def as_config(settings: Mapping[str, str]) -> str:
    lines = []
    for key, value in settings.items():
        section, *subsection, name = key.split(".")
        header = " ".join([section, *(f'"{part}"' for part in subsection)])
        escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines += [f"[{header}]", f'{name} = "{escaped}"']
    return "".join(f"{line}\n" for line in lines)


def folders_in(git_folder: Path) -> list[Path]:
    """A repository's own folder, and those that it keeps for its submodules and worktrees."""
    found = [git_folder]
    for pattern in ("worktrees/*/HEAD", *(f"modules/{'*/' * depth}HEAD" for depth in (1, 2, 3, 4))):
        for head in git_folder.glob(pattern):
            if any(head.with_name(name).exists() for name in ("config", "commondir")):
                found.append(head.parent)
    return found


def controls(git_folder: Path) -> list[Path]:
    """List the parts of such a folder that make git run commands. `hooks` may be missing."""
    if not os.path.isdir(git_folder) or not os.access(git_folder, os.X_OK):
        return [git_folder]
    present = [git_folder / name for name in CONTROLS if os.path.exists(git_folder / name)]
    return [git_folder / "hooks", *present]


def keep_from_appearing(git_folder: Path, cleanup: ExitStack) -> None:
    """Remove the control files that a command adds. Git would stumble over a placeholder."""

    def remove(file: Path) -> None:
        with suppress(OSError):
            if real(git_folder) == git_folder:
                file.unlink()

    for name in CONTROLS:
        if not os.path.lexists(git_folder / name):
            cleanup.callback(remove, git_folder / name)


def without_logins(config: Path) -> bytes | None:
    """A repository's config without the tokens in its addresses, or None if it has none."""
    with suppress(OSError):
        if config.is_file() and not config.is_symlink():
            cleaned, count = _LOGIN.subn(b"", config.read_bytes())
            if count:
                return cleaned
    return None
