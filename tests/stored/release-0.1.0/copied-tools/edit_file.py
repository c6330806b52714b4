import os
import re

from harness import changes
from harness.context import Context
from harness.errors import ToolError

NAME = "edit_file"
DESCRIPTION = "Replace one piece of a text file. `old` must occur exactly once."
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "old": {"type": "string", "minLength": 1},
        "new": {"type": "string"},
    },
    "required": ["path", "old", "new"],
}


def execute(context: Context, path: str, old: str, new: str) -> str:
    context.write(path, _edited(context.read(path), old, new))
    return f"Edited {context.name(path)}."


def preview(context: Context, path: str, old: str, new: str) -> str:
    text = context.read(path)
    return changes.describe(context.name(path), text.encode(), _edited(text, old, new).encode())


def _edited(text: str, old: str, new: str) -> str:
    """Either line ending matches the other, and every line keeps the ending that it had."""
    old_lines, new_lines = re.split(r"\r?\n", old), re.split(r"\r?\n", new)
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old_lines)))
    found = pattern.search(text)
    if not found:
        raise ToolError("`old` does not occur in the file; read it again and copy the text exactly")
    if pattern.search(text, found.start() + 1):
        raise ToolError("`old` occurs more than once; include more of the text around it")

    endings = re.findall(r"\r?\n", found[0])
    nearby = re.findall(r"\r?\n", text[found.end() :] or text)
    usual = (endings or nearby or ["\n"])[0]
    # Lines are added or removed after those that both texts open with.
    same = min(len(os.path.commonprefix([old_lines, new_lines])), len(endings), len(new_lines) - 1)
    added = len(new_lines) - len(old_lines)
    endings[same : same + max(0, -added)] = [usual] * max(0, added)
    replacement = "".join(line + end for line, end in zip(new_lines, [*endings, ""], strict=True))
    return text[: found.start()] + replacement + text[found.end() :]
