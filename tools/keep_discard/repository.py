"""Versions of the files, kept in git. A version is the id of a tree or of a commit.

This uses git's low-level commands and an index of its own, so that the user's files, index and
HEAD stay as they are.
"""

import os
import shlex
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from harness.errors import ToolError
from harness.files.tree import mirror, remove
from harness.runs.context import Context
from harness.workspace import is_secret_name

from .git import EXCLUDES, UserRepository, make_repository, names_in, run_git
from .settings import Settings, covers, lies_in

PRIVATE = "scratch/repository.git"  # in a run's folder
UNTRACKED = ("--others", "--exclude-standard", *EXCLUDES)


class Repository:
    def __init__(self, context: Context, settings: Settings) -> None:
        self._context = context
        self._settings = settings
        self.branch = f"experiments/{context.run_id}"
        self.scratch = context.run_folder / "scratch/folders"
        self.unseen = self.scratch / "unseen"  # No model may see it, since it holds hidden files.
        remove(self.scratch)
        self.unseen.mkdir(parents=True)
        # Links to data lead through this one. The sandbox shows a checkout at the source's path,
        # where a direct link would lead to itself.
        self.source_link = self.scratch.with_name("linked")
        remove(self.source_link)
        self.source_link.symlink_to(settings.source)
        # A version never changes, so the answers to questions about one can be cached.
        self._cached_git = lru_cache(maxsize=32)(self.git)
        # A source that is not the root of a repository gets a private one in the run's folder.
        self._is_private = not (settings.source / ".git").exists()
        if self._is_private:
            self.home = self._git_dir = context.run_folder / PRIVATE
            make_repository(context, self.home)
            self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")  # for `git log`
        else:
            self._git_dir = settings.source / ".git"
            self.home = (settings.source / self.git("rev-parse", "--git-common-dir")).resolve()
        self.users = UserRepository(context, settings.source)

        self._load_index(None)
        names = names_in(self.git("ls-files", "-z", *UNTRACKED, folder=settings.source))
        editable = [name for name in names if covers(settings.editable, name)]
        self.users.drop_rules_that_ignore_all(editable)
        names = self.users.without_ignored(names)
        # Git stores no files of a submodule or another nested repository. They are copied in.
        repositories = [name.removesuffix("/") for name in names if name.endswith("/")]
        self.nested = list(dict.fromkeys(self.users.submodules + repositories))
        # Untracked files enter no commit of the user's repository. They are copied in too.
        self.untracked: set[str] = set()
        self.untracked = set(filter(self._stays_untracked, names))
        mirror(self.untracked, settings.source, self.unseen / "untracked")

    # The branch

    def open(self, commit: str, was_left_there: bool) -> None:
        """Make the branch, after clearing whatever a killed attempt left."""
        self._forget_worktrees()
        (self.home / f"refs/heads/{self.branch}.lock").unlink(missing_ok=True)
        self._tip = commit
        if was_left_there:
            self.point_at(commit)
        # Git refuses this if the user has the branch checked out, so their HEAD never moves.
        self.git("branch", "--force", self.branch, commit)

    def point_at(self, commit: str) -> None:
        """Move the branch, unless the user has: a keep that they took off must stay off."""
        try:
            self.git("update-ref", f"refs/heads/{self.branch}", commit, self._tip)
        except ToolError as error:
            raise ToolError(
                f"the branch {self.branch} is not as this run left it; to go on from it, start a"
                f" run with `--from {self._context.run_id}` ({error})"
            ) from None
        self._tip = commit

    def delete_branch(self) -> None:
        self.git("update-ref", "-d", f"refs/heads/{self.branch}")

    def command_to_take(self, base: str) -> str:
        """The command that brings the branch's changes since `base` into the source."""
        source, top = self._settings.source, self.users.top or self._settings.source
        if not self._is_private and not self.git("rev-list", "--ignore-missing", base, "^HEAD"):
            return shlex.join(["git", "-C", str(source), "merge", "--no-edit", self.branch])
        # The base holds uncommitted work, which a merge would refuse to overwrite.
        diff = ["git", f"--git-dir={self.home}", "diff-tree", "-p", "--binary", base, self.branch]
        apply = ["git", "-C", str(top), "apply"]
        if top != source:
            apply.append(f"--directory={source.relative_to(top)}")
        return f"{shlex.join(diff)} | {shlex.join(apply)}"

    def close(self) -> None:
        """Free the branch. This starts no process, so it works after a stop too."""
        self._forget_worktrees()
        remove(self.scratch)

    def _forget_worktrees(self) -> None:
        for git_dir in list(self.home.glob(f"worktrees/{self._context.run_id}*")):
            remove(git_dir)

    # From a folder to a version, and back

    def starting_point(self) -> str:
        """Commit the source as it is on disk, uncommitted edits included, on top of its HEAD."""
        head = None
        if not self._is_private:
            head = self.git("rev-list", "--ignore-missing", "-1", "HEAD")
        tree = self.source_tree(head)
        if head and not self.changed(head, tree):
            return head
        return self.commit(tree, head, "Start from the workspace as it was")

    def source_tree(self, base: str | None) -> str:
        """Store the source as a tree, without the harness's own output and its hidden files."""

        def is_skipped(name: str) -> bool:
            return self._is_left_out(name) or self._stays_untracked(name)

        return self.snapshot(self._settings.source, base, skip=is_skipped)

    def snapshot(self, folder: Path, base: str | None, skip: Callable[[str], bool]) -> str:
        """Store a folder as a tree. A file that is skipped stays as it is in `base`."""
        self._load_index(base)
        found = names_in(self.git("ls-files", "-z", "--cached"))
        added = names_in(self.git("ls-files", "-z", *UNTRACKED, folder=folder))
        found += self.users.without_ignored(added)
        # An editable file that is named outright counts even if it is ignored.
        for name in self._settings.editable:
            if (folder / name).is_file():
                found.append(os.path.normpath(name))
        names = ""
        for name in found:
            if not (skip(name) or is_secret_name(name) or self.is_borrowed(name)):
                names += f"{name}\0"
        flags = ("--add", "--remove", "--replace", "-z", "--stdin")
        self.git("update-index", *flags, folder=folder, stdin=names)
        return self.git("write-tree")

    def export(self, version: str, folder: Path) -> None:
        """Fill a folder with this version's files, and nothing that was there before."""
        remove(folder)
        folder.mkdir(parents=True)
        self._load_index(version)
        self.git("checkout-index", "--all", folder=folder)
        self.copy_untracked(folder)

    def copy_untracked(self, folder: Path) -> None:
        missing = [name for name in self.untracked if not os.path.lexists(folder / name)]
        mirror(missing, self.unseen / "untracked", folder)

    def is_borrowed(self, name: str) -> bool:
        """Does this file come from the source folder, and not from a version?"""
        return name in self.untracked or lies_in(name, [*self._settings.links, *self.nested])

    def _stays_untracked(self, name: str) -> bool:
        """A file that experiments may edit has to be committed, but never with a key in it."""
        if self._is_private or name in self.users.tracked:
            return False
        if self._is_left_out(name) or is_secret_name(name) or self.is_borrowed(name):
            return False
        file = self._settings.source / name
        if not covers(self._settings.editable, name) or not file.is_file():
            return os.path.lexists(file)
        return self._context.holds_key(file.read_bytes())

    def _is_left_out(self, name: str) -> bool:
        file, plan = self._settings.source / name, self._context.plan
        if name in self.users.left_off_disk and not os.path.lexists(file):
            return True
        left_out = [plan.project.logs, plan.project.report("any").parent, *plan.workspace.hidden]
        if self._settings.results_file:
            left_out.append(self._settings.results_file)
        return lies_in(file, left_out)

    # Versions

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def files(self, version: str) -> list[str]:
        """The files in a checkout of the version, but for nested repositories and linked data."""
        stored = names_in(self._cached_git("ls-tree", "-r", "-z", "--name-only", version))
        return stored + sorted(self.untracked.difference(stored))

    def text(self, version: str, name: str) -> str:
        """Return a file's text in that version, which is empty if the version lacks the file."""
        if name not in self.files(version):
            return ""
        return self.git("cat-file", "blob", f"{version}:{name}")

    def changed(self, old: str, new: str) -> dict[str, str]:
        """Map the name of each file that differs to its new mode."""
        # Git prints two fields for each file: ":<old mode> <new mode> ..." and the name.
        fields = names_in(self._cached_git("diff-tree", "-r", "-z", old, new))
        modes = {}
        for status, name in zip(fields[::2], fields[1::2], strict=True):
            modes[name] = status.split()[1]
        return modes

    def diff(self, old: str, new: str) -> str:
        patch = self.git("diff-tree", "-r", "--patch", "--binary", old, new)
        return f"{patch}\n" if patch else ""

    def replay(self, old: str, new: str, onto: str) -> str | None:
        """Return the tree `onto` with the change from `old` to `new`, or None at a conflict."""
        still_differ = self.changed(onto, new)
        names = [name for name in self.changed(old, new) if name in still_differ]
        self._load_index(onto)
        if names:
            patch = self._index.with_suffix(".patch")
            flags = ("-r", "--patch", "--binary", "--full-index", f"--output={patch}")
            paths = [f":(literal){name}" for name in names]
            self.git("diff-tree", *flags, old, new, "--", *paths)
            try:
                self.git("apply", "--cached", "--3way", "--whitespace=nowarn", str(patch))
            except ToolError:
                return None
        return self.git("write-tree")

    def commits_between(self, old: str, new: str) -> list[str]:
        """List the commits after `old` and up to `new`, the oldest first."""
        return self.git("rev-list", "--reverse", "--first-parent", f"{old}..{new}").split()

    def tip_of(self, run_folder: Path) -> str:
        """The commit on another run's branch today. It is empty if the user deleted the branch."""
        branch = f"refs/heads/experiments/{run_folder.name}"
        private = run_folder / PRIVATE
        if not private.is_dir():
            return self.git("rev-list", "--ignore-missing", "-1", branch)
        tip = run_git(self._context, private, None, "rev-list", "--ignore-missing", "-1", branch)
        if tip:
            flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self.git("fetch", *flags, str(private), tip)
        return tip

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """Make a commit without moving any branch. `point_at` does that."""
        parents = ["-p", parent] if parent else []
        text = self._context.redact(message)
        return self.git("commit-tree", "--no-gpg-sign", *parents, tree, stdin=text + "\n")

    def git(self, *words: str, folder: Path | None = None, stdin: str | None = None) -> str:
        """Run git on our own index, with `folder` or else a scratch folder as its work tree."""
        work_tree = folder or self.unseen
        return run_git(
            self._context, self._git_dir, work_tree, *words, index=self._index, stdin=stdin
        )

    @property
    def _index(self) -> Path:
        """Each thread has its own, so that workers need not wait for each other."""
        return self.unseen / f"index-{threading.get_ident()}"

    def _load_index(self, version: str | None) -> None:
        self._index.unlink(missing_ok=True)
        self.git("read-tree", version or "--empty")
