from harness import changes
from harness.context import Context

NAME = "write_file"
DESCRIPTION = "Write a text file, replacing it if it exists."
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}


def execute(context: Context, path: str, content: str) -> str:
    context.write(path, content)
    return f"Wrote {len(content)} characters to {context.name(path)}."


def preview(context: Context, path: str, content: str) -> str:
    old = changes.contents(context.resolve(path))
    name = context.name(path)
    return changes.describe(name, old, content.encode()) or f"{name}: no line changes"
