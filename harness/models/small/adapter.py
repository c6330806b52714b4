"""The adapter for a small model, embedded or behind a server.

A request is either an attempt at a rewrite, or one call that a schema holds to what makes sense
next. A server that refuses or ignores the schema is used without it.
"""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

from harness.deadline import Deadline
from harness.events import Event
from harness.model import Reply, Request
from harness.models.adapter import RealAdapter
from harness.models.prompts import SYSTEM_PROMPT
from harness.models.reply_text import split_thought
from harness.models.small import call_format
from harness.models.small.next_calls import ANSWER_TOOL, next_calls
from harness.models.small.rewrite import MAX_WORDS_CHARS, ROLE, Rewrite

NO_CHANGE = "I found nothing to change."


class SmallAdapter(RealAdapter):
    fresh_turn = 0
    _streamed: str | None = None  # of a call that a schema holds

    @cached_property
    def rewrite(self) -> Rewrite:
        return Rewrite()

    @property
    def _is_rewriting(self) -> bool:
        """Once a write was refused, or the user has spoken, the model gets its tools back."""
        this_turn = self.history.messages[self.history.pinned[-1] :]
        is_first_reply = all(message["role"] == "user" for message in this_turn)
        return self.history.turns == self.rewrite.turn and is_first_reply

    def prepare(self, tools: list[dict[str, Any]]) -> int:
        """A later attempt with tools starts from the task and the failure alone."""
        history, turn = self.history, self.history.pinned[-1]
        if history.turns == self.fresh_turn and history.start < turn:
            cut = {"start": turn, "clip": None, "afresh": True}
            self._host.journal.write("compaction", conversation=self._conversation, **cut)
        return super().prepare(tools)

    def request(self, tools: list[dict[str, Any]], max_tokens: int, deadline: Deadline) -> Request:
        self._streamed = None
        if self._is_rewriting:
            text, pattern, sample = self.rewrite.next_request()
            system = self.history.messages[0]["content"].replace(SYSTEM_PROMPT, ROLE)
            system = "\n".join([system, *self.reminders.texts])
            messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
            messages = self._host.journal.redact(messages)  # as any message of the history is
            request = super().request([], max_tokens, deadline)
            return replace(request, messages=messages, reply_pattern=pattern, sample=sample)

        request = super().request(tools, max_tokens, deadline)
        if self.history.turns == self.fresh_turn:  # From the third attempt on, it is sampled.
            request = replace(request, sample=self.history.second_chances - 1)
        is_refused = "response_format" in self.history.target.refused_fields
        if not tools or is_refused or self.model.config.grammar is False:
            return request
        self._streamed = ""
        functions = [tool["function"] for tool in tools]
        choices = next_calls(request.messages, [*functions, ANSWER_TOOL], self.history.needs_call)
        shown = [call_format.plainer(function) for function in (*functions, ANSWER_TOOL)]
        return replace(
            request,
            messages=call_format.with_results_as_json(request.messages),
            tools=[{"type": "function", "function": function} for function in shown],
            reply_schema=call_format.schema_of_one_call(choices),
            require_call=False,  # The schema keeps both of these wishes.
            forbid_parallel_calls=False,
        )

    def show(self, reservation: Event, text: str) -> None:
        if self._streamed is not None:
            shown = len(call_format.answer_so_far(self._streamed))
            self._streamed += text
            text = call_format.answer_so_far(self._streamed)[shown:]
        if text:
            super().show(reservation, text)

    def read(self, reply: Reply, request: Request) -> dict[str, Any]:
        message = reply.message or {}
        thought, text = split_thought(message.get("content"))
        if request.reply_pattern:
            return self._read_rewrite(reply, request, text) | {"rewrite": text}
        if request.reply_schema and (
            said := call_format.parse(text, message.get("tool_calls", []))
        ):
            blocks = [{"type": "thinking", "thinking": thought}, {"text": said["content"]}]
            reply = replace(reply, message={**message, **said, "content": blocks})
        return super().read(reply, request)

    def _read_rewrite(self, reply: Reply, request: Request, text: str) -> dict[str, Any]:
        """A write ends the turn, since the check will judge it. No change is asked for again."""
        call = self.rewrite.call_for(text)
        if call is None and not self.history.unusable_replies:
            return {**reply.usage(), "message": None, "problem": "unchanged", "broken": {}}
        words = text.partition("```")[0].strip()
        if len(words) >= MAX_WORDS_CHARS:  # Its last sentence was cut short.
            words = words[: words.rfind(". ") + 1]
        if call is None:
            message = {"content": words or NO_CHANGE}
            return super().read(replace(reply, message=message, finish="stop"), request)
        tool, arguments = call
        calls = [{"function": {"name": tool, "arguments": json.dumps(arguments)}}]
        fields = super().read(replace(reply, message={"tool_calls": calls}, finish="stop"), request)
        return fields | {"then_answer": words or f"This changes {arguments['path']}."}
