"""Improve the emoji skill by running the keep/discard loop with the emoji benchmark as its metric.

The model that edits the skill is called the mutator here, and the proposer in the loop.
"""

from functools import partial
from typing import Any

from harness.runs.context import Context
from harness.runs.plan import Plan

from ..emoji_benchmark.settings import SHARED_PARAMETERS

NAME = "emoji_autoresearch"
DESCRIPTION = "Mutate the skill emoji-witty-zh-tw, and keep the changes that widen its gap."
PARAMETERS = {
    "type": "object",
    "properties": {
        "iterations": {
            "type": "integer",
            "minimum": 0,
            "default": 10,
            "description": "Mutations to try; default 10",
        },
        "baseline_only": {"type": "boolean", "description": "Measure the skill, and no more"},
        "samples": {
            "type": "integer",
            "minimum": 1,
            "description": "Of the baseline; default 5, or 1 with --baseline-only",
        },
        "output_dir": {
            "type": "string",
            "minLength": 1,
            "description": "Default: .autoresearch-runs/emoji-witty-zh-tw beside harness.yaml",
        },
        "mutation_backend": {
            "type": "string",
            "default": "codex:full:mutation::high",
            "description": "Who edits the skill",
        },
        **SHARED_PARAMETERS,
    },
}
DRIVER_ONLY = True
RISK = "medium"

# The functions import late, because a task that allows every tool loads this one without using it.


def check(plan: Plan, **flags: Any) -> list[str]:
    from .research import Research, preflight

    return preflight(plan, Research.of(plan, **flags))


def execute(context: Context, **flags: Any) -> str:
    from ..keep_discard.loop import run_loop
    from ..keep_discard.settings import Settings, Stop
    from .findings import headline, publish
    from .metric import RULES, Benchmark, veto
    from .research import Research, check_approval

    research = Research.of(context.plan, **flags)
    check_approval(context, research)
    holdout = None
    if research.held_out.cases:
        holdout = Benchmark(context, research.held_out)
    settings = Settings(
        source=research.source,
        editable=research.editable,
        output_dir=research.output_dir,
        metric=Benchmark(context, research.measured, mutates=research.mutates),
        metric_name="objective",
        rule=research.rule,
        stop=Stop(iterations=research.iterations),
        veto=veto,
        holdout=holdout,
        proposer_model=research.mutator.model,
        proposer_timeout=research.benchmark.timeout,
        proposer_text=RULES,
        apply=True,
        config={**research.benchmark.as_json(), "mutation_backend": research.mutator.spec},
        on_progress=partial(publish, context, research),
    )
    result = run_loop(context, settings)
    return f"{headline(context, research, result)}\n{result.summary}"
