"""Confine a command with bubblewrap: it writes only to the workspace, and has no network."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.system.workspace import NOT_WALKED, Workspace, is_env_file

# /run holds sockets, such as Docker's, which a read-only mount would still let one connect to.
PRIVATE = ("/tmp", "/var/tmp", "/run")
GIT_CONTROLS = ("hooks", "config", "config.worktree", "modules")


@dataclass(frozen=True)
class Sandbox:
    mode: str = "off"
    program: str = ""  # found once, before a command could put another on the PATH
    problem: str | None = None  # why bubblewrap does not work here
    network: bool = False
    writable: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()

    def confines(self, by_model: bool) -> bool:
        return self.mode == "required" or (self.mode == "auto" and by_model and not self.problem)

    def around(self, argv: list[str], workspace: Workspace) -> list[str]:
        """Later mounts cover earlier ones, so the order is: open up, protect, hide."""
        options = [*base_command(self.program), *(["--share-net"] if self.network else [])]
        for private in filter(os.path.isdir, PRIVATE):
            options += ["--tmpfs", os.path.realpath(private)]
        for needed in (sys.prefix, sys.base_prefix, os.path.realpath("/etc/resolv.conf")):
            if needed.startswith(PRIVATE):
                options += ["--ro-bind-try", needed, needed]

        writable = (workspace.root, *self.writable)
        found = list(_sensitive_files(workspace.root))
        hidden = [*workspace.hidden, *(path for path in found if is_env_file(path.name))]
        protected = [*workspace.protected, *(path for path in found if path not in hidden)]
        guarded = [path for path in protected if _overlaps(path, writable)]
        # A mount point cannot be renamed, so nobody swaps a guarded path's parent for a copy.
        parents = {up for path in guarded + hidden for up in path.parents if _below(up, writable)}
        for folder in sorted({*writable, *parents}):
            options += ["--bind-try", str(folder), str(folder)]
        for path in guarded:
            _hold_place(path)
            options += ["--ro-bind", str(path), str(path)]
        for path in hidden:
            if path.name == ".env" and _below(path, writable):
                _hold_place(path)
            if path.is_dir():
                options += ["--tmpfs", str(path), "--remount-ro", str(path)]
            elif path.exists():
                options += ["--ro-bind", os.devnull, os.path.realpath(path)]
        return [*options, "--setenv", "TMPDIR", "/tmp", "--chdir", str(workspace.root), *argv]


def base_command(program: str) -> list[str]:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    return [program, *mounts, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent"]


def _sensitive_files(root: Path) -> Iterator[Path]:
    """`.env` files, and the parts of a repository that make git run commands."""
    for folder, folders, files in os.walk(root):
        yield from (Path(folder, name) for name in files if is_env_file(name) or name == ".git")
        if ".git" in folders:
            controls = (Path(folder, ".git", name) for name in GIT_CONTROLS)
            yield from (p.resolve() for p in controls if p.exists() or p.name == "hooks")
        folders[:] = set(folders) - NOT_WALKED


def _below(path: Path, folders: tuple[Path, ...]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _overlaps(path: Path, folders: tuple[Path, ...]) -> bool:
    return _below(path, folders) or any(folder.is_relative_to(path) for folder in folders)


def _hold_place(path: Path) -> None:
    """Only what exists can be mounted read-only. Without this a command could create it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if path.name in ("policies", "tools", "hooks") else path.touch()
