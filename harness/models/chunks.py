"""Join the chunks of a streamed chat completion into the one object that it stands for."""

from typing import Any

from harness.history import Message
from harness.model import OnText
from harness.models import faults
from harness.models.reply_size import TextCount

TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
NO_ENDING = "the reply broke off before its end"


class Chunks:
    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._message: Message = {}
        self._count = TextCount()
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}  # by the server's index
        self._finish: str | None = None
        self._usage: dict[str, Any] | None = None

    def add(self, chunk: dict[str, Any]) -> None:
        self._usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            self._count.add(choice.get("delta"))
            self._finish = choice.get("finish_reason") or self._finish
            for field, value in (choice.get("delta") or {}).items():
                if value is not None:
                    self._add_field(field, value)

    def whole(self) -> dict[str, Any]:
        """Raises ModelError if the stream named no ending, since half a reply is no reply."""
        if self._finish is None:
            raise faults.broken_off(NO_ENDING)
        message = {**self._message, "tool_calls": self._calls}
        choice = {"message": message, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage}

    def _add_field(self, field: str, value: Any) -> None:
        if field == "tool_calls":
            for piece in value:
                self._add_to_call(piece)
        elif field == "reasoning_details":
            for piece in value:
                add_detail(self._message.setdefault(field, []), piece)
        elif field == "content" and isinstance(value, list):
            for block in value:
                if block.get("type") == "text":  # Any other block is thinking.
                    self._add_field(field, block["text"])
        elif field in TEXT_FIELDS:
            self._message[field] = self._message.get(field, "") + value
            if field == "content" and value:
                self._on_text(value)
        else:
            self._message[field] = value

    def _add_to_call(self, piece: dict[str, Any]) -> None:
        """Some servers give no index, or the same to every call, so a new id also starts a call."""
        index, id = piece.get("index"), piece.get("id")
        function = piece.get("function") or {}
        call = self._call_at.get(index)
        if call is None or (function.get("name") and id and id != call.get("id", id)):
            call = self._call_at[index] = {"function": {"name": "", "arguments": ""}}
            self._calls.append(call)
        for field, value in piece.items():
            if value and field not in ("index", "function"):
                call.setdefault(field, value)
        if function.get("name") != call["function"]["name"]:  # Some repeat it in every piece.
            call["function"]["name"] += function.get("name") or ""
        if isinstance(function.get("arguments"), dict):
            call["function"]["arguments"] = function["arguments"]
        elif function.get("arguments"):
            call["function"]["arguments"] += function["arguments"]


def add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    is_same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not last or not is_same_block or "data" in piece:
        details.append(dict(piece))
        return
    for field, value in piece.items():
        if value and field in ("text", "summary"):
            last[field] = (last.get(field) or "") + value
        elif value:
            last[field] = value
