"""Notes that outlast a run. The model may propose one, but only a person can add it."""

import re
from collections.abc import Callable
from pathlib import Path

from harness.text import one_line

MAX_NOTE_CHARS = 500
_PROPOSAL = re.compile(r"^[ \t]*(?:[-*] )?\**MEMORY\**:\**[ \t]*(\S.*)$", re.MULTILINE)


def _list_items(file: Path) -> list[str]:
    return re.findall(r"^- (.+)$", file.read_text(encoding="utf-8"), re.MULTILINE)


def recall(
    file: Path, max_entries: int, read: Callable[[Path], list[str]] = _list_items
) -> list[str]:
    """Return the newest notes, which are the last items of the file, for the system prompt."""
    if not file.is_file() or not max_entries:
        return []
    return read(file)[-max_entries:]


def proposed_in(answer: str) -> list[str]:
    """Find the `MEMORY:` lines of a final answer. No file or web page is searched for them."""
    notes = [one_line(note, MAX_NOTE_CHARS) for note in _PROPOSAL.findall(answer)]
    return list(dict.fromkeys(notes))


def remember(file: Path, note: str) -> None:
    """Append a note. Callers ask a person first, and not `--yes`: a note steers every run."""
    file.parent.mkdir(parents=True, exist_ok=True)
    ends_mid_line = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as memory:
        if ends_mid_line:
            memory.write("\n")
        memory.write(f"- {note}\n")
