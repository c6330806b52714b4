"""Writes that can be undone: the old bytes are saved and the change announced before it is made."""

import hashlib
import zlib
from pathlib import Path

from harness.errors import ToolError
from harness.logger import Journal
from harness.util.files import write_atomically
from harness.util.secrets import Secrets
from harness.util.text import clip, decode_text, diff

MAX_DIFF_CHARS = 8_000
MAX_DIFFED_BYTES = 300_000  # comparing takes quadratic time


class Changes:
    def __init__(self, run_folder: Path, journal: Journal, secrets: Secrets) -> None:
        self._run_folder = run_folder
        self._journal = journal
        self._secrets = secrets

    def write(self, file: Path, name: str, data: bytes | None) -> None:
        """Replace a file's bytes, or delete it if `data` is None. The report shows it as `name`."""
        if file.exists() and not file.is_file():
            raise ToolError(f"{name} is not a file")
        old = contents(file)
        if old == data:
            return
        # What happens in the run's own scratch folder is no change to the user's files.
        if not file.is_relative_to(self._run_folder):
            self._announce(file, name, old, data)
        try:
            put(file, data)
        except OSError as error:
            self._journal.write("file_change_failed", path=file, name=name)
            raise ToolError(f"{name} was not written: {error.strerror}") from None

    def _announce(self, file: Path, name: str, old: bytes | None, new: bytes | None) -> None:
        if old is not None:
            saved = _saved_copy(self._run_folder, str(fingerprint(old)))
            saved.parent.mkdir(mode=0o700, exist_ok=True)  # The file may hold a key.
            write_atomically(saved, zlib.compress(old))
        shown = "(deleted)\n" if new is None else describe(name, old, new)
        self._journal.write(
            "file_change",
            path=file,
            name=name,
            before=fingerprint(old),
            after=fingerprint(new),
            diff=clip(self._secrets.redact(shown), MAX_DIFF_CHARS),
        )


def describe(name: str, old: bytes | None, new: bytes) -> str:
    """A diff of two versions of a file or, if they are binary or large, their sizes."""
    old = old or b""
    before, after = decode_text(old), decode_text(new)
    if before is None or after is None or len(old) > MAX_DIFFED_BYTES:
        return f"{name}: {len(old)} bytes become {len(new)} bytes"
    return diff(name, before, after)


def contents(file: Path) -> bytes | None:
    """A file's bytes, or None if there is no such file."""
    return file.read_bytes() if file.is_file() else None


def put(file: Path, data: bytes | None) -> None:
    """The reverse of `contents`: write the bytes, or remove the file for None."""
    if data is None:
        file.unlink()
    else:
        write_atomically(file, data)


def fingerprint(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def saved_bytes(run_folder: Path, fingerprint: str) -> bytes:
    return zlib.decompress(_saved_copy(run_folder, fingerprint).read_bytes())


def _saved_copy(run_folder: Path, fingerprint: str) -> Path:
    return run_folder / "originals" / fingerprint
