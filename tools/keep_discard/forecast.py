"""Warn when the run's budget cannot cover the experiments that are planned."""

import math
from statistics import mean

from harness.formats.config import Limits

from .noise import STEADY_PAIRS, is_noisy
from .records import Record
from .settings import Settings

CALLS_TO_PROPOSE = 3  # One reads, one edits, and one states the hypothesis.
TOOL_CALLS_TO_PROPOSE = 2
RAISE_IT = "raise it under `budget:` in the task"


def before_the_run(settings: Settings, budget: Limits) -> list[str]:
    """Compare the plan with the budget, as far as that can be done without measuring."""
    warnings = []
    count = _experiments(settings)
    if count and budget.max_llm_calls is not None:
        calls = count * CALLS_TO_PROPOSE + _checkers(settings)
        if calls > budget.max_llm_calls:
            warnings.append(
                f"{count} experiments with one keep take about {calls} model calls or more, and"
                f" max_llm_calls is {budget.max_llm_calls}; {RAISE_IT}"
            )
    if count and budget.max_tool_calls is not None:
        calls = count * TOOL_CALLS_TO_PROPOSE
        if calls > budget.max_tool_calls:
            warnings.append(
                f"{count} experiments take about {calls} tool calls or more, and max_tool_calls is"
                f" {budget.max_tool_calls}; {RAISE_IT}"
            )
    seconds = 0.0
    if settings.time_budget:
        runs = settings.rule.baseline_samples + _for_each_worker(settings, count or 0)
        seconds = runs * settings.time_budget
    if settings.stop.minutes and count is None:
        seconds = max(seconds, settings.stop.minutes * 60)
    return warnings + _too_long(seconds, budget)


def after_the_baseline(settings: Settings, budget: Limits, baseline: Record) -> list[str]:
    """Do the same with the measured times. The models' own time comes on top."""
    if not baseline.samples or settings.stop.iterations == 0:
        return []
    runs = _for_each_worker(settings, _experiments(settings) or 1)
    if settings.rule.confirms:
        runs += 2 * (settings.rule.pairs if is_noisy(baseline.groups[0]) else STEADY_PAIRS)
    seconds = runs * mean(sample.seconds for sample in baseline.samples)
    if settings.stop.minutes:
        seconds = min(seconds, settings.stop.minutes * 60)
    return _too_long(baseline.seconds + seconds, budget)


def _too_long(seconds: float, budget: Limits) -> list[str]:
    limit = budget.max_wall_seconds
    if limit is None or seconds <= limit:
        return []
    return [
        f"the plan takes {seconds:.0f} s or more, and max_wall_seconds is {limit:g}; {RAISE_IT}"
    ]


def _experiments(settings: Settings) -> int | None:
    if settings.stop.iterations is None and settings.units:
        return len(settings.units)
    return settings.stop.iterations


def _for_each_worker(settings: Settings, experiments: int) -> int:
    parallel = settings.parallel
    if parallel.workers is None and parallel.scheduler:
        return min(experiments, 1)  # The size of the cluster is not known yet.
    return math.ceil(experiments / (parallel.workers or 1))


def _checkers(settings: Settings) -> int:
    review = settings.review
    if not review:
        return 0
    return len({*review.pre_commit, *review.reviewers, *review.post_commit})
