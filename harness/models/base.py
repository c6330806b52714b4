"""What every way to reach a model has in common, beyond what the loop needs of it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from harness.budget import Price
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.model import OnText, Reply, Request

MOST_BILLIONS_IF_SMALL = 8
_BILLIONS = re.compile(r"(?<![\w.])(\d{1,4}(?:\.\d+)?)b\b", re.I)  # of weights, as in `qwen3:4b`


@dataclass(frozen=True)
class Setup:
    """What a model may use while it loads."""

    progress: Callable[[str], None]
    warn: Callable[[str], None]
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

    @property
    def weights(self) -> object:
        """What was loaded into this process, if anything. It stays while somebody holds this."""
        return None

    def close(self) -> None:
        """The run is over."""

    @property
    def server(self) -> str:
        """Who answers, in words that can be shown. Several models may share one."""
        return self.config.provider

    @property
    def price(self) -> Price | None:
        """The most that a token can cost. None if that is unknown."""
        return self.config.declared_price

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or 128_000

    @property
    def max_tokens(self) -> int:
        return self.config.max_tokens or min(4_096, self.context_tokens // 4)

    @property
    def is_small(self) -> bool:
        """A small model gets the help of the package `small`."""
        if self.config.small is not None:
            return self.config.small
        if self.config.grammar:
            return True
        size = _BILLIONS.search(self.config.name or "")
        return float(size[1]) <= MOST_BILLIONS_IF_SMALL if size else self.small_by_default

    @property
    def parallel_tool_calls(self) -> bool:
        """Whether all calls of a reply run. A small model guesses at results it has not seen."""
        if self.config.parallel_tool_calls is None:
            return not self.is_small
        return self.config.parallel_tool_calls

    def for_journal(self) -> dict[str, Any]:
        price = asdict(self.price) if self.price else None
        return {
            "model": self.label,
            "server": self.server,
            "price": price,
            "max_tokens": self.max_tokens,
        }
