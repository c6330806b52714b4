"""Measure how far a skill's emoji puzzles separate strong solvers from small ones.

play.py makes the model calls, score.py turns the replies into figures, and report.py shows them.
docs/experiments.md explains the benchmark.
"""

import json
from typing import Any

from harness.runs.context import Context
from harness.runs.plan import Plan

from . import backends, report, score, skill
from .cases import is_smoke_test
from .settings import SHARED_PARAMETERS, Settings

NAME = "emoji_benchmark"
DESCRIPTION = (
    "Score the skill emoji-witty-zh-tw: design a four-emoji puzzle for each case, have full and"
    " mini solvers try it, and return the gap between the tiers. Makes 108 model calls by default."
)
PARAMETERS = {
    "type": "object",
    "properties": {
        **SHARED_PARAMETERS,
        "samples": {"type": "integer", "minimum": 1, "default": 1, "description": "Repeats"},
    },
}
RISK = "high"
FINISHED_NOTE = "emoji_benchmark_finished"


def check(plan: Plan, samples: int, **arguments: Any) -> list[str]:
    settings = _checked_settings(plan, arguments)
    if is_smoke_test(settings.cases):
        plan.warnings.append(report.SMOKE_TEST)
    return preview(samples, **arguments).splitlines()


def preview(samples: int, **arguments: Any) -> str:
    settings = Settings.of(**arguments)
    lines = settings.describe()
    lines.append(f"{settings.calls * samples} model calls")
    return "\n".join(lines)


def execute(context: Context, samples: int, **arguments: Any) -> str:
    """Return figures and no targets, because the caller may be a model that edits the skill."""
    # Import this late, because a task that allows every tool loads this one without using it.
    from .play import play, save

    settings = _checked_settings(context.plan, arguments)
    skill_files = skill.read(skill.find(context.plan))
    # Count only the benchmarks that finished. One that is repeated after a resume then gets the
    # same folder, and reuses the replies that it has paid for.
    number = len(context.logged(FINISHED_NOTE)) + 1
    folder = context.run_folder / f"emoji-benchmark-{number}"

    played = []
    for sample_number in range(1, int(samples) + 1):
        sample_folder = folder
        if samples > 1:
            sample_folder = folder / f"sample-{sample_number}"
        played.append(play(context, settings, skill_files, sample_folder, key=str(sample_folder)))

    summary = score.summarize(played)
    save(context, folder / "summary.json", summary)
    overview = f"{report.figures(summary)}\n\n{report.players(settings)}"
    context.report(f"Emoji benchmark {number}", overview)
    context.report(f"Puzzles of benchmark {number}", report.puzzles(played))
    context.log(FINISHED_NOTE)
    return json.dumps({"result": report.headline(summary), **summary, "artifacts": str(folder)})


def _checked_settings(plan: Plan, arguments: dict[str, Any]) -> Settings:
    """Parse the arguments, and make sure that the skill and every back end can be used."""
    settings = Settings.of(**arguments)
    skill.read(skill.find(plan))
    plan.need(backends.problems(plan, settings.backends))
    return settings
