"""Confine a command with bubblewrap, which builds it a file system of its own out of mounts."""

import errno
import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from harness.errors import ToolError
from harness.files import placeholders
from harness.sandbox.sensitive import is_own
from harness.sandbox.view import View, is_below, outermost, real

TMP = Path("/tmp")
TEMP = Path("/run/agent-harness")  # Here a command finds the run's own folder.
CANNOT_CREATE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ELOOP)
OPTIONS = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
MACHINE = ("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/var/tmp")
MAX_MOUNTS = 1_000
READ, WRITE = "--ro-bind-try", "--bind-try"


class Mount(NamedTuple):
    option: str
    source: Path


def command(program: str, view: View, cleanup: ExitStack) -> list[str]:
    """The words to put before a command. Close `cleanup` once that has ended."""
    layout = _Layout(view, cleanup)
    for path in view.protected:
        layout.protect(path)
    inside = [path for path in view.hidden if is_below(path, [view.workspace])]
    outside = {*view.hidden, *view.kept_in}.difference(inside)
    for path in [*outermost(inside), *outermost(outside)]:
        layout.hide(path)
    for file, stand_in in view.stand_ins.items():
        layout.cover(file, Mount(READ, stand_in))

    if len(layout.mounts) > MAX_MOUNTS:
        raise ToolError(
            f"the sandbox cannot guard {len(layout.mounts):,} separate files and folders; hide"
            " the folder that holds most of them with a rule that denies it to read_file"
        )
    argv = [program, *OPTIONS, *MACHINE]
    sealed = [Path("/")]
    for target, mount in sorted(layout.mounts.items()):  # A folder comes before what is in it.
        _clear_links_in_tmp(target, view.temp / "tmp")
        if mount.option == "--tmpfs":
            argv += [mount.option, str(target)]
            sealed.append(target)
        else:
            argv += [mount.option, str(mount.source), str(target)]
    for link, target in view.links.items():
        _clear_links_in_tmp(link, view.temp / "tmp")
        argv += ["--symlink", str(target), str(link)]
    for folder in sealed:
        argv += ["--remount-ro", str(folder)]
    if view.network:
        argv.append("--share-net")
    return [*argv, "--chdir", str(view.seen_at)]


class _Layout:
    """The mounts of one command, by their targets."""

    def __init__(self, view: View, cleanup: ExitStack) -> None:
        self._view = view
        self._cleanup = cleanup
        self._writable = [view.workspace, *view.writable]
        self.mounts = {
            TMP: Mount(WRITE, view.temp / "tmp"),
            TEMP / "home": Mount(WRITE, view.temp / "home"),
            TEMP / "files": Mount(READ, view.temp / "files"),
        }
        self._shown: dict[Path, Mount] = {}
        for path in view.readable:
            self._shown[path] = Mount(READ, real(path))
            if view.seen_at != view.workspace and path.is_relative_to(view.seen_at):
                # The copy borrows this from its original, and needs a place to mount it.
                placeholders.hold(view.workspace / path.relative_to(view.seen_at), cleanup)
        for path in view.writable:
            self._shown[path] = Mount(WRITE, path)
        self._shown[view.seen_at] = Mount(WRITE, view.workspace)
        self.mounts |= self._shown
        for device in view.devices:
            self.mounts[device] = Mount("--dev-bind-try", device)

    def protect(self, path: Path) -> None:
        """Keep a command from changing `path`, or from creating it if it is missing."""
        if not is_below(path, self._writable) or is_below(path.parent, self._view.hidden):
            return
        try:
            placeholders.hold(path, self._cleanup)
        except OSError as error:
            if error.errno not in CANNOT_CREATE:
                raise
            # A command cannot create it either, unless it first changes what is in the way.
            obstacle = next(parent for parent in path.parents if os.path.lexists(parent))
            if is_own(obstacle):
                self.cover(obstacle, Mount(READ, obstacle))
            return
        is_missing = placeholders.is_placeholder(path)
        self.cover(path, Mount(READ, self._empty_folder() if is_missing else path))

    def hide(self, path: Path) -> None:
        if not os.path.isdir(path):
            if os.path.exists(path):
                self.cover(path, Mount(READ, Path(os.devnull)))
        elif any(path in target.parents for target in self._shown):
            self.cover(path, Mount("--tmpfs", path))  # A toolchain is mounted in it.
        else:
            self.cover(path, Mount(READ, self._empty_folder()))

    def cover(self, path: Path, mount: Mount) -> None:
        """Put a mount on each place at which `path` appears."""
        for top, shown in self._shown.items():
            if not is_below(path, [shown.source]):
                continue
            target = top / path.relative_to(shown.source)
            if top != next(step for step in (target, *target.parents) if step in self._shown):
                continue  # Another folder is mounted over this one.
            self.mounts[target] = mount
            if shown.option == WRITE:
                self._pin_folders_above(target, top, shown.source)

    def _pin_folders_above(self, target: Path, top: Path, source: Path) -> None:
        """A mount point cannot be renamed, so no command can swap such a folder for a copy."""
        option = WRITE
        for step in reversed(target.relative_to(top).parents):
            pin = Mount(option, source / step)
            option = self.mounts.setdefault(top / step, pin).option

    def _empty_folder(self) -> Path:
        """Return a folder that git ignores, so that `git clean` does not try to remove it."""
        folder = self._view.temp / "empty"
        folder.mkdir(exist_ok=True)
        with (folder / ".gitignore").open("a") as patterns:
            if patterns.tell() == 0:
                patterns.write("*\n")
        return folder


def _clear_links_in_tmp(target: Path, tmp: Path) -> None:
    """Remove a link that a command left where a mount goes, since bubblewrap would follow it."""
    if not target.is_relative_to(TMP):
        return
    for name in target.relative_to(TMP).parts:
        tmp = tmp / name
        if os.path.islink(tmp):
            tmp.unlink(missing_ok=True)
        if not os.path.isdir(tmp):
            return
