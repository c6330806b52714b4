"""Users' copies of the first release's `write_file` and `edit_file` import these two functions."""

from pathlib import Path

from harness.files.record import diff_of


def contents(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def describe(name: str, old: bytes | None, new: bytes) -> str:
    return diff_of(name, old or b"", new)
