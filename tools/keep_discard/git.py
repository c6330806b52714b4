"""Start git in such a way that no hook runs, and none of the user's settings gets in the way."""

import os
from functools import partial
from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context
from harness.workspace import NOT_WALKED

MAX_OUTPUT_CHARS = 50_000_000
EXCLUDES = [f"--exclude={name}" for name in sorted(NOT_WALKED)]
OPTIONS = (
    # A hook could refuse or alter a commit, or run code that a model wrote.
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    # Each checkout is whole, whatever part of the repository the user has on disk.
    "core.sparseCheckout=false",
    "index.sparse=false",
    "submodule.recurse=false",
    "core.quotePath=false",
    "core.splitIndex=false",
    "maintenance.auto=false",
)
IDENTITY = {
    "GIT_AUTHOR_NAME": "agent-harness",
    "GIT_AUTHOR_EMAIL": "agent-harness@localhost",
    "GIT_COMMITTER_NAME": "agent-harness",
    "GIT_COMMITTER_EMAIL": "agent-harness@localhost",
}


def run_git(
    context: Context,
    git_dir: Path,
    work_tree: Path | None,
    *words: str,
    index: Path | None = None,
    stdin: str | None = None,
) -> str:
    """Return what git prints. Raises ToolError if it fails.

    Every path is given outright, so that no inherited GIT_DIR or GIT_INDEX_FILE redirects it.
    """
    argv = ["git"]
    for option in OPTIONS:
        argv += ["-c", option]
    argv.append(f"--git-dir={git_dir}")
    if work_tree:
        argv.append(f"--work-tree={work_tree}")
    finished = context.execute(
        [*argv, *words],
        work_tree or git_dir,
        env={**IDENTITY, "GIT_INDEX_FILE": str(index or git_dir / "index")},
        stdin=stdin,
        stderr_apart=True,
        max_chars=MAX_OUTPUT_CHARS,
    )
    if finished.code:
        raise ToolError(f"git {words[0]} failed: {finished.errors.strip()}")
    return finished.output.removesuffix("\n")


def make_repository(context: Context, git_dir: Path) -> None:
    """Make a bare repository that stores each file's bytes as they are."""
    (git_dir / "info").mkdir(parents=True, exist_ok=True)
    (git_dir / "info/attributes").write_text("* -text -filter -ident\n")
    run_git(context, git_dir, None, "init", "--quiet", "--bare", "--template=")


def names_in(listing: str) -> list[str]:
    """Split what a command with `-z` has printed."""
    return listing.split("\0")[:-1]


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
