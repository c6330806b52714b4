"""Ollama, with native tool calls and without its silent truncation."""

from contextlib import suppress
from typing import Any

from harness.config import ModelConfig
from harness.errors import ModelError
from harness.models.base import FREE, Reply, Request, Setup
from harness.models.hosted import Hosted
from harness.util.secrets import Secrets

LARGEST_DEFAULT_CONTEXT = 32_768  # Ollama sets memory aside for the whole context.


class Ollama(Hosted):
    small_by_default = True

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        address = self.api_base or secrets.get("OLLAMA_API_BASE") or "localhost:11434"
        if "://" not in address:
            address = f"http://{address}"
        self.api_base = address.rstrip("/").removesuffix("/v1")
        self.price = config.price or FREE
        self._own_context = 8_192

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or min(self._own_context, LARGEST_DEFAULT_CONTEXT)

    def load(self, setup: Setup) -> None:
        """Ask the server how long a context the model has."""
        import httpx

        super().load(setup)
        # If the server is down or lacks the model, the first request will say so.
        with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError):
            response = httpx.post(f"{self.api_base}/api/show", json={"model": self.config.name})
            info = response.json()["model_info"]
            self._own_context = info[f"{info['general.architecture']}.context_length"]

    def options(self) -> dict[str, Any]:
        # litellm's `ollama/` pastes tools into the prompt; `ollama_chat/` has native calls.
        return super().options() | {
            "model": f"ollama_chat/{self.config.name}",
            "num_ctx": self.context_tokens,
            "extra_body": {"truncate": False, "shift": False},
        }

    def tool_options(self, request: Request) -> dict[str, Any]:
        """Ollama can neither force a call nor limit a reply to one, so it gets only the tools."""
        return {"tools": request.tools or None}

    def complete(self, request: Request) -> Reply:
        """Make the request, and add the likely fix to the two most common errors."""
        try:
            return super().complete(request)
        except ModelError as error:
            if error.status == 404 and f"'{self.config.name}'" in error.text:
                error.text += f"; get it with `ollama pull {self.config.name}`"
            elif "refused" in error.text:
                error.text += f"; is `ollama serve` running at {self.api_base}?"
            raise
