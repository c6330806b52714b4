"""Collect a process's output in bounded memory, and without escape sequences or API keys."""

import codecs
import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from harness.files.secrets import Secrets
from harness.text import clip

CHUNK_BYTES = 65_536
LAST_OUTPUT_SECONDS = 1.0
LONGEST_SEQUENCE = 4_096
_SEQUENCE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # a colour, or a move of the cursor
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # a window's title, or a link's address
    r"|\x1b[ -/]*[0-~]?"  # any other
)
_UNFINISHED_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")


class Capture:
    """Drains a pipe in a thread, and keeps only the head and the tail of what it reads.

    With `secrets`, the output is filtered before it is cut or logged, since half a key would
    escape redaction. Without, it stays exact, and `os.fsencode` gives back its bytes.
    """

    def __init__(
        self, pipe: IO[bytes], max_chars: int, secrets: Secrets | None, log: IO[bytes] | None = None
    ) -> None:
        self._max_chars = max_chars
        self._filter = None if secrets is None else OutputFilter(secrets)
        self._log = log
        self._head: list[str] = []
        self._room = max_chars  # The head takes this many more characters.
        self._tail = ""
        self._dropped = 0  # The number of characters between the head and the tail.
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def text(self) -> str:
        """Return the output so far, clipped to the limit."""
        self._reader.join(LAST_OUTPUT_SECONDS)
        return clip("".join(self._head) + self._tail, self._max_chars, self._dropped)

    def so_far(self) -> str:
        """Return the end of the output without waiting for more, to show while the process runs."""
        return ("".join(self._head) + self._tail)[-self._max_chars :]

    def _drain(self, pipe: IO[bytes]) -> None:
        errors = "replace" if self._filter else "surrogateescape"
        decoder = codecs.getincrementaldecoder("utf-8")(errors)
        is_last = False
        with pipe:
            while not is_last:
                chunk = pipe.read(CHUNK_BYTES)
                is_last = not chunk
                piece = decoder.decode(chunk, is_last)
                if self._filter:
                    piece = self._filter.feed(piece, is_last)
                self._keep(piece)
                self._append_to_log(piece)

    def _keep(self, piece: str) -> None:
        for_head = piece[: self._room]
        if for_head:
            self._head.append(for_head)
            self._room -= len(for_head)
        tail = self._tail + piece[len(for_head) :]
        self._dropped += max(0, len(tail) - self._max_chars)
        self._tail = tail[-self._max_chars :]

    def _append_to_log(self, piece: str) -> None:
        """A full disk or a closed log must not stop the reading, or the process would hang."""
        if self._log:
            with suppress(OSError, ValueError):
                self._log.write(piece.encode(errors="surrogateescape"))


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


def open_log(path: Path) -> IO[bytes]:
    """Open a file to append to, but not through a link, which a command may have put there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    return open(os.open(path, flags, 0o666), "ab", buffering=0)
