"""An example tool. To add your own, copy this file and list its NAME in harness.yaml."""

from pathlib import Path

from harness import ToolError

NAME = "word_count"
DESCRIPTION = "Count the lines and the space-separated words of a text file."
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}},
    "required": ["path"],
}
READ_ONLY = True


def execute(path: str) -> dict[str, int]:
    # The gate keeps an argument named `path` inside the workspace, and makes it absolute.
    file = Path(path)
    if not file.is_file():
        raise ToolError(f"{file.name} is not a file")  # the model reads this
    text = file.read_text(encoding="utf-8", errors="replace")
    return {"lines": len(text.splitlines()), "words": len(text.split())}
