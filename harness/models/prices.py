"""litellm's bundled table of prices and context sizes, read without the slow import of litellm."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.budget import Price

INPUT, OUTPUT = "input_cost_per_token", "output_cost_per_token"
MAKERS = {"google": "gemini", "mistralai": "mistral", "x-ai": "xai"}  # OpenRouter's, as litellm's
LONGEST_ENTRY = 200_000  # bytes
# These match the keys of every rate, because long prompts, cache writes and reasoning can cost
# more than the list price.
_TIER = r"(_above_\d+k_tokens)?"
_INPUT_RATE = re.compile(r"(input_cost_per_token|cache_creation_input_token_cost)" + _TIER)
_OUTPUT_RATE = re.compile(r"output_cost_per_(reasoning_)?token" + _TIER)


def _file() -> Path:
    spec = find_spec("litellm")
    assert spec and spec.origin, "litellm is a dependency"
    return Path(spec.origin).with_name("model_prices_and_context_window_backup.json")


@cache
def _look_up(key: str) -> dict[str, Any]:
    """Parse one entry alone. To parse all 5 MB would slow every start."""
    data = _file().read_bytes()
    name, end = json.dumps(key).encode(), len(data)
    while (end := data.rfind(name, 0, end)) >= 0:
        text = data[end + len(name) : end + LONGEST_ENTRY].decode(errors="ignore")
        if opening := re.match(r"\s*:\s*(?=\{)", text):
            listing = json.JSONDecoder().raw_decode(text, opening.end())[0]
            if listing.keys() & {"litellm_provider", "alias_of"}:  # Or it is a part of an entry.
                return listing
    return {}


def entry(provider: str, name: str) -> dict[str, Any]:
    """Return a model's entry, or an empty one. It is listed with or without its provider."""
    listing = _resolved(f"{provider}/{name}")
    if listing:
        return listing
    if provider == "openrouter":  # It charges the maker's prices, and few of its names are listed.
        maker, _, model = name.partition("/")
        maker = MAKERS.get(maker, maker)
        if maker == provider:
            return {}
        return entry(maker, model) or entry(maker, model.replace(".", "-"))
    listing = _resolved(name)
    if str(listing.get("litellm_provider")).startswith(provider):
        return listing
    return {}


def _resolved(key: str) -> dict[str, Any]:
    """A name such as `claude-sonnet-latest` only points to another."""
    listing = _look_up(key)
    if "alias_of" in listing:
        return _look_up(listing["alias_of"]) | listing
    return listing


def cost(
    listing: dict[str, Any], tokens_in: int, tokens_out: int, usage: dict[str, Any]
) -> float | None:
    """What a reply costs at the listed rates, with those for cached tokens and long prompts."""
    if "tiered_pricing" in listing or not {INPUT, OUTPUT} <= listing.keys():
        highest = highest_price(listing)
        return highest.of(tokens_in, tokens_out) if highest else None
    rates = _rates_at(listing, tokens_in)
    details = usage.get("prompt_tokens_details") or {}
    read = min(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0, tokens_in)
    written = usage.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0
    return (
        max(0, tokens_in - read - written) * rates[INPUT]
        + read * rates.get("cache_read_input_token_cost", rates[INPUT])
        + written * (rates.get("cache_creation_input_token_cost") or rates[INPUT])
        + tokens_out * rates[OUTPUT]
    )


def _rates_at(listing: dict[str, Any], tokens_in: int) -> dict[str, Any]:
    """The entry, with each rate replaced by the one for a prompt of this length."""
    rates = dict(listing)
    for key, rate in listing.items():
        name, _, above = key.partition("_above_")
        thousands = above.removesuffix("k_tokens")
        if thousands.isdigit() and tokens_in > int(thousands) * 1_000:
            rates[name] = max(rate, rates.get(name, 0))
    return rates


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
    listed = set(re.findall(r'"litellm_provider"\s*:\s*"(.+?)"', _file().read_text("utf-8")))
    return listed | {path.name for path in _file().with_name("llms").glob("[a-z]*/")}
