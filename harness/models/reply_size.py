"""Hang up on a reply that is larger than any model writes, before it fills memory and journal."""

from collections.abc import Iterable, Iterator

from harness.errors import ModelError

MAX_REPLY_BYTES = 8_000_000  # This is about two million tokens.
MAX_STREAM_BYTES = 100_000_000  # A stream wraps each token in some hundred bytes.


class ReplyTooLarge(ModelError):
    def __init__(self, limit: int = MAX_REPLY_BYTES) -> None:
        super().__init__(f"the reply is over the limit of {limit:,} bytes", may_be_billed=True)


def limited(chunks: Iterable[bytes], content_type: str) -> Iterator[bytes]:
    """Pass on a response's bytes. In a stream, it is each line that is held whole."""
    is_stream = "stream" in content_type or "ndjson" in content_type
    held = total = 0
    for chunk in chunks:
        held += len(chunk)
        total += len(chunk)
        if held > MAX_REPLY_BYTES:
            raise ReplyTooLarge
        if total > MAX_STREAM_BYTES:
            raise ReplyTooLarge(MAX_STREAM_BYTES)
        if is_stream and b"\n" in chunk:
            held = len(chunk.rpartition(b"\n")[2])
        yield chunk


class TextCount:
    """Counts the text in the pieces of one streamed reply."""

    def __init__(self) -> None:
        self._total = 0

    def add(self, piece: object) -> None:
        if isinstance(piece, dict):
            piece = list(piece.values())
        if isinstance(piece, list):
            for part in piece:
                self.add(part)
        elif isinstance(piece, str):
            self._total += len(piece)
        if self._total > MAX_REPLY_BYTES:
            raise ReplyTooLarge
