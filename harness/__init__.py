"""A small agent harness: the model proposes, code decides. Read runner.py first."""

from os import PathLike
from typing import Any

from harness.errors import InputError, ToolError

__version__ = "0.1.0"
__all__ = ["InputError", "ToolError", "run_task"]


def run_task(
    file: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    model: str | None = None,
    yes: bool = False,
) -> dict[str, Any]:
    """Run a task or a program, and return what `run --json` prints.

    Raises InputError if it cannot start. Every other ending is in the result's `outcome`.
    """
    # Imported late, so that `--help` and `status` do not pay for it.
    from harness import report
    from harness.app import prepare as plan
    from harness.app import supervise as session

    return report.result(session.start(plan.prepare(file, config, model), yes))
