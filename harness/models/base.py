"""The seam for models: what the loop needs from any way of reaching one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.deadline import Deadline
from harness.events import Event
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig, Price
from harness.history import History
from harness.models.small_tools import plainer
from harness.models.transcript import Message
from harness.sandbox.processes import Finished

FREE = Price(input_per_million=0, output_per_million=0)
OnText = Callable[[str], None]  # gets each new piece of a reply's text


@dataclass(frozen=True)
class Request:
    """All that a model sees. The two wishes about calls hold where the provider allows them."""

    messages: list[Message]  # in OpenAI's chat format, like the tools
    tools: list[dict[str, Any]]
    max_tokens: int
    deadline: Deadline
    require_call: bool = False
    forbid_parallel_calls: bool = False
    stream: bool = False
    ask_for_usage: bool = True  # at the end of a stream
    reply_schema: dict[str, Any] | None = None  # a JSON Schema that the whole reply must fit

    @classmethod
    def of(
        cls,
        history: History,
        tools: list[dict[str, Any]],
        reservation: Event,
        model: "Model",
        deadline: Deadline,
        is_watched: bool,
    ) -> "Request":
        """The next request of a conversation, without any field that its server has refused."""
        assert not history.open_calls(), "every call needs its result before the next request"
        refused = history.refused_fields
        can_require = bool(tools) and "tool_choice" not in refused
        can_forbid = bool(tools) and "parallel_tool_calls" not in refused
        messages = history.transcript.view(refused)
        return cls(
            messages,
            plainer(tools, messages) if model.is_small_and_served else tools,
            reservation["max_tokens"],
            deadline,
            require_call=can_require and history.needs_call,
            forbid_parallel_calls=can_forbid and not model.parallel_tool_calls,
            stream=is_watched if model.config.stream is None else model.config.stream,
            ask_for_usage="stream_options" not in refused,
        )


@dataclass(frozen=True)
class Reply:
    message: Message | None
    finish: str | None = None  # the provider's word for how it ended; replies.py judges it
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


@dataclass(frozen=True)
class Setup:
    """What a model may use while it loads."""

    progress: Callable[[str], None]
    warn: Callable[[str], None]
    run: Callable[[list[str], Callable[[], None]], Finished]  # a command, and what to do meanwhile
    # Puts settings into the process's environment. None if the process is somebody else's.
    export: Callable[[Mapping[str, str]], None] | None = None


class Model:
    """Creating one is cheap and touches no network, because `--dry-run` does it too."""

    obeys_max_tokens = True  # without that, no token or dollar cap can be kept
    small_by_default = False

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        self.config = config
        self.secrets = secrets
        self.label = f"{config.provider}/{config.name}" if config.name else config.provider

    def complete(self, request: Request, on_text: OnText) -> Reply:
        """Make one attempt, with no retries. Raises ModelError, with the kind of the failure.

        If the request asks for a stream, `on_text` may get the text as it is written. That is only
        for show: it is not yet redacted, and the attempt can still fail.
        """
        raise NotImplementedError

    def problem(self) -> str | None:
        """What is missing from this machine, and what to do about it."""
        return None

    def load(self, setup: Setup) -> None:
        """Do slow set-up, once, before the first request. Raises InputError or ModelFailure."""

    def close(self) -> None:
        """The run is over."""

    @property
    def server(self) -> str:
        """Who answers, in words that can be shown. Several models may share one."""
        return self.config.provider

    @property
    def price(self) -> Price | None:
        """The most that a token can cost. None if that is unknown."""
        return self.config.price

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or 128_000

    @property
    def max_tokens(self) -> int:
        return self.config.max_tokens or min(4_096, self.context_tokens // 4)

    @property
    def is_small(self) -> bool:
        """A small model gets plainer prompts, and is made to look before it acts."""
        if self.config.small is None:
            return self.small_by_default or self.config.grammar
        return self.config.small

    @property
    def is_small_and_served(self) -> bool:
        """Behind a server, it is the server that shows a model its tools and reads its calls."""
        return self.is_small and self.config.provider != "local"

    @property
    def parallel_tool_calls(self) -> bool:
        """Whether all calls of a reply run. A small model guesses at results it has not seen."""
        if self.config.parallel_tool_calls is None:
            return not self.is_small
        return self.config.parallel_tool_calls

    def for_journal(self) -> dict[str, Any]:
        price = self.price.model_dump() if self.price else None
        return {
            "model": self.label,
            "server": self.server,
            "price": price,
            "max_tokens": self.max_tokens,
        }
