"""Take escape sequences and API keys out of a process's output, piece by piece as it arrives."""

import re

from harness.files.secrets import Secrets

LONGEST_SEQUENCE = 4_096
_SEQUENCE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # a colour, or a move of the cursor
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # a window's title, or a link's address
    r"|\x1b[ -/]*[0-~]?"  # any other
)
_UNFINISHED_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")


class OutputFilter:
    """Removes escape sequences first, or a colour code inside a key would hide it from redaction.

    A piece may end within a sequence or a key. That end is held back until the next piece.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._start_of_sequence = ""
        self._start_of_key = ""

    def feed(self, piece: str, is_last: bool = False) -> str:
        """Return as much of the output as is safe to pass on."""
        return self._without_keys(self._without_sequences(piece, is_last), is_last)

    def _without_sequences(self, piece: str, is_last: bool) -> str:
        text = self._start_of_sequence + piece
        self._start_of_sequence = ""
        if "\x1b" not in text:
            return text
        unfinished = _UNFINISHED_SEQUENCE.search(text, max(0, len(text) - LONGEST_SEQUENCE))
        if unfinished and not is_last:
            self._start_of_sequence = unfinished[0]
            text = text[: unfinished.start()]
        return _SEQUENCE.sub("", text)

    def _without_keys(self, piece: str, is_last: bool) -> str:
        text = self._start_of_key + piece
        cut = len(text)
        if not is_last:
            while (start := self._key_across(text, cut)) is not None:
                cut = start
        ready, self._start_of_key = text[:cut], text[cut:]
        if self._secrets.is_in(ready):
            return str(self._secrets.redact(ready))
        return ready

    def _key_across(self, text: str, cut: int) -> int | None:
        """Return where a key starts that a cut here would split, or might once more text comes."""
        for key in self._secrets.keys:
            start = text.find(key[0], max(0, cut - len(key) + 1), cut)
            while start != -1:
                if key.startswith(text[start : start + len(key)]):
                    return start
                start = text.find(key[0], start + 1, cut)
        return None
