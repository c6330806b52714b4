"""Any provider that litellm knows."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from harness.config import ModelConfig, Price
from harness.errors import InputError
from harness.models import litellm_client, prices
from harness.models.base import FREE, Model, Reply, Request, Setup
from harness.models.providers import BACKENDS, HOSTED_DEFAULTS
from harness.util.inputs import nearest
from harness.util.secrets import Secrets

# How the names of a provider's settings start, where that is not the provider's own name.
SETTING_PREFIXES = {"bedrock": ("AWS",), "vertex_ai": ("VERTEX", "GOOGLE"), "huggingface": ("HF",)}
# The settings that litellm also takes as arguments, which keeps them out of the environment.
SETTING_ARGUMENTS = {
    "AWS_ACCESS_KEY_ID": "aws_access_key_id",
    "AWS_SECRET_ACCESS_KEY": "aws_secret_access_key",
    "AWS_SESSION_TOKEN": "aws_session_token",
    "AWS_REGION": "aws_region_name",
    "AWS_REGION_NAME": "aws_region_name",
    "AWS_PROFILE_NAME": "aws_profile_name",
    "AWS_BEDROCK_RUNTIME_ENDPOINT": "aws_bedrock_runtime_endpoint",
    "AWS_BEARER_TOKEN_BEDROCK": "api_key",
    "AZURE_API_VERSION": "api_version",
    "AZURE_AD_TOKEN": "azure_ad_token",
    "GOOGLE_APPLICATION_CREDENTIALS": "vertex_credentials",
    "VERTEXAI_CREDENTIALS": "vertex_credentials",
    "VERTEXAI_LOCATION": "vertex_location",
    "VERTEXAI_PROJECT": "vertex_project",
    "HF_TOKEN": "api_key",
    "OPENAI_ORGANIZATION": "organization",
}
NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0}
CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


class Hosted(Model):
    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        _check_provider(config.provider)
        if not config.name:
            raise InputError(f"model: '{config.provider}' needs a name; write provider/name")
        prefix = config.provider.upper().replace("-", "_")
        self._key_name = f"{prefix}_API_KEY"
        self._address_names = (f"{prefix}_API_BASE", f"{prefix}_BASE_URL")
        addresses = [config.api_base, *map(secrets.get, self._address_names)]
        self.api_base = next(filter(None, addresses), None)

    @cached_property
    def _listed(self) -> dict[str, Any]:
        """What litellm's table says about this model."""
        return prices.entry(self.config.provider, str(self.config.name))

    @cached_property
    def price(self) -> Price | None:
        return self.config.price or prices.highest_price(self._listed)

    @property
    def context_tokens(self) -> int:
        listed = self._listed.get("max_input_tokens")
        return self.config.context_tokens or listed or super().context_tokens

    @property
    def max_tokens(self) -> int:
        listed = min(self._listed.get("max_output_tokens") or 4_096, 16_384)
        return self.config.max_tokens or min(listed, self.context_tokens // 4)

    def problem(self) -> str | None:
        needs_key = self.config.provider in HOSTED_DEFAULTS and not self.api_base
        if needs_key and not self.secrets.get(self._key_name):
            return f"{self.label} needs {self._key_name}; set it in .env or in the environment"
        return None

    @cached_property
    def _settings(self) -> dict[str, str]:
        """This provider's settings in `.env`, besides its key and its address."""
        provider = self.config.provider
        prefixes = SETTING_PREFIXES.get(provider, (provider.split("_")[0].upper(),))
        settings = {}
        for name in self.secrets.from_file:
            if name.startswith(prefixes) and name not in (self._key_name, *self._address_names):
                settings[name] = self.secrets.get(name) or ""
        return settings

    def load(self, setup: Setup) -> None:
        """Pass on the settings that litellm finds only in the environment, or warn of them."""
        others = {
            name: value for name, value in self._settings.items() if name not in SETTING_ARGUMENTS
        }
        if others and setup.export:
            setup.export(others)
        elif others:
            setup.warn(
                f"litellm cannot be given {', '.join(others)} from .env when the harness runs as a"
                " library; if it needs them, set them in the environment"
            )
        litellm_client.client()

    def options(self) -> dict[str, Any]:
        """The arguments for litellm that are the same in every request."""
        options = {
            "model": self.label,
            "api_base": self.api_base,
            "temperature": self.config.temperature,
            "reasoning_effort": self.config.reasoning_effort,
        }
        for name, argument in SETTING_ARGUMENTS.items():
            if name in self._settings:
                options[argument] = self._settings[name]
        key = self.secrets.get(self._key_name)
        if key:
            options["api_key"] = key
        elif self.api_base and self.config.provider in HOSTED_DEFAULTS:
            options["api_key"] = "none"  # One's own server may need none, but the client insists.
        if "claude" in self.label:
            return options | {"cache_control_injection_points": CACHE_MARKS}
        return options

    def tool_options(self, request: Request) -> dict[str, Any]:
        """The tools, and those wishes about calling them that this provider can take."""
        wishes: dict[str, Any] = {}
        is_thinking_claude = "claude" in self.label and self.config.reasoning_effort
        if request.require_call and not is_thinking_claude:  # It refuses a forced call.
            wishes["tool_choice"] = "required"
        if request.forbid_parallel_calls:
            wishes["parallel_tool_calls"] = False
        options: dict[str, Any] = {"tools": request.tools or None}
        for name, value in wishes.items():
            if name in self._supported_options:
                options[name] = value
        return options

    @cached_property
    def _supported_options(self) -> list[str]:
        litellm = litellm_client.client()
        return litellm.get_supported_openai_params(self.config.name, self.config.provider) or []

    def complete(self, request: Request) -> Reply:
        options = self.options() | self.tool_options(request)
        raw_bodies: list[Any] = []
        try:
            response = litellm_client.client().completion(
                messages=[dict(message) for message in request.messages],  # It may change them.
                max_tokens=request.max_tokens,
                max_retries=0,  # Retries are ours.
                logger_fn=lambda call: raw_bodies.append(call.get("original_response")),
                **{name: value for name, value in options.items() if value is not None},
            )
        except Exception as error:
            # litellm gives up on some odd replies that were paid for all the same.
            for body in raw_bodies:
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    return self._reply(json.loads(body), None)
            raise litellm_client.as_model_error(error) from None
        body = {"usage": NO_USAGE} | response.model_dump(exclude_none=True)
        return self._reply(body, response._hidden_params.get("response_cost"))

    def _reply(self, body: dict[str, Any], listed_cost: float | None) -> Reply:
        """Read a chat completion. Zero tokens in means that the provider told us nothing."""
        tokens_in = body["usage"]["prompt_tokens"]
        tokens_out = body["usage"]["completion_tokens"]
        if not tokens_in and self.price != FREE:
            cost = None
        elif listed_cost and not self.config.price:  # litellm's figure knows of cache discounts.
            cost = listed_cost
        else:
            cost = self.price.of(tokens_in, tokens_out) if self.price else None
        choice = (body.get("choices") or [{}])[0]
        return Reply(
            choice.get("message"), choice.get("finish_reason"), tokens_in, tokens_out, cost
        )


def _check_provider(provider: str) -> None:
    """Catch a misspelt provider here, since litellm's own message would be about the model."""
    known = {*HOSTED_DEFAULTS, *BACKENDS}
    if provider in known:
        return
    known |= prices.providers()
    meant = nearest(provider, known, 0.8)
    if provider not in known and meant:
        raise InputError(f"model: no provider '{provider}'; did you mean '{meant}'?")
