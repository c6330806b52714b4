"""Measure how far a skill's emoji puzzles separate strong solvers from small ones."""

import json
from typing import Any

from harness.context import Context
from harness.services import Plan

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
FINISHED = "emoji_benchmark_finished"


def check(plan: Plan, samples: int, **arguments: Any) -> list[str]:
    settings = _ready(plan, arguments)
    if is_smoke_test(settings.cases):
        plan.warnings.append(report.SMOKE_TEST)
    return preview(samples, **arguments).splitlines()


def preview(samples: int, **arguments: Any) -> str:
    settings = Settings.of(**arguments)
    return "\n".join([*settings.describe(), f"{settings.calls * samples} model calls"])


def execute(context: Context, samples: int, **arguments: Any) -> str:
    """The result holds figures only, as the caller may be a model that edits the skill."""
    from .play import play, save

    settings = _ready(context.run.plan, arguments)
    text = skill.read(skill.find(context.run.plan))
    # Numbered by those that finished, so that a call repeated after a resume takes up its replies.
    number = len(context.logged(FINISHED)) + 1
    folder = context.run.folder / f"emoji-benchmark-{number}"
    places = [folder / f"sample-{n + 1}" for n in range(int(samples))] if samples > 1 else [folder]
    played = [play(context, settings, text, place, str(place)) for place in places]
    summary = score.summarize(played)
    save(context, folder / "summary.json", summary)
    context.report(
        f"Emoji benchmark {number}", f"{report.figures(summary)}\n\n{report.players(settings)}"
    )
    context.report(f"Puzzles of benchmark {number}", report.puzzles(played))
    context.log(FINISHED)
    return json.dumps({"result": report.headline(summary), **summary, "artifacts": str(folder)})


def _ready(plan: Plan, arguments: dict[str, Any]) -> Settings:
    settings = Settings.of(**arguments)
    skill.read(skill.find(plan))
    plan.need(backends.problems(plan, settings.backends))
    return settings
