"""A small agent harness: the model proposes, code decides. Read runner.py first."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from harness.errors import BoundToFail, InputError, ModelError, ToolError
from harness.version import __version__

if TYPE_CHECKING:  # All else is imported late, so that `--help` does not pay for it.
    from harness.approval import Question
    from harness.model import Script
    from harness.models.base import Model
    from harness.runs.context import Context
    from harness.runs.handle import RunHandle

__all__ = [
    "BoundToFail",
    "Context",
    "InputError",
    "ModelError",
    "ToolError",
    "__version__",
    "run_task",
    "scripted_model",
    "start",
]
_FileName = str | PathLike[str]


def start(
    file: _FileName | None = None,
    *,
    prompt: str | None = None,
    params: Mapping[str, object] | None = None,
    workspace: _FileName | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    config: _FileName | None = None,
    model: "str | Model | None" = None,
    check: str | Iterable[str] = (),
    max_cost: float | None = None,
    yes: bool = False,
    approve: "Callable[[Question], bool] | None" = None,
) -> "RunHandle":
    """Start a task or a program in the background. The handle has events, say, stop and result.

    Raises InputError if it cannot start. Every other ending is in the result's `outcome`.
    """
    from harness.cli import flags, library
    from harness.runs.options import Options

    options = Options(
        file=file,
        prompt=prompt and prompt.strip(),
        config=config,
        model=model,
        workspace=workspace,
        checks=(check,) if isinstance(check, str) else tuple(check or ()),
        max_cost=None if max_cost is None else flags.dollars(str(max_cost), "max_cost"),
        params={name: str(value) for name, value in (params or {}).items() if value is not None},
        tools=tuple(tools or ()),
        is_guest=prompt is not None or workspace is not None,
    )
    return library.start(options, yes, approve)


def run_task(
    file: _FileName | None = None,
    *,
    prompt: str | None = None,
    params: Mapping[str, object] | None = None,
    workspace: _FileName | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    config: _FileName | None = None,
    model: "str | Model | None" = None,
    check: str | Iterable[str] = (),
    max_cost: float | None = None,
    yes: bool = False,
    approve: "Callable[[Question], bool] | None" = None,
) -> dict[str, Any]:
    """Like `start`, but wait for the end, and return what `run --json` prints."""
    from harness.cli.process import signals_end

    handle = start(
        file,
        prompt=prompt,
        params=params,
        workspace=workspace,
        tools=tools,
        config=config,
        model=model,
        check=check,
        max_cost=max_cost,
        yes=yes,
        approve=approve,
    )
    with signals_end(handle.deadline, pass_on=True):
        return handle.result()


def scripted_model(script: "Script") -> "Model":
    """A stand-in for a model, for tests: `script(messages)` returns each reply.

    A reply is a text, a call as `(tool, arguments)`, or a list of calls.
    """
    from harness.models.scripted import ScriptedModel

    return ScriptedModel(script)


def __getattr__(name: str) -> type:
    """`Context` brings most of the harness with it, so it is imported when a tool asks for it."""
    if name != "Context":
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    from harness.runs.context import Context

    return Context
