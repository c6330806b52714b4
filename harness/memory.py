"""Notes that outlast a run. The model may propose one; only a person can add it."""

import re
from pathlib import Path

from harness.util.inputs import read_text
from harness.util.markdown import items
from harness.util.text import one_line

MAX_FILE_BYTES = 10_000_000
MAX_ENTRY_CHARS = 500
_PROPOSAL = re.compile(r"^[ \t]*(?:[-*] )?\**MEMORY\**:\**[ \t]*(\S.*)$", re.MULTILINE)


def recall(file: Path, max_entries: int) -> list[str]:
    """The newest entries, which are the last list items or lines of the file."""
    if not file.exists() or not max_entries:
        return []
    return [item.text for item in items(read_text(file, MAX_FILE_BYTES))][-max_entries:]


def proposed_in(answer: str) -> list[str]:
    """Only the final answer is read, so a file or web page cannot plant a memory directly."""
    return list(
        dict.fromkeys(one_line(note, MAX_ENTRY_CHARS) for note in _PROPOSAL.findall(answer))
    )


def remember(file: Path, note: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    ends_mid_line = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as memory:
        memory.write("\n" * ends_mid_line + f"- {note}\n")
