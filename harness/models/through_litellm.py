"""Any provider that litellm knows."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.formats.inputs import nearest
from harness.model import OnText, Reply, Request
from harness.models import faults, litellm_client, prices
from harness.models.base import Setup
from harness.models.chunks import NO_ENDING, add_detail
from harness.models.hosted import Hosted, response_format
from harness.models.providers import BACKENDS, DIRECT_ADDRESSES, HOSTED_DEFAULTS
from harness.models.reply_size import TextCount

# How the names of a provider's settings start, where that is not the provider's own name.
SETTING_PREFIXES = {"bedrock": ("AWS",), "vertex_ai": ("VERTEX", "GOOGLE"), "huggingface": ("HF",)}
# The settings that litellm also takes as arguments, which keeps them out of the environment.
SETTING_ARGUMENTS = {
    "AWS_ACCESS_KEY_ID": "aws_access_key_id",
    "AWS_SECRET_ACCESS_KEY": "aws_secret_access_key",
    "AWS_SESSION_TOKEN": "aws_session_token",
    "AWS_WEB_IDENTITY_TOKEN": "aws_web_identity_token",
    "AWS_REGION": "aws_region_name",
    "AWS_REGION_NAME": "aws_region_name",
    "AWS_PROFILE_NAME": "aws_profile_name",
    "AWS_BEDROCK_RUNTIME_ENDPOINT": "aws_bedrock_runtime_endpoint",
    "AWS_BEARER_TOKEN_BEDROCK": "api_key",
    "AZURE_API_VERSION": "api_version",
    "AZURE_AD_TOKEN": "azure_ad_token",
    "AZURE_CLIENT_SECRET": "client_secret",
    "AZURE_OPENAI_API_KEY": "api_key",
    "AZURE_PASSWORD": "azure_password",
    "GOOGLE_APPLICATION_CREDENTIALS": "vertex_credentials",
    "VERTEXAI_CREDENTIALS": "vertex_credentials",
    "VERTEXAI_LOCATION": "vertex_location",
    "VERTEXAI_PROJECT": "vertex_project",
    "HF_TOKEN": "api_key",
    "OPENAI_ORGANIZATION": "organization",
    "TOGETHERAI_API_KEY": "api_key",
}
CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
# The tokens of thinking that litellm asks of Claude for each effort, from most to least.
THINKING_BUDGETS = {"max": 16_384, "xhigh": 8_192, "high": 4_096, "medium": 2_048, "low": 1_024}


class ThroughLitellm(Hosted):
    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        _check_provider(config.provider)
        super().__init__(config, secrets)
        self.more_options: dict[str, Any] = {}
        self._can_stream = True

    @cached_property
    def _settings(self) -> dict[str, str]:
        """This provider's settings in `.env`, besides its key and its address."""
        provider = self.config.provider
        prefixes = SETTING_PREFIXES.get(provider, (provider.split("_")[0].upper(),))
        settings = {}
        for name in self.secrets.from_file:
            if name.startswith(prefixes) and name not in (self.key_name, *self.address_names):
                settings[name] = self.secrets.get(name) or ""
        return settings

    def load(self, setup: Setup) -> None:
        """Pass on the settings that litellm finds only in the environment, or warn of them."""
        others = {}
        for name, value in self._settings.items():
            if name not in SETTING_ARGUMENTS:
                others[name] = value
        if others and setup.export:
            setup.export(others)
        elif others:
            setup.warn(
                f"litellm cannot be given {', '.join(others)} from .env when the harness runs as a"
                " library; if it needs them, set them in the environment"
            )
        litellm_client.client()

    def _options(self, request: Request) -> dict[str, Any]:
        options = {
            "model": self.label,
            "messages": [dict(message) for message in request.messages],  # It may change them.
            "tools": request.tools or None,
            "response_format": response_format(request),
            "max_tokens": request.max_tokens,
            "api_base": self.api_base,
            "temperature": self.config.temperature,
            "reasoning_effort": self._effort_within(request.max_tokens),
            "timeout": self.silence_seconds,
            "max_retries": 0,  # Retries are ours.
            **self._wishes(request),
            **self.more_options,
        }
        for name, argument in SETTING_ARGUMENTS.items():
            if name in self._settings:
                options[argument] = self._settings[name]
        key = self.secrets.get(self.key_name)
        if key:
            options["api_key"] = key
        elif self.api_base and self.config.provider in HOSTED_DEFAULTS:
            options["api_key"] = "none"  # One's own server may need none, but the client insists.
        if self.is_claude:
            options["cache_control_injection_points"] = CACHE_MARKS
        return {name: value for name, value in options.items() if value is not None}

    def _wishes(self, request: Request) -> dict[str, Any]:
        """Those of the request's wishes that this provider can take."""
        wishes: dict[str, Any] = {}
        if request.require_call and self.can_be_made_to_call:
            wishes["tool_choice"] = "required"
        if request.forbid_parallel_calls:
            wishes["parallel_tool_calls"] = False
        return {name: value for name, value in wishes.items() if name in self._supported_options}

    @cached_property
    def _supported_options(self) -> list[str]:
        litellm = litellm_client.client()
        return litellm.get_supported_openai_params(self.config.name, self.config.provider) or []

    def _effort_within(self, max_tokens: int) -> str | None:
        """Lower the effort until its thinking fits into the reply, or Claude would refuse it."""
        effort = self.config.reasoning_effort
        has_budget = self.is_claude and not self.listed.get("supports_adaptive_thinking")
        if not has_budget or effort in (None, "none"):
            return effort
        wanted = THINKING_BUDGETS.get(str(effort), THINKING_BUDGETS["low"])
        if wanted < max_tokens:
            return effort
        for lower, budget in THINKING_BUDGETS.items():
            if budget < max_tokens:
                return lower
        return None

    def send(self, request: Request, on_text: OnText) -> Reply:
        raw_bodies: list[Any] = []
        options = self._options(request)
        options["logger_fn"] = lambda call: raw_bodies.append(call.get("original_response"))
        try:
            with litellm_client.limiting_replies():
                if request.stream and self._can_stream:
                    return self._stream(options, request, on_text)
                response = litellm_client.client().completion(**options)
        except ModelError:
            raise
        except Exception as error:
            for body in raw_bodies:
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    return self._read_odd(json.loads(body))
            raise litellm_client.as_model_error(error, self.server) from None
        cost = response._hidden_params.get("response_cost")
        completion = _as_sent(response.model_dump(exclude_none=True), raw_bodies)
        return self.read(completion, cost)

    def _read_odd(self, body: dict[str, Any]) -> Reply:
        """litellm gives up on some replies that were paid for all the same."""
        if "usageMetadata" not in body:
            if "prompt_tokens" not in body["usage"] or body.get("error"):
                raise ValueError("this is no chat completion")
            return self.read(body)
        counts = body["usageMetadata"]  # This is Gemini's own format.
        usage = {"prompt_tokens": counts["promptTokenCount"], "completion_tokens": 0}
        usage["total_tokens"] = counts["totalTokenCount"]
        finish = body["candidates"][0].get("finishReason")
        return replace(self.read({"usage": usage}), finish=finish)

    def _stream(self, options: dict[str, Any], request: Request, on_text: OnText) -> Reply:
        litellm = litellm_client.client()
        if request.ask_for_usage:
            options["stream_options"] = {"include_usage": True}
        raw_events: list[str] = []
        count = TextCount()
        with closing(litellm.completion(**options, stream=True)) as stream:
            whole = _plain_json_in(stream.completion_stream)
            if "choices" in whole:
                return self.read(whole)
            if self.config.provider == "anthropic":
                _keep_events(stream.completion_stream, raw_events)
            for chunk in stream:
                request.deadline.check()  # Hang up on a reply that nobody waits for any more.
                count.add([choice.delta.model_dump() for choice in chunk.choices])
                if chunk.choices and chunk.choices[0].delta.content:
                    on_text(chunk.choices[0].delta.content)
        # litellm makes up an ending and a usage that never came, so ask it what really did.
        finish = stream.received_finish_reason or stream.intermittent_finish_reason
        if not finish:
            # A stream with nothing in it may have been a whole reply that litellm could not read.
            self._can_stream = len(stream.chunks) > 1
            raise faults.broken_off(NO_ENDING)
        return self.read(_as_sent(_joined(stream.chunks, finish), raw_events))


