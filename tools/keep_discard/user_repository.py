"""What the user's own repository says about the source folder. Nothing here writes to it."""

from functools import partial
from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context

from .git import names_in, run_git


class UserRepository:
    """What the user's own repository says about the source folder. Nothing here writes to it."""

    def __init__(self, context: Context, source: Path) -> None:
        self._source = source
        tops = [folder for folder in (source, *source.parents) if (folder / ".git").exists()]
        self.top = tops[0] if tops else None  # the root of the repository that holds the source
        self._has_rules_above = False
        self.submodules: list[str] = []
        self.tracked: set[str] = set()
        self.left_off_disk: set[str] = set()  # by a sparse checkout
        if self.top is None:
            return
        try:
            git_dir = run_git(
                context, self.top / ".git", self.top, "rev-parse", "--absolute-git-dir"
            )
        except ToolError:  # That `.git` is no repository.
            return
        self._git = partial(run_git, context, Path(git_dir), self.top)
        if self.top == source:
            self._read_index()
        else:
            self._has_rules_above = True

    def without_ignored(self, names: list[str]) -> list[str]:
        """Leave out the names that the repository around a subfolder ignores."""
        if not self.top or not self._has_rules_above or not names:
            return names
        prefix = f"./{self._source.relative_to(self.top)}/"
        question = "".join(f"{prefix}{name}\0" for name in names)
        try:
            ignored = set(names_in(self._git("check-ignore", "-z", "--stdin", stdin=question)))
        except ToolError:  # Git also exits with 1 to say that none is ignored.
            return names
        return [name for name in names if prefix + name not in ignored]

    def drop_rules_that_ignore_all(self, editable: list[str]) -> None:
        """Rules that ignore every editable file are about the source as a whole."""
        if editable and not self.without_ignored(editable):
            self._has_rules_above = False

    def _read_index(self) -> None:
        # Each entry is "<tag> <mode> <object> <stage>\t<name>".
        for entry in names_in(self._git("ls-files", "-z", "-t", "--stage")):
            fields, _, name = entry.partition("\t")
            tag, mode, *_ = fields.split()
            self.tracked.add(name)
            if tag == "S":
                self.left_off_disk.add(name)
            if mode == "160000":
                self.submodules.append(name)
