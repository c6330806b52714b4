"""A text stream that hands on whole lines."""

import io
import threading
from collections.abc import Callable
from typing import Any, TextIO


def line_stream(on_lines: Callable[[str], object]) -> TextIO:
    """A stream for `print`. It holds back an unfinished line, which may end in half a key."""
    return io.TextIOWrapper(_Lines(on_lines), "utf-8", "replace", write_through=True)


def finish(stream: TextIO) -> None:
    """Hand on the last line of a `line_stream`, if it lacks its newline."""
    if isinstance(stream.buffer, _Lines) and stream.buffer.unfinished:
        stream.buffer.write(b"\n")


class _Lines(io.BytesIO):
    def __init__(self, on_lines: Callable[[str], object]) -> None:
        self.unfinished = b""
        self._on_lines = on_lines
        self._lock = threading.RLock()

    def write(self, data: Any) -> int:
        with self._lock:
            lines, newline, self.unfinished = (self.unfinished + data).rpartition(b"\n")
            if newline:
                self._on_lines(lines.decode(errors="replace"))
        return len(data)