def _plain_json_in(source: Any) -> dict[str, Any]:
    """The reply, if the server has answered a stream request in one piece. Otherwise nothing."""
    for name in ("response", "http_response"):
        response: Any = getattr(source, name, None)
        if "application/json" in getattr(response, "headers", {}).get("content-type", ""):
            return json.loads(response.read())
    return {}


def _keep_events(source: Any, events: list[str]) -> None:
    """Copy the events of Anthropic's stream as litellm reads them, for their `stop_reason`."""

    def copying(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if "stop_reason" in str(line):
                events.append(str(line).removeprefix("data:"))
            yield line

    if hasattr(source, "streaming_response"):
        source.streaming_response = source.response_iterator = copying(source.streaming_response)


def _joined(chunks: list[Any], finish: str) -> dict[str, Any]:
    """litellm's joining of the chunks, with what it leaves out and without what it estimates."""
    completion = litellm_client.client().stream_chunk_builder(chunks).model_dump(exclude_none=True)
    choice = completion["choices"][0]
    choice["finish_reason"] = finish
    totals = []
    details: list[dict[str, Any]] = []
    for chunk in chunks:
        if getattr(chunk, "usage", None):
            totals.append(chunk.usage.total_tokens or 0)
        for part in chunk.choices:
            if getattr(part, "provider_specific_fields", None):
                choice["provider_specific_fields"] = part.provider_specific_fields
            for piece in getattr(part.delta, "reasoning_details", None) or []:
                add_detail(details, piece)
    choice["message"]["reasoning_details"] = details
    if totals:
        completion["usage"]["total_tokens"] = max(totals)
    else:
        completion["usage"] = None
    return completion


def _as_sent(completion: dict[str, Any], raw_texts: list[Any]) -> dict[str, Any]:
    """Undo what litellm does to a reply: it calls any odd ending `stop`, and it moves fields."""
    for choice in completion.get("choices", []):
        native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
        native = native or _stop_reason_in(raw_texts)
        if native and choice.get("finish_reason") not in ("length", "content_filter"):
            choice["finish_reason"] = native
        message = choice.get("message", {})
        moved = message.get("provider_specific_fields", {})
        moved.pop("thinking_blocks", None)  # This is a copy of the message's own.
        for field in ("refusal", "reasoning_details"):
            if field in moved:
                message[field] = moved.pop(field)
    return completion


def _stop_reason_in(raw_texts: list[Any]) -> str | None:
    """Anthropic's own word for the ending, from its whole reply or from its last event."""
    for text in reversed(raw_texts):
        if isinstance(text, str) and "stop_reason" in text:
            with suppress(ValueError, AttributeError):
                body = json.loads(text)
                return body.get("delta", body).get("stop_reason")
    return None


def _check_provider(provider: str) -> None:
    """Catch a misspelt provider here, since litellm's own message would be about the model."""
    known = {*HOSTED_DEFAULTS, *BACKENDS, *DIRECT_ADDRESSES}
    if provider in known:
        return
    known |= prices.providers()
    meant = nearest(provider, known, 0.8)
    if provider not in known and meant:
        raise InputError(f"model: no provider '{provider}'; did you mean '{meant}'?")
