"""Read an HTTP response as JSON objects, whichever client made the request."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from harness.errors import ModelError
from harness.models import faults
from harness.text import one_line

if TYPE_CHECKING:
    from httpx import Response

MAX_REPLY_BYTES = 8_000_000  # This is about two million tokens.
MAX_STREAM_BYTES = 100_000_000  # A stream wraps each token in some hundred bytes.
DONE = {"done": True}  # stands for the `[DONE]` that ends OpenAI's streams


class NoJson(ModelError):
    pass


def too_large(limit: int) -> ModelError:
    return ModelError(f"the reply is over the limit of {limit:,} bytes", may_be_billed=True)


def limited(
    response: "Response", data: Iterable[bytes], check: Callable[[], None]
) -> Iterator[bytes]:
    """Pass on the bytes, until they are more than any model writes, or `check` raises."""
    content_type = response.headers.get("content-type", "")
    is_stream = "stream" in content_type or "ndjson" in content_type
    held = total = 0
    for piece in data:
        held += len(piece)
        total += len(piece)
        if held > MAX_REPLY_BYTES:
            raise too_large(MAX_REPLY_BYTES)
        if total > MAX_STREAM_BYTES:
            raise too_large(MAX_STREAM_BYTES)
        if is_stream and b"\n" in piece:  # In a stream, it is each line that is held whole.
            held = len(piece.rpartition(b"\n")[2])
        yield piece
        check()


def objects_in(
    response: "Response", data: Iterable[bytes], redact: faults.Redact
) -> Iterator[dict[str, Any]]:
    """Yield the one object or, from a stream, each as it arrives. A complaint raises ModelError."""
    if not response.is_success:
        body = b"".join(data).decode(errors="replace")
        raise faults.from_status(response.status_code, body, response.headers, redact)
    for payload in _payloads(response.headers.get("content-type", ""), data):
        text = payload.decode(errors="replace")
        if text == "[DONE]":
            yield DONE
            return
        sent = faults.json_object(text)
        if sent is None:
            said = f"the server sent no JSON object: {one_line(redact(text), 600)}"
            is_web_page = text.lstrip().startswith("<")
            raise NoJson(said, "retryable", may_be_billed=True, unreachable=is_web_page)
        yield sent  # Output that comes with an error may have been billed, so it is seen first.
        if error := faults.from_object(sent, redact):
            raise error


def _payloads(content_type: str, data: Iterable[bytes]) -> Iterable[bytes]:
    """The reply's own type decides, since some servers answer a stream request in one piece."""
    if "event-stream" in content_type:
        return _events(_lines(data))
    if "ndjson" in content_type:
        return filter(None, _lines(data))
    return [b"".join(data)]


def _lines(data: Iterable[bytes]) -> Iterator[bytes]:
    """Split bytes and not text, which would also split at a U+2028 inside a JSON string."""
    unfinished = b""
    for piece in data:
        *lines, unfinished = (unfinished + piece).split(b"\n")
        for line in lines:
            yield line.rstrip(b"\r")
    yield unfinished
    yield b""  # This ends a last event that lacks its blank line.


def _events(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event. Comments and other fields are passed over."""
    data: list[bytes] = []
    for line in lines:
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:").strip())
        elif not line:
            if any(data):
                yield b"\n".join(data)
            data = []
