"""Copy kept files back to the user's folder, except those that someone changed meanwhile."""

import os
import shutil
from pathlib import Path

from harness.errors import ToolError
from harness.runs.context import Context
from harness.workspace import walk

from .study import Study

LEFT_NOTE = "not_copied_back"


def copy_back(study: Study, commits: list[str]) -> None:
    """Bring the source up to the last keep. Doing this twice does no harm.

    `commits` runs from the starting point to the last keep.
    """
    context, repository = study.context, study.repository
    first, last = commits[0], commits[-1]
    on_disk = repository.source_tree(last)
    out_of_date = set(repository.changed(last, on_disk))

    # A file that is like no version that this run has known was edited by someone else.
    edited_by_others = set(out_of_date)
    changed_by_keeps: set[str] = set()
    for commit in commits:
        edited_by_others.intersection_update(repository.changed(commit, on_disk))
        changed_by_keeps.update(repository.changed(first, commit))

    wanted = changed_by_keeps & out_of_date
    left = dict.fromkeys(sorted(wanted & edited_by_others), "it was changed meanwhile")
    names = sorted(wanted - edited_by_others)
    try:
        _copy_whole(study, last, names)
    except (ToolError, OSError) as problem:
        left |= dict.fromkeys(names, str(problem))
    for name, why in left.items():
        context.warn(f"{name} was not copied back: {why}; see {repository.branch}")
    if left or not_copied_back(context):
        context.log(LEFT_NOTE, names=list(left))


def not_copied_back(context: Context) -> list[str]:
    """The kept files that the latest `copy_back` had to leave out."""
    notes = context.logged(LEFT_NOTE)
    return notes[-1]["names"] if notes else []


def _copy_whole(study: Study, commit: str, names: list[str]) -> None:
    """Copy all of these or none. It goes through the context, so that `undo` takes it back."""
    source = study.settings.source
    workspace = study.context.workspace_at(source)
    folders = []
    for name in names:
        if workspace.resolve(source / name, write=True) != source / name:
            raise ToolError(f"{name} has become a link")
        # A folder that gives way to a file has to go, and git names only the files in it.
        for inner, entry in walk(source / name):
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{name}/{inner}")
    kept = study.repository.unseen / "kept"
    study.repository.export(commit, kept)
    for name in names:
        _keep_permissions(source / name, kept / name)
    study.context.copy_in(workspace, names + folders, kept)


def _keep_permissions(old: Path, new: Path) -> None:
    """Git stores only whether a file is executable, so a private file must not take its mode."""
    if old.is_file() and new.is_file() and os.access(old, os.X_OK) == os.access(new, os.X_OK):
        shutil.copymode(old, new)
