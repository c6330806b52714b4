"""A conversation's messages in OpenAI's chat format, and the part of them that a model is sent."""

import copy
import json
import re
from collections.abc import Collection
from typing import Any

from harness.text import clip

Message = dict[str, Any]
STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}
HIDDEN_PROMPT_TOKENS = 400  # providers wrap tool schemas in a prompt of their own
SMALLEST_CONTEXT = 512
GAP = {"role": "user", "content": "[Earlier steps were dropped to save space. Their work stands.]"}
NO_ANSWER = {"role": "assistant", "content": "[This turn ended without an answer.]"}
STUB = "[This old result was removed to save space.]"
_ERROR_LABEL = re.compile(r"Error \(\w+\): ")


def size_of(value: object) -> int:
    """The bytes that a value takes as JSON."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def stub_of(result: Message) -> Message:
    """A tool's result as one line, which still says if it failed. A short one stays as it is."""
    label = _ERROR_LABEL.match(result["content"])
    line = label[0] + STUB if label else STUB
    if len(result["content"]) <= len(line):
        return result
    return {**result, "content": line}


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
        # A long run must not go through all of its messages at each step, so these are kept up.
        self._size_from_start = 0
        self._view: list[Message] = []
        self._viewed = 0  # how many of the messages the view has taken in; 0 if it is stale
        self._left_out: set[str] = set()  # the fields that the view lacks

    def open(self, system: str, model: str) -> None:
        """Begin with the system prompt or, if there are messages already, go on with them."""
        if not self.messages:
            self.pinned = [0]
            self._add({"role": "system", "content": system})
        if model != self._model:  # Reasoning goes back only to the model that made it.
            for index, message in enumerate(self.messages):
                self.messages[index] = _without(message, message.keys() - STANDARD_FIELDS)
            self._viewed = 0
        self._model = model
        self._counted_tokens = 0

    def add_instruction(self, text: str) -> None:
        self._viewed = 0  # The instruction before this one may no longer be sent.
        self.pinned[2:] = []
        self.pinned.append(len(self.messages))
        self._add({"role": "user", "content": text})

    def add_correction(self, text: str, apart: bool = False) -> None:
        """Add a remark of the harness's own, unless it has just been made.

        It joins a tool's result that comes before it, unless it is to stand `apart`.
        """
        if self.messages[-1].get("content") == text:
            return
        if not apart:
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
        self._size_from_start += self.sizes[-1]

    def compact(self, start: int, result_bytes: int | None, stub_before: int = 0) -> None:
        """Stop sending the messages before `start`, and shorten the results that are left.

        Those before `stub_before` become one line, and later ones are cut to `result_bytes`.
        """
        for index, message in enumerate(self.messages[start:], start):
            is_result = message["role"] == "tool"
            if is_result and index < stub_before:
                self._replace(index, stub_of(message))
            elif is_result and result_bytes and self.sizes[index] > result_bytes:
                characters = len(message["content"]) * result_bytes // self.sizes[index]
                self._replace(index, {**message, "content": clip(message["content"], characters)})
            elif "thinking_blocks" in message:
                # Claude signs its thinking for the very messages that came before, now changed.
                self._replace(index, _without(message, ("thinking_blocks", "reasoning_content")))
        self.start = start
        self._size_from_start = sum(self.sizes[start:])
        self._counted_tokens = 0
        self._viewed = 0

    def _replace(self, index: int, message: Message) -> None:
        self.messages[index] = message
        self.sizes[index] = size_of(message)

    def with_stubs(self, before: int) -> "Transcript":
        """A copy to plan with, in which the results before that index are stubs."""
        trial = copy.copy(self)
        trial.messages, trial.sizes = list(self.messages), list(self.sizes)
        trial.compact(self.start, None, before)
        return trial

    def view(self, refused_fields: Collection[str] = ()) -> list[Message]:
        """The messages to send, in an order of roles that every server accepts.

        Some servers refuse a user message right after another one, or after a tool's result. So a
        correction joins the message before it, and a turn that had no answer gets a stand-in.
        """
        new = list(range(self._viewed, len(self.messages)))
        if not self._viewed or self._left_out != set(refused_fields):
            self._view, self._left_out = [], set(refused_fields)
            new = [*self._pinned_before(self.start), *range(self.start, len(self.messages))]
        for index in new:
            self._add_to_view(index)
        self._viewed = len(self.messages)

        view = list(self._view)
        if self.start >= len(self.messages):
            _append_text(view, GAP["content"])
        return view

    def _add_to_view(self, index: int) -> None:
        if index == self.start > 0:
            _append_text(self._view, GAP["content"])
        message = self.messages[index]
        if self._left_out:
            message = _without(message, self._left_out)
        if message["role"] != "user":
            self._view.append(message)
            return
        if self._view[-1]["role"] == "tool" and index not in self._corrections:
            self._view.append(NO_ANSWER)
        _append_text(self._view, message["content"])

    def size(self, start: int | None = None) -> int:
        """The bytes that would be sent, if sending began at `start`."""
        if start is None:
            start, size = self.start, self._size_from_start
        else:
            size = sum(self.sizes[start:])
        if start:
            size += size_of(GAP)
        return size + sum(self.sizes[index] for index in self._pinned_before(start))

    def tokens_at_most(self, tools: list[Message]) -> int:
        """Bound the next prompt's tokens: what the provider has counted, plus one for each byte."""
        if self._counted_tokens:
            return self._counted_tokens + self.size() - self._counted_size
        if tools:
            return self.size() + size_of(tools) + HIDDEN_PROMPT_TOKENS
        return self.size()

    def _pinned_before(self, start: int) -> list[int]:
        return [index for index in self.pinned if index < start]


def _append_text(view: list[Message], text: str) -> None:
    """Add a user message or, where that would break the order of roles, extend the last one."""
    last = view[-1]
    if last["role"] in ("user", "tool"):
        view[-1] = {**last, "content": f"{last['content']}\n\n{text}"}
    else:
        view.append({"role": "user", "content": text})


def _without(message: Message, fields: Collection[str]) -> Message:
    return {key: value for key, value in message.items() if key not in fields}
