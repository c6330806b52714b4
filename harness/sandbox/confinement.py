"""Work out each command's view, and wrap the command in the way that enforces it."""

import os
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.files import placeholders
from harness.files.tree import installations_lacking
from harness.sandbox import bubblewrap, git, stand_ins, toolchains
from harness.sandbox.outside import Outside
from harness.sandbox.run_temp import RunTemp
from harness.sandbox.sensitive import Findings, Scanner, Withholds
from harness.sandbox.settings import WAYS, Sandbox
from harness.sandbox.view import View, is_below, outermost, real
from harness.workspace import Workspace, is_secret_name

LONG_AGO = 1_000_000_000  # This is the time stamp of a stand-in.


@dataclass(frozen=True)
class Command:
    line: str
    workspace: Workspace
    env: dict[str, str]
    by_model: bool
    network: bool


class Confinement:
    """Builds the sandbox for each command of one run."""

    def __init__(
        self,
        sandbox: Sandbox,
        temp: RunTemp,
        environment: Mapping[str, str],
        withholds: Withholds | None,
    ) -> None:
        self._sandbox = sandbox
        self._temp = temp
        self._environment = environment
        self._scanner = Scanner(withholds)
        self.home = Path(environment.get("HOME") or Path.home())
        self._lock = threading.Lock()
        self._outside: dict[tuple[Path, str], Outside] = {}
        self._linked_at_home: set[Path] = set()
        # Commands made these repositories and unreadable folders, so they need no guard.
        self._made: set[Path] = set()

    def inside(self, own: Path) -> str:
        """Where a command finds something that lies in the run's own temporary folder."""
        if not self._sandbox.mounts:
            return str(own)
        name = own.relative_to(self._temp.subfolder("tmp").parent)
        return str(bubblewrap.TMP if name == Path("tmp") else bubblewrap.TEMP / name)

    def around(
        self, command: Command, cleanup: ExitStack, output_of: Callable[[list[str]], str]
    ) -> tuple[list[str], View]:
        """Return the words to put before the command, and add to its `env`.

        Close `cleanup` once the command has ended.
        """
        outside = self._outside_of(command)
        view, searched = self._what_is_allowed(command, outside)
        secret_files = self._guard(view, command.workspace, outside, searched, cleanup)
        self._link_at_home(view)
        command.env["HOME"] = self.inside(self._temp.subfolder("home"))
        command.env["TMPDIR"] = self.inside(self._temp.subfolder("tmp"))
        command.env["PWD"] = str(view.seen_at)

        def wrapper() -> list[str]:
            return WAYS[self._sandbox.way](self._sandbox.program, view, cleanup)

        view.hidden += secret_files
        covered = [path for path in view.hidden if is_below(path, [view.workspace])]
        covered = list(filter(os.path.isfile, covered))
        in_git = [file for file in secret_files if file in (*covered, *outside.repository.secrets)]
        if not self._sandbox.mounts or not (covered or in_git):
            return wrapper(), view

        # Git would take a covered file for a change, so ask it how to keep it working.
        answer = output_of([*wrapper(), *stand_ins.question(map(view.place_of, in_git))])
        users_patterns, tracked = stand_ins.read_answer(answer, in_git)
        self._stand_in(view, tracked, command.workspace)
        patterns = stand_ins.ignore_patterns(users_patterns, set(covered) - set(tracked))
        patterns_file = self.inside(self._temp.file_with(patterns))
        command.env.update(stand_ins.ignoring(patterns_file, command.env))
        refreshed = [view.place_of(file) for file in tracked if file in view.stand_ins]
        return [*wrapper(), *stand_ins.refreshing(refreshed)], view

    def _outside_of(self, command: Command) -> Outside:
        workspace = command.workspace
        key = (workspace.root, command.env["PATH"])
        with self._lock:
            if key not in self._outside:
                environment = {**self._environment, "HOME": str(self.home), "PATH": key[1]}
                self._outside[key] = Outside(workspace, self._sandbox, environment)
                config = self._temp.subfolder("home") / ".gitconfig"
                with suppress(FileExistsError), config.open("xb") as file:
                    file.write(os.fsencode(git.as_config(self._outside[key].git_settings)))
            return self._outside[key]

    def _what_is_allowed(self, command: Command, outside: Outside) -> tuple[View, list[Path]]:
        """The view before its guards, and those of its folders that may hold secret files."""
        sandbox, workspace = self._sandbox, command.workspace
        for name in ("tmp", "home", "files"):
            temp = self._temp.subfolder(name).parent
        view = View(workspace.root, outside.seen_at, temp, kept_in=workspace.kept_in)
        view.network = sandbox.network or command.network
        view.repository = next(iter(outside.repository.git_folders), None)
        gpus = () if command.by_model else toolchains.GPUS
        view.devices = toolchains.devices([*sandbox.devices, *gpus])
        # A copy must never change its original, nor that one's index or branch.
        kept = [workspace.original, *outside.repository.git_folders] if workspace.original else []
        view.writable = [path for path in sandbox.writable if not is_below(path, kept)]

        named = outside.named_by("" if command.by_model else command.line, command.env)
        readable, links = outside.readable_with(named)
        view.readable = [*readable, *workspace.borrowed, *installations_lacking(workspace)]
        view.links = {link: target for link, target in links.items() if not view.shows(link)}
        return view, [*map(real, [*named, *workspace.borrowed]), *outside.searched]

    def _guard(
        self,
        view: View,
        workspace: Workspace,
        outside: Outside,
        searched: list[Path],
        cleanup: ExitStack,
    ) -> list[Path]:
        """Fill in what is protected and hidden. Returns the files with secret names."""
        found = self._scanner.scan(workspace.root, workspace)
        cleanup.callback(self._note_what_it_made, workspace, found)
        secret_files = found.secret_files + outside.repository.secrets
        for folder in searched:
            secret_files += self._scanner.scan(folder, workspace).secret_files
        protected = list(workspace.protected)
        hidden = [*found.withheld, *(found.unreadable - self._made)]
        for path in workspace.hidden:
            if not is_secret_name(path.name):
                hidden.append(path)
            elif not os.path.isdir(path) or placeholders.is_placeholder(path):
                secret_files.append(path)
                protected.append(path)  # A command must not create the project's `.env` either.
        asked_for = [*self._sandbox.readable, *view.writable, *searched]
        hidden += [path for path in outside.repository.untracked if not is_below(path, asked_for)]
        view.hidden = [real(path) for path in hidden if not is_below(workspace.root, [path])]
        view.hidden += toolchains.private_in_etc()

        for repository in [*(found.repositories - self._made), *outside.repository.git_folders]:
            for folder in git.folders_in(repository):
                protected += git.controls(folder)
                if is_below(folder, [workspace.root, *view.writable]):
                    git.keep_from_appearing(folder, cleanup)
                cleaned = git.without_logins(folder / "config")
                if cleaned and not is_below(folder, view.hidden):
                    view.stand_ins[real(folder / "config")] = self._temp.file_with(cleaned)
        view.protected = outermost(map(real, protected))
        view.writable = [path for path in view.writable if not is_below(path, view.protected)]

        files = set(map(real, secret_files)) - set(self._sandbox.readable)
        return sorted(f for f in files if os.path.isfile(f) and not is_below(f, view.hidden))

    def _stand_in(
        self, view: View, tracked: Mapping[Path, stand_ins.Tracked], workspace: Workspace
    ) -> None:
        """Show each tracked file as git's index has it. One with nothing more in it stays free.

        Git cannot replace a covered file, as it must for a branch that has another version.
        """
        for file, version in tracked.items():
            view.hidden.remove(file)
            if version.is_all_of(file) and file not in workspace.hidden:
                continue
            stand_in = self._temp.file_with(version.content, stat.S_IMODE(file.stat().st_mode))
            if stand_in.stat().st_mtime != LONG_AGO:  # Git must never take it for the real file.
                os.utime(stand_in, (LONG_AGO, LONG_AGO))
            view.stand_ins[file] = stand_in

    def _link_at_home(self, view: View) -> None:
        """Lead from the private home to what is shown of the real one, as for `~/.cargo/bin`."""
        private, home = self._temp.subfolder("home"), real(self.home)
        for path in outermost([view.seen_at, *view.readable, *view.writable, *view.links]):
            if path not in self._linked_at_home and home in path.parents:
                self._linked_at_home.add(path)
                link = private / path.relative_to(home)
                with suppress(OSError):
                    if real(link.parent) == link.parent:  # A command may have left a link there.
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.symlink_to(path)

    def _note_what_it_made(self, workspace: Workspace, before: Findings) -> None:
        after = self._scanner.scan(workspace.root, workspace)
        earlier = before.repositories | before.unreadable
        now = after.repositories | after.unreadable
        self._made -= earlier - now
        # To close a folder with a guarded file in it is not to make that folder.
        guarded = [*before.secret_files, *before.withheld, *(earlier - self._made)]
        for path in now - earlier:
            holds_guarded = any(inner.is_relative_to(path) for inner in guarded)
            if not holds_guarded and not is_below(path, [*workspace.protected, *guarded]):
                self._made.add(path)


def remove_placeholders(workspace: Workspace) -> None:
    """Remove what the sandbox of a killed run left in the workspace."""
    paths = [*workspace.protected, *workspace.hidden]
    for repository in Scanner(None).scan(workspace.root, workspace).repositories:
        for folder in git.folders_in(repository):
            paths += git.controls(folder)
    placeholders.sweep(map(real, paths))
