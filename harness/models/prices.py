"""litellm's bundled table of prices and context sizes, read without the slow import of litellm."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.config import Price

# These match the keys of every rate, because long prompts, cache writes and reasoning can cost
# more than the list price.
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
    """Return a model's entry, or an empty one. It is listed with or without its provider."""
    table = _table()
    if f"{provider}/{name}" in table:
        return table[f"{provider}/{name}"]
    listing = table.get(name, {})
    if str(listing.get("litellm_provider")).startswith(provider):
        return listing
    return {}


def highest_price(listing: dict[str, Any]) -> Price | None:
    """Return the highest rates in a model's entry, since a budget must cover the worst case."""
    input_rates = []
    output_rates = []
    for tier in [listing, *listing.get("tiered_pricing", [])]:
        for key, rate in tier.items():
            if _INPUT_RATE.fullmatch(key):
                input_rates.append(rate)
            elif _OUTPUT_RATE.fullmatch(key):
                output_rates.append(rate)
    if not input_rates or not output_rates:
        return None
    return Price(
        input_per_million=max(input_rates) * 1e6, output_per_million=max(output_rates) * 1e6
    )


def providers() -> set[str]:
    listed = {str(listing.get("litellm_provider")) for listing in _table().values()}
    return listed | {path.name for path in (_folder() / "llms").glob("[a-z]*/")}
