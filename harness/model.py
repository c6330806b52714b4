"""The seam for models: what the loop sends, what it gets back, and what to do about a failure.

A model needs one method, `complete`. Between the loop and the model stands an adapter. The plain
one here sends every message and gives up at the first failure.
"""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from harness.budget import FREE, Price
from harness.deadline import Deadline
from harness.errors import ModelError, ModelFailure, describe_error
from harness.events import Event
from harness.history import History, Message
from harness.tools import Arguments, Call

BYTES_PER_TOKEN = 4
OnText = Callable[[str], None]  # gets each new piece of a reply's text
ScriptedCall = tuple[str, Arguments]  # a tool's name, and the arguments
Script = Callable[[list[Message]], str | ScriptedCall | list[ScriptedCall]]


@dataclass(frozen=True)
class Request:
    """All that a model sees. The wishes below the deadline hold where the provider allows them."""

    messages: list[Message]  # in OpenAI's chat format, like the tools
    tools: list[dict[str, Any]]
    max_tokens: int
    deadline: Deadline
    require_call: bool = False
    forbid_parallel_calls: bool = False
    stream: bool = False
    ask_for_usage: bool = True  # at the end of a stream
    reply_schema: dict[str, Any] | None = None  # a JSON Schema that the whole reply must fit
    reply_pattern: str | None = None  # or a regular expression
    sample: int = 0  # above 0, it seeds a reply that is not just the likeliest one


@dataclass(frozen=True)
class Reply:
    message: Message | None
    finish: str | None = None  # the provider's word for how it ended, such as `length`
    input_tokens: int | None = None  # None is unknown, here and for the cost
    output_tokens: int | None = None
    cost_usd: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # further fields for the journal

    def usage(self) -> dict[str, Any]:
        """The counts for the journal. No prompt is empty, so zero tokens in means unknown."""
        total = None
        if self.input_tokens:
            total = self.input_tokens + (self.output_tokens or 0)
        return {
            **self.details,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "tokens": total,
            "cost_usd": self.cost_usd,
        }


class Model(Protocol):
    label: str

    @property
    def max_tokens(self) -> int:
        """The most that one reply may have."""

    @property
    def price(self) -> Price | None:
        """The most that a token can cost. None if that is unknown."""

    def complete(self, request: Request, on_text: OnText) -> Reply:
        """Make one attempt, with no retries. Raises ModelError, with the kind of the failure."""


class Remedy(NamedTuple):
    """What may help after a failed request. With neither of these, nothing will."""

    wait: float | None = None  # seconds, before the same request is sent again
    change: Event | None = None  # an event to record, which changes the next request


class Adapter:
    """Fits one conversation to its model. A subclass can add retries and compaction."""

    def __init__(self, model: Model, history: History) -> None:
        self.model = model
        self.history = history

    def prepare(self, tools: list[dict[str, Any]]) -> int:
        """Get ready for a request, and return the most tokens that its prompt can have."""
        return size_of([self.history.messages, tools])  # No token is shorter than a byte.

    def request(self, tools: list[dict[str, Any]], max_tokens: int, deadline: Deadline) -> Request:
        return Request(list(self.history.messages), tools, max_tokens, deadline)

    def show(self, reservation: Event, text: str) -> None:
        """Show a piece of a reply as it is written. The journal gets only the whole reply."""

    def read(self, reply: Reply, request: Request) -> dict[str, Any]:
        """The fields of a `model_reply` event. An unusable one has a `problem` and no message."""
        said = reply.message or {}
        fields: dict[str, Any] = {**reply.usage(), "message": None, "problem": None, "broken": {}}
        if reply.finish == "length":
            return fields | {"problem": "cut"}
        message = {"role": "assistant", "content": said.get("content") or ""}
        if said.get("tool_calls"):
            message["content"] = message["content"] or None  # Strict servers refuse an empty text.
            # Some servers give several calls the same id, by which their results are told apart.
            message["tool_calls"] = [{**call, "id": new_id()} for call in said["tool_calls"]]
        return fields | {"message": message}

    def remedy_for(self, error: ModelError, request: Request) -> Remedy:
        return Remedy()

    def correction_for(self, reply: Event) -> dict[str, Any] | None:
        """The fields of a `nudge` after an unusable reply, or None to simply ask again."""
        raise ModelFailure(f"{self.model.label}: unusable reply: {reply['problem']}")

    def arguments_of(self, call: Call) -> Arguments:
        """A call's arguments as the model wrote them, where the journal has redacted a key."""
        return call.arguments

    def answer(self) -> str:
        """The same for the turn's answer."""
        return self.history.answer or ""


@dataclass
class Scripted:
    """A stand-in for a model. It has no intelligence, so it proves the mechanics and no more.

    `script(messages)` returns an answer, a call as `(tool, arguments)`, or a list of calls.
    """

    script: Script
    label: str = "scripted"
    max_tokens: int = 4_096
    price: Price = FREE

    def complete(self, request: Request, on_text: OnText) -> Reply:
        try:
            message = _as_message(self.script([dict(sent) for sent in request.messages]))
        except ModelError:  # A script may play a failing provider.
            raise
        except Exception as error:
            raise ModelError(f"the script failed: {describe_error(error)}") from None
        tokens_in = size_of([request.messages, request.tools]) // BYTES_PER_TOKEN
        wanted = size_of(message) // BYTES_PER_TOKEN
        tokens_out = min(wanted, request.max_tokens)  # Like a provider, it keeps to the allowance.
        finish = "length" if tokens_out < wanted else "stop"
        return Reply(message, finish, tokens_in, tokens_out, self.price.of(tokens_in, tokens_out))


def _as_message(reply: str | ScriptedCall | list[ScriptedCall]) -> Message:
    if isinstance(reply, str):
        return {"content": reply}
    calls = [reply] if isinstance(reply, tuple) else reply
    if not isinstance(calls, list) or not all(isinstance(call, tuple) for call in calls):
        raise TypeError(f"return a text, (tool, arguments) or a list of those, not {reply!r:.60}")
    tool_calls = []
    for name, arguments in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        tool_calls.append({"type": "function", "function": function})
    return {"tool_calls": tool_calls}


def new_id() -> str:
    return uuid.uuid4().hex[:9]  # Nine letters or digits suit every provider.


def size_of(value: object) -> int:
    """The bytes that a value takes as JSON."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
