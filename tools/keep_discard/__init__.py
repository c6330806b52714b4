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
DESCRIPTION = "Run the experiments that eara.yaml or the flags describe, and keep real gains."
TEXT = {"type": "string", "minLength": 1}
TEXTS = {"type": "array", "items": TEXT}
PARAMETERS = {
    "type": "object",
    "properties": {
        "metric": TEXT | {"description": "the command that prints the value; replaces eara.yaml"},
        "direction": {"type": "string", "enum": ["lower", "higher"], "description": "is better"},
        "source": TEXTS | {"description": "a glob of files that may change; may be repeated"},
        "gate": TEXTS | {"description": "a command that must pass; may be repeated"},
        "build": TEXT | {"description": "the command that makes what the metric runs"},
        "link": TEXTS | {"description": "ignored data that the commands read; may be repeated"},
        "metric_name": TEXT | {"description": "the value's label; default: the last line's number"},
        "vary_seed": {"type": "boolean", "description": "--no-vary-seed leaves fixed seeds alone"},
        "iterations": {"type": "integer", "minimum": 0, "description": "most experiments to run"},
        "baseline_only": {"type": "boolean", "description": "measure the baseline, then stop"},
        "checker_model": TEXT | {"description": "provider/name; default: the run's model"},
        "output_dir": TEXT | {"description": "default: .autoresearch-runs/<task>"},
        "apply": {"type": "boolean", "description": "copy kept files back to the workspace"},
        "workers": {"type": "integer", "minimum": 1, "description": "experiments to run at once"},
        "from": TEXT | {"description": "start from this run's branch; `last` is the task's latest"},
    },
}
DRIVER_ONLY = True
RISK = "medium"

# The imports are inside the functions to keep start-up fast, because a task that allows every
# tool loads this one without using it.


def edits_only_copies(plan: Plan, **flags: Any) -> bool:
    """Then an edit can do no harm, and asks for approval only if a policy says so."""
    from .eara.setup import read_setup

    settings = read_setup(plan, flags).settings
    return plan.sandbox.confines() and not settings.apply and not settings.parallel.is_remote


def check(plan: Plan, **flags: Any) -> list[str]:
    from .eara.preflight import preflight

    return preflight(plan, flags)


def execute(context: Context, **flags: Any) -> str:
    from .apply import not_copied_back
    from .eara.preflight import require_approval_to_edit
    from .eara.setup import settings_for
    from .loop import run_loop

    settings = settings_for(context, flags)
    if settings.stop.iterations != 0:
        require_approval_to_edit(context)
    result = run_loop(context, settings)
    if settings.units and not all(record.kept for record in result.records):
        raise ToolError("not every unit of work was kept")
    if left := not_copied_back(context):
        raise ToolError(f"not copied back: {', '.join(left)}")
    return result.summary
