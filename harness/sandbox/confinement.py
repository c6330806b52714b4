"""Work out each command's view, and wrap the command in the way that enforces it."""

import os
import re
import shlex
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.sandbox import bubblewrap, git, placeholders, stand_ins, toolchains
from harness.sandbox.run_temp import RunTemp
from harness.sandbox.settings import WAYS, Sandbox
from harness.sandbox.survey import Findings, Survey, Withholds
from harness.sandbox.view import View, is_below, outermost, real
from harness.system.secret_files import is_secret_name
from harness.system.workspace import Workspace

LONG_AGO = 1_000_000_000  # This is the time stamp of a stand-in.
NEVER_NAMED = [Path("/dev"), Path("/proc")]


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
        self._survey = Survey(withholds)
        self.home = Path(environment.get("HOME") or Path.home())
        self._lock = threading.Lock()
        self._outside: dict[tuple[Path, Path, str], tuple[list[Path], git.Repository]] = {}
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
        view, secret_files = self._view(command, cleanup)
        self._link_at_home(view)
        command.env["HOME"] = self.inside(self._temp.subfolder("home"))
        command.env["TMPDIR"] = self.inside(self._temp.subfolder("tmp"))
        command.env["PWD"] = str(view.seen_at)

        def wrapped() -> list[str]:
            return WAYS[self._sandbox.way](self._sandbox.program, view, cleanup)

        covered = [*secret_files, *view.hidden]
        covered = [path for path in covered if is_below(path.parent, [view.workspace])]
        view.hidden += secret_files
        if not self._sandbox.mounts or not (secret_files or any(map(os.path.isfile, covered))):
            return wrapped(), view

        # Git would take a covered file for a change, so ask it how to keep it working.
        places = [view.place_of(file) for file in secret_files]
        answer = output_of([*wrapped(), *stand_ins.question(places)])
        users_patterns, tracked = stand_ins.read_answer(answer, secret_files)
        self._stand_in(view, tracked, command.workspace)
        patterns = stand_ins.ignore_patterns(users_patterns, set(covered) - set(tracked))
        command.env.update(
            stand_ins.ignoring(self.inside(self._temp.file_with(patterns)), command.env)
        )
        refreshed = [view.place_of(file) for file in tracked if file in view.stand_ins]
        return [*wrapped(), *stand_ins.refreshing(refreshed)], view

    def sweep(self, workspace: Workspace) -> None:
        """Remove the placeholders that a killed run left behind."""
        paths = [*workspace.protected, *workspace.hidden]
        for repository in self._survey.of(workspace.root, workspace).repositories:
            paths += git.controls(repository)
        placeholders.sweep(map(real, paths))

    def _view(self, command: Command, cleanup: ExitStack) -> tuple[View, list[Path]]:
        """The view, and the files in it that are secret by their names."""
        sandbox, workspace = self._sandbox, command.workspace
        seen_at = (sandbox.mounts and workspace.original) or workspace.root
        for name in ("tmp", "home", "files"):
            temp = self._temp.subfolder(name).parent
        view = View(workspace.root, seen_at, temp, network=sandbox.network or command.network)
        gpus = () if command.by_model else toolchains.GPUS
        view.devices = toolchains.devices([*sandbox.devices, *gpus])
        programs, repository = self._from_outside(command, seen_at)

        # A copy must never change its original, nor that one's index or branch.
        kept = [workspace.original, *repository.git_folders] if workspace.original else []
        view.writable = [path for path in sandbox.writable if not is_below(path, kept)]
        named = toolchains.loaded_by(command.env)
        if not command.by_model:
            named += _paths_named(command, seen_at, self.home)
        named = [path for path in named if self._may_be_shown(path, view, programs)]
        named = [path for path in named if not is_below(real(path), workspace.hidden)]
        readable = [*programs, *sandbox.readable, *named, *repository.work_tree]
        readable += repository.git_folders
        view.readable = self._to_mount(readable, view, workspace)

        found = self._survey.of(workspace.root, workspace)
        cleanup.callback(self._note_what_it_made, workspace, found)
        secret_files = found.secret_files + repository.tracked_secrets
        for folder in [*named, *workspace.borrowed]:
            secret_files += self._survey.of(real(folder), workspace).secret_files
        protected = list(workspace.protected)
        hidden = [*found.withheld, *(found.unreadable - self._made)]
        for path in workspace.hidden:
            if is_secret_name(path.name):
                secret_files.append(path)
                protected.append(path)  # A command must not create the project's `.env` either.
            elif not is_below(workspace.root, [path]):
                hidden.append(path)
        asked_for = [*sandbox.readable, *view.writable, *named, *programs]
        hidden += [path for path in repository.untracked if not is_below(path, asked_for)]
        view.hidden = [*map(real, hidden), *toolchains.private_in_etc()]

        for folder in [*(found.repositories - self._made), *repository.git_folders]:
            protected += git.controls(folder)
            cleaned = git.without_logins(folder / "config")
            if cleaned and not is_below(folder, view.hidden):
                view.stand_ins[real(folder / "config")] = self._temp.file_with(cleaned)
        view.protected = outermost(map(real, protected))
        view.writable = [path for path in view.writable if not is_below(path, view.protected)]

        shown = [workspace.root, *map(real, view.readable), *view.writable]
        files = set(map(real, secret_files)) - set(sandbox.readable)
        files = {
            file for file in files if is_below(file, shown) and not is_below(file, view.hidden)
        }
        return view, sorted(filter(os.path.isfile, files))

    def _from_outside(self, command: Command, seen_at: Path) -> tuple[list[Path], git.Repository]:
        """The system, the toolchains and the repository. They are looked for once."""
        root = command.workspace.root
        key = (root, seen_at, command.env["PATH"])
        with self._lock:
            if key not in self._outside:
                writable = [command.workspace.original or root, root, *self._sandbox.writable]
                users_git = git.Git(self._environment, writable)
                programs = toolchains.system() + toolchains.on_path(
                    command.env, self.home, writable, command.workspace.hidden
                )
                programs += self._set_up_git(users_git.settings(root))
                self._outside[key] = programs, users_git.around(root, seen_at, self.home)
            return self._outside[key]

    def _set_up_git(self, settings: dict[str, str]) -> list[Path]:
        """Give the private home the user's identity. Returns the user's file of ignore patterns."""
        config_home = self._environment.get("XDG_CONFIG_HOME") or self.home / ".config"
        patterns = settings.get("core.excludesfile") or f"{config_home}/git/ignore"
        settings["core.excludesfile"] = re.sub("^~(?=/)", str(self.home), patterns)
        with (
            suppress(FileExistsError),
            (self._temp.subfolder("home") / ".gitconfig").open("xb") as file,
        ):
            file.write(os.fsencode(git.as_config(settings)))
        return [Path(settings["core.excludesfile"])]

    def _may_be_shown(self, path: Path, view: View, programs: list[Path]) -> bool:
        """Of a path that a command or a variable names. The home folder as a whole never is."""
        is_there_anyway = is_below(path, [view.seen_at, *view.writable, *programs, *NEVER_NAMED])
        is_too_wide = is_below(real(self.home), [real(path)]) or real(path) == real("/tmp")
        is_plain = os.path.isfile(path) or os.path.isdir(path)
        return is_plain and not is_there_anyway and not is_too_wide

    def _to_mount(self, readable: list[Path], view: View, workspace: Workspace) -> list[Path]:
        """Each path both as it is spelt and as it really is, since programs use either."""
        paths = {form for path in readable if path.is_absolute() for form in (path, real(path))}
        paths = {path for path in paths if os.path.exists(path)}
        writable = [view.seen_at, *view.writable]
        mounted = outermost(path for path in paths if not is_below(path, writable))
        # In a workspace that holds the home folder, toolchains lie in what is hidden.
        hidden = [path for path in workspace.hidden if is_below(path, writable)]
        mounted += outermost(path for path in paths if is_below(path.parent, hidden))
        return mounted + workspace.borrowed_paths()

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
        private = self._temp.subfolder("home")
        for path in outermost([view.seen_at, *view.readable, *view.writable]):
            if self.home in path.parents and path not in self._linked_at_home:
                self._linked_at_home.add(path)
                link = private / path.relative_to(self.home)
                with suppress(OSError):
                    if real(link.parent) == link.parent:  # A command may have left a link there.
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.symlink_to(path)

    def _note_what_it_made(self, workspace: Workspace, before: Findings) -> None:
        after = self._survey.of(workspace.root, workspace)
        earlier = before.repositories | before.unreadable
        now = after.repositories | after.unreadable
        self._made -= earlier - now
        # To close a folder with a guarded file in it is not to make that folder.
        guarded = [*before.secret_files, *before.withheld, *(earlier - self._made)]
        for path in now - earlier:
            holds_guarded = any(inner.is_relative_to(path) for inner in guarded)
            if not holds_guarded and not is_below(path, [*workspace.protected, *guarded]):
                self._made.add(path)


def _paths_named(command: Command, folder: Path, home: Path) -> list[Path]:
    """The user wrote this command, so it may read the files that it names, such as its script."""
    lexer = shlex.shlex(command.line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    places = {"HOME": str(home), "HARNESS_TASK_DIR": command.env.get("HARNESS_TASK_DIR", "")}
    names = [places["HARNESS_TASK_DIR"]] if "HARNESS_TASK_DIR" in command.line else []
    with suppress(ValueError):  # The shell will say what is wrong with it.
        for word in lexer:
            word = re.sub(r"^~(?=/)", "$HOME", word.rpartition("=")[2])
            names.append(re.sub(r"^\$\{?(\w+)\}?", lambda name: places.get(name[1], "?"), word))
    return [Path(os.path.normpath(folder / name)) for name in names]
