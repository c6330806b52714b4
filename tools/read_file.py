"""Read a text file one page at a time. A page that is cut short says how to get the next."""

from harness import Context, ToolError

NAME = "read_file"
DESCRIPTION = "Read a text file. A long file comes in pages."
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "description": "First line, from 1"},
        "limit": {"type": "integer", "minimum": 1},
        "column": {"type": "integer"},
        "line_numbers": {"type": "boolean"},
    },
    "required": ["path"],
}
READ_ONLY = True
PAGE_CHARS = 16_000
BYTE_ORDER_MARK = "\ufeff"


def execute(
    context: Context,
    path: str,
    offset: int = 1,
    limit: int = 2_000,
    column: int = 1,
    line_numbers: bool = False,
) -> str:
    # Redact API keys before cutting the text into pages, or a key cut in half would escape.
    text = context.redact(context.read(path))
    context.mark_as_seen(path)
    lines = text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n").split("\n")
    line_count = len(lines)
    if lines[-1] == "":  # A final newline ends the last line, and does not start another.
        line_count -= 1

    # Lines and columns count from 1. A model that asks for 0 means the start too.
    lines_skipped = max(int(offset), 1) - 1
    chars_skipped = max(int(column), 1) - 1
    if lines_skipped > 0 and lines_skipped >= line_count:
        raise ToolError(f"{context.name(path)} has only {line_count} lines")
    remaining_lines = lines[lines_skipped:]
    if line_numbers:
        numbered = enumerate(lines[lines_skipped:line_count], lines_skipped + 1)
        remaining_lines = [f"{number}\t{line}" for number, line in numbered]
    remaining_text = "\n".join(remaining_lines)[chars_skipped:]
    if not remaining_text:
        return "(the file is empty)"

    page = "\n".join(remaining_lines[: int(limit)])[chars_skipped:]
    if len(page) > PAGE_CHARS:
        page = page[:PAGE_CHARS]
        if "\n" not in page:
            position = f"offset={lines_skipped + 1}, column={chars_skipped + PAGE_CHARS + 1}"
            return f"{page}\n[cut inside a long line; go on with {position}]"
        page = page[: page.rindex("\n")]  # End the page with a whole line.

    if remaining_text in (page, page + "\n"):
        return remaining_text
    last_line = lines_skipped + page.count("\n") + 1
    return (
        f"{page}\n[cut after line {last_line} of {line_count}; go on with offset={last_line + 1}]"
    )
