"""Ollama, over its own protocol. Only there can it be told not to drop input without a word."""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.history import Message
from harness.model import OnText, Reply, Request
from harness.models.base import Setup
from harness.models.chunks import Chunks
from harness.models.direct import NO_CHARGE, Direct

LARGEST_DEFAULT_CONTEXT = 32_768  # Ollama sets memory aside for the whole context.
DEFAULT_PORT = 11434
# OLLAMA_HOST also tells the server where to listen, and these mean "everywhere".
LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Ollama(Direct):
    path = "/api/chat"
    small_by_default = True

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config.model_copy(update={"price": config.price or NO_CHARGE}), secrets)
        address = self.api_base or secrets.get("OLLAMA_API_BASE") or secrets.get("OLLAMA_HOST")
        self.api_base = _as_url(address or "localhost").rstrip("/").removesuffix("/v1")
        self._own_context = 8_192

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or min(self._own_context, LARGEST_DEFAULT_CONTEXT)

    def load(self, setup: Setup) -> None:
        """Ask the server how long a context the model has."""
        super().load(setup)
        # If the server is down or lacks the model, the first request will say so.
        with suppress(ModelError, ValueError, KeyError, TypeError):
            question = {"model": self.config.name}
            (shown,) = self._connection.post(f"{self.address}/api/show", question, silence=5)
            info = shown["model_info"]
            self._own_context = int(info[f"{info['general.architecture']}.context_length"])

    def complete(self, request: Request, on_text: OnText) -> Reply:
        """Make the request, and add the likely fix to the two most common errors."""
        try:
            return super().complete(request, on_text)
        except ModelError as error:
            if error.status == 404 and f"'{self.config.name}'" in error.text:
                error.text += f"; get it with `ollama pull {self.config.name}`"
            elif error.unreachable:
                error.text += f"; is `ollama serve` running at {self.server}?"
            raise

    def body(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {
            "num_ctx": self.context_tokens,
            "num_predict": request.max_tokens,
        }
        for name, value in self.sampling(request).items():
            if value is not None:
                options[name] = value
        return {
            "model": self.config.name,
            "messages": _in_ollamas_format(request.messages),
            "tools": request.tools or None,
            "format": request.reply_schema,
            "stream": request.stream,
            "think": self._think(),
            "options": options,
            "truncate": False,
            "shift": False,
        }

    def _think(self) -> str | bool | None:
        """gpt-oss takes a level of effort. Other models only think or do not."""
        effort = self.config.reasoning_effort
        if effort is None or "gpt-oss" in self.label:
            return effort
        return effort != "none"

    def add(self, sent: dict[str, Any], chunks: Chunks) -> None:
        """Turn a line into a chunk in OpenAI's format. A whole reply is one such line."""
        message = sent.get("message") or {}
        delta = {"content": message.get("content"), "reasoning": message.get("thinking")}
        known = len(chunks.message.get("tool_calls", []))
        calls = enumerate(message.get("tool_calls") or [], known)  # A call is never split.
        delta["tool_calls"] = [{**call, "index": index} for index, call in calls]
        chunks.add({"choices": [{"delta": delta}]})
        if sent.get("done"):
            chunks.finish = sent.get("done_reason") or "stop"
            chunks.usage = {
                "prompt_tokens": sent.get("prompt_eval_count"),
                "completion_tokens": sent.get("eval_count", 0),
            }


def _as_url(address: str) -> str:
    """Read `[scheme://]host[:port][/path]` as Ollama does. Only a bare host gets its port."""
    has_scheme = "://" in address
    if not has_scheme and address.count(":") > 1 and "[" not in address:
        address = f"[{address}]"
    try:
        parts = urlsplit(address if has_scheme else f"http://{address}")
        port = parts.port
    except ValueError as error:
        raise InputError(f"model: '{address}' is no address for Ollama: {error}") from None
    host = parts.hostname or ""
    host = LOOPBACK_FOR.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    if port or not has_scheme:
        host += f":{port or DEFAULT_PORT}"
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=login + at + host).geturl()


def _in_ollamas_format(messages: list[Message]) -> list[Message]:
    """Arguments are objects, and a result names its tool."""
    converted = []
    tool_of = {}
    for message in messages:
        own: Message = {"role": message["role"], "content": message.get("content") or ""}
        thinking = message.get("reasoning") or message.get("reasoning_content")
        if thinking:
            own["thinking"] = thinking
        for call in message.get("tool_calls", []):
            name = tool_of[call["id"]] = call["function"]["name"]
            function = {"name": name, "arguments": json.loads(call["function"]["arguments"])}
            own.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if message["role"] == "tool":
            own["tool_call_id"] = message["tool_call_id"]
            own["tool_name"] = tool_of[message["tool_call_id"]]
        converted.append(own)
    return converted
