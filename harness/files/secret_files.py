"""Which of a workspace's files hold secrets. These are hidden from tools and commands alike."""

import re
from contextlib import suppress
from pathlib import Path

from harness.files.secrets import holds_a_secret

MAX_SETTINGS_BYTES = 64_000
_OF_SETTINGS_AND_KEYS = ["", *".txt .json .yaml .yml .toml .ini .cfg .conf .key .pem".split()]
_SECRET_WORD = re.compile(
    r"(?<![a-z])(secret|credential|password|token|key|pem|ssh|aws)s?(?![a-z])"
)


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
            return "\0" not in text and (is_named_so or holds_a_secret(text))
    return False
