"""Confine a command with bubblewrap: it writes only to the workspace, and has no network."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.system.workspace import NOT_WALKED, Workspace, is_env_file

# A command gets empty folders in place of these. /run holds sockets, such as Docker's, which a
# read-only mount would still let it connect to.
PRIVATE = ("/tmp", "/var/tmp", "/run")
GIT_CONTROLS = ("hooks", "config", "config.worktree", "modules")


@dataclass(frozen=True)
class Sandbox:
    mode: str = "off"
    program: str = ""  # It is found once, before a command could put another on the PATH.
    problem: str | None = None  # why bubblewrap does not work here
    network: bool = False
    writable: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()

    def confines(self, by_model: bool) -> bool:
        """Does a command run in the sandbox? Under `auto`, only a model's commands do."""
        if self.mode == "auto":
            return by_model and not self.problem
        return self.mode == "required"

    def around(self, argv: list[str], workspace: Workspace) -> list[str]:
        """Return the bubblewrap command that runs `argv` confined to the workspace."""
        writable = (workspace.root, *self.writable)
        hidden = list(workspace.hidden)
        protected = list(workspace.protected)
        for path in _sensitive_files(workspace.root):
            if is_env_file(path.name):
                hidden.append(path)
            elif path not in hidden:
                protected.append(path)
        # Everything outside the writable folders is read-only already.
        protected = [path for path in protected if _overlaps(path, writable)]

        command = base_command(self.program)
        if self.network:
            command.append("--share-net")
        # Later mounts cover earlier ones, so the order is: open up, protect, hide.
        command += _private_mounts()
        command += _writable_mounts(writable, protected + hidden)
        command += _read_only_mounts(protected)
        command += _hiding_mounts(hidden, writable)
        command += ["--setenv", "TMPDIR", "/tmp", "--chdir", str(workspace.root)]
        return command + argv


def base_command(program: str) -> list[str]:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    return [program, *mounts, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent"]


def _private_mounts() -> list[str]:
    """Empty the private folders, but keep Python and the DNS settings if they live there."""
    options = []
    for folder in PRIVATE:
        if os.path.isdir(folder):
            options += ["--tmpfs", os.path.realpath(folder)]
    for needed in (sys.prefix, sys.base_prefix, os.path.realpath("/etc/resolv.conf")):
        if needed.startswith(PRIVATE):
            options += ["--ro-bind-try", needed, needed]
    return options


def _writable_mounts(writable: tuple[Path, ...], guarded: list[Path]) -> list[str]:
    """Mount the writable folders, and each folder in them that leads to a guarded path.

    A mount point cannot be renamed, so no command can swap such a folder for a copy.
    """
    folders = set(writable)
    for path in guarded:
        for parent in path.parents:
            if _below(parent, writable):
                folders.add(parent)
    options = []
    for folder in sorted(folders):
        options += ["--bind-try", str(folder), str(folder)]
    return options


def _read_only_mounts(protected: list[Path]) -> list[str]:
    options = []
    for path in protected:
        _create_if_missing(path)
        options += ["--ro-bind", str(path), str(path)]
    return options


def _hiding_mounts(hidden: list[Path], writable: tuple[Path, ...]) -> list[str]:
    """Cover each hidden folder with an empty one, and each hidden file with /dev/null."""
    options = []
    for path in hidden:
        if path.name == ".env" and _below(path, writable):
            _create_if_missing(path)
        if path.is_dir():
            options += ["--tmpfs", str(path), "--remount-ro", str(path)]
        elif path.exists():
            options += ["--ro-bind", os.devnull, os.path.realpath(path)]
    return options


def _sensitive_files(root: Path) -> Iterator[Path]:
    """Yield the `.env` files, and the parts of each repository that make git run commands."""
    for folder, folders, files in os.walk(root):
        for name in files:
            if is_env_file(name) or name == ".git":
                yield Path(folder, name)
        if ".git" in folders:
            for name in GIT_CONTROLS:
                control = Path(folder, ".git", name)
                if control.exists() or name == "hooks":
                    yield control.resolve()
        folders[:] = set(folders) - NOT_WALKED


def _below(path: Path, folders: tuple[Path, ...]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _overlaps(path: Path, folders: tuple[Path, ...]) -> bool:
    return _below(path, folders) or any(folder.is_relative_to(path) for folder in folders)


def _create_if_missing(path: Path) -> None:
    """Create an empty placeholder, or a command could. Only what exists can be made read-only."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name in ("policies", "tools", "hooks"):
        path.mkdir()
    else:
        path.touch()
