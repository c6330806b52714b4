"""Replace one piece of a text file, and leave every other byte as it is."""

import difflib
import json
import os
import re
from itertools import islice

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
SHORT_FILE_CHARS = 600  # a file this short is shown whole when an edit fails
MAX_LINES_COMPARED = 20_000
LINE_ENDING = re.compile(r"\r?\n")


class NotFound(ToolError):
    """`old` is not in the file."""


def execute(context: Context, path: str, old: str, new: str) -> str:
    text = context.read(path)
    try:
        context.write(path, replace_once(text, old, new))
    except NotFound as error:
        if not context.may_read(path):
            raise
        # Redact keys before lines are cut short, or a key cut in half would escape.
        raise ToolError(f"{error} {_what_is_there(context.redact(text), old)}") from None
    return f"Edited {context.name(path)}."


def preview(context: Context, path: str, old: str, new: str) -> str:
    return context.diff(path, replace_once(context.read(path), old, new))


def replace_once(text: str, old: str, new: str) -> str:
    """Either line ending matches the other, and every line keeps the ending that it had."""
    old_lines, new_lines = LINE_ENDING.split(old), LINE_ENDING.split(new)
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old_lines)))
    found = pattern.search(text)
    if not found:
        raise NotFound("`old` does not occur in the file, so nothing changed.")
    if pattern.search(text, found.start() + 1):
        raise ToolError(_found_too_often(text, pattern))

    endings = LINE_ENDING.findall(found[0])
    nearby = LINE_ENDING.findall(text[found.end() :] or text)
    usual = (endings or nearby or ["\n"])[0]
    # Lines are added or removed after those that both texts open with.
    same = min(len(os.path.commonprefix([old_lines, new_lines])), len(endings), len(new_lines) - 1)
    added = len(new_lines) - len(old_lines)
    if added >= 0:
        endings[same:same] = [usual] * added
    else:
        del endings[same : same - added]
    replacement = "".join(line + end for line, end in zip(new_lines, [*endings, ""], strict=True))
    return text[: found.start()] + replacement + text[found.end() :]


def _what_is_there(text: str, old: str) -> str:
    """Show the real text, since a model that is not shown it repeats the same edit."""
    lines = [line[:200] for line in text.splitlines()[:MAX_LINES_COMPARED]]
    wanted = [line[:200] for line in old.splitlines()]
    longest = max(wanted, key=len)
    close = difflib.get_close_matches(longest, set(lines), n=1, cutoff=0.5)
    if close:
        first = max(0, lines.index(close[0]) - wanted.index(longest))
        closest = "\n".join(lines[first : first + min(len(wanted), 20)])
        quoted = json.dumps(closest, ensure_ascii=False)
        return f'The closest text is at line {first + 1}. To replace it, use "old": {quoted}'
    if len(text) <= SHORT_FILE_CHARS:
        return f"Copy `old` exactly from its text:\n{text}"
    return "No line is like it; read the file and copy `old` exactly."


def _found_too_often(text: str, pattern: re.Pattern[str]) -> str:
    starts = [match.start() for match in islice(pattern.finditer(text), 5)]
    lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts)
    return f"`old` occurs more than once, first at lines {lines}; include more of the text near it"
