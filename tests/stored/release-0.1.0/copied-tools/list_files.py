from itertools import islice

from harness.context import Context

NAME = "list_files"
DESCRIPTION = "List the files in a folder and below it."
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string", "default": "."}}}
READ_ONLY = True
MAX_FILES = 400


def execute(context: Context, path: str) -> str:
    files = islice(context.files(path), MAX_FILES + 1)
    names = [file.relative_to(context.workspace).as_posix() for file in files]
    if len(names) > MAX_FILES:
        folders = sorted(f"{child.name}/" for child in context.resolve(path).glob("[!.]*/"))
        names[-1] = f"[cut after {MAX_FILES} files; list a folder: {' '.join(folders[:100])}]"
    return "\n".join(names) or "(no files)"
