"""Write a whole text file. The person who approves the call sees it as a diff."""

from collections import defaultdict, deque

from harness import BoundToFail, Context, ToolError

NAME = "write_file"
DESCRIPTION = "Write a text file, replacing it if it exists."
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
ONLY_THROUGH_CONTEXT = True
MAX_FILE_BYTES = 50_000_000  # as much as `context.read` takes
BYTE_ORDER_MARK = "\ufeff"


def execute(context: Context, path: str, content: str) -> str:
    text = _in_the_files_style(_old_text(context, path), content)
    effect = context.effect_of(path, text)
    context.write(path, text)
    wrote = f"Wrote {len(content)} characters to {context.name(path)}."
    if text != content:
        wrote += " It keeps its line endings and any byte order mark."
    return wrote + effect


def preview(context: Context, path: str, content: str) -> str:
    diff = context.diff(path, _in_the_files_style(_old_text(context, path), content))
    if not diff:
        return f"{context.name(path)}: no line changes"
    return diff


def _old_text(context: Context, path: str) -> str:
    """The text that would be replaced, if any. Raises BoundToFail if it must not be."""
    file, name = context.resolve(path), context.name(path)
    if not file.is_file():
        return ""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise BoundToFail(f"{name} is too large to replace; the limit is {MAX_FILE_BYTES:,} bytes")
    try:
        text = context.read(path)
    except (ToolError, OSError):  # What is no text has no style to keep.
        text = ""
    if context.has_changed_unseen(path):
        raise BoundToFail(
            f"{name} has changed since you last saw it, so it was not written; read it again with"
            " read_file, and keep what is new in it"
        )
    return text


def _in_the_files_style(old: str, new: str) -> str:
    """Give back what read_file does not show: a byte order mark, and each line's ending."""
    mark = BYTE_ORDER_MARK if old.startswith(BYTE_ORDER_MARK) else ""
    old, new = old.removeprefix(mark), new.removeprefix(mark)
    if "\r\n" not in old or "\r\n" in new:
        return mark + new
    endings: dict[str, deque[str]] = defaultdict(deque)
    for line in old.split("\n")[:-1]:
        endings[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
    usual = "\r\n" if 2 * old.count("\r\n") >= old.count("\n") else "\n"
    *lines, last = new.split("\n")
    ended = [line + (endings[line].popleft() if endings[line] else usual) for line in lines]
    return mark + "".join(ended) + last
