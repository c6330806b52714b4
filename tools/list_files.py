"""List the files that the model may see, in a folder and below it."""

from harness.context import Context

NAME = "list_files"
DESCRIPTION = "List the files in a folder and below it."
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string", "default": "."}}}
READ_ONLY = True
MAX_FILES = 400
MAX_FOLDERS_SUGGESTED = 100


def execute(context: Context, path: str) -> str:
    names: list[str] = []
    for file in context.files(path):
        if len(names) == MAX_FILES:
            names.append(_cut_notice(context, path))
            break
        names.append(file.relative_to(context.workspace).as_posix())
    if not names:
        return "(no files)"
    return "\n".join(names)


def _cut_notice(context: Context, path: str) -> str:
    """Name the subfolders that are not hidden, so that the model can ask for a shorter list."""
    folders = sorted(f"{child.name}/" for child in context.resolve(path).glob("[!.]*/"))
    suggested = " ".join(folders[:MAX_FOLDERS_SUGGESTED])
    return f"[cut after {MAX_FILES} files; list a folder: {suggested}]"
