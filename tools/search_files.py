"""Search the workspace for a text or a regular expression, and show each line that holds it."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from harness import Context, ToolError

NAME = "search_files"
DESCRIPTION = "Find the lines that hold a text, in any letter case, in a file or below a folder."
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "minLength": 1},
        "path": {"type": "string", "default": "."},
        "regex": {"type": "boolean"},
        "glob": {"type": "string"},
        "context": {"type": "integer", "minimum": 0, "description": "Lines around"},
    },
    "required": ["query"],
}
READ_ONLY = True
MAX_MATCHES = 80
MAX_CONTEXT_LINES = 20
MAX_FILE_BYTES = 50_000_000
MAX_SKIPPED_NAMED = 5
SECONDS_FOR_A_SEARCH = 5  # A regular expression can take for ever on one line.
# A long line is shown only this far to each side of where the match starts.
CHARS_BEFORE = 80
CHARS_AFTER = 120
NO_MATCHES = "(no matches) No line holds exactly that text. Try one word, or read the file."
NO_REGEX_MATCHES = "(no matches) An expression minds letter case, unless it starts with (?i)."
NO_FILES = "(no matches) No file there fits the glob."
Finder = Callable[[str, int], int]  # where the next match in a text starts, or -1


def execute(
    context: Context, query: str, path: str, regex: bool = False, glob: str = "", context_: int = 0
) -> str:
    find = _finder(query, regex)
    around = min(int(context_), MAX_CONTEXT_LINES)
    shown: list[str] = []
    skipped: list[str] = []
    room = MAX_MATCHES
    nothing_found = NO_FILES if glob else NO_MATCHES
    for file in context.files(path, glob):
        name = str(file).removeprefix(f"{context.workspace}/")
        nothing_found = NO_REGEX_MATCHES if regex else NO_MATCHES
        try:
            # Redact keys first, or a search could find one out letter by letter.
            text = context.redact(_text_of(file))
        except ToolError as reason:
            skipped.append(f"{name} ({reason})")
            continue
        found = list(islice(_matching_lines(text, find), room + 1))
        if found[:room]:
            shown += _excerpts(name, text.split("\n"), dict(found[:room]), around)
        if len(found) > room:
            shown.append(f"[cut after {MAX_MATCHES} matches; narrow it down]")
            break
        room -= len(found)
    return "\n".join((shown or [nothing_found]) + _skipped_notice(skipped))


def _finder(query: str, is_regex: bool) -> Finder:
    import regex  # Unlike `re`, it can time out, and lets other threads run meanwhile.

    try:
        if is_regex:
            pattern = regex.compile(query, regex.MULTILINE)
        else:
            pattern = regex.compile(regex.escape(query), regex.IGNORECASE)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ToolError(f"not a regular expression: {error}; for plain text, omit regex") from None

    def find(text: str, start: int) -> int:
        try:
            found = pattern.search(text, start, timeout=SECONDS_FOR_A_SEARCH, concurrent=True)
        except TimeoutError:
            raise ToolError("the expression takes too long to match; use a simpler one") from None
        return found.start() if found else -1

    return find


def _text_of(file: Path) -> str:
    """A stray byte in another encoding does not keep the rest of a file from being searched."""
    try:
        if not os.path.isfile(file):
            raise ToolError("not an ordinary file")
        if os.path.getsize(file) > MAX_FILE_BYTES:
            raise ToolError(f"over {MAX_FILE_BYTES // 10**6} MB")
        data = file.read_bytes()
    except OSError as error:
        raise ToolError(str(error.strerror)) from None
    if b"\0" in data:
        raise ToolError("binary, or UTF-16")
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _matching_lines(text: str, find: Finder) -> Iterator[tuple[int, int]]:
    """Yield the index of each line with a match, and the column at which the match starts."""
    index = start = 0
    while start < len(text) and (position := find(text, start)) != -1:
        index += text.count("\n", start, position)
        yield index, position - (text.rfind("\n", 0, position) + 1)
        start = text.find("\n", position) + 1 or len(text)
        index += 1


def _excerpts(name: str, lines: list[str], columns: dict[int, int], around: int) -> list[str]:
    """Lines as grep shows them: a colon marks a match, and a dash a line that is only near one."""
    count = len(lines) - 1 if lines[-1] == "" else len(lines)
    wanted: set[int] = set()
    for index in columns:
        wanted.update(range(max(0, index - around), min(count, index + around + 1)))
    shown = []
    for index in sorted(wanted):
        column = columns.get(index, 0)
        excerpt = lines[index][max(0, column - CHARS_BEFORE) : column + CHARS_AFTER]
        # With its neighbours, a line is likely to be copied into an edit, so it keeps its indent.
        excerpt = excerpt.rstrip() if around else excerpt.strip()
        mark = ":" if index in columns else "-"
        shown.append(f"{name}{mark}{index + 1}{mark} {excerpt}")
    return shown


def _skipped_notice(skipped: list[str]) -> list[str]:
    if not skipped:
        return []
    # Most are pictures and the like. Name first those that may well hold text.
    skipped = sorted(skipped, key=lambda entry: "(binary" in entry)
    named = ", ".join(skipped[:MAX_SKIPPED_NAMED])
    if len(skipped) > MAX_SKIPPED_NAMED:
        named += f" and {len(skipped) - MAX_SKIPPED_NAMED} more"
    return [f"[skipped: {named}]"]
