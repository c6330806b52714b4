"""Render a message for the model that gets it, whichever model made it."""

import hashlib
import re
from dataclasses import dataclass

from harness.history import Message

STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}


@dataclass(frozen=True)
class Target:
    model: str = ""
    refused_fields: frozenset[str] = frozenset()  # its server rejects requests that hold these
    # Thinking holds only for the model that did it, and Claude's only for the very same prompt.
    # So the messages before this index, and these calls, are sent with nothing but the standard.
    plain_before: int = 0
    plain_calls: frozenset[str] = frozenset()

    def render(self, message: Message, is_plain: bool) -> Message:
        sent = dict(message)
        if is_plain:
            sent = {field: value for field, value in message.items() if field in STANDARD_FIELDS}
            if "tool_calls" in sent:
                sent["tool_calls"] = [self._plain_call(call) for call in sent["tool_calls"]]
        if sent.get("tool_call_id") in self.plain_calls:
            sent["tool_call_id"] = self._acceptable(sent["tool_call_id"])
        if sent["role"] == "assistant" and "deepseek" in self.model.lower():
            sent.setdefault("reasoning_content", "")  # It demands this of every reply.
        return {field: value for field, value in sent.items() if field not in self.refused_fields}

    def _plain_call(self, call: Message) -> Message:
        return {
            "id": self._acceptable(call["id"]),
            "type": "function",
            "function": call["function"],
        }

    def _acceptable(self, id: str) -> str:
        """Gemini's ids hold a long signature. Nine letters or digits suit every provider."""
        pattern = "[a-zA-Z0-9]{9}" if "mistral" in self.model else "[a-zA-Z0-9_-]{1,40}"
        return id if re.fullmatch(pattern, id) else hashlib.sha256(id.encode()).hexdigest()[:9]
