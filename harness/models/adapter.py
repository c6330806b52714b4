"""The adapter for real models. It adds compaction, retries and the cleaning of replies.

It also keeps each reply as it was made, in memory alone. A password can be an ordinary word, as in
`POSTGRES_PASSWORD=postgres`, and redacting the journal must never change what the run does.
"""

import json
from collections.abc import Callable
from typing import Any, Protocol

from harness.deadline import Deadline
from harness.errors import ModelError, ModelFailure
from harness.events import Event
from harness.files.secrets import REDACTED
from harness.history import Message
from harness.logger import Journal
from harness.model import Adapter, Remedy, Reply, Request
from harness.models import compaction, retry
from harness.models.base import Model
from harness.models.replies import clean_reply
from harness.models.transcript import Transcript
from harness.tools import Arguments, Call


class Host(Protocol):
    """What the adapter needs of its run."""

    journal: Journal
    show_text: Callable[[Event, str], None] | None  # If there is one, replies are streamed.

    def load(self, model: Model) -> None: ...

    def warn(self, text: str) -> None: ...

    def problem_with(self, tool: str, arguments: str) -> str | None: ...


class Reminders:
    """Texts that a conversation must keep in view. The plain kind has none."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}  # each, and what a person is told that it is

    def show_new(self) -> None: ...

    def show_again(self, room: int) -> None:
        """Bring back those that a compaction has taken, as far as these bytes allow."""


class RealAdapter(Adapter):
    model: Model
    history: Transcript

    def __init__(self, model: Model, history: Transcript, conversation: str, host: Host) -> None:
        super().__init__(model, history)
        self._conversation = conversation
        self._host = host
        self.reminders = Reminders()
        self._unredacted: Message = {}  # the latest reply

    def prepare(self, tools: list[dict[str, Any]]) -> int:
        """Shorten or drop old steps if the messages have outgrown the model's context."""
        self._host.load(self.model)
        if self.history.looks_truncated:
            self._host.warn(compaction.DROPPING_INPUT.format(self.model.label))
        self.reminders.show_new()
        if cut := compaction.needed_to_fit(self.history, tools, self.model):
            self._host.journal.write("compaction", conversation=self._conversation, **cut)
        if self.reminders.texts and not self.history.failures:  # A failure may ask for less.
            self.reminders.show_again(compaction.room_for(self.history, tools, self.model))
        return self.history.tokens_at_most(tools)

    def request(self, tools: list[dict[str, Any]], max_tokens: int, deadline: Deadline) -> Request:
        """The next request, without any field that the server has refused."""
        model, refused = self.model, self.history.target.refused_fields
        assert not self.history.open_calls(), "every call needs its result before the next request"
        can_require = bool(tools) and "tool_choice" not in refused
        can_forbid = bool(tools) and "parallel_tool_calls" not in refused
        is_watched = self._host.show_text is not None
        return Request(
            self.history.view(),
            tools,
            compaction.reply_tokens(max_tokens, self.history.token_limit),
            deadline,
            require_call=can_require and self.history.needs_call,
            forbid_parallel_calls=can_forbid and not model.parallel_tool_calls,
            stream=is_watched if model.config.stream is None else model.config.stream,
            ask_for_usage="stream_options" not in refused,
        )

    def show(self, reservation: Event, text: str) -> None:
        if self._host.show_text:
            self._host.show_text(reservation, text)

    def read(self, reply: Reply, request: Request) -> dict[str, Any]:
        fields = clean_reply(reply, request, self.history.call_ids, self.model.parallel_tool_calls)
        self._unredacted = fields["message"] or {}
        for call in self._unredacted.get("tool_calls", []):
            function = call["function"]
            if problem := self._host.problem_with(function["name"], function["arguments"]):
                fields["broken"][call["id"]] = problem
        return fields

    def remedy_for(self, error: ModelError, request: Request) -> Remedy:
        return retry.remedy_for(error, request, self.history, self.model, self._host.journal.events)

    def correction_for(self, reply: Event) -> dict[str, Any] | None:
        """Tell the model why its reply was unusable. Give up at a refusal, or at three in a row."""
        if reason := retry.reason_to_give_up(reply, self.history):
            raise ModelFailure(f"{self.model.label}: {reason}")
        return retry.nudge_for(reply["problem"], self.history)

    def arguments_of(self, call: Call) -> Arguments:
        for made in self._unredacted.get("tool_calls", []):
            if made["id"] == call.id:
                return json.loads(made["function"]["arguments"])
        return call.arguments

    def answer(self) -> str:
        recorded, said = super().answer(), self._unredacted.get("content")
        if said and REDACTED in recorded and self._host.journal.redact(said) == recorded:
            return said
        return recorded
