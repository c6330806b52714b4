"""Say how much the run gained. A machine's speed drifts, so only fresh pairs are compared."""

from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from harness.runs.context import Context

from . import noise
from .pairs import Pairs
from .records import Discard, Record, last_keep
from .settings import Settings
from .worker import Worker

NOTE = "comparison"


class Headline(NamedTuple):
    baseline: float
    best: float
    method: str = ""  # It is empty if the two values need no comment.


def headline_of(context: Context, records: list[Record]) -> Headline | None:
    """Use the last comparison if it is of today's best, and else the pairs of each keep."""
    best = last_keep(records)
    first_value = records[0].value
    if first_value is None or best.value is None:
        return None
    for note in context.logged(NOTE):
        if note["commit"] == best.commit:
            method = f"in {len(note['best'])} fresh pairs of the two"
            return Headline(mean(note["baseline"]), mean(note["best"]), method)

    steps = []
    for record in records[1:]:
        if record.kept and record.before is not None and record.value is not None:
            steps.append((record.before, record.value))
    if not _varies(records) or not steps:
        return Headline(first_value, best.value)
    if len(steps) == 1:
        return Headline(*steps[0], "in the fresh pairs that confirmed the keep")
    # Undo each keep's gain in turn. A slower machine scales a value, so use ratios if possible.
    baseline = best.value
    are_positive = all(min(step) > 0 for step in steps)
    for before, after in steps:
        if are_positive:
            baseline *= before / after
        else:
            baseline += before - after
    return Headline(baseline, best.value, "worked out from the fresh pairs of each keep")


def needs_comparison(context: Context, settings: Settings, records: list[Record]) -> bool:
    """A single keep has compared the baseline and the best already, and steady values need none."""
    best = last_keep(records)
    keeps = [record for record in records[1:] if record.kept]
    is_done = any(note["commit"] == best.commit for note in context.logged(NOTE))
    return bool(settings.metric) and not is_done and len(keeps) >= 2 and _varies(records)


def compare_with_baseline(worker: Worker, records: list[Record], output: Path) -> None:
    """Measure the baseline and the best in fresh pairs."""
    context, settings = worker.context, worker.settings
    assert settings.metric
    best = last_keep(records)
    context.progress("measuring the baseline and the best in fresh pairs")
    artifacts = output / "comparison"
    try:
        baseline_checkout = worker.set_up("incumbent", records[0].commit, artifacts)
        best_checkout = worker.set_up("best", best.commit, artifacts)
        pairs = Pairs(settings.metric, best_checkout, lambda: baseline_checkout)
        new, old = noise.draw_pairs(settings.rule.pairs, pairs.draw_candidate, pairs.draw_incumbent)
    except Discard as failure:
        context.warn(f"the baseline and the best could not be measured again: {failure}")
        return
    context.log(NOTE, commit=best.commit, baseline=old, best=new)


def _varies(records: list[Record]) -> bool:
    """Has any version given two different values?"""
    for record in records:
        for group in record.groups:
            if noise.is_noisy(group):
                return True
        if len(record.groups) > 1 and record.groups[0][0] != record.groups[-1][0]:
            return True
    keeps = [record for record in records if record.kept]
    return any(earlier.value != later.before for earlier, later in pairwise(keeps))
