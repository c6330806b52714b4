"""litellm's bundled table of prices and context sizes, read without the slow import of litellm."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.config import Price

# Long prompts, cache writes and reasoning can cost more than the list price.
_TIER = r"(_above_\d+k_tokens)?"
_INPUT_RATE = re.compile(r"(input_cost_per_token|cache_creation_input_token_cost)" + _TIER)
_OUTPUT_RATE = re.compile(r"output_cost_per_(reasoning_)?token" + _TIER)


def _folder() -> Path:
    spec = find_spec("litellm")
    return Path(spec.origin).parent if spec and spec.origin else Path("litellm")


@cache
def _table() -> dict[str, dict[str, Any]]:
    file = _folder() / "model_prices_and_context_window_backup.json"
    return json.loads(file.read_bytes()) if file.is_file() else {}


def entry(provider: str, name: str) -> dict[str, Any]:
    bare = _table().get(name, {})
    own = bare if str(bare.get("litellm_provider")).startswith(provider) else {}
    return _table().get(f"{provider}/{name}", own)


def highest_price(facts: dict[str, Any]) -> Price | None:
    tiers = [facts, *facts.get("tiered_pricing", [])]
    rates = [
        [rate for tier in tiers for key, rate in tier.items() if pattern.fullmatch(key)]
        for pattern in (_INPUT_RATE, _OUTPUT_RATE)
    ]
    if not all(rates):
        return None
    return Price(input_per_million=max(rates[0]) * 1e6, output_per_million=max(rates[1]) * 1e6)


def providers() -> set[str]:
    listed = {str(facts.get("litellm_provider")) for facts in _table().values()}
    return listed | {path.name for path in (_folder() / "llms").glob("[a-z]*/")}
