"""`run` for a caller in Python. The process is the caller's, so nothing of it is taken over."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from harness.cli import trust
from harness.cli.process import signals_end
from harness.cli.terminal import person_for
from harness.errors import InputError
from harness.models.base import Model
from harness.runs.handle import RunHandle
from harness.runs.options import Options
from harness.runs.project import FileName


def options(
    file: FileName | None,
    prompt: str | None,
    params: Mapping[str, object] | None,
    workspace: FileName | None,
    tools: Iterable[Callable[..., Any]] | None,
    config: FileName | None,
    model: str | Model | None,
) -> Options:
    if (file is None) == (prompt is None) or (prompt is not None and not prompt.strip()):
        raise InputError("give either a task's file, or its text as `prompt`")
    return Options(
        file=file,
        prompt=prompt,
        config=config,
        model=model,
        workspace=workspace,
        params={name: str(value) for name, value in (params or {}).items() if value is not None},
        tools=tuple(tools or ()),
        is_guest=prompt is not None or workspace is not None,
    )


def start(options: Options, yes: bool) -> RunHandle:
    trust.ask_if_needed(options.config, options.file)
    return RunHandle(
        options, dict(os.environ), person_for(yes), lambda services: _print_to(services.output)
    )


def run_task(options: Options, yes: bool) -> dict[str, Any]:
    """Start the run and wait for it. The caller's signals end it meanwhile, as Ctrl-C would."""
    handle = start(options, yes)
    with signals_end(handle.deadline, pass_on=True):
        return handle.result()


def _print_to(output: TextIO) -> Callable[..., None]:
    """A `print` for a program, whose output is its answer, that leaves `sys.stdout` alone."""
    hosts_stdout = sys.stdout

    def program_print(*values: object, file: TextIO | None = None, **options: Any) -> None:
        stream = file or sys.stdout  # The program may have redirected it for a while.
        print(*values, file=output if stream is hosts_stdout else stream, **options)

    return program_print
