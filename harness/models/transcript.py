"""A history that knows which part of its messages a model is sent, and how its requests fared."""

import copy
import json
import re
from dataclasses import replace

from harness.events import Event
from harness.files.secrets import REDACTED
from harness.history import History, Message
from harness.model import size_of
from harness.models.target import Target
from harness.text import clip

ONE_AT_A_TIME = "[Only your first call ran. Not run: {}. Make one call at a time.]"
NOT_AS_MADE = "the run was interrupted, and a secret in this call was not kept; make the call again"
HIDDEN_PROMPT_TOKENS = 400  # providers wrap tool schemas in a prompt of their own
SMALLEST_CONTEXT = 512
GAP = {"role": "user", "content": "[Earlier steps were dropped to save space. Their work stands.]"}
NO_ANSWER = {"role": "assistant", "content": "[This turn ended without an answer.]"}
STUB = "[This old result was removed to save space.]"
_ERROR_LABEL = re.compile(r"Error \(\w+\): ")


def stub_of(result: Message) -> Message:
    """A tool's result as one line, which still says if it failed. A short one stays as it is."""
    label = _ERROR_LABEL.match(result["content"])
    line = label[0] + STUB if label else STUB
    if len(result["content"]) <= len(line):
        return result
    return {**result, "content": line}


