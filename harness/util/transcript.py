"""A conversation's messages in OpenAI's chat format, and the part of them that a model is sent."""

import json
from collections.abc import Collection
from typing import Any

from harness.util.text import clip

Message = dict[str, Any]
STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}
HIDDEN_PROMPT_TOKENS = 400  # providers wrap tool schemas in a prompt of their own
SMALLEST_CONTEXT = 512
GAP = {"role": "user", "content": "[Earlier steps were dropped to save space. Their work stands.]"}
NO_ANSWER = {"role": "assistant", "content": "[This turn ended without an answer.]"}


def size_of(value: object) -> int:
    """The bytes that a value takes as JSON."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class Transcript:
    def __init__(self) -> None:
        # Journals refer to messages by their index here, so none is ever removed or merged.
        self.messages: list[Message] = []
        self.sizes: list[int] = []
        self.pinned: list[int] = []  # the system prompt, the task, and the newest instruction
        self.start = 0  # before this index, only pinned messages are sent
        self.looks_truncated = False  # the provider counts the same tokens as the prompt grows
        self._corrections: set[int] = set()
        self._model = ""
        self._counted_tokens = 0  # of the last prompt, by the provider; 0 if unknown
        self._counted_size = 0  # the bytes of that prompt

    def open(self, system: str, model: str) -> None:
        """Begin with the system prompt or, if there are messages already, go on with them."""
        if not self.messages:
            self.pinned = [0]
            self._add({"role": "system", "content": system})
        if model != self._model:  # Reasoning goes back only to the model that made it.
            for index, message in enumerate(self.messages):
                self.messages[index] = _without(message, message.keys() - STANDARD_FIELDS)
        self._model = model
        self._counted_tokens = 0

    def add_instruction(self, text: str) -> None:
        self.pinned[2:] = []
        self.pinned.append(len(self.messages))
        self._add({"role": "user", "content": text})

    def add_correction(self, text: str) -> None:
        """Add a remark of the harness's own, unless it has just been made."""
        if self.messages[-1].get("content") != text:
            self._corrections.add(len(self.messages))
            self._add({"role": "user", "content": text})

    def add_reply(self, message: Message, input_tokens: int | None) -> None:
        counted = input_tokens or 0
        self.looks_truncated = counted == self._counted_tokens and counted >= SMALLEST_CONTEXT
        self._counted_tokens = counted
        self._counted_size = self.size()
        self._add(message)

    def add_results(self, results: dict[str, str]) -> int:
        """Add the results of the last reply's calls, by id. Returns a hash of calls and results."""
        round = []
        for call in self.messages[-1]["tool_calls"]:
            content = results[call["id"]]
            self._add({"role": "tool", "tool_call_id": call["id"], "content": content})
            round.append((call["function"]["name"], call["function"]["arguments"], content))
        return hash(tuple(round))

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.sizes.append(size_of(message))

    def compact(self, start: int, result_bytes: int | None) -> None:
        """Stop sending the messages before `start`, and cut later results to `result_bytes`."""
        self.start = start
        self._counted_tokens = 0
        if not result_bytes:
            return
        for index, message in enumerate(self.messages[start:], start):
            if message["role"] == "tool" and self.sizes[index] > result_bytes:
                characters = len(message["content"]) * result_bytes // self.sizes[index]
                self.messages[index] = {**message, "content": clip(message["content"], characters)}
                self.sizes[index] = size_of(self.messages[index])

    def forget_compaction(self) -> None:
        """Send the dropped messages again."""
        self.start = 0

    def view(self, refused_fields: Collection[str] = ()) -> list[Message]:
        """The messages to send, in an order of roles that every server accepts.

        Some servers refuse a user message right after another one, or after a tool's result. So a
        correction joins the message before it, and a turn that had no answer gets a stand-in.
        """
        view: list[Message] = []
        for index in self._sent(self.start):
            if index == self.start > 0:
                _append_text(view, GAP["content"])
            message = self.messages[index]
            if refused_fields:
                message = _without(message, refused_fields)
            if message["role"] != "user":
                view.append(message)
                continue
            if view[-1]["role"] == "tool" and index not in self._corrections:
                view.append(NO_ANSWER)
            _append_text(view, message["content"])
        if self.start >= len(self.messages):
            _append_text(view, GAP["content"])
        return view

    def size(self, start: int | None = None) -> int:
        """The bytes that would be sent, if sending began at `start`."""
        if start is None:
            start = self.start
        gap = size_of(GAP) if start else 0
        return gap + sum(self.sizes[index] for index in self._sent(start))

    def tokens_at_most(self, tools: list[Message]) -> int:
        """Bound the next prompt's tokens: what the provider has counted, plus one for each byte."""
        if self._counted_tokens:
            return self._counted_tokens + self.size() - self._counted_size
        if tools:
            return self.size() + size_of(tools) + HIDDEN_PROMPT_TOKENS
        return self.size()

    def _sent(self, start: int) -> list[int]:
        pinned = [index for index in self.pinned if index < start]
        return [*pinned, *range(start, len(self.messages))]


def _append_text(view: list[Message], text: str) -> None:
    """Add a user message or, where that would break the order of roles, extend the last one."""
    last = view[-1]
    if last["role"] in ("user", "tool"):
        view[-1] = {**last, "content": f"{last['content']}\n\n{text}"}
    else:
        view.append({"role": "user", "content": text})


def _without(message: Message, fields: Collection[str]) -> Message:
    return {key: value for key, value in message.items() if key not in fields}
