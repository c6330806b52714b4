"""`from auto import state`: one JSON object that outlasts a program's run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.errors import InputError
from harness.util.files import write_atomically
from harness.util.inputs import read_text

FILE_NAME = "auto-state.json"
MAX_FILE_BYTES = 100_000_000


class State:
    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE_NAME

    def get(self, key: str | None = None, default: Any = None) -> Any:
        """Return one value or, without a key, all of them."""
        data = self._read()
        if key is None:
            return data
        return data.get(key, default)

    def _read(self) -> dict[str, Any]:
        if not self._file.exists():
            return {}
        try:
            data = json.loads(read_text(self._file, MAX_FILE_BYTES))
        except ValueError as error:
            raise InputError(f"{self._file}: is not JSON ({error}); mend it or delete it") from None
        if not isinstance(data, dict):
            raise InputError(f"{self._file}: is not a JSON object; mend it or delete it")
        return data

    def set(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, data: Mapping[str, Any]) -> None:
        """Save several values. The lock keeps two writers from losing each other's changes."""
        with FileLock(self._file.with_name(f".{FILE_NAME}.lock")):
            text = json.dumps({**self.get(), **data}, indent=2, ensure_ascii=False)
            write_atomically(self._file, f"{text}\n".encode())
