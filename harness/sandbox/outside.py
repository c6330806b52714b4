"""What commands may read outside their workspace. This is looked for once in a run."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.formats import command_line
from harness.sandbox import git, toolchains
from harness.sandbox.settings import Sandbox
from harness.sandbox.view import follow, is_below, outermost, real
from harness.workspace import Workspace

NEVER_NAMED = [Path("/dev"), Path("/proc")]
Links = dict[Path, Path]


class Outside:
    def __init__(self, workspace: Workspace, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        self.seen_at = (sandbox.mounts and workspace.original) or workspace.root
        self._home = Path(env["HOME"])
        self._hidden = workspace.hidden
        self._writable = [workspace.original or workspace.root, workspace.root, *sandbox.writable]
        # Where the workspace holds the home folder, toolchains lie among its hidden dot files.
        self._dot_files = [path for path in workspace.hidden if path.parent == real(self._home)]

        users_git = git.Git(env, self._writable)
        self.repository = users_git.around(workspace.root, self.seen_at, self._home)
        self.git_settings = users_git.settings(workspace.root)
        patterns = self.git_settings.get("core.excludesfile")
        patterns = patterns or f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
        self.git_settings["core.excludesfile"] = patterns = self._from_home(patterns)

        programs = toolchains.on_path(env, self._home, self._writable[0], self._is_writable)
        # A project that holds the workspace, or the harness itself, holds logs and tasks too.
        sources = []
        for path in self._allowed([*toolchains.editable_installs(programs), *sandbox.skills]):
            if not is_below(self.seen_at, [path]) and not is_below(real(__file__), [path]):
                sources.append(path)
        on_path = toolchains.folders_on_path(env)
        paths = [*toolchains.system(), *programs, *sources, *sandbox.readable, Path(patterns)]
        paths += [*self.repository.work_tree, *self.repository.git_folders]
        self._readable, self._links = self._followed(paths)
        self._links |= self._followed([*on_path, self._home])[1]
        # These are the user's own folders, in which secret files are looked for.
        own = self._followed([*sources, *self._allowed(on_path)])[0]
        self.searched = outermost(own)

    def named_by(self, command: str, env: Mapping[str, str]) -> list[Path]:
        """The files that the variables name, and those that a command of the user's own does."""
        task_folder = env.get("HARNESS_TASK_DIR", "")
        names = [task_folder] if "HARNESS_TASK_DIR" in command else []
        for word in command_line.parse(command).words:
            word = self._from_home(word.rpartition("=")[2])
            names.append(re.sub(r"^\$\{?HARNESS_TASK_DIR\}?", lambda _: task_folder, word))
        paths = [self.seen_at / name for name in names if name]
        return self._allowed([*paths, *toolchains.loaded_by(env)])

    def readable_with(self, named: list[Path]) -> tuple[list[Path], Links]:
        """All that a command may read, by its real paths, and the links that lead there."""
        readable, links = self._followed(named)
        readable += self._readable
        in_dot_files = [path for path in readable if is_below(path, self._dot_files)]
        others = [path for path in readable if path not in in_dot_files]
        return [*outermost(others), *outermost(in_dot_files)], self._links | links

    def _allowed(self, paths: Iterable[Path]) -> list[Path]:
        """Leave out what is hidden, is there anyway, or is as wide as the home folder."""
        system = [*NEVER_NAMED, *map(Path, toolchains.SYSTEM)]
        allowed = []
        for path in paths:
            target = real(path)
            is_too_wide = is_below(real(self._home), [target]) or target == real("/tmp")
            is_plain = os.path.isfile(target) or os.path.isdir(target)
            is_excluded = is_below(path, NEVER_NAMED) or is_below(target, [*system, *self._hidden])
            if is_plain and not is_too_wide and not is_excluded:
                allowed.append(path)
        return allowed

    def _followed(self, paths: Iterable[Path]) -> tuple[list[Path], Links]:
        targets: list[Path] = []
        links: Links = {}
        for path in filter(Path.is_absolute, paths):
            target, on_the_way = follow(path, self._is_writable)
            links |= on_the_way
            if target and os.path.exists(target):
                targets.append(target)
        return targets, links

    def _is_writable(self, path: Path) -> bool:
        return is_below(path, self._writable) and not is_below(path, self._dot_files)

    def _from_home(self, name: str) -> str:
        return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(self._home), name)
