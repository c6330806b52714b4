"""An experiment loop: a model proposes changes, and code keeps only those that are real gains.

Start with loop.py, and then read experiment.py and trial.py, which call the other steps in order.
noise.py decides what counts as a gain, and settings.py is the interface for other drivers. The
folder eara/ turns the file eara.yaml into such settings, and compute/ runs commands on workers.
"""

from typing import Any

from harness.errors import ToolError
from harness.runs.context import Context
from harness.runs.plan import Plan

NAME = "keep_discard"
DESCRIPTION = "Run the experiments that the workspace's eara.yaml describes, and keep real gains."
PARAMETERS = {
    "type": "object",
    "properties": {
        "iterations": {"type": "integer", "minimum": 0, "description": "most experiments to run"},
        "baseline_only": {"type": "boolean", "description": "measure the baseline, then stop"},
        "checker_model": {
            "type": "string",
            "minLength": 1,
            "description": "provider/name; default: the run's model",
        },
        "output_dir": {
            "type": "string",
            "minLength": 1,
            "description": "default: .autoresearch-runs/<task> beside harness.yaml",
        },
        "apply": {"type": "boolean", "description": "copy kept files back to the workspace"},
        "workers": {"type": "integer", "minimum": 1, "description": "experiments to run at once"},
        "from": {
            "type": "string",
            "minLength": 1,
            "description": "start from the best of this run; `last` is the task's latest",
        },
    },
}
DRIVER_ONLY = True
RISK = "medium"

# The imports are inside the functions to keep start-up fast, because a task that allows every
# tool loads this one without using it.


def check(plan: Plan, **flags: Any) -> list[str]:
    from .eara.preflight import preflight

    return preflight(plan, flags)


def execute(context: Context, **flags: Any) -> str:
    from .apply import not_copied_back
    from .eara.setup import settings_for
    from .loop import run_loop

    settings = settings_for(context, flags)
    result = run_loop(context, settings)
    if settings.units and not all(record.kept for record in result.records):
        raise ToolError(f"not every unit of work was kept.\n{result.summary}")
    if left := not_copied_back(context):
        raise ToolError(f"not copied back: {', '.join(left)}.\n{result.summary}")
    return result.summary