class Transcript(History):
    def __init__(self) -> None:
        super().__init__()
        self.needs_call = False  # words will not do, so the next request demands a tool call
        self.failures: list[Event] = []  # the requests that failed since the last reply
        self.unusable_replies = 0  # since the last good reply
        self.target = Target()
        self.token_limit: int | None = None  # of prompt and reply, if the server has named one
        self.overflowed = False  # the latest reply was cut off because the context was full
        self._not_run: list[str] = []  # of the latest reply's calls, if parallel calls are off
        self._then_answer: str | None = None  # given with the latest call, in case it succeeds
        self.sizes: list[int] = []  # of the messages as they are rendered
        self.pinned = [0]  # the system prompt, the task, and the newest instruction
        self.start = 0  # before this index, only messages that were pinned are sent
        self._kept: list[int] = []  # those, which stay until the next cut to keep the cache valid
        self._is_afresh = False  # the steps before `start` were taken back
        self.looks_truncated = False  # the provider counts the same tokens as the prompt grows
        self._corrections: set[int] = set()
        self._tools: list[str] = []
        self._counted_tokens = 0  # of the last prompt, by the provider; 0 if unknown
        self._counted_size = 0  # the bytes of that prompt
        # A long run must not go through all of its messages at each step, so the view is kept up.
        self._view: list[Message] = []
        self._viewed = 0  # how many of the messages the view has taken in; 0 if it is stale

    def apply(self, event: Event) -> None:
        next_index = len(self.messages)
        self._prepare_for(event)
        super().apply(event)
        if len(self.messages) == next_index:
            return
        if event["type"] == "nudge" and not event.get("apart"):
            self._corrections.add(next_index)  # It joins a tool's result that comes before it.
        elif event["type"] == "tool_result" and self._not_run:
            self.apply({"type": "nudge", "text": ONE_AT_A_TIME.format(", ".join(self._not_run))})
        elif event["type"] == "tool_result" and event["status"] == "ok" and self._then_answer:
            self.answer = self._then_answer
            self.add({"role": "assistant", "content": self.answer})

    def _prepare_for(self, event: Event) -> None:
        match event["type"]:
            case "conversation":
                self._switch_to(event["model"], event.get("tools", []))
            case "system_prompt":
                self.messages[0] = {"role": "system", "content": event["text"]}
                self._prompt_changed()
            case "turn":
                self.pinned[2:] = []
                self.pinned.append(len(self.messages))
                self.needs_call = event.get("require_call", False)
                self.failures, self.unusable_replies = [], 0
            case "nudge":
                self.needs_call |= event.get("require_call", False)
            case "model_reply" if event["message"]:
                # A rewrite is asked for apart, so its count says nothing about these messages.
                self._count(0 if "rewrite" in event else event["input_tokens"] or 0)
                self._then_answer = event.get("then_answer")
                self._not_run = event.get("not_run", [])
                self.needs_call = self.overflowed = False
                self.failures, self.unusable_replies = [], 0
            case "model_reply":
                self.unusable_replies += 1
                self.failures = []
                self.overflowed = event.get("overflowed", False)
            case "model_error":
                self.failures.append(event)
            case "field_refused":
                refused = self.target.refused_fields | {event["field"]}
                self._render_for(replace(self.target, refused_fields=refused))
            case "thinking_refused":
                self._render_for(self._without_thinking(self.target))
            case "limit_named":
                self.token_limit = event["limit"]
            case "compaction":
                self._is_afresh = event.get("afresh", False)
                self.token_limit = event.get("limit") or self.token_limit
                self.compact(event["start"], event["clip"], event.get("stub", 0))
            case "run_resumed":  # Attempts start afresh.
                self.failures, self.unusable_replies = [], 0
                self._refuse_redacted_calls()

    def _switch_to(self, model: str, tools: list[str]) -> None:
        if model != self.target.model:
            self.token_limit = None
            self._render_for(self._without_thinking(Target(model)))
        elif tools != self._tools:
            self._prompt_changed()
        self._tools = tools
        self._counted_tokens = 0

    def _prompt_changed(self) -> None:
        """Claude signs its thinking for the very tools and messages that came before it."""
        is_void = "claude" in self.target.model
        self._render_for(self._without_thinking(self.target) if is_void else self.target)

    def _without_thinking(self, target: Target) -> Target:
        calls = frozenset(self.call_ids)
        return replace(target, plain_before=len(self.messages), plain_calls=calls)

    def _render_for(self, target: Target) -> None:
        self.target = target
        for index in [*self._kept, *range(self.start, len(self.messages))]:
            self.sizes[index] = size_of(self._rendered(index))
        self._counted_tokens = 0
        self._viewed = 0

    def _rendered(self, index: int) -> Message:
        return self.target.render(self.messages[index], index < self.target.plain_before)

    def _count(self, tokens: int) -> None:
        self.looks_truncated = tokens == self._counted_tokens and tokens >= SMALLEST_CONTEXT
        self._counted_tokens = tokens
        self._counted_size = self.size()

    def _refuse_redacted_calls(self) -> None:
        """A call runs as it was made or not at all, and the journal holds no key that was in it."""
        for call in self.open_calls():
            if REDACTED in json.dumps(call.arguments):
                call.broken = call.broken or NOT_AS_MADE

    def add(self, message: Message) -> None:
        super().add(message)
        self.sizes.append(size_of(self._rendered(len(self.sizes))))

    def compact(self, start: int, result_bytes: int | None, stub_before: int = 0) -> None:
        """Stop sending the messages before `start`, and shorten the results that are left.

        Those before `stub_before` become one line, and later ones are cut to `result_bytes`.
        """
        for index, message in enumerate(self.messages[start:], start):
            is_result = message["role"] == "tool"
            if is_result and index < stub_before:
                self.messages[index] = stub_of(message)
            elif is_result and result_bytes and self.sizes[index] > result_bytes:
                characters = len(message["content"]) * result_bytes // self.sizes[index]
                self.messages[index] = {**message, "content": clip(message["content"], characters)}
        self.start, self._kept = start, [index for index in self.pinned if index < start]
        self.overflowed = False
        self._prompt_changed()

    def after(self, start: int, clip: int | None = None, stub: int = 0) -> "Transcript":
        """A copy to plan with, which has been compacted like that."""
        trial = copy.copy(self)
        trial.messages, trial.sizes = list(self.messages), list(self.sizes)
        trial.compact(start, clip, stub)
        return trial

    def view(self) -> list[Message]:
        """The messages to send, in an order of roles that every server accepts.

        Some servers refuse a user message right after another one, or after a tool's result. So a
        correction joins the message before it, and a turn that had no answer gets a stand-in.
        """
        new = list(range(self._viewed, len(self.messages)))
        if not self._viewed:
            self._view = []
            new = [*self._kept, *range(self.start, len(self.messages))]
        for index in new:
            self._add_to_view(index)
        self._viewed = len(self.messages)

        view = list(self._view)
        if self.start >= len(self.messages):
            _append_text(view, GAP["content"])
        return view

    def _add_to_view(self, index: int) -> None:
        if index == self.start > 0 and not self._is_afresh:
            _append_text(self._view, GAP["content"])
        message = self._rendered(index)
        if message["role"] != "user":
            self._view.append(message)
            return
        if self._view[-1]["role"] == "tool" and index not in self._corrections:
            self._view.append(self.target.render(NO_ANSWER, is_plain=True))
        _append_text(self._view, message["content"])

    def size(self) -> int:
        """The bytes that are sent."""
        size = sum(self.sizes[index] for index in self._kept) + sum(self.sizes[self.start :])
        return size + size_of(GAP) if self.start else size

    def tokens_at_most(self, tools: list[Message]) -> int:
        """Bound the next prompt's tokens: what the provider has counted, plus one for each byte."""
        if self._counted_tokens:
            return self._counted_tokens + self.size() - self._counted_size
        if tools:
            return self.size() + size_of(tools) + HIDDEN_PROMPT_TOKENS
        return self.size()


def _append_text(view: list[Message], text: str) -> None:
    """Add a user message or, where that would break the order of roles, extend the last one."""
    last = view[-1]
    if last["role"] in ("user", "tool"):
        view[-1] = {**last, "content": f"{last['content']}\n\n{text}"}
    else:
        view.append({"role": "user", "content": text})
