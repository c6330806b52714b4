"""What the user's own repository says about the source folder. Nothing here writes to it."""

from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context

from .git import names_in, run_git


class UserRepository:
    def __init__(self, context: Context, source: Path) -> None:
        self._context = context
        self._source = source
        tops = [folder for folder in (source, *source.parents) if (folder / ".git").exists()]
        self.top = tops[0] if tops else None  # the root of the repository that holds the source
        self._index = source  # This stands in until git has said where the index is.
        self.is_subfolder = self.top not in (None, source)
        self.submodules: list[str] = []
        self.tracked: set[str] = set()
        self.left_off_disk: set[str] = set()  # by a sparse checkout
        if self.top is None:
            return
        try:
            self._index = Path(self._git("rev-parse", "--absolute-git-dir")) / "index"
        except ToolError:
            self.is_subfolder = False  # That `.git` is no repository.
            return
        if not self.is_subfolder:
            self._read_index()

    def ignored_from_above(self, names: list[str]) -> set[str]:
        """Pick the names that the repository around a subfolder ignores."""
        if not self.is_subfolder or not names:
            return set()
        assert self.top
        prefix = f"./{self._source.relative_to(self.top)}/"
        question = "".join(f"{prefix}{name}\0" for name in names)
        try:
            answer = self._git("check-ignore", "-z", "--stdin", stdin=question)
        except ToolError:  # Git also exits with 1 to say that none is ignored.
            return set()
        return {name.removeprefix(prefix) for name in names_in(answer)}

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

    def _git(self, *words: str, stdin: str | None = None) -> str:
        assert self.top
        git_dir = self.top / ".git"
        return run_git(
            self._context, *words, git_dir=git_dir, index=self._index, cwd=self.top, stdin=stdin
        )
