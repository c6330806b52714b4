"""All of git. Plumbing and an index of our own leave the user's files, index and HEAD alone."""

import os
import shutil
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from harness.context import Context
from harness.errors import ToolError
from harness.system.workspace import NOT_WALKED, is_env_file, matches

from .settings import Settings

MAX_OUTPUT_CHARS = 50_000_000
# A hook could refuse or alter a commit, or run code that a model has written.
NO_HOOKS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false")
OPTIONS = (*NO_HOOKS, "core.quotePath=false", "core.splitIndex=false", "maintenance.auto=false")
IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "agent-harness"), ("EMAIL", "agent-harness@localhost"))
}
UNTRACKED = ("--others", "--exclude-standard", *(f"--exclude={n}" for n in sorted(NOT_WALKED)))


class Repository:
    """A version of the files is a tree or a commit id. Folders are only ever filled from one."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._context, self._settings = context, settings
        self._scratch = context.run.folder / "scratch"
        self._folders = self._scratch / "folders"
        self._in_master = ""
        self._about = lru_cache(maxsize=8)(self._git)  # what is asked about a version never changes
        self.branch = f"experiments/{context.run.id}"
        self.worktree = self._folders / context.run.id  # git names its record after the folder
        self.is_private = not (settings.source / ".git").exists()
        self.home = self._scratch / "repository.git"
        self._git_dir = self.home if self.is_private else settings.source / ".git"
        _remove(self._folders)
        self._folders.mkdir(parents=True)
        if self.is_private:
            self._git("init", "--quiet", "--bare", "--template=", folder=None)
            self._git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")  # for `git log`
            (self.home / "info").mkdir(exist_ok=True)
            (self.home / "info/attributes").write_text("* -text -filter -ident\n")
        else:
            self.home = (settings.source / self._git("rev-parse", "--git-common-dir")).resolve()
        self._record = self.home / "worktrees" / self.worktree.name

    def starting_point(self) -> str:
        """The source as it is on disk, unsaved work included, as a commit on top of its HEAD."""
        head = None if self.is_private else self._git("rev-list", "--ignore-missing", "-1", "HEAD")
        tree = self.source_tree(head)
        if head and not self.changed(head, tree):
            return head
        return self.commit(tree, head, "Start from the workspace as it was")

    def source_tree(self, base: str | None) -> str:
        settings, project = self._settings, self._context.run.plan.project
        ours = [project.logs, project.report("any").parent, settings.results_file]
        ours += self._context.run.plan.workspace.hidden
        return self._snapshot(
            settings.source,
            base,
            lambda name: any((settings.source / name).is_relative_to(p) for p in ours if p),
        )

    def draft_tree(self, folder: Path, base: str) -> str:
        """What a model left in a copy. Ignored files stay behind, so they are never measured."""
        hidden = self._settings.hidden
        return self._snapshot(
            folder, base, lambda name: covers(hidden, name) and not os.path.lexists(folder / name)
        )

    def open(self, commit: str) -> None:
        """Whatever a killed attempt left is thrown away."""
        _remove(self._record)
        (self.home / f"refs/heads/{self.branch}.lock").unlink(missing_ok=True)
        # Git refuses this if the user has the branch checked out, so their HEAD never moves.
        self._git("worktree", "add", "--no-checkout", "-B", self.branch, str(self.worktree), commit)

    def close(self) -> None:
        """Frees the branch. It starts no process, so it works after a stop too."""
        _remove(self._record)
        _remove(self._folders)

    def check_out(self, version: str) -> Path:
        """The worktree holds exactly this version, and nothing that an earlier one left."""
        _remove(self.worktree)
        self.worktree.mkdir()
        (self.worktree / ".git").write_bytes(b"gitdir: " + bytes(self._record) + b"\n")
        (self._record / "index").unlink(missing_ok=True)
        self._in_worktree("read-tree", "--reset", "-u", version)
        self.link_data(self.worktree)
        return self.worktree

    def copy_to_measure(self, name: str, version: str) -> Path:
        folder = self._folders / name
        self._fill(folder, version, leave_out=[])
        self.link_data(folder)
        return folder

    def copy_for_model(self, name: str, version: str) -> Path:
        """Without the files that no model may see."""
        folder, master = self._folders / name, self._folders / "master"
        _remove(folder)
        if self._in_master != version:  # up to ten conversations get the same files
            unseen = self._settings.hidden
            left_out = [n for n in self.files(version) if covers(unseen, n) or _is_env(n)]
            self._fill(master, version, left_out)
            self._in_master = version
        return shutil.copytree(master, folder, symlinks=True)

    def link_data(self, folder: Path) -> None:
        for name in self._settings.links:
            place = folder / name
            if not place.parent.resolve().is_relative_to(folder):  # it would remove real data
                raise ToolError(f"{name} cannot be linked in: it lies below another link")
            _remove(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(self._settings.source / name)

    def strays(self, version: str) -> list[str]:
        """Where the worktree differs from the version that was checked out."""
        listed = self._in_worktree("diff", "--name-only", "-z", "--no-renames", version, "--")
        listed += self._in_worktree("ls-files", "-z", *UNTRACKED)
        return [name for name in _names(listed) if not self._is_linked(name)]

    def tree_of(self, commit: str) -> str:
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def files(self, version: str) -> list[str]:
        return _names(self._about("ls-tree", "-r", "-z", "--name-only", version))

    def changed(self, old: str, new: str) -> dict[str, str]:
        """The new mode of each file that differs."""
        fields = _names(self._about("diff-tree", "-r", "-z", old, new))
        return {name: raw.split()[1] for raw, name in zip(fields[::2], fields[1::2], strict=True)}

    def diff(self, old: str, new: str) -> str:
        patch = self._git("diff-tree", "-r", "--patch", "--binary", old, new)
        return patch and patch + "\n"

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """Moves no branch."""
        parents = ["-p", parent] if parent else []
        text = self._context.run.secrets.redact(message)
        return self._git("commit-tree", "--no-gpg-sign", *parents, tree, stdin=text + "\n")

    def point_at(self, commit: str) -> None:
        self._git("update-ref", f"refs/heads/{self.branch}", commit)

    def _fill(self, folder: Path, version: str, leave_out: list[str]) -> None:
        """With a repository of its own, so that no git command in it reaches the user's."""
        _remove(folder)
        folder.mkdir()
        self._read(version)
        self._git("checkout-index", "--all", folder=folder)
        for name in leave_out:
            _remove(folder / name)
        for words in ("init --template=", "add --all", "commit --no-gpg-sign --allow-empty -m ."):
            self._git(*words.split(), folder=folder, git_dir=folder / ".git")

    def _snapshot(self, folder: Path, base: str | None, skip: Callable[[str], bool]) -> str:
        self._read(base)
        found = _names(self._git("ls-files", "-z", "--cached", *UNTRACKED, folder=folder))
        # A file that is named outright counts even if it is ignored.
        found += [os.path.normpath(n) for n in self._settings.editable if (folder / n).is_file()]
        names = "".join(
            f"{name}\0"
            for name in found
            if not (skip(name) or _is_env(name) or self._is_linked(name))
        )
        flags = ("--add", "--remove", "--replace", "-z", "--stdin")
        self._git("update-index", *flags, folder=folder, stdin=names)
        return self._git("write-tree")

    def _read(self, version: str | None) -> None:
        (self._folders / "index").unlink(missing_ok=True)
        self._git("read-tree", version or "--empty")

    def _is_linked(self, name: str) -> bool:
        return any(Path(name).is_relative_to(link) for link in self._settings.links)

    def _in_worktree(self, *words: str) -> str:
        return self._git(*words, folder=self.worktree, git_dir=self._record)

    def _git(
        self,
        *words: str,
        folder: Path | None = Path(),
        git_dir: Path | None = None,
        stdin: str | None = None,
    ) -> str:
        """Every place is named, so that no inherited GIT_DIR or GIT_INDEX_FILE redirects it."""
        cwd = self._folders / (folder or "")
        argv = ["git", *(word for option in OPTIONS for word in ("-c", option))]
        argv += [f"--git-dir={git_dir or self._git_dir}", *([f"--work-tree={cwd}"] * bool(folder))]
        env = IDENTITY | {"GIT_INDEX_FILE": str((git_dir or self._folders) / "index")}
        done = self._context.run.processes.run(
            [*argv, *words],
            cwd,
            self._context.deadline,
            env=env,
            stdin=stdin,
            stderr_apart=True,
            max_chars=MAX_OUTPUT_CHARS,
        )
        if done.code:
            raise ToolError(f"git {words[0]} failed: {done.errors.strip()}")
        return done.output.removesuffix("\n")


def covers(globs: tuple[str, ...], name: str) -> bool:
    """A plain name covers itself, even if it holds a character that a glob gives a meaning."""
    return name in globs or matches(name, globs)


def _is_env(name: str) -> bool:
    return is_env_file(Path(name).name)


def _names(listing: str) -> list[str]:
    return listing.split("\0")[:-1]


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        return path.unlink(missing_ok=True)
    for folder, _, _ in os.walk(path):  # some build tools leave folders that are read-only
        os.chmod(folder, 0o700)
    shutil.rmtree(path)
