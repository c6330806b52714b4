"""List the files that the model may see, in a folder and below it."""

from datetime import datetime
from pathlib import Path

from harness import Context

NAME = "list_files"
DESCRIPTION = "List the files in a folder and below it."
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "default": "."},
        "details": {"type": "boolean", "description": "Sizes, times"},
    },
}
READ_ONLY = True
MAX_FILES = 400
MAX_FILES_WITH_DETAILS = 250  # More would not fit into one result.
MAX_FOLDERS_SUGGESTED = 100


def execute(context: Context, path: str, details: bool = False) -> str:
    names: list[str] = []
    limit = MAX_FILES_WITH_DETAILS if details else MAX_FILES
    for file in context.files(path):
        if len(names) == limit:
            names.append(_cut_notice(context, path, limit))
            break
        name = file.relative_to(context.workspace).as_posix()
        names.append(f"{name}  {_size_and_time(file)}" if details else name)
    if not names:
        return "(no files)"
    return "\n".join(names)


def _size_and_time(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:
        return "(a link to nothing)"
    return f"{status.st_size} bytes  {datetime.fromtimestamp(status.st_mtime):%Y-%m-%d %H:%M}"


def _cut_notice(context: Context, path: str, limit: int) -> str:
    """Name the subfolders that are not hidden, so that the model can ask for a shorter list."""
    folders = sorted(f"{child.name}/" for child in context.resolve(path).glob("[!.]*/"))
    suggested = " ".join(folders[:MAX_FOLDERS_SUGGESTED])
    return f"[cut after {limit} files; list a folder: {suggested}]"
