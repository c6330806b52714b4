"""Search the workspace for a plain text, and show each line that holds it."""

from harness.context import Context
from harness.errors import ToolError

NAME = "search_files"
DESCRIPTION = "Find the lines that hold a text, in any letter case, in a file or below a folder."
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "minLength": 1},
        "path": {"type": "string", "default": "."},
    },
    "required": ["query"],
}
READ_ONLY = True
MAX_MATCHES = 80
# A long line is shown only this far to each side of where the match starts.
CHARS_BEFORE = 80
CHARS_AFTER = 120
NO_MATCHES = "(no matches) No line holds exactly that text. Try one word, or read the file."


def execute(context: Context, query: str, path: str) -> str:
    matches: list[str] = []
    for file in context.files(path):
        try:
            text = context.redact(context.read(file))
        except (ToolError, OSError):  # Skip a file that is binary, huge or unreadable.
            continue
        for number, line in enumerate(text.split("\n"), 1):
            position = line.lower().find(query.lower())
            if position == -1:
                continue
            if len(matches) == MAX_MATCHES:
                matches.append(f"[cut after {MAX_MATCHES} matches; narrow it down]")
                return "\n".join(matches)
            excerpt = line[max(0, position - CHARS_BEFORE) : position + CHARS_AFTER].strip()
            matches.append(f"{context.name(file)}:{number}: {excerpt}")
    if not matches:
        return NO_MATCHES
    return "\n".join(matches)
