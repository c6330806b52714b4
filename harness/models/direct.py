"""OpenAI, and every server that speaks its chat protocol, over plain HTTP."""

import sys
from contextlib import closing
from typing import Any

from harness.formats.config import PriceConfig
from harness.history import Message
from harness.model import Reply, Request
from harness.models.base import Setup
from harness.models.chunks import Chunks
from harness.models.hosted import Hosted, cache_marks, response_format
from harness.version import __version__

NO_CHARGE = PriceConfig(input_per_million=0, output_per_million=0)
OPENAI_HEADERS = {
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
}


class Direct(Hosted):
    path = "/chat/completions"
    _connection: Any = None

    def problem(self) -> str | None:
        if not self.address:
            return f"{self.label} needs the address of its server; set model.api_base"
        if not self.address.lower().startswith(("http://", "https://")):
            return f"the address {self.server} must start with http:// or https://"
        if not all(value.isascii() and value.isprintable() for value in self._headers().values()):
            return f"{self.key_name} holds a character that no key has; copy it again"
        return super().problem()

    def load(self, setup: Setup) -> None:
        # Keep httpx from loading its own command line, and with it rich, click and pygments.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from harness.models.connection import Connection  # httpx is slow to import for --dry-run.

        self._connection = Connection(self.server, self._headers(), self.secrets)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"agent-harness/{__version__}"}
        key = self.secrets.get(self.key_name)
        if key:
            headers["authorization"] = f"Bearer {key}"
        for name, header in OPENAI_HEADERS.items():
            value = self.secrets.get(name)
            if value and self.config.provider == "openai":
                headers[header] = value
        return headers

    def exchange(self, request: Request, chunks: Chunks) -> Reply:
        body = {name: value for name, value in self.body(request).items() if value is not None}
        base, mark, query = self.address.partition("?")
        url = base.rstrip("/").removesuffix(self.path) + self.path + mark + query
        with closing(self._connection.post(url, body, self.silence_seconds, chunks.check)) as sent:
            for one in sent:
                self.add(one, chunks)
        return self.read(chunks)

    def add(self, sent: dict[str, Any], chunks: Chunks) -> None:
        """Take in one of the server's objects."""
        chunks.add(sent)

    def body(self, request: Request) -> dict[str, Any]:
        """The request's JSON. What is None is left out."""
        body: dict[str, Any] = {
            "model": self.config.name,
            "messages": request.messages,
            "tools": request.tools or None,
            "response_format": response_format(request),
            self._name_of_limit(): request.max_tokens,
            **self.sampling(request),
            "reasoning_effort": self.config.reasoning_effort,
        }
        if request.require_call and self.can_be_made_to_call:
            body["tool_choice"] = "required"
        if request.forbid_parallel_calls:
            body["parallel_tool_calls"] = False
        if request.stream:
            body["stream"] = True
        if request.stream and request.ask_for_usage:
            body["stream_options"] = {"include_usage": True}
        if self.is_claude:
            body["messages"] = _with_cache_marks(request.messages)
        if self.config.provider == "openrouter":
            body["usage"] = {"include": True}
        if self.config.provider == "deepseek" and self.config.reasoning_effort == "none":
            body |= {"reasoning_effort": None, "thinking": {"type": "disabled"}}
        return body

    def _name_of_limit(self) -> str:
        """OpenAI's reasoning models refuse the old name, and many other servers ignore the new."""
        is_openais = not self.api_base or self.listed.get("supports_reasoning")
        if self.config.provider == "openai" and is_openais:
            return "max_completion_tokens"
        return "max_tokens"


def _with_cache_marks(messages: list[Message]) -> list[Message]:
    marked = list(messages)
    for index in cache_marks(messages):
        block = {"type": "text", "text": messages[index]["content"]}
        block["cache_control"] = {"type": "ephemeral"}
        marked[index] = {**messages[index], "content": [block]}
    return marked
