"""One worker's folders: the checkouts in which commands run, and a copy for each conversation.

A folder is only ever filled from a version, so nothing that an earlier experiment left is in it.
"""

import os
from dataclasses import replace
from pathlib import Path

from harness import logger
from harness.errors import ToolError
from harness.files import tree
from harness.workspace import NOT_WALKED, Workspace, is_secret_name, is_walked

from .git import names_in, run_git
from .hidden import hidden_names
from .repository import PRIVATE, UNTRACKED
from .settings import ModelSpec, covers, lies_in
from .study import Study


def standing_in(study: Study, copy: Workspace) -> Workspace:
    """Let a copy take the source's place. Its commands may read the data that is linked into it."""
    borrowed = [study.repository.source_link / name for name in study.settings.links]
    return replace(copy, original=study.settings.source, borrowed=tuple(borrowed))


class Snapshot:
    """A copy of a folder, to which that can be put back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copy = folder.with_name(f"{folder.name}.clean")
        self._stamps = tree.scan(folder)
        tree.remove(self._copy)
        self._copy.mkdir()
        tree.mirror(self._stamps, folder, self._copy)

    def restore(self) -> None:
        tree.mirror(tree.touched(self._stamps, tree.scan(self._folder)), self._copy, self._folder)
        self._stamps = tree.scan(self._folder)


class Folders:
    def __init__(self, study: Study, worker: int) -> None:
        repository = study.repository
        self._study = study
        self._copies = repository.scratch / f"copies-{worker}"
        self._worktree = repository.unseen / str(worker) / f"{study.context.run_id}-worker-{worker}"
        # Git keeps a worktree's index and HEAD in a folder that is named after the worktree.
        self._git_dir = repository.home / "worktrees" / self._worktree.name
        self._version_in_master = ""
        self._copied_in: tree.Stamps = {}
        flags = ("--no-checkout", "--force")
        repository.git("worktree", "add", *flags, str(self._worktree), repository.branch)

    # For commands

    def check_out(self, version: str) -> Path:
        """Fill the worktree with exactly this version."""
        tree.remove(self._worktree)
        self._worktree.mkdir()
        (self._worktree / ".git").write_bytes(b"gitdir: " + bytes(self._git_dir) + b"\n")
        (self._git_dir / "index").unlink(missing_ok=True)
        self._git("read-tree", "--reset", "-u", version)
        self._study.repository.copy_untracked(self._worktree)
        self._copy_nested(self._worktree)
        self._link_data(self._worktree)
        self._copied_in = self._stamps_of_copied_in()
        return self._worktree

    def spare(self, name: str, version: str) -> Path:
        """Fill another folder, in which a version can be measured beside the worktree's."""
        folder = self._worktree.with_name(name)
        self._fill(folder, version, leave_out=[])
        self._copy_nested(folder)
        self._link_data(folder)
        return folder

    def strays(self, version: str) -> list[str]:
        """List the files in which the worktree differs from the version that was checked out."""
        repository = self._study.repository
        edited = self._git("diff", "--name-only", "-z", "--no-renames", version, "--")
        added = self._git("ls-files", "-z", *UNTRACKED)
        names = edited + repository.users.without_ignored(added)
        own = [name for name in names if not repository.is_borrowed(name)]
        return own + tree.written(self._copied_in, self._stamps_of_copied_in())

    def _stamps_of_copied_in(self) -> tree.Stamps:
        """Look at the worktree's untracked files and nested repositories, which git does not."""
        found = tree.scan(self._worktree, is_walked)
        names = filter(self._study.repository.is_borrowed, found)
        # A file that a snapshot has put back has another inode, and is no stray.
        return {name: found[name]._replace(inode=0) for name in names}

    def _git(self, *words: str) -> list[str]:
        return names_in(run_git(self._study.context, self._git_dir, self._worktree, *words))

    # For models

    def workspace_for(self, name: str, version: str, model: ModelSpec) -> Workspace:
        """Copy a version for a conversation, with the paths that gate and sandbox must guard."""
        context, settings = self._study.context, self._study.settings
        workspace = context.workspace_at(self._copy(name, version), settings.editable)
        if context.runs_own_tools(model):
            # Add no guarded files and no links, because an agent CLI is kept out of a folder that
            # has any. What it changes is checked in the diff instead.
            return workspace
        root = workspace.root
        self._link_data(root)

        # A file that is named without a wildcard is guarded even if it does not exist yet.
        files = set(self._study.repository.files(version))
        for glob in settings.protected + settings.hidden:
            if "*" not in glob and "?" not in glob:
                files.add(glob)
        protected = []
        for file in sorted(files):
            is_protected = covers(settings.protected, file) and covers(settings.editable, file)
            if is_protected and not covers(settings.hidden, file):
                protected.append(root / file)
        return replace(
            standing_in(self._study, workspace),
            forbidden=settings.protected,
            protected=(*workspace.protected, *protected),
            hidden=(*workspace.hidden, *self._hidden_paths(root, files)),
        )

    def _hidden_paths(self, root: Path, files: set[str]) -> list[Path]:
        """List the hidden files, and each place that would give them away if a grant showed it."""
        context, settings, repository = (
            self._study.context,
            self._study.settings,
            self._study.repository,
        )
        if not settings.hidden:
            return []
        # Hide a whole folder as one path, since each path is a mount in the sandbox.
        folders = [glob.removesuffix("/**") for glob in settings.hidden if glob.endswith("/**")]
        names = [folder for folder in folders if (settings.source / folder).is_dir()]
        for file in sorted(files.union(hidden_names(settings, settings.source))):
            if covers(settings.hidden, file) and not lies_in(file, folders):
                names.append(file)
        paths = {top / name for top in (root, settings.source) for name in names}
        paths |= {repository.home, repository.unseen, settings.output_dir}
        paths.add(context.run_folder / logger.FILE_NAME)
        paths.update(context.run_folder.parent.glob(f"*/{PRIVATE}"))
        if repository.users.top:
            paths.add(repository.users.top / ".git")
        # A folder that holds the copy itself has to stay visible.
        return sorted((path for path in paths if not root.is_relative_to(path)), reverse=True)

    def _copy(self, name: str, version: str) -> Path:
        """Copy a version, without the files that no model may see."""
        hidden = self._study.settings.hidden
        # Fill one master folder and copy that, because up to ten conversations get the same files.
        master = self._copies / "master"
        if self._version_in_master != version:
            files = self._study.repository.files(version)
            left_out = [file for file in files if covers(hidden, file) or is_secret_name(file)]
            self._fill(master, version, left_out)
            self._copy_nested(master, leave_out=hidden)
            self._version_in_master = version
        tree.remove(self._copies / name)
        tree.copy(master, self._copies / name)
        return self._copies / name

    # For both

    def _fill(self, folder: Path, version: str, leave_out: list[str]) -> None:
        """The folder gets its own repository, so that no git command in it reaches the user's."""
        self._study.repository.export(version, folder)
        for name in leave_out:
            tree.remove(folder / name)
        for command in ("init --template=", "add --all", "commit --no-gpg-sign --allow-empty -m ."):
            run_git(self._study.context, folder / ".git", folder, *command.split())

    def _nested(self) -> list[str]:
        links = self._study.settings.links
        return [top for top in self._study.repository.nested if not lies_in(top, links)]

    def _copy_nested(self, folder: Path, leave_out: tuple[str, ...] = ()) -> None:
        """Copy each nested repository's files into a folder, as they are in the source."""
        source, links = self._study.settings.source, self._study.settings.links

        def is_copied(_: str, entry: tree.Entry) -> bool:
            name = os.path.relpath(entry.path, source)
            is_left_out = name in links or is_secret_name(name) or covers(leave_out, name)
            return entry.name not in NOT_WALKED and not is_left_out

        for top in self._nested():
            if (source / top).is_dir():
                tree.remove(folder / top)
                tree.copy(source / top, folder / top, is_copied)

    def _link_data(self, folder: Path) -> None:
        """Link the user's ignored data into a folder."""
        for name in self._study.settings.links:
            link = folder / name
            # Refuse a path below another link, because clearing it would remove real data.
            if not link.parent.resolve().is_relative_to(folder):
                raise ToolError(f"{name} cannot be linked in: it lies below another link")
            tree.remove(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self._study.repository.source_link / name)
