"""Writes that can be undone: the old bytes are saved and the change announced before it is made."""

from __future__ import annotations

import hashlib
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import ToolError
from harness.system.workspace import write_atomically
from harness.util.text import clip, diff

if TYPE_CHECKING:
    from harness.services import Run

MAX_DIFF_CHARS = 8_000
MAX_DIFFED_BYTES = 300_000  # comparing takes quadratic time


def write(run: Run, file: Path, name: str, data: bytes) -> None:
    if file.exists() and not file.is_file():
        raise ToolError(f"{name} is not a file")
    old = contents(file)
    if old == data:
        return
    # What happens in the run's own scratch folder is no change to the user's files.
    if not file.is_relative_to(run.folder):
        if old is not None:
            saved = _saved(run.folder, str(fingerprint(old)))
            saved.parent.mkdir(mode=0o700, exist_ok=True)  # the file may hold a key
            write_atomically(saved, zlib.compress(old))
        run.journal.write(
            "file_change",
            path=file,
            name=name,
            before=fingerprint(old),
            after=fingerprint(data),
            diff=clip(run.secrets.clean(describe(name, old, data)), MAX_DIFF_CHARS),
        )
    try:
        write_atomically(file, data)
    except OSError as error:
        run.journal.write("file_change_failed", path=file, name=name)
        raise ToolError(f"{name} was not written: {error.strerror}") from None


def describe(name: str, old: bytes | None, new: bytes) -> str:
    before, after = as_text(old or b""), as_text(new)
    if before is None or after is None or len(old or b"") > MAX_DIFFED_BYTES:
        return f"{name}: {len(old or b'')} bytes become {len(new)} bytes"
    return diff(name, before, after)


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def contents(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def fingerprint(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def saved_bytes(run_folder: Path, fingerprint: str) -> bytes:
    return zlib.decompress(_saved(run_folder, fingerprint).read_bytes())


def _saved(run_folder: Path, fingerprint: str) -> Path:
    return run_folder / "originals" / fingerprint
