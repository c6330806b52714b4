from harness.context import Context
from harness.errors import ToolError

NAME = "read_file"
DESCRIPTION = "Read a text file. A long file comes in pages."
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "minimum": 0, "description": "First line, from 1"},
        "limit": {"type": "integer", "minimum": 1, "description": "Most lines"},
        "column": {"type": "integer", "minimum": 0, "description": "Where in the first line"},
    },
    "required": ["path"],
}
READ_ONLY = True
PAGE_CHARS = 16_000


def execute(
    context: Context, path: str, offset: int = 1, limit: int = 2_000, column: int = 1
) -> str:
    # Keys go before the text is cut into pages, which could otherwise split one.
    text = context.redact(context.read(path))
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    first, skipped = max(int(offset), 1) - 1, max(int(column), 1) - 1
    total = len(lines) - (lines[-1] == "")
    if first >= max(total, 1):
        raise ToolError(f"{context.name(path)} has only {total} lines")
    rest = "\n".join(lines[first:])[skipped:]
    page = "\n".join(lines[first : first + int(limit)])[skipped:]
    if len(page) > PAGE_CHARS and "\n" not in page[:PAGE_CHARS]:
        where = f"offset={first + 1}, column={skipped + PAGE_CHARS + 1}"
        return f"{page[:PAGE_CHARS]}\n[cut inside a long line; go on with {where}]"
    if len(page) > PAGE_CHARS:
        page = page[:PAGE_CHARS].rpartition("\n")[0]
    if rest in (page, page + "\n"):
        return rest or "(the file is empty)"
    last = first + page.count("\n") + 1
    return f"{page}\n[cut after line {last} of {total}; go on with offset={last + 1}]"
