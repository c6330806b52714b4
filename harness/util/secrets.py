"""Keys: read privately, kept from child processes, and struck from all that is written down."""

import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from harness.errors import InputError
from harness.util.inputs import read_text

_SECRET_NAME = re.compile(
    r"(KEY|KEY_ID|TOKEN|PASSWORD|CREDENTIALS)$|API_?KEY|SECRET|BEARER_TOKEN", re.IGNORECASE
)
_SURROGATE = re.compile("[\ud800-\udfff]")
SHORTEST_SECRET = 8  # striking out a shorter value would garble ordinary text


class Secrets:
    """The environment over `.env`. Nothing from `.env` is put into the environment here."""

    def __init__(self, environment: Mapping[str, str], env_file: Path | None = None) -> None:
        self.from_file = _read_env(env_file) if env_file and env_file.is_file() else {}
        self._inherited = dict(environment)
        pairs = [*self.from_file.items(), *self._inherited.items()]
        keys = {value.strip() for name, value in pairs if _SECRET_NAME.search(name)}
        long_enough = [key for key in keys if len(key) >= SHORTEST_SECRET]
        self._keys = sorted(long_enough, key=len, reverse=True)

    def get(self, name: str) -> str | None:
        return (self._inherited.get(name) or self.from_file.get(name, "")).strip() or None

    def child_env(self, passed: Iterable[str] = ()) -> dict[str, str]:
        env = {k: v for k, v in self._inherited.items() if not _SECRET_NAME.search(k)}
        return env | {name: value for name in passed if (value := self.get(name))}

    def redact(self, value: Any) -> Any:
        """`value` without keys, and without code points that UTF-8 cannot hold."""
        if isinstance(value, str):
            for key in self._keys:
                value = value.replace(key, "[redacted]")
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact(item) for item in value]
        return self.redact(str(value)) if isinstance(value, Path) else value

    clean = redact  # Users' copies of the first release's tools call it by this name.


def _read_env(path: Path) -> dict[str, str]:
    values = {}
    for entry in parse_stream(io.StringIO(read_text(path))):
        if entry.error or (entry.key and entry.value is None):
            text = entry.original.string
            line = entry.original.line + text[: -len(text.lstrip())].count("\n")
            raise InputError(f"{path}:{line}: expected NAME=value")
        if entry.key and entry.value:
            values[entry.key] = entry.value
    return values
