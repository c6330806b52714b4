"""Any provider that litellm knows."""

import re
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.formats.inputs import nearest
from harness.model import Reply, Request
from harness.models import faults, litellm_client, prices
from harness.models.base import Setup
from harness.models.chunks import Chunks
from harness.models.hosted import Hosted, cache_marks, response_format
from harness.models.providers import BACKENDS, DIRECT_ADDRESSES, HOSTED_DEFAULTS
from harness.models.response import NoJson, objects_in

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
LITELLMS_BAD_ENDINGS = ("length", "content_filter")  # These stand for many of the providers' own.
# The tokens of thinking that litellm asks of Claude for each effort, from most to least.
THINKING_BUDGETS = {"max": 16_384, "xhigh": 8_192, "high": 4_096, "medium": 2_048, "low": 1_024}


class ThroughLitellm(Hosted):
    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        _check_provider(config.provider)
        super().__init__(config, secrets)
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
        others = {name: self._settings[name] for name in self._settings.keys() - SETTING_ARGUMENTS}
        if others and setup.export:
            setup.export(others)
        elif others:
            setup.warn(
                f"litellm cannot be given {', '.join(sorted(others))} from .env when the harness"
                " runs as a library; if it needs them, set them in the environment"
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
            **self.sampling(request),
            "reasoning_effort": self._effort_within(request.max_tokens),
            "timeout": self.silence_seconds,
            "max_retries": 0,  # Retries are ours.
            **self._wishes(request),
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
            marks = [{"location": "message", "index": at} for at in cache_marks(request.messages)]
            options["cache_control_injection_points"] = marks
        if request.tools and self.config.provider in ("openai", "azure"):
            # Unless it is told so, the Responses API makes every optional argument required.
            lax = [{"strict": False, **tool["function"]} for tool in request.tools]
            options["tools"] = [{"type": "function", "function": function} for function in lax]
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

    def exchange(self, request: Request, chunks: Chunks) -> Reply:
        """litellm translates the message. What the server itself sent decides all the rest."""
        options, failure = self._options(request), None
        with litellm_client.recording(chunks.check) as recorded:
            try:
                self._translate(options, request, chunks)
            except Exception as error:
                failure = error
        lost = faults.from_transport(failure, self.server) if failure else None
        sent: list[dict[str, Any]] = []
        if recorded.response and not (lost and lost.kind == "fatal"):  # That one was too large.
            with suppress(NoJson):  # Bedrock's streams, for one, are binary.
                sent += objects_in(recorded.response, recorded.data, self.secrets.redact)

        is_chat = any("choices" in one or "prompt_tokens" in str(one.get("usage")) for one in sent)
        if is_chat and (failure or self.config.provider in DIRECT_ADDRESSES):
            as_sent = Chunks(request, lambda text: None, self.server, self.silence_seconds)
            for one in sent:
                as_sent.add(one)
            if as_sent.finish is not None:
                return self.read(as_sent)
        for one in sent:
            _correct(chunks, one)
        if lost:
            raise lost
        if failure and sent and chunks.usage and not chunks.output:
            # litellm gives up on Gemini's empty replies, which were paid for all the same.
            chunks.finish = (sent[-1].get("candidates") or [{}])[0].get("finishReason", "")
        elif failure:
            raise self._own_error(failure, was_answered=bool(recorded.response))
        if chunks.finish is None and not chunks.output:
            self._can_stream = False  # It may have been a whole reply that litellm could not read.
        return self.read(chunks)

    def _translate(self, options: dict[str, Any], request: Request, chunks: Chunks) -> None:
        completion = litellm_client.client().completion
        if not (request.stream and self._can_stream):
            chunks.add(_as_chunk(completion(**options)))
            return
        if request.ask_for_usage:
            options["stream_options"] = {"include_usage": True}
        with closing(completion(**options, stream=True)) as stream:
            for chunk in stream:
                chunks.add(_as_chunk(chunk))
        # litellm makes up an ending and a usage that never came.
        if not (stream.finish_evidence.by_choice or stream.finish_evidence.unindexed):
            chunks.finish = None
        if stream.final_usage() is None:
            chunks.usage = None

    def _own_error(self, error: Exception, was_answered: bool) -> ModelError:
        """litellm has failed by itself: it lacks a login, say, or cannot read the reply."""
        text = re.sub(r"^(litellm\.\w+: )+", "", str(error)).split("Traceback (most")[0].strip()
        status = getattr(error, "status_code", None)
        if not isinstance(status, int):
            return ModelError(f"{type(error).__name__}: {text}", may_be_billed=was_answered)
        failure = faults.from_status(status, text, {}, self.secrets.redact)
        failure.may_be_billed, failure.unreachable = was_answered, not was_answered
        return failure


def _as_chunk(translated: Any) -> dict[str, Any]:
    """Undo what litellm does to a reply: it calls any odd ending `stop`, and it moves fields."""
    chunk = translated.model_dump(exclude_none=True)
    for choice in chunk.get("choices", []):
        native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
        if native and choice.get("finish_reason") not in LITELLMS_BAD_ENDINGS:
            choice["finish_reason"] = native
        message = choice.get("message") or choice.get("delta") or {}
        moved = message.get("provider_specific_fields", {})
        moved.pop("thinking_blocks", None)  # This is a copy of the message's own.
        for field in moved.keys() & {"refusal", "reasoning_details"}:
            message[field] = moved.pop(field)
    return chunk


def _correct(chunks: Chunks, sent: dict[str, Any]) -> None:
    """Put in Anthropic's own ending, and Gemini's own count, from one of their objects."""
    ending = (sent["delta"] if sent.get("type") == "message_delta" else sent).get("stop_reason")
    if ending and chunks.finish not in LITELLMS_BAD_ENDINGS:
        chunks.finish = ending
    counts = sent.get("usageMetadata") or {}
    if "totalTokenCount" in counts:
        usage = {"prompt_tokens": counts.get("promptTokenCount"), "completion_tokens": 0}
        chunks.usage = usage | (chunks.usage or {}) | {"total_tokens": counts["totalTokenCount"]}


def _check_provider(provider: str) -> None:
    """Catch a misspelt provider here, since litellm's own message would be about the model."""
    known = {*HOSTED_DEFAULTS, *BACKENDS, *DIRECT_ADDRESSES}
    if provider in known:
        return
    known |= prices.providers()
    meant = nearest(provider, known, 0.8)
    if provider not in known and meant:
        raise InputError(f"model: no provider '{provider}'; did you mean '{meant}'?")
