"""Copy kept files back to the user's folder, except those that someone changed meanwhile."""

import stat
from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context
from harness.workspace import Workspace

from .repository import Repository

LEFT_NOTE = "not_copied_back"


def copy_back(context: Context, source: Path, repository: Repository, commits: list[str]) -> None:
    """Bring `source` up to the last keep. Doing this twice does no harm.

    `commits` runs from the starting point to the last keep.
    """
    first, last = commits[0], commits[-1]
    on_disk = repository.source_tree(last)
    out_of_date = set(repository.changed(last, on_disk))

    # A file that is like no version that this run has known was edited by someone else.
    edited_by_others = set(out_of_date)
    changed_by_keeps: set[str] = set()
    for commit in commits:
        edited_by_others.intersection_update(repository.changed(commit, on_disk))
        changed_by_keeps.update(repository.changed(first, commit))

    checkout = repository.check_out(last)
    workspace = context.workspace_at(source)
    left = []
    # Deletions come first, since a new folder may need the name of a file.
    for name in sorted(changed_by_keeps & out_of_date, key=lambda n: ((checkout / n).is_file(), n)):
        file = source / name
        try:
            # A path that resolves to somewhere else has become a link.
            if name in edited_by_others or workspace.resolve(file, write=True) != file:
                raise ToolError("it was changed meanwhile")
            _copy_file(context, workspace, name, checkout / name)
        except (ToolError, OSError) as problem:
            context.warn(f"{name} was not copied back: {problem}; see {repository.branch}")
            left.append(name)
    if left or not_copied_back(context):
        context.log(LEFT_NOTE, names=left)


def not_copied_back(context: Context) -> list[str]:
    """The kept files that the latest `copy_back` had to leave out."""
    notes = context.logged(LEFT_NOTE)
    return notes[-1]["names"] if notes else []


def _copy_file(context: Context, workspace: Workspace, name: str, kept: Path) -> None:
    """Write through the context, so that the report shows the change and `undo` takes it back."""
    if not kept.is_file():  # The experiment deleted it.
        context.write_in(workspace, name, None)
        return
    file = workspace.root / name
    was_executable = file.exists() and _is_executable(file)
    mode = None if _is_executable(kept) == was_executable else kept.stat().st_mode
    context.write_in(workspace, name, kept.read_bytes(), mode)


def _is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)
