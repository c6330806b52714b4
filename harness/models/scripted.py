"""A scripted model: a plain function decides each reply. It is for tests and exercises.

It has no intelligence, so a run on it proves the mechanics and nothing about any real model.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.errors import InputError, ModelError, describe_error
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig, Price
from harness.formats.inputs import read_text
from harness.models.base import FREE, Model, OnText, Reply, Request, Setup
from harness.models.transcript import Message, size_of

ScriptedCall = tuple[str, dict[str, Any]]  # a tool's name, and the arguments
Script = Callable[[list[Message]], str | ScriptedCall | list[ScriptedCall]]
BYTES_PER_TOKEN = 4


class ScriptedModel(Model):
    """`script(messages)` returns an answer, a call as `(tool, arguments)`, or a list of calls.

    It may raise ModelError to play a failing provider. Tokens are counted at four bytes each.
    """

    def __init__(self, script: Script, config: ModelConfig | None = None) -> None:
        name = getattr(script, "__name__", "function")
        super().__init__(config or ModelConfig(provider="scripted", name=name), Secrets({}))
        self._script = script

    @property
    def price(self) -> Price:
        return self.config.price or FREE

    def complete(self, request: Request, on_text: OnText) -> Reply:
        try:
            message = _as_message(self._script([dict(sent) for sent in request.messages]))
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"the script failed: {describe_error(error)}") from None
        tokens_in = size_of([request.messages, request.tools]) // BYTES_PER_TOKEN
        wanted = size_of(message) // BYTES_PER_TOKEN
        tokens_out = min(wanted, request.max_tokens)  # Like a provider, it keeps to the allowance.
        finish = "length" if tokens_out < wanted else "stop"
        return Reply(message, finish, tokens_in, tokens_out, self.price.of(tokens_in, tokens_out))


class ScriptFile(ScriptedModel):
    """`--model scripted/FILE.py`: the script is that file's function `reply`."""

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(self._reply, config)
        self._namespace: dict[str, Any] = {"__name__": "scripted_model"}

    def problem(self) -> str | None:
        if self.config.name and Path(self.config.name).is_file():
            return None
        return f"{self.label}: write scripted/FILE.py, with a file that defines reply(messages)"

    def load(self, setup: Setup) -> None:
        file = Path(str(self.config.name))
        source = read_text(file)
        try:
            exec(compile(source, file, "exec"), self._namespace)
        except (Exception, SystemExit) as error:
            raise InputError(f"{file}: {describe_error(error)}") from None
        if not callable(self._namespace.get("reply")):
            raise InputError(f"{file}: a scripted model needs `def reply(messages):`")

    def _reply(self, messages: list[Message]) -> Any:
        return self._namespace["reply"](messages)


def _as_message(reply: str | ScriptedCall | list[ScriptedCall]) -> Message:
    if isinstance(reply, str):
        return {"content": reply}
    calls = [reply] if isinstance(reply, tuple) else reply
    if not isinstance(calls, list) or not all(isinstance(call, tuple) for call in calls):
        raise TypeError(f"return a text, (tool, arguments) or a list of those, not {reply!r:.60}")
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {"tool_calls": [{"function": function} for function in functions]}
