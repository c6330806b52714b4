"""Replace one piece of a text file, and leave every other byte as it is."""

import difflib
import heapq
import json
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from harness import BoundToFail, Context, ToolError

NAME = "edit_file"
DESCRIPTION = "Replace one piece of a text file. `old` must occur exactly once."
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "old": {"type": "string", "minLength": 1},
        "new": {"type": "string"},
        "replace_all": {"type": "boolean"},
    },
    "required": ["path", "old", "new"],
}
ONLY_THROUGH_CONTEXT = True
SHORT_FILE_CHARS = 600  # a file this short is shown whole when an edit fails
MAX_LINES_COMPARED = 20_000
LINE_ENDING = re.compile(r"\r?\n")


class NotFound(ToolError):
    """`old` is not in the file."""


def execute(context: Context, path: str, old: str, new: str, replace_all: bool = False) -> str:
    text, places = _find(context, path, old, replace_all)
    edited = _replaced(text, places, old, new)
    if edited == text:  # Told "Edited", a model takes its work for done.
        return f"Nothing changed in {context.name(path)}, because `new` is the same as `old`."
    effect = context.effect_of(path, edited)
    context.write(path, edited)
    if replace_all:
        return f"Edited {context.name(path)}; replacements: {len(places)}.{effect}"
    return f"Edited {context.name(path)}.{effect}"


def preview(context: Context, path: str, old: str, new: str, replace_all: bool = False) -> str:
    try:
        text, places = _find(context, path, old, replace_all)
    except ToolError as error:
        if not context.may_read(path):  # Even the error would tell the model about the file.
            raise
        raise BoundToFail(str(error)) from None
    return context.diff(path, _replaced(text, places, old, new))


def _find(context: Context, path: str, old: str, replace_all: bool) -> tuple[str, list[range]]:
    """The file's text, and the places in it to replace."""
    text = context.read(path)
    try:
        return text, _places(text, old, replace_all)
    except NotFound as error:
        if not context.may_read(path):
            raise
        # Redact keys before lines are cut short, or a key cut in half would escape.
        raise ToolError(f"{error} {_what_is_there(context.redact(text), old)}") from None


def _places(text: str, old: str, replace_all: bool) -> list[range]:
    """Where `old` stands in the text. Either line ending matches the other.

    This uses `str.find`, which takes linear time. A regular expression can take quadratic time.
    """
    plain, old = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if replace_all:
        starts = list(_starts(plain, old, step=len(old)))
    else:  # Two places that overlap are no less ambiguous.
        starts = list(islice(_starts(plain, old, step=1), 5))
    if not starts:
        raise NotFound("`old` does not occur in the file, so nothing changed.")
    if len(starts) > 1 and not replace_all:
        lines = ", ".join(str(plain.count("\n", 0, start) + 1) for start in starts)
        raise ToolError(
            f"`old` occurs more than once, first at lines {lines}; make it a whole line or"
            " more, so that it fits only one place"
        )
    # Each carriage return that was taken out before a place moves that place by one.
    removed = [at - count for count, at in enumerate(_starts(text, "\r\n", 2))]
    places = []
    for start in starts:
        end = start + len(old)
        places.append(range(start + bisect_left(removed, start), end + bisect_left(removed, end)))
    return places


def _starts(text: str, part: str, step: int) -> Iterator[int]:
    start = text.find(part)
    while start != -1:
        yield start
        start = text.find(part, start + step)


def _replaced(text: str, places: list[range], old: str, new: str) -> str:
    first_ending = LINE_ENDING.search(text)
    last_break = text.rfind("\n")
    pieces = []
    done = 0
    for place in places:
        nearby = first_ending
        if place.stop <= last_break and "\n" in new:
            nearby = LINE_ENDING.search(text, place.stop)
        found = text[place.start : place.stop]
        pieces += [text[done : place.start], _with_endings(found, old, new, nearby)]
        done = place.stop
    return "".join(pieces) + text[done:]


def _with_endings(found: str, old: str, new: str, nearby: re.Match[str] | None) -> str:
    """The new text, in which every line keeps the ending that it had."""
    old_lines, new_lines = LINE_ENDING.split(old), LINE_ENDING.split(new)
    endings = LINE_ENDING.findall(found)
    usual = (endings or [nearby[0] if nearby else "\n"])[0]
    # Lines are added or removed after those that both texts open with.
    same = min(len(os.path.commonprefix([old_lines, new_lines])), len(endings), len(new_lines) - 1)
    added = len(new_lines) - len(old_lines)
    if added >= 0:
        endings[same:same] = [usual] * added
    else:
        del endings[same : same - added]
    return "".join(line + end for line, end in zip(new_lines, [*endings, ""], strict=True))


def _what_is_there(text: str, old: str) -> str:
    """Show the real text, since a model that is not shown it repeats the same edit."""
    lines = [line[:200] for line in text.splitlines()[:MAX_LINES_COMPARED]]
    wanted = [line[:200] for line in old.splitlines()]
    longest = max(wanted, key=len)
    # A full comparison is slow, so only the lines with the most letters in common get one.
    letters = Counter(longest)
    likely = heapq.nsmallest(50, sorted(set(lines)), key=partial(_letters_apart, letters))
    close = difflib.get_close_matches(longest, likely, n=1, cutoff=0.5)
    if close:
        first = max(0, lines.index(close[0]) - wanted.index(longest))
        closest = "\n".join(lines[first : first + min(len(wanted), 20)])
        quoted = json.dumps(closest, ensure_ascii=False)
        return f'The closest text is at line {first + 1}. To replace it, use "old": {quoted}'
    if len(text) <= SHORT_FILE_CHARS:
        return f"Copy `old` exactly from its text:\n{text}"
    return "No line is like it; read the file and copy `old` exactly."


def _letters_apart(letters: Counter[str], line: str) -> int:
    return len(line) - 2 * (letters & Counter(line)).total()
