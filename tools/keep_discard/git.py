"""Start git in such a way that no hook runs, and none of the user's settings gets in the way."""

import os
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
