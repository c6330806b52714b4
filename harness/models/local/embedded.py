"""A model on this machine's processor, which needs no key and no server of the user's."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.model import Request
from harness.models.base import Setup
from harness.models.chunks import Chunks
from harness.models.direct import NO_CHARGE, Direct
from harness.models.local import weights
from harness.models.local.engine import Engine
from harness.models.small import call_format
from harness.sandbox.environment import own_folder

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
MEMORY_FOR_DEFAULT = 3 * weights.GIGABYTE
CONTEXT_TOKENS = 8_192  # On a processor, reading that much takes minutes.
# A container's limit, under versions 2 and 1 of Linux's control groups.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Embedded(Direct):
    small_by_default = True
    address = "http://localhost/v1"  # behind the engine's socket
    server = "local"
    listed: dict[str, Any] = {}
    _engine: Engine | None = None

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        defaults = {
            "name": config.name or DEFAULT,
            "price": NO_CHARGE,
            "temperature": config.temperature or 0,
            "context_tokens": config.context_tokens or CONTEXT_TOKENS,
            "retry_seconds": 0,  # An engine that has died does not come back.
        }
        super().__init__(config.model_copy(update=defaults), secrets)

    @property
    def max_tokens(self) -> int:
        return self.config.max_tokens or min(1_024, super().max_tokens)

    def problem(self) -> str | None:
        """Look at the memory beforehand, since running out of it kills a process without a word."""
        if not all(map(find_spec, ("xllamacpp", "gguf", "psutil"))):
            return f"{self.label} needs the `local` extra (pip install '.[local]'); {_use_a_key()}"
        if self.config.name != DEFAULT or Engine.is_any_running():
            return None
        available = available_memory()
        if available >= MEMORY_FOR_DEFAULT:
            return None
        return (
            f"{self.label} needs {weights.gigabytes(MEMORY_FOR_DEFAULT)} of memory, and"
            f" {weights.gigabytes(available)} is available; {_use_a_key()}"
        )

    def load(self, setup: Setup) -> None:
        from harness.models.connection import Connection

        name = str(self.config.name)
        try:
            file = weights.prepare(name, self.secrets.get("HF_TOKEN"), setup)
            self._engine = Engine.shared(file, self.context_tokens, self.secrets.child_env())
        except Exception as error:
            problem = f"cannot load '{name}' as a file, a folder or a hub model: {error}"
            raise InputError(f"{problem}; {_use_a_key()}") from None
        self._connection = Connection(self.server, {}, self.secrets, self._engine.socket)

    @property
    def weights(self) -> object:
        return self._engine

    def close(self) -> None:
        super().close()
        self._engine = None

    def add(self, sent: dict[str, Any], chunks: Chunks) -> None:
        """The engine counts the line break that ends the prompt as the start of the reply."""
        for choice in sent.get("choices") or []:
            delta = choice.get("delta") or {}
            if delta.get("content") and not chunks.message.get("content"):
                delta["content"] = delta["content"].lstrip("\n")
        chunks.add(sent)

    def body(self, request: Request) -> dict[str, Any]:
        """Every reply is streamed, since only then does the engine notice that we have hung up."""
        messages, grammar = request.messages, None
        if request.reply_schema:
            messages = call_format.tagged(messages, request.tools)
            grammar = call_format.tagged_grammar(request.reply_schema)
            request = replace(request, tools=[], reply_schema=None)
        elif request.reply_pattern:
            grammar = f"start: /{request.reply_pattern}/"
        if "smollm3" in self.label.lower():  # Its template would add a preamble, and today's date.
            system = {"role": "system", "content": f"{messages[0]['content']} /system_override"}
            messages = [system, *messages[1:]]
        return super().body(replace(request, messages=messages, stream=True)) | {
            "grammar": grammar and f"%llguidance {{}}\n{grammar}",
            "chat_template_kwargs": {"enable_thinking": False},
        }


def available_memory() -> int:
    """In bytes. In a container the system reports its host's, so the limit counts too."""
    import psutil

    available: int = psutil.virtual_memory().available
    for file in map(Path, CONTAINER_LIMITS):
        if file.is_file() and file.read_text().strip().isdigit():
            available = min(available, int(file.read_text()))
    return available


def _use_a_key() -> str:
    return f"to use a hosted model, put a line like OPENAI_API_KEY=... into {own_folder() / '.env'}"
