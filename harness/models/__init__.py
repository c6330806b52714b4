"""Pick the way to reach a model. Each way is one file, imported only when it is used."""

import importlib

from harness.config import Limits, ModelConfig
from harness.errors import InputError
from harness.models.base import Model
from harness.util.secrets import Secrets

# `provider: auto` takes the first of these whose key is set.
HOSTED_DEFAULTS = {
    "openai": "gpt-5.4-mini",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-flash-latest",
    "openrouter": "openai/gpt-5.4-mini",
}
# Any other provider is litellm's.
WAYS = {
    "local": "models.embedded.Embedded",
    "ollama": "models.ollama.Ollama",
    "ollama_chat": "models.ollama.Ollama",
    "codex": "extras.agent_clis.codex.Codex",
    "copilot": "extras.agent_clis.copilot.Copilot",
    "gemini-cli": "extras.agent_clis.gemini_cli.GeminiCli",
    "opencode": "extras.agent_clis.opencode.OpenCode",
}


def create(config: ModelConfig, secrets: Secrets, limits: Limits) -> Model:
    config = _with_defaults(config, secrets)
    module, name = WAYS.get(config.provider, "models.hosted.Hosted").rsplit(".", 1)
    model: Model = getattr(importlib.import_module(f"harness.{module}"), name)(config, secrets)
    capped = limits.max_cost_usd is not None or limits.max_total_tokens is not None
    if capped and not model.obeys_max_tokens:
        raise InputError(
            f"{model.label} decides for itself how many tokens it uses, so max_cost_usd and"
            " max_total_tokens cannot be kept; limit its calls and time instead"
        )
    if limits.max_cost_usd is not None and model.price is None:
        raise InputError(
            f"max_cost_usd is set, but the price of {model.label} is unknown; declare"
            " model.price: {input_per_million: ..., output_per_million: ...}"
        )
    return model


def _with_defaults(config: ModelConfig, secrets: Secrets) -> ModelConfig:
    provider = config.provider.lower()
    if provider == "auto":
        with_key = (name for name in HOSTED_DEFAULTS if secrets.get(f"{name.upper()}_API_KEY"))
        provider = next(with_key, "local")
        if provider == "local" and (config.name or config.api_base):
            raise InputError("model: no key is set, so a `name` or `api_base` needs a `provider`")
    name = config.name or HOSTED_DEFAULTS.get(provider)
    return config.model_copy(update={"provider": provider, "name": name})
