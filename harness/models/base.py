"""What the loop needs from any way of reaching a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from harness.config import ModelConfig, Price
from harness.system.processes import Finished
from harness.util.secrets import Secrets

if TYPE_CHECKING:
    from harness.runner import Conversation

FREE = Price(input_per_million=0, output_per_million=0)


@dataclass(frozen=True)
class Request:
    messages: list[dict[str, Any]]  # in OpenAI's chat format, like the tools
    tools: list[dict[str, Any]]
    max_tokens: int
    conversation: Conversation
    require_call: bool = False  # words will not do; demand a tool call, if the provider allows it
    forbid_parallel_calls: bool = False  # ask for at most one call, if the provider allows it


@dataclass(frozen=True)
class Setup:
    """What a model may use while it loads."""

    progress: Callable[[str], None]
    warn: Callable[[str], None]
    run: Callable[[list[str], Callable[[], None]], Finished]  # a command, and what to do meanwhile


@dataclass(frozen=True)
class Reply:
    message: dict[str, Any] | None
    finish: str | None = None  # "length" if it was cut off
    input_tokens: int | None = None  # None is unknown, here and for the cost
    output_tokens: int | None = None
    cost_usd: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # further fields for the journal

    def usage(self) -> dict[str, Any]:
        counts = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        total = self.input_tokens and self.input_tokens + (self.output_tokens or 0)
        return {**self.details, **counts, "tokens": total or None, "cost_usd": self.cost_usd}


@dataclass
class ModelError(Exception):
    text: str
    status: int | None = None
    passing: bool = False  # worth another attempt
    retry_after: float | None = None
    may_be_billed: bool = False  # the provider may have done the work that we never saw

    def __str__(self) -> str:
        return self.text


class Model:
    """Creating one is cheap and touches no network, because `--dry-run` does it too."""

    obeys_max_tokens = True  # without that, no token or dollar cap can be kept
    parallel_by_default = True  # small models guess at results that they have not seen yet

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        self.config, self.secrets = config, secrets
        self.label = "/".join(filter(None, (config.provider, config.name)))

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
    def parallel_tool_calls(self) -> bool:
        """Whether a reply may hold several calls. If not, only its first one runs."""
        if self.config.parallel_tool_calls is None:
            return self.parallel_by_default
        return self.config.parallel_tool_calls

    def problem(self) -> str | None:
        """What is missing from this machine, and what to do about it."""
        return None

    def load(self, setup: Setup) -> None:
        """Slow set-up, once, before the first request. Raises InputError or ModelFailure."""

    def complete(self, request: Request) -> Reply:
        """One attempt, with no retries. Raises ModelError."""
        raise NotImplementedError

    def close(self) -> None:
        """The run is over."""

    def facts(self) -> dict[str, Any]:
        price = self.price.model_dump() if self.price else None
        return {"model": self.label, "price": price, "max_tokens": self.max_tokens}
