"""Any provider that litellm knows. The only module that imports it, and only when it must."""

import gc
import json
import os
import re
import time
import warnings
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any

from harness.config import ModelConfig, Price
from harness.errors import InputError
from harness.models import HOSTED_DEFAULTS, WAYS
from harness.models import prices as catalogue
from harness.models.base import FREE, Model, ModelError, Reply, Request, Setup
from harness.util.inputs import nearest
from harness.util.secrets import Secrets

# These look like passing failures by their status, and are not.
_PERMANENT = re.compile("insufficient_quota|exceeded your current quota|Missing credentials")
_NEVER_SENT = re.compile("refused|Name or service not known|All connection attempts failed")
_SETTING_PREFIXES = {"bedrock": ("AWS",), "vertex_ai": ("VERTEX", "GOOGLE"), "huggingface": ("HF",)}
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0}
_CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


@cache
def _litellm() -> Any:
    # No price list from the web in mid-run, and no `.env` loaded behind our back.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("MAX_BASE64_LENGTH_FOR_LOGGING", "0")  # spares a scan of each request
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")  # on its types
    gc.disable()  # the import makes a million objects that will never be garbage
    try:
        import litellm
    finally:
        gc.freeze()
        gc.enable()
    litellm.suppress_debug_info = True
    return litellm


class Hosted(Model):
    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        provider, prefix = config.provider, config.provider.upper().replace("-", "_")
        ours = {*HOSTED_DEFAULTS, *WAYS}
        known = ours if provider in ours else ours | catalogue.providers()
        if provider not in known and (meant := nearest(provider, known, 0.8)):
            raise InputError(f"model: no provider '{provider}'; did you mean '{meant}'?")
        if not config.name:
            raise InputError(f"model: '{provider}' needs a name; write provider/name")
        self._key_name = f"{prefix}_API_KEY"
        from_env = secrets.get(f"{prefix}_API_BASE") or secrets.get(f"{prefix}_BASE_URL")
        self.api_base = config.api_base or from_env

    @cached_property
    def _entry(self) -> dict[str, Any]:
        return catalogue.entry(self.config.provider, str(self.config.name))

    @cached_property
    def price(self) -> Price | None:
        return self.config.price or catalogue.highest_price(self._entry)

    @property
    def context_tokens(self) -> int:
        listed = self._entry.get("max_input_tokens")
        return self.config.context_tokens or listed or super().context_tokens

    @property
    def max_tokens(self) -> int:
        listed = min(self._entry.get("max_output_tokens") or 4_096, 16_384)
        return self.config.max_tokens or min(listed, self.context_tokens // 4)

    def problem(self) -> str | None:
        needs_key = self.config.provider in HOSTED_DEFAULTS and not self.api_base
        if needs_key and not self.secrets.get(self._key_name):
            return f"{self.label} needs {self._key_name}; set it in .env or in the environment"
        return None

    def load(self, setup: Setup) -> None:
        # Some providers' settings reach litellm only through the environment.
        provider = self.config.provider
        prefixes = _SETTING_PREFIXES.get(provider, (provider.split("_")[0].upper(),))
        for name, value in self.secrets.from_file.items():
            if name.startswith(prefixes) and name != self._key_name:
                os.environ.setdefault(name, value)
        _litellm()

    def options(self) -> dict[str, Any]:
        # A server of one's own often needs no key, but the OpenAI client insists on one.
        stand_in = "none" if self.api_base and self.config.provider in HOSTED_DEFAULTS else None
        return {
            "model": self.label,
            "api_base": self.api_base,
            "api_key": self.secrets.get(self._key_name) or stand_in,
            "temperature": self.config.temperature,
            "reasoning_effort": self.config.reasoning_effort,
            "cache_control_injection_points": _CACHE_MARKS if "claude" in self.label else None,
        }

    def tool_options(self, request: Request) -> dict[str, Any]:
        """The tools, and those wishes about calling them that this provider can take."""
        if not request.tools:
            return {}
        wishes: dict[str, Any] = {}
        # Claude refuses a forced call while it thinks.
        if request.require_call and not ("claude" in self.label and self.config.reasoning_effort):
            wishes["tool_choice"] = "required"
        if request.forbid_parallel_calls:
            wishes["parallel_tool_calls"] = False
        if wishes:
            supported = _litellm().get_supported_openai_params(
                self.config.name, self.config.provider
            )
            wishes = {name: value for name, value in wishes.items() if name in (supported or ())}
        return {"tools": request.tools, **wishes}

    def complete(self, request: Request) -> Reply:
        options = self.options() | self.tool_options(request)
        bodies: list[Any] = []
        try:
            response = _litellm().completion(
                messages=request.messages,
                max_tokens=request.max_tokens,
                max_retries=0,  # retries are ours
                logger_fn=lambda call: bodies.append(call.get("original_response")),
                **{name: value for name, value in options.items() if value is not None},
            )
        except Exception as error:
            # litellm gives up on some odd replies that were paid for all the same.
            for body in bodies:
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    return self._reply(json.loads(body), None)
            raise _as_model_error(error) from None
        body = {"usage": _NO_USAGE} | response.model_dump(exclude_none=True)
        return self._reply(body, response._hidden_params.get("response_cost"))

    def _reply(self, body: dict[str, Any], listed_cost: float | None) -> Reply:
        """From a chat completion. Zero tokens in means that the provider told nothing."""
        tokens_in, tokens_out = body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]
        choice = (body.get("choices") or [{}])[0]
        cost = self.price.of(tokens_in, tokens_out) if self.price else None
        if listed_cost and not self.config.price:  # it knows about cache discounts
            cost = listed_cost
        if not tokens_in and self.price != FREE:
            cost = None
        return Reply(
            choice.get("message"), choice.get("finish_reason"), tokens_in, tokens_out, cost
        )


def _as_model_error(error: Exception) -> ModelError:
    """Classes differ by provider, so the status decides."""
    status = getattr(error, "status_code", None)
    text = re.sub(r"^(litellm\.\w+: )+", "", str(error)).split("\nTraceback")[0].strip()
    passing = isinstance(status, int) and (status in (408, 409, 429) or status >= 500)
    headers = getattr(error, "litellm_response_headers", None) or {}
    causes: list[str] = []
    cause = error.__context__
    while cause and len(causes) < 10:
        causes.append(str(cause))
        cause = cause.__cause__ or cause.__context__
    return ModelError(
        f"{text} (status {status})" if status else f"{type(error).__name__}: {text}",
        status,
        passing=passing and not _PERMANENT.search(text),
        retry_after=_seconds(headers.get("retry-after", "")),
        may_be_billed=passing and not headers and not _NEVER_SENT.search(" ".join([text, *causes])),
    )


def _seconds(retry_after: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
