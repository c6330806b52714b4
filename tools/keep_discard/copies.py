"""Give each conversation its own copy of the files, and say what must be guarded in it."""

from dataclasses import replace
from pathlib import Path

from harness import logger
from harness.runs.context import Context
from harness.workspace import Workspace

from .hidden import hidden_names
from .linked import standing_for
from .repository import PRIVATE, Repository, covers
from .settings import ModelSpec, Settings


def workspace_for(
    context: Context,
    settings: Settings,
    repository: Repository,
    name: str,
    version: str,
    model: ModelSpec,
) -> Workspace:
    """Copy `version` to a folder called `name`, with the paths that gate and sandbox must guard."""
    folder = repository.copy_for_model(name, version)
    workspace = context.workspace_at(folder, settings.editable)
    if context.runs_own_tools(model):
        # Add no guarded files and no links, because an agent CLI is kept out of a folder that has
        # any. What it changes is checked in the diff instead.
        return workspace
    root = workspace.root
    repository.link_data(root)
    workspace = standing_for(context, workspace, settings.source, settings.links)

    # A file that is named without a wildcard is guarded even if it does not exist yet.
    files = set(repository.files(version))
    for glob in settings.protected + settings.hidden:
        if "*" not in glob and "?" not in glob:
            files.add(glob)
    files.update(hidden_names(settings, settings.source))  # Ignored and linked ones count too.

    protected: list[Path] = []
    # Hide a whole folder as one path, since each path is a mount in the sandbox.
    hidden_folders = []
    for glob in settings.hidden:
        if glob.endswith("/**") and (settings.source / glob.removesuffix("/**")).is_dir():
            hidden_folders.append(glob.removesuffix("/**"))
    hidden = [top / folder for top in (root, settings.source) for folder in hidden_folders]
    for file in sorted(files):
        if covers(settings.hidden, file):
            if not file.startswith(tuple(f"{folder}/" for folder in hidden_folders)):
                hidden += [root / file, settings.source / file]
        elif covers(settings.protected, file) and covers(settings.editable, file):
            protected.append(root / file)
    if settings.hidden:
        # Hide every other place that would give the hidden files away, in case a grant shows it.
        hidden += [
            repository.home,
            settings.output_dir,
            *repository.measuring_folders,
            context.run_folder / logger.FILE_NAME,
            *context.run_folder.parent.glob(f"*/{PRIVATE}"),
        ]
        if repository.user_repository.top:
            hidden.append(repository.user_repository.top / ".git")
    # A folder that holds the copy itself has to stay visible.
    hidden = sorted({path for path in hidden if not root.is_relative_to(path)}, reverse=True)
    return replace(
        workspace,
        forbidden=settings.protected,
        protected=(*workspace.protected, *protected),
        hidden=(*workspace.hidden, *hidden),
    )
