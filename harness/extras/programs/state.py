"""`from auto import state`: one JSON object that outlasts a program's run.

The first program to save state in a folder gets auto-state.json. Any other gets a file of its own,
or it would take the first one's progress for its own.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.errors import InputError
from harness.files.writing import write_atomically
from harness.formats.inputs import read_text

FILE_NAME = "auto-state.json"
MAX_FILE_BYTES = 100_000_000


class State:
    def __init__(self, folder: Path, program: Path) -> None:
        self._folder = folder
        self._first = folder / FILE_NAME
        self._owner = folder / f".{FILE_NAME}.owner"  # names the program whose file that is
        self._program = self._name_of(program)
        digest = hashlib.sha256(self._program).hexdigest()[:8]
        self._own = folder / f"auto-state.{program.stem}-{digest}.json"

    def _name_of(self, program: Path) -> bytes:
        """A path from the folder, so that the project can be moved."""
        return os.fsencode(os.path.relpath(program, self._folder))

    @property
    def file(self) -> Path:
        is_anothers = self._is_taken() and self._owner.read_bytes().strip() != self._program
        if is_anothers or self._own.exists():
            return self._own
        return self._first

    def _is_taken(self) -> bool:
        return self._first.exists() and self._owner.exists()

    @property
    def lacks_an_owner(self) -> bool:
        return self._first.exists() and not self._owner.exists()

    def find_owner(self, earlier_programs: Sequence[Path]) -> None:
        """A stored file may name no owner. If only other programs have run, it is the latest's."""
        names = [self._name_of(program) for program in earlier_programs]
        if names and self._program not in names:
            write_atomically(self._owner, names[-1])

    def get(self, key: str | None = None, default: Any = None) -> Any:
        """Return one value or, without a key, all of them."""
        data = self._read()
        if key is None:
            return data
        return data.get(key, default)

    def _read(self) -> dict[str, Any]:
        if not self.file.exists():
            return {}
        try:
            data = json.loads(read_text(self.file, MAX_FILE_BYTES))
        except ValueError as error:
            raise InputError(f"{self.file}: is not JSON ({error}); mend it or delete it") from None
        if not isinstance(data, dict):
            raise InputError(f"{self.file}: is not a JSON object; mend it or delete it")
        return data

    def set(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, data: Mapping[str, Any]) -> None:
        """Save several values. The lock keeps two writers from losing each other's changes."""
        with FileLock(self._folder / f".{FILE_NAME}.lock"):
            text = json.dumps({**self.get(), **data}, indent=2, ensure_ascii=False)
            if self.file == self._first and not self._is_taken():
                write_atomically(self._owner, self._program)
            write_atomically(self.file, f"{text}\n".encode())
