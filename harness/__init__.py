"""A small agent harness: the model proposes, code decides. Read runner.py first."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from harness.errors import InputError, ModelError, ToolError
from harness.util.version import __version__

if TYPE_CHECKING:
    from harness.models.base import Model
    from harness.models.scripted import Script

__all__ = ["InputError", "ModelError", "ToolError", "__version__", "run_task", "scripted_model"]


def run_task(
    file: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    model: "str | Model | None" = None,
    yes: bool = False,
) -> dict[str, Any]:
    """Run a task or a program, and return what `run --json` prints.

    Raises InputError if it cannot start. Every other ending is in the result's `outcome`.
    """
    from harness.cli import library  # Imported late, so that `--help` does not pay for it.

    return library.run_task(file, config, model, yes)


def scripted_model(script: "Script") -> "Model":
    """A stand-in for a model, for tests: `script(messages)` returns each reply.

    A reply is a text, a call as `(tool, arguments)`, or a list of calls.
    """
    from harness.models.scripted import ScriptedModel

    return ScriptedModel(script)
