"""Find API keys and secret files, and keep them from child processes and from every record."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from harness.errors import InputError
from harness.formats.inputs import read_text

# A secret is known by its name, such as OPENAI_API_KEY or DB_PASS, or else by its form.
_SECRET_NAME = re.compile(
    r"(KEY|KEY_ID|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS|_PASS|_PAT)$"
    r"|API_?KEY|SECRET|BEARER_TOKEN",
    re.IGNORECASE,
)
_SECRET_SETTING = re.compile(
    r"""(_key|apikey|token|secret|password|passwd|_pass)["']? *[=:] *["']?[^\s"']{8}""",
    re.IGNORECASE,
)
_PASSWORD_IN_AN_ADDRESS = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PRIVATE_KEY = "PRIVATE KEY-----"
_LINE_OF_A_KEY = re.compile(r"[A-Za-z0-9+/=]{16,}")
_OF_SETTINGS_AND_KEYS = ["", *".txt .json .yaml .yml .toml .ini .cfg .conf .key .pem".split()]
_SECRET_WORD = re.compile(
    r"(?<![a-z])(secret|credential|password|token|key|pem|ssh|aws)s?(?![a-z])"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
REDACTED = "[redacted]"
MAX_SETTINGS_BYTES = 64_000
SHORTEST_SECRET = 8  # Redacting a shorter value would garble ordinary text.


class Secrets:
    """The variables of the environment and of `.env`. Where both have one, the environment wins.

    Nothing from `.env` is put into the process's environment here.
    """

    def __init__(self, environment: Mapping[str, str], *env_files: Path) -> None:
        """Of several files, a later one wins. A key that it overrides is redacted all the same."""
        in_files = [
            pair for file in env_files if file.is_file() for pair in _read_env(file).items()
        ]
        self.from_file = dict(in_files)
        self.inherited = dict(environment)
        keys: set[str] = set()
        for name, value in [*in_files, *self.inherited.items()]:
            keys.update(key for key in _secrets_in(name, value) if len(key) >= SHORTEST_SECRET)
        # The longest goes first, because one key may contain another.
        self.keys = sorted(keys, key=len, reverse=True)
        self.has_redacted = False  # If so, a mark that a model writes may stand for a key.
        self._added: set[str] = set()
        self._own_paths: set[str] = set()

    def add(self, value: str) -> None:
        """Redact this value too, though no variable's name marks it as a key."""
        if len(value.strip()) >= SHORTEST_SECRET:
            self._added.add(value.strip())
            self.keys = sorted({*self.keys, value.strip()}, key=len, reverse=True)

    def spare(self, paths: Iterable[Path]) -> None:
        """Never redact these paths. A password such as `postgres` may be in a folder's name."""
        for path in map(str, paths):
            if self.is_in(path):
                self._own_paths.add(path)

    def note_marks_in(self, past: object) -> None:
        """A mark that the model saw before the run was interrupted may stand for a key too."""
        if self.keys and REDACTED in json.dumps(past):
            self.has_redacted = True

    def is_in(self, text: str) -> bool:
        return any(key in text for key in self.keys)

    def get(self, name: str) -> str | None:
        """Return a variable's value. A blank one counts as not set."""
        value = self.inherited.get(name) or self.from_file.get(name, "")
        return value.strip() or None

    def child_env(self, passed: Iterable[str] = ()) -> dict[str, str]:
        """The environment without its secrets, for the user's own programs, plus `passed`."""
        env = {}
        for name, value in self.inherited.items():
            is_secret = _SECRET_NAME.search(name) or _PRIVATE_KEY in value
            if not is_secret and value.strip() not in self._added:
                env[name] = value
        for name in passed:
            if passed_value := self.get(name):
                env[name] = passed_value
        return env

    def redact(self, value: Any) -> Any:
        """Return `value` without API keys, and without code points that UTF-8 cannot hold."""
        if isinstance(value, str):
            if self.is_in(value):
                wanted = [*sorted(self._own_paths, key=len, reverse=True), *self.keys]
                value = re.sub("|".join(map(re.escape, wanted)), self._replacement, value)
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact(item) for item in value]
        if isinstance(value, Path):
            return self.redact(str(value))
        return value

    def _replacement(self, found: re.Match[str]) -> str:
        if found[0] in self._own_paths:
            return found[0]
        self.has_redacted = True
        return REDACTED


def _secrets_in(name: str, value: str) -> list[str]:
    """A key of several lines counts line by line too, since a diff or a search shows it so."""
    found = _PASSWORD_IN_AN_ADDRESS.findall(value)
    if _SECRET_NAME.search(name) or _PRIVATE_KEY in value:
        found.append(value.strip())
        lines = value.replace("\\n", "\n").split()
        found += filter(_LINE_OF_A_KEY.fullmatch, lines)
    return found


def is_kept_secret(ignored: Path) -> bool:
    """Does git ignore this because it is secret, and not as data or as the product of a build?"""
    has_a_telling_name = _SECRET_WORD.search(ignored.name.lower()) is not None
    with suppress(OSError):
        if ignored.is_symlink():
            return False
        if ignored.is_dir():
            return has_a_telling_name
        if ignored.is_file() and ignored.stat().st_size <= MAX_SETTINGS_BYTES:
            text = ignored.read_text(errors="replace")
            is_named_so = has_a_telling_name and ignored.suffix.lower() in _OF_SETTINGS_AND_KEYS
            return "\0" not in text and (is_named_so or _holds_a_secret(text))
    return False


def _holds_a_secret(text: str) -> bool:
    """Does a file's text hold a private key, a login, or a setting that is named like a secret?"""
    is_found = _SECRET_SETTING.search(text) or _PASSWORD_IN_AN_ADDRESS.search(text)
    return bool(is_found) or _PRIVATE_KEY in text


def _read_env(path: Path) -> dict[str, str]:
    values = {}
    for entry in parse_stream(io.StringIO(read_text(path))):
        if entry.error or (entry.key and entry.value is None):
            text = entry.original.string
            # The parser counts the blank lines above an entry as part of it.
            leading_space = text[: -len(text.lstrip())]
            line = entry.original.line + leading_space.count("\n")
            raise InputError(f"{path}:{line}: expected NAME=value")
        if entry.key and entry.value:
            values[entry.key] = entry.value
    return values
