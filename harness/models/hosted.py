"""A model behind a server: its key, address, limits and price, and how its reply is read.

direct.py and through_litellm.py are the two ways to send it a request.
"""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from harness.budget import FREE, Price
from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.history import Message
from harness.model import OnText, Reply, Request
from harness.models import faults, prices
from harness.models.base import Model
from harness.models.chunks import Chunks
from harness.models.providers import DIRECT_ADDRESSES, HOSTED_DEFAULTS
from harness.sandbox.environment import own_folder

# A model on a processor can take minutes to read a prompt, or to write a reply that is sent whole.
DEFAULT_SILENCE_SECONDS = 600
OTHER_SAMPLE = 0.8  # a temperature


class Hosted(Model):
    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        if not config.name:
            raise InputError(f"model: '{config.provider}' needs a name; write provider/name")
        prefix = config.provider.upper().replace("-", "_")
        self.key_name = f"{prefix}_API_KEY"
        self.address_names = (f"{prefix}_API_BASE", f"{prefix}_BASE_URL")
        addresses = [config.api_base, *map(secrets.get, self.address_names)]
        self.api_base = next(filter(None, addresses), None)
        self.silence_seconds = config.timeout_seconds or DEFAULT_SILENCE_SECONDS

    @property
    def address(self) -> str:
        """Where requests go. It is empty if only litellm knows."""
        return (self.api_base or DIRECT_ADDRESSES.get(self.config.provider) or "").rstrip("/")

    @cached_property
    def server(self) -> str:
        """The address without any password or query in it, so that it can be shown."""
        try:
            parts = urlsplit(self.address)
        except ValueError as error:
            raise InputError(f"model: '{self.address}' is no address: {error}") from None
        public = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="")
        return public.geturl() or self.config.provider

    @cached_property
    def listed(self) -> dict[str, Any]:
        """What litellm's table says about this model."""
        return prices.entry(self.config.provider, str(self.config.name))

    @cached_property
    def price(self) -> Price | None:
        return self.config.declared_price or prices.highest_price(self.listed)

    @property
    def context_tokens(self) -> int:
        listed = self.listed.get("max_input_tokens")
        return self.config.context_tokens or listed or super().context_tokens

    @property
    def max_tokens(self) -> int:
        listed = min(self.listed.get("max_output_tokens") or 4_096, 16_384)
        return self.config.max_tokens or min(listed, self.context_tokens // 4)

    @property
    def is_claude(self) -> bool:
        return "claude" in self.label

    @property
    def can_be_made_to_call(self) -> bool:
        """For Claude, a change of `tool_choice` voids the cache, and some models refuse it."""
        return not self.is_claude and self.listed.get("supports_forced_tool_use", True)

    def sampling(self, request: Request) -> dict[str, Any]:
        """A temperature that the user has set holds, unless it would give the same reply again."""
        if not request.sample:
            return {"temperature": self.config.temperature}
        return {"temperature": self.config.temperature or OTHER_SAMPLE, "seed": request.sample}

    def problem(self) -> str | None:
        is_known = self.config.provider in HOSTED_DEFAULTS or self.address
        if is_known and not self.api_base and not self.secrets.get(self.key_name):
            places = f"{own_folder() / '.env'}, in your project's .env or in the environment"
            return f"{self.label} needs {self.key_name}; set it in {places}"
        return None

    def complete(self, request: Request, on_text: OnText) -> Reply:
        chunks = Chunks(request, on_text, self.server, self.silence_seconds)
        try:
            return self.exchange(request, chunks)
        except ModelError as error:
            error.may_be_billed |= chunks.output > 0
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            text = f"{self.server} sent a reply of a shape that is not understood: {error!r}"
            raise ModelError(text, "retryable", may_be_billed=True, unreachable=True) from None

    def exchange(self, request: Request, chunks: Chunks) -> Reply:
        """Send the request, add what comes back to `chunks`, and `read` them."""
        raise NotImplementedError

    def read(self, chunks: Chunks) -> Reply:
        """Raises ModelError if the server named no ending, since half a reply is no reply."""
        message, finish, usage = chunks.message, chunks.finish, chunks.usage or {}
        if finish is None:
            raise faults.broken_off("the reply broke off before its end")
        _check_shape(message, finish)
        tokens_in = int(usage.get("prompt_tokens") or 0)
        if tokens_in <= 0 or usage.get("completion_tokens") is None:  # We were told too little.
            return Reply(message, finish, cost_usd=0.0 if self.price == FREE else None)

        # Some providers count thinking only in the total.
        beyond_prompt = int(usage.get("total_tokens") or 0) - tokens_in
        tokens_out = max(0, int(usage["completion_tokens"]), beyond_prompt)
        cost: float | None
        if self.config.declared_price:
            cost = self.config.declared_price.of(tokens_in, tokens_out)
        elif self.config.provider == "openrouter" and usage.get("cost") is not None:
            cost = self._charged(usage, tokens_in, tokens_out)
        else:
            cost = prices.cost(self.listed, tokens_in, tokens_out, usage)
        return Reply(message, finish, tokens_in, tokens_out, cost)

    def _charged(self, usage: dict[str, Any], tokens_in: int, tokens_out: int) -> float | None:
        """OpenRouter's charge. With the user's own provider key, that provider bills as well."""
        if not usage.get("is_byok"):
            return float(usage["cost"])
        upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
        if upstream is None:
            upstream = prices.cost(self.listed, tokens_in, tokens_out, usage)
        return None if upstream is None else float(usage["cost"]) + float(upstream)


def _check_shape(message: Message, finish: object) -> None:
    """Raise TypeError if a server's JSON is no message, so that later code can rely on it."""
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not isinstance(finish, str):
        raise TypeError("tool_calls must be a list, and finish_reason a text")
    for call in calls:
        if not isinstance(call, dict) or not isinstance(call.get("function") or {}, dict):
            raise TypeError("a call and its function must be objects")


def cache_marks(messages: list[Message]) -> set[int]:
    """Where to mark Claude's prompt: at the system prompt, at the end, and at the end before.

    It caches only up to a mark, and looks for an earlier entry only 20 blocks back from one.
    """
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant":
            return {0, index - 1, len(messages) - 1}
    return {0, len(messages) - 1}


def response_format(request: Request) -> dict[str, Any] | None:
    """The request's schema for the reply, as OpenAI's protocol has it."""
    if request.reply_schema is None:
        return None
    return {"type": "json_schema", "json_schema": {"name": "call", "schema": request.reply_schema}}
