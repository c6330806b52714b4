"""Join what a server sends, in chunks or in one piece, into one chat completion."""

import time
from typing import Any

from harness.history import Message
from harness.model import OnText, Request
from harness.models import faults
from harness.models.response import DONE, MAX_REPLY_BYTES, too_large

TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")


class Chunks:
    def __init__(self, request: Request, on_text: OnText, server: str, silence: float) -> None:
        self._request = request
        self._on_text = on_text
        self._server = server
        self._silence = silence
        self._last_output = time.monotonic()
        self._call_at: dict[int | None, dict[str, Any]] = {}  # by the server's index
        self.message: Message = {}
        self.finish: str | None = None
        self.usage: dict[str, Any] | None = None
        self.output = 0  # the characters that the model has written

    def check(self) -> None:
        """Hang up if nobody waits any more, or if only keep-alives have come for too long."""
        self._request.deadline.check()
        if time.monotonic() - self._last_output > self._silence:
            raise faults.silent(self._server)

    def add(self, chunk: dict[str, Any]) -> None:
        self.usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self.usage
        choice = (chunk.get("choices") or [{}])[0]
        self.finish = choice.get("finish_reason") or self.finish
        is_whole = "delta" not in choice and ("message" in choice or not self._request.stream)
        if is_whole:
            self.message = choice.get("message") or self.message
        for field, value in (choice.get("delta") or {}).items():
            if value is not None:
                self._add_field(field, value)
        if written := _characters_in(choice.get("delta") or choice.get("message")):
            self.output += written
            self._last_output = time.monotonic()
        if self.output > MAX_REPLY_BYTES:
            raise too_large(MAX_REPLY_BYTES)
        if self.finish is None and (is_whole or (chunk is DONE and self.usage)):
            # The server names no ending, so only the count can show that the reply was cut off.
            tokens = (self.usage or {}).get("completion_tokens") or 0
            self.finish = "length" if tokens >= self._request.max_tokens else ""

    def _add_field(self, field: str, value: Any) -> None:
        if field == "tool_calls":
            for piece in value:
                self._add_to_call(piece)
        elif field in ("reasoning_details", "thinking_blocks"):
            for piece in value:
                _add_to_block(self.message.setdefault(field, []), piece)
        elif field == "content" and isinstance(value, list):
            for block in value:
                if block.get("type") == "text":  # Any other block is thinking.
                    self._add_field(field, block["text"])
        elif field in TEXT_FIELDS:
            self.message[field] = self.message.get(field, "") + value
            if field == "content" and value:
                self._on_text(value)
        elif isinstance(value, list):
            self.message.setdefault(field, []).extend(value)
        elif isinstance(value, dict):
            self.message.setdefault(field, {}).update(value)
        else:
            self.message[field] = value

    def _add_to_call(self, piece: dict[str, Any]) -> None:
        """Servers give no index, one for all calls, or one for each piece, so it cannot decide."""
        index, id = piece.get("index"), piece.get("id")
        function = piece.get("function") or {}
        calls = self.message.setdefault("tool_calls", [])
        call = self._call_at.get(index) or (calls[-1] if calls else {})
        signs = [index not in self._call_at, function.get("name"), id and id != call.get("id", id)]
        if not call or sum(map(bool, signs)) >= 2:  # Any two of these signs start a call.
            call = {"function": {"name": "", "arguments": ""}}
            calls.append(call)
        self._call_at[index] = call
        for field, value in piece.items():
            if value and field not in ("index", "function"):
                call.setdefault(field, value)
        if function.get("name") != call["function"]["name"]:  # Some repeat it in every piece.
            call["function"]["name"] += function.get("name") or ""
        if isinstance(function.get("arguments"), dict):
            call["function"]["arguments"] = function["arguments"]
        elif function.get("arguments"):
            call["function"]["arguments"] += function["arguments"]


def _add_to_block(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A block of thinking comes in pieces, with its signature last, and must go back whole."""
    last = blocks[-1] if blocks else {}
    is_same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not last or not is_same_block or "data" in piece or last.get("signature"):
        blocks.append(dict(piece))
        return
    for field, value in piece.items():
        if value and field in ("text", "summary", "thinking"):
            last[field] = (last.get(field) or "") + value
        elif value:
            last[field] = value


def _characters_in(value: object) -> int:
    if isinstance(value, dict):
        value = [part for key, part in value.items() if key != "role"]
    if isinstance(value, list):
        return sum(map(_characters_in, value))
    return len(value) if isinstance(value, str) else 0
