"""Collect a process's output in bounded memory, however much of it comes."""

import threading
from typing import IO

from harness.util.secrets import Secrets
from harness.util.text import clip

CHUNK_BYTES = 65_536
LAST_OUTPUT_SECONDS = 1.0
KEY_MARGIN = 1_000  # This is longer than any API key.


class Capture:
    """Drains a pipe in a thread, and keeps only the head and the tail of what it reads."""

    def __init__(self, pipe: IO[bytes], max_chars: int) -> None:
        self._max_chars = max_chars
        self._head = b""
        self._tail = b""
        self._dropped = 0  # The number of bytes between the head and the tail.
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        keep = 2 * self._max_chars + KEY_MARGIN
        with pipe:
            while chunk := pipe.read(CHUNK_BYTES):
                room = keep - len(self._head)
                self._head += chunk[:room]
                tail = self._tail + chunk[room:]
                self._dropped += max(0, len(tail) - keep)
                self._tail = tail[-keep:]

    def text(self, secrets: Secrets) -> str:
        """Return the output so far, with API keys redacted, clipped to the limit."""
        self._reader.join(LAST_OUTPUT_SECONDS)
        if not self._dropped:
            whole = (self._head + self._tail).decode(errors="replace")
            return clip(secrets.redact(whole), self._max_chars)
        head = secrets.redact(self._head.decode(errors="replace"))
        tail = secrets.redact(self._tail.decode(errors="replace"))
        # Drop a margin on each side of the gap, because half a key there would escape redaction.
        kept = head[:-KEY_MARGIN] + tail[KEY_MARGIN:]
        return clip(kept, self._max_chars, self._dropped + 2 * KEY_MARGIN)
