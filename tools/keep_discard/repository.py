"""Versions of the files, kept in git, and the folders that are filled from them.

This uses git's low-level commands and an index of its own, so that the user's files, index and
HEAD stay as they are.
"""

import copy
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from harness.errors import ToolError
from harness.files.secret_files import is_secret_name
from harness.files.tree import Entry, Stamps, mirror, remove, scan, stamp_at, written
from harness.files.tree import copy as copy_folder
from harness.globs import matches
from harness.runs.context import Context
from harness.workspace import NOT_WALKED, is_walked

from .git import names_in, run_git
from .history import DIFFS_FOLDER
from .settings import Settings
from .user_repository import UserRepository

PRIVATE = "scratch/repository.git"  # in a run's folder
EXCLUDES = [f"--exclude={name}" for name in sorted(NOT_WALKED)]
UNTRACKED = ("--others", "--exclude-standard", *EXCLUDES)


class Repository:
    """A version of the files is a tree or a commit id. Folders are only ever filled from one."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._context = context
        self._settings = settings
        self._scratch = context.run_folder / "scratch"
        self._folders = self._scratch / "folders"
        self._measured = self._folders  # the parent of the folders in which commands run
        # With several workers, all that they measure lies below this one folder.
        self.workers_folder = self._folders / "workers"
        self._version_in_master = ""
        # A version never changes, so the answers to questions about one can be cached.
        self._cached_git = lru_cache(maxsize=8)(self._git)
        self.branch = f"experiments/{context.run_id}"
        self.worktree = self._folders / context.run_id
        # A source that is not the root of a repository gets a private one in the run's folder.
        self.is_private = not (settings.source / ".git").exists()
        self.home = context.run_folder / PRIVATE
        self._git_dir = self.home if self.is_private else settings.source / ".git"
        # No model may see these folders, because they hold the hidden files.
        self.measuring_folders = [self.worktree, self.workers_folder]
        self.measuring_folders += [self._folders / name for name in ("incumbent", "best", "probe")]
        remove(self._folders)
        self.workers_folder.mkdir(parents=True)
        # Links to data lead through this one. The sandbox shows a checkout at the source's path,
        # where a direct link would lead to itself.
        remove(self._scratch / "linked")
        (self._scratch / "linked").symlink_to(settings.source)
        if self.is_private:
            self._git("init", "--quiet", "--bare", "--template=", folder=None)
            self._git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")  # for `git log`
            (self.home / "info").mkdir(exist_ok=True)
            (self.home / "info/attributes").write_text("* -text -filter -ident\n")
        else:
            self.home = (settings.source / self._git("rev-parse", "--git-common-dir")).resolve()
        # Git keeps a worktree's index and HEAD in a folder that is named after the worktree.
        self._worktree_git_dir = self.home / "worktrees" / self.worktree.name
        self.user_repository = UserRepository(context, settings.source)
        # Git stores no files of a submodule or another nested repository. They are copied in.
        self.nested = list(self.user_repository.submodules)
        self._copied_in: Stamps = {}
        self._survey_source()
        # Untracked files enter no commit of the user's repository. They are copied in too.
        self._untracked_folder = self._folders / "untracked"
        self.measuring_folders.append(self._untracked_folder)
        self._untracked: set[str] = set()
        self._untracked = set(filter(self._stays_untracked, self._source_files))
        mirror(self._untracked, settings.source, self._untracked_folder)

    def _survey_source(self) -> None:
        """Find the nested repositories, and see whether ignore rules from above can be used."""
        self._load_index(None)
        names = names_in(self._git("ls-files", "-z", *UNTRACKED, folder=self._settings.source))
        ignored = self.user_repository.ignored_from_above(names)
        editable = {name for name in names if covers(self._settings.editable, name)}
        # Rules that ignore every editable file are about the source as a whole.
        self._obeys_rules_from_above = not editable or not editable <= ignored
        self._source_files = self._without_ignored(names)
        for name in self._source_files:
            if name.endswith("/") and name[:-1] not in self.nested:
                self.nested.append(name[:-1])

    def _stays_untracked(self, name: str) -> bool:
        """A file that experiments may edit has to be committed, but never with a key in it."""
        if self.is_private or name in self.user_repository.tracked:
            return False
        if self._is_left_out(name) or is_secret_name(name) or self._is_borrowed(name):
            return False
        file = self._settings.source / name
        if not covers(self._settings.editable, name) or not file.is_file():
            return os.path.lexists(file)
        return self._context.holds_key(file.read_bytes())

    def starting_point(self) -> str:
        """Commit the source as it is on disk, uncommitted edits included, on top of its HEAD."""
        head = None
        if not self.is_private:
            head = self._git("rev-list", "--ignore-missing", "-1", "HEAD")
        tree = self.source_tree(head)
        if head and not self.changed(head, tree):
            return head
        return self.commit(tree, head, "Start from the workspace as it was")

    def source_tree(self, base: str | None) -> str:
        """Store the source as a tree, without the harness's own output and its hidden files."""

        def is_skipped(name: str) -> bool:
            return self._is_left_out(name) or self._stays_untracked(name)

        return self._snapshot(self._settings.source, base, skip=is_skipped)

    def _is_left_out(self, name: str) -> bool:
        file, plan = self._settings.source / name, self._context.plan
        if name in self.user_repository.left_off_disk and not os.path.lexists(file):
            return True
        left_out = [plan.project.logs, plan.project.report("any").parent, *plan.workspace.hidden]
        if self._settings.results_file:
            left_out.append(self._settings.results_file)
        return any(file.is_relative_to(path) for path in left_out)

    def draft_tree(self, folder: Path, base: str) -> str:
        """Store what a model left in a copy. Ignored files stay behind, and are never measured."""

        def is_not_the_models(name: str) -> bool:
            if name.startswith(f"{DIFFS_FOLDER}/"):
                return True
            # A hidden file is missing from the copy, but the model did not delete it.
            return covers(self._settings.hidden, name) and not os.path.lexists(folder / name)

        return self._snapshot(folder, base, skip=is_not_the_models)

    def open(self, commit: str) -> None:
        """Make the branch and its worktree, after clearing whatever a killed attempt left."""
        self._forget_worktrees()
        (self.home / f"refs/heads/{self.branch}.lock").unlink(missing_ok=True)
        # Git refuses this if the user has the branch checked out, so their HEAD never moves.
        self._git("worktree", "add", "--no-checkout", "-B", self.branch, str(self.worktree), commit)

    def for_worker(self, number: int) -> "Repository":
        """Return the same versions with another index and other folders, for another thread."""
        twin = copy.copy(self)
        twin._folders = self._folders / f"copies-{number}"
        twin._measured = self.workers_folder / str(number)
        twin._version_in_master = ""
        twin._cached_git = lru_cache(maxsize=8)(twin._git)
        twin.worktree = twin._measured / f"{self.worktree.name}-worker-{number}"
        twin._worktree_git_dir = self._worktree_git_dir.with_name(twin.worktree.name)
        twin._folders.mkdir()
        self._git("worktree", "add", "--no-checkout", "--force", str(twin.worktree), self.branch)
        return twin

    def close(self) -> None:
        """Free the branch. This starts no process, so it works after a stop too."""
        self._forget_worktrees()
        remove(self._folders)

    def _forget_worktrees(self) -> None:
        own = self._worktree_git_dir
        for git_dir in [own, *own.parent.glob(f"{own.name}-worker-*")]:
            remove(git_dir)

    def check_out(self, version: str) -> Path:
        """Fill the worktree with exactly this version, and nothing that an earlier one left."""
        remove(self.worktree)
        self.worktree.mkdir()
        (self.worktree / ".git").write_bytes(b"gitdir: " + bytes(self._worktree_git_dir) + b"\n")
        (self._worktree_git_dir / "index").unlink(missing_ok=True)
        self._in_worktree("read-tree", "--reset", "-u", version)
        self._copy_untracked(self.worktree)
        self._make_runnable(self.worktree)
        self._copied_in = self._stamps_of_copied_in()
        return self.worktree

    def copy_to_measure(self, name: str, version: str) -> Path:
        folder = self._measured / name
        self._fill(folder, version, leave_out=[])
        self._make_runnable(folder)
        return folder

    def copy_for_model(self, name: str, version: str) -> Path:
        """Copy a version, without the files that no model may see."""
        folder = self._folders / name
        remove(folder)
        # Fill one master folder and copy that, because up to ten conversations get the same files.
        master = self._folders / "master"
        if self._version_in_master != version:
            left_out = []
            for file in self.files(version):
                if covers(self._settings.hidden, file) or is_secret_name(file):
                    left_out.append(file)
            self._fill(master, version, left_out)
            self._copy_nested(master, leave_out=self._settings.hidden)
            self._version_in_master = version
        copy_folder(master, folder)
        return folder

    def link_data(self, folder: Path) -> None:
        """Link the user's ignored data into a checkout."""
        for name in self._settings.links:
            link = folder / name
            # Refuse a path below another link, because clearing it would remove real data.
            if not link.parent.resolve().is_relative_to(folder):
                raise ToolError(f"{name} cannot be linked in: it lies below another link")
            remove(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self._scratch / "linked" / name)

    def strays(self, version: str) -> list[str]:
        """List the files in which the worktree differs from the version that was checked out."""
        edited = self._in_worktree("diff", "--name-only", "-z", "--no-renames", version, "--")
        added = self._in_worktree("ls-files", "-z", *UNTRACKED)
        names = names_in(edited) + self._without_ignored(names_in(added))
        own = [name for name in names if not self._is_borrowed(name)]
        return own + written(self._copied_in, self._stamps_of_copied_in())

    def tree_of(self, commit: str) -> str:
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def files(self, version: str) -> list[str]:
        """The files in a checkout of the version, but for nested repositories and linked data."""
        stored = names_in(self._cached_git("ls-tree", "-r", "-z", "--name-only", version))
        return stored + sorted(self._untracked.difference(stored))

    def text(self, version: str, name: str) -> str:
        """Return a file's text in that version, which is empty if the version lacks the file."""
        if name not in self.files(version):
            return ""
        return self._git("cat-file", "blob", f"{version}:{name}")

    def changed(self, old: str, new: str) -> dict[str, str]:
        """Map the name of each file that differs to its new mode."""
        # Git prints two fields for each file: ":<old mode> <new mode> ..." and the name.
        fields = names_in(self._cached_git("diff-tree", "-r", "-z", old, new))
        modes = {}
        for status, name in zip(fields[::2], fields[1::2], strict=True):
            modes[name] = status.split()[1]
        return modes

    def diff(self, old: str, new: str) -> str:
        patch = self._git("diff-tree", "-r", "--patch", "--binary", old, new)
        if not patch:
            return ""
        return patch + "\n"

    def replay(self, old: str, new: str, onto: str) -> str | None:
        """Return the tree `onto` with the change from `old` to `new`, or None at a conflict."""
        still_differ = self.changed(onto, new)
        names = [name for name in self.changed(old, new) if name in still_differ]
        self._load_index(onto)
        if names:
            patch = self._folders / "replay.patch"
            flags = ("-r", "--patch", "--binary", "--full-index", f"--output={patch}")
            paths = [f":(literal){name}" for name in names]
            self._git("diff-tree", *flags, old, new, "--", *paths)
            try:
                self._git("apply", "--cached", "--3way", "--whitespace=nowarn", str(patch))
            except ToolError:
                return None
        return self._git("write-tree")

    def commits_between(self, old: str, new: str) -> list[str]:
        """List the commits after `old` and up to `new`, the oldest first."""
        return self._git("rev-list", "--reverse", "--first-parent", f"{old}..{new}").split()

    def fetch(self, commit: str, run_folder: Path) -> bool:
        """Get a commit from another run's private repository, if need be. Is it here now?"""
        private = run_folder / PRIVATE
        if private.is_dir():
            with suppress(ToolError):
                flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
                self._git("fetch", *flags, str(private), commit)
        return bool(self._git("rev-list", "--ignore-missing", "-1", commit))

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """Make a commit without moving any branch. `point_at` does that."""
        parents = ["-p", parent] if parent else []
        text = self._context.redact(message)
        return self._git("commit-tree", "--no-gpg-sign", *parents, tree, stdin=text + "\n")

    def point_at(self, commit: str) -> None:
        self._git("update-ref", f"refs/heads/{self.branch}", commit)

    def _fill(self, folder: Path, version: str, leave_out: list[str]) -> None:
        """Write a version into a folder.

        The folder gets its own repository, so that no git command run in it reaches the user's.
        """
        remove(folder)
        folder.mkdir()
        self._load_index(version)
        self._git("checkout-index", "--all", folder=folder)
        self._copy_untracked(folder)
        for name in leave_out:
            remove(folder / name)
        for command in ("init --template=", "add --all", "commit --no-gpg-sign --allow-empty -m ."):
            self._git(*command.split(), folder=folder, git_dir=folder / ".git")

    def _make_runnable(self, folder: Path) -> None:
        """Add what commands need besides the version's own files."""
        self._copy_nested(folder, leave_out=())
        self.link_data(folder)

    def _copy_untracked(self, folder: Path) -> None:
        missing = [name for name in self._untracked if not os.path.lexists(folder / name)]
        mirror(missing, self._untracked_folder, folder)

    def _copy_nested(self, folder: Path, leave_out: tuple[str, ...]) -> None:
        """Copy each nested repository's files into a folder, as they are in the source."""
        source = self._settings.source

        def is_copied(_: str, entry: Entry) -> bool:
            name = os.path.relpath(entry.path, source)
            is_left_out = (
                name in self._settings.links or is_secret_name(name) or covers(leave_out, name)
            )
            return entry.name not in NOT_WALKED and not is_left_out

        for name in self.nested:
            if (source / name).is_dir() and not self._is_linked(name):
                remove(folder / name)
                copy_folder(source / name, folder / name, is_copied)

    def _stamps_of_copied_in(self) -> Stamps:
        """Look at the worktree's untracked files and nested repositories, which git does not."""
        stamps = {}
        for name in self._untracked:
            if stamp := stamp_at(self.worktree / name):
                stamps[name] = stamp
        for top in self.nested:
            if not self._is_linked(top):
                for name, stamp in scan(self.worktree / top, is_walked).items():
                    stamps[f"{top}/{name}"] = stamp
        return stamps

    def _snapshot(self, folder: Path, base: str | None, skip: Callable[[str], bool]) -> str:
        """Store a folder as a tree. A file that is skipped stays as it is in `base`."""
        self._load_index(base)
        found = names_in(self._git("ls-files", "-z", "--cached", *UNTRACKED, folder=folder))
        if self.user_repository.is_subfolder:
            stored = set(self.files(base)) if base else set()
            added = [name for name in found if name not in stored]
            found = [*stored, *self._without_ignored(added)]
        # An editable file that is named outright counts even if it is ignored.
        for name in self._settings.editable:
            if (folder / name).is_file():
                found.append(os.path.normpath(name))
        names = ""
        for name in found:
            if not (skip(name) or is_secret_name(name) or self._is_borrowed(name)):
                names += f"{name}\0"
        flags = ("--add", "--remove", "--replace", "-z", "--stdin")
        self._git("update-index", *flags, folder=folder, stdin=names)
        return self._git("write-tree")

    def _load_index(self, version: str | None) -> None:
        (self._folders / "index").unlink(missing_ok=True)
        self._git("read-tree", version or "--empty")

    def _without_ignored(self, untracked: list[str]) -> list[str]:
        if not self._obeys_rules_from_above:
            return untracked
        ignored = self.user_repository.ignored_from_above(untracked)
        return [name for name in untracked if name not in ignored]

    def _is_borrowed(self, name: str) -> bool:
        """Does this file come from the source folder, and not from a version?"""
        if name in self._untracked or self._is_linked(name):
            return True
        return any(Path(name).is_relative_to(top) for top in self.nested)

    def _is_linked(self, name: str) -> bool:
        return any(Path(name).is_relative_to(link) for link in self._settings.links)

    def _in_worktree(self, *words: str) -> str:
        return self._git(*words, folder=self.worktree, git_dir=self._worktree_git_dir)

    def _git(
        self,
        *words: str,
        folder: Path | None = Path(),
        git_dir: Path | None = None,
        stdin: str | None = None,
    ) -> str:
        """Run git in `folder`, by default the scratch folder. None means no work tree at all."""
        return run_git(
            self._context,
            *words,
            git_dir=git_dir or self._git_dir,
            index=(git_dir or self._folders) / "index",
            cwd=self._folders / (folder or ""),
            has_work_tree=folder is not None,
            stdin=stdin,
        )


def covers(globs: tuple[str, ...], name: str) -> bool:
    """Does a glob match this name? A name also matches itself, even with a wildcard in it."""
    return name in globs or matches(name, globs)
