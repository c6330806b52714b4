"""Copy kept files back to the user's folder, except those that someone changed meanwhile."""

import shutil
from pathlib import Path

from harness.context import Context
from harness.errors import ToolError

from .repository import Repository


def copy_back(context: Context, source: Path, repository: Repository, commits: list[str]) -> None:
    """`commits` runs from the starting point to the last keep. Doing it twice does no harm."""
    now = repository.source_tree(commits[-1])
    differing = [set(repository.changed(commit, now)) for commit in commits]
    ours = {name for commit in commits for name in repository.changed(commits[0], commit)}
    edited = set.intersection(*differing)  # like no version that this run has known
    kept, place = repository.check_out(commits[-1]), context.run.workspace_at(source)
    for name in sorted(ours & differing[-1]):
        try:
            if name in edited or place.resolve(source / name, write=True) != source / name:
                raise ToolError("it was changed meanwhile")
            _replace(context, source / name, name, kept / name)
        except (ToolError, OSError) as problem:
            context.run.warn(f"{name} was not copied back: {problem}; see {repository.branch}")


def _replace(context: Context, file: Path, name: str, kept: Path) -> None:
    """By way of `changes`, so that the report shows it and `undo` takes it back."""
    if kept.is_file():
        context.run.changes.write(file, name, kept.read_bytes())
        if (kept.stat().st_mode ^ file.stat().st_mode) & 0o100:
            shutil.copymode(kept, file)
        return
    context.run.changes.write(file, name, None)
