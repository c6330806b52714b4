"""Start git in such a way that no hook runs, and none of the user's settings gets in the way."""

import os
from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context

MAX_OUTPUT_CHARS = 50_000_000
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
    *words: str,
    git_dir: Path,
    index: Path,
    cwd: Path,
    has_work_tree: bool = True,
    stdin: str | None = None,
) -> str:
    """Return what git prints. Raises ToolError if it fails.

    Every path is given outright, so that no inherited GIT_DIR or GIT_INDEX_FILE redirects it.
    """
    argv = ["git"]
    for option in OPTIONS:
        argv += ["-c", option]
    argv.append(f"--git-dir={git_dir}")
    if has_work_tree:
        argv.append(f"--work-tree={cwd}")
    finished = context.execute(
        [*argv, *words],
        cwd,
        env={**IDENTITY, "GIT_INDEX_FILE": str(index)},
        stdin=stdin,
        stderr_apart=True,
        max_chars=MAX_OUTPUT_CHARS,
    )
    if finished.code:
        raise ToolError(f"git {words[0]} failed: {finished.errors.strip()}")
    return finished.output.removesuffix("\n")


def names_in(listing: str) -> list[str]:
    """Split what a command with `-z` has printed."""
    return listing.split("\0")[:-1]
