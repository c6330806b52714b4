"""Pick the way to reach a model. Each way is one file, imported only when it is used."""

import importlib
import re

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import BudgetConfig, ModelConfig
from harness.models import prices, providers
from harness.models.base import Model
from harness.models.providers import HOSTED_DEFAULTS


def create_model(config: ModelConfig, secrets: Secrets, limits: BudgetConfig) -> Model:
    """Make the model that `config` names. Raises InputError if it cannot keep the run's caps."""
    config = _with_defaults(config, secrets)
    module_name, class_name = _backend_for(config).split(":")
    model: Model = getattr(importlib.import_module(module_name), class_name)(config, secrets)
    check_caps(model, limits)
    return model


def check_caps(model: Model, limits: BudgetConfig) -> None:
    """Refuse a cap that would look active and do nothing."""
    is_capped = limits.max_cost_usd is not None or limits.max_total_tokens is not None
    if is_capped and not model.obeys_max_tokens:
        raise InputError(
            f"{model.label} decides for itself how many tokens it uses, so max_cost_usd and"
            " max_total_tokens cannot be kept; limit its calls and time instead"
        )
    if limits.max_cost_usd is not None and model.price is None:
        raise InputError(
            f"max_cost_usd is set, but the price of {model.label} is unknown; declare"
            " model.price: {input_per_million: ..., output_per_million: ...}"
        )


def _backend_for(config: ModelConfig) -> str:
    if config.provider in providers.BACKENDS:
        return providers.BACKENDS[config.provider]
    speaks_openai = config.provider in providers.DIRECT_ADDRESSES
    if config.client == "direct":
        if not speaks_openai:
            raise InputError(
                f"model: only litellm can reach '{config.provider}', so remove `client: direct`;"
                " for a server that speaks OpenAI's protocol, use provider openai with api_base"
            )
        return providers.DIRECT_BACKEND
    if config.client is None and speaks_openai and not _needs_litellms_routing(config):
        return providers.DIRECT_BACKEND
    return providers.LITELLM_BACKEND


def _needs_litellms_routing(config: ModelConfig) -> bool:
    """Some of OpenAI's models take tools only through its Responses API, or have an alias."""
    if config.provider != "openai":
        return False
    name = str(config.name)
    listed = prices.entry("openai", name)
    if name.startswith("responses/") or listed.get("mode") == "responses" or "alias_of" in listed:
        return True
    numbered = re.match(r"gpt-(\d)(?:\.(\d+))?\b", name)
    if not numbered:
        return False
    version = (int(numbered[1]), int(numbered[2] or 0))
    if config.reasoning_effort:
        return version >= (5, 4)
    return version >= (5, 6) and listed.get("default_reasoning_effort") != "none"


def _with_defaults(config: ModelConfig, secrets: Secrets) -> ModelConfig:
    provider = config.provider.lower()
    if provider == "auto":
        provider = _first_with_a_key(secrets)
        if provider == "local" and (config.name or config.api_base):
            raise InputError("model: no key is set, so a `name` or `api_base` needs a `provider`")
    name = config.name or HOSTED_DEFAULTS.get(provider)
    return config.model_copy(update={"provider": provider, "name": name})


def _first_with_a_key(secrets: Secrets) -> str:
    for provider in HOSTED_DEFAULTS:
        if secrets.get(f"{provider.upper()}_API_KEY"):
            return provider
    return "local"
