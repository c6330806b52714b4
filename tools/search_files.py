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
NO_MATCHES = "(no matches) No line holds exactly that text. Try one word, or read the file."


def execute(context: Context, query: str, path: str) -> str:
    found: list[str] = []
    for file in context.files(path):
        try:
            text = context.redact(context.read(file))
        except (ToolError, OSError):  # binary, huge or unreadable
            continue
        for number, line in enumerate(text.split("\n"), 1):
            if (at := line.lower().find(query.lower())) >= 0:
                if len(found) == MAX_MATCHES:
                    return "\n".join([*found, f"[cut after {MAX_MATCHES} matches; narrow it down]"])
                around = line[max(0, at - 80) : at + 120].strip()
                found.append(f"{context.name(file)}:{number}: {around}")
    return "\n".join(found) or NO_MATCHES
