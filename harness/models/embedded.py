"""A model that runs inside this process. A grammar holds its tool calls to their schemas."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from harness.budget import FREE, Price
from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.model import OnText, Reply, Request
from harness.models import weights
from harness.models.base import Model, Setup
from harness.models.call_format import CallFormat, showing_the_answer
from harness.models.engine import Engine
from harness.models.machine import available_memory
from harness.text import one_line

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The memory that the default model needs while it is quantized, and when it runs from the copy.
MEMORY_TO_QUANTIZE = 9 * weights.GIGABYTE
MEMORY_TO_RUN = 7 * weights.GIGABYTE
LARGEST_DEFAULT_CONTEXT = 8_192  # on a CPU, reading that much takes minutes
TINY_INSTEAD = (
    "{default} cannot be used: {cause}. Using the tiny {tiny} instead, which shows the harness at"
    " work but cannot do real jobs. For those, put a key in .env or pass --model."
)
# While the tiny model stands in for the default, and why. The tasks of a batch then all get it.
_standing_in: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


class Embedded(Model):
    small_by_default = True

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        self.label = f"local/{config.name or DEFAULT}"
        self._own_context = LARGEST_DEFAULT_CONTEXT
        self._engine: Engine | None = None

    @property
    def price(self) -> Price:
        return FREE

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or self._own_context

    @property
    def max_tokens(self) -> int:
        return self.config.max_tokens or min(1_024, super().max_tokens)

    def problem(self) -> str | None:
        if find_spec("mistralrs") and find_spec("psutil"):
            return None
        return (
            f"{self.label} needs the `local` extra (pip install '.[local]'), or put a key in .env"
        )

    def load(self, setup: Setup) -> None:
        """Load the named model. With no name, load the default, or the tiny one if that fails."""
        if self.config.name:
            self._load(self.config.name, setup)
            return
        cause = next(iter(_standing_in.values()), None)
        if cause is None:
            try:
                _check_memory_for_default()
                self._load(DEFAULT, setup)
                return
            except InputError as error:
                cause = one_line(str(error.__cause__ or error), 250).rstrip(".")
        setup.warn(TINY_INSTEAD.format(default=DEFAULT, cause=cause, tiny=TINY))
        self._load(TINY, setup)
        self.label = f"local/{TINY}"
        _standing_in[self] = cause

    def _load(self, name: str, setup: Setup) -> None:
        try:
            folder = weights.prepare(name, self.secrets.get("HF_TOKEN"), setup)
            config = json.loads((folder / "config.json").read_bytes())
            template = _chat_template(folder)
            self._folder = folder
            self._engine = Engine.shared(folder)
        except Exception as error:
            raise InputError(f"cannot load '{name}' as a folder or a hub model: {error}") from error
        self._format = CallFormat(tagged='"content": "<tool_call>"' in template)
        self._plain_system_prompt = "/system_override" in template
        own_context = config.get("max_position_embeddings", LARGEST_DEFAULT_CONTEXT)
        self._own_context = min(own_context, LARGEST_DEFAULT_CONTEXT)

    def _send(self, asked: Any, request: Request, on_text: OnText) -> tuple[str, str, Any]:
        """Return what the model wrote, how it ended, and the engine's count of tokens."""
        engine = self._engine or Engine.shared(self._folder)
        with engine.turn(request.deadline.check) as runner:
            response = runner.send_chat_completion_request(asked)
            if request.stream:
                return self._read_stream(response, request, on_text)
        choice = response.choices[0]
        return choice.message.content or "", choice.finish_reason, response.usage

    def _read_stream(self, chunks: Any, request: Request, on_text: OnText) -> tuple[str, str, Any]:
        """With tools, the answer is the argument of a call, and only that part is passed on."""
        text, finish, usage = "", "error", None
        on_piece = showing_the_answer(on_text) if request.tools else on_text
        for chunk in chunks:
            request.deadline.check()
            if piece := chunk.choices[0].delta.content:
                text += piece
                on_piece(piece)
            finish = chunk.choices[0].finish_reason or finish
            usage = chunk.usage or usage
        return text, finish, usage

    def close(self) -> None:
        self._engine = None
        _standing_in.pop(self, None)

    def complete(self, request: Request, on_text: OnText) -> Reply:
        import mistralrs

        tools = [tool["function"] for tool in request.tools]
        messages = self._format.render(request.messages, tools)
        if self._plain_system_prompt:
            # SmolLM3's template would add today's date, and so give other replies each day.
            messages[0]["content"] += " /system_override"
        grammar = {}
        if tools:
            rules = self._format.grammar(request.messages, tools, request.require_call)
            grammar = {"grammar": rules, "grammar_type": "lark"}
        try:
            asked = mistralrs.ChatCompletionRequest(
                model="default",
                messages=messages,
                max_tokens=request.max_tokens,
                temperature=self.config.temperature or 0.0,
                enable_thinking=False,
                stream=request.stream,
                **grammar,
            )
            text, finish, usage = self._send(asked, request, on_text)
        except Exception as error:
            # The engine has no kinds of error, and a shorter request is all that could help.
            raise ModelError(str(error), "too_long") from None
        message = {"content": text}
        if tools and finish != "length":
            message = self._format.parse(text)
        if usage is None:
            return Reply(message, finish, cost_usd=0)
        return Reply(message, finish, usage.prompt_tokens, usage.completion_tokens, 0)


def _check_memory_for_default() -> None:
    """Refuse beforehand, since running out of memory kills a process without a word."""
    copy = weights.quantized_folder(DEFAULT)
    if Engine.is_running(copy):
        return
    needed = MEMORY_TO_RUN if copy.is_dir() else MEMORY_TO_QUANTIZE
    available = available_memory()
    if available < needed:
        raise InputError(
            f"it needs {weights.gigabytes(needed)} of memory,"
            f" and {weights.gigabytes(available)} is available"
        )


def _chat_template(folder: Path) -> str:
    """The text of the files that can hold the model's chat template."""
    files = [*folder.glob("*.jinja"), *folder.glob("tokenizer_config.json")]
    return "".join(file.read_text(encoding="utf-8") for file in files)
