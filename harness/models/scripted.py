"""A scripted model: a plain function decides each reply. It is for tests and exercises.

It has no intelligence, so a run on it proves the mechanics and nothing about any real model.
"""

from pathlib import Path
from typing import Any

from harness.budget import FREE, Price
from harness.errors import InputError, describe_error
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.formats.inputs import read_text
from harness.history import Message
from harness.model import OnText, Reply, Request, Script, Scripted
from harness.models.base import Model, Setup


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
        return self.config.declared_price or FREE

    def complete(self, request: Request, on_text: OnText) -> Reply:
        return Scripted(self._script, price=self.price).complete(request, on_text)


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
