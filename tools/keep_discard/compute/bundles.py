"""Pack checkouts as git bundles, for a machine that shares no disk with this one.

The commits are made afresh in a repository of their own. So the user's history, which may hold
anything, never travels.
"""

import tempfile
from functools import partial
from pathlib import Path

from harness.errors import InputError
from harness.workspace import is_secret_name

from ..git import make_repository, names_in, run_git
from ..study import Study


class Bundles:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._home = Path(tempfile.mkdtemp(dir=study.repository.unseen))
        make_repository(study.context, self._home)
        self._git = partial(run_git, study.context, self._home)

    def names(self, folder: Path) -> list[str]:
        """List the files that travel: all but linked data and `.env` files."""
        self._git(folder, "read-tree", "--empty")
        names = []
        for name in names_in(self._git(folder, "ls-files", "-z", "--others")):
            is_repository = name.endswith("/")
            if not (is_repository or name in self._study.settings.links or is_secret_name(name)):
                names.append(name)
        return names

    def pack(self, folder: Path, names: list[str], known: str | None) -> tuple[str, bytes]:
        """Return a commit of these files, and a bundle for a machine that has the commit `known`.

        Raises InputError if a file holds one of the user's keys.
        """
        for name in names:
            file = folder / name
            if not file.is_symlink() and self._study.context.holds_key(file.read_bytes()):
                raise InputError(f"{name} holds one of your keys, so it is not sent to a worker")
        self._git(folder, "read-tree", "--empty")
        listing = "".join(f"{name}\0" for name in names)
        self._git(folder, "update-index", "--add", "-z", "--stdin", stdin=listing)

        tree = self._git(folder, "write-tree")
        parents = ["-p", known] if known else []
        commit = self._git(folder, "commit-tree", "--no-gpg-sign", *parents, "-m", "A job", tree)
        self._git(folder, "update-ref", "refs/heads/job", commit)
        bundle = self._home / "job.bundle"
        self._git(folder, "bundle", "create", str(bundle), f"{known}..job" if known else "job")
        return commit, bundle.read_bytes()
