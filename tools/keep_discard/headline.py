"""Say how much the run gained. A machine's speed drifts, so only fresh pairs are compared."""

from itertools import pairwise
from statistics import mean
from typing import NamedTuple

from . import noise
from .pairs import Pairs
from .records import Discard, Record
from .study import Study
from .worker import Worker

NOTE = "comparison"


class Headline(NamedTuple):
    baseline: float
    best: float
    method: str = ""  # It is empty if the two values need no comment.


def headline_of(study: Study) -> Headline | None:
    """Use the last comparison if it is of today's best, and else the pairs of each keep."""
    records, best = study.records, study.best
    first_value = study.baseline.value
    if first_value is None or best.value is None:
        return None
    for note in study.context.logged(NOTE):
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


def needs_comparison(study: Study) -> bool:
    """A single keep has compared the baseline and the best already, and steady values need none."""
    keeps = [record for record in study.records[1:] if record.kept]
    is_done = any(note["commit"] == study.best.commit for note in study.context.logged(NOTE))
    is_wanted = study.settings.compare_at_end and not is_done
    return is_wanted and len(keeps) >= 2 and _varies(study.records)


def compare_with_baseline(worker: Worker) -> None:
    """Measure the baseline and the best in fresh pairs."""
    study, settings = worker.study, worker.study.settings
    assert settings.metric
    study.context.progress("measuring the baseline and the best in fresh pairs")
    artifacts = study.output / "comparison"
    try:
        baseline = worker.set_up("incumbent", study.baseline.commit, artifacts)
        best = worker.set_up("best", study.best.commit, artifacts)
        pairs = Pairs(settings.metric, best, lambda: baseline)
        new, old = noise.draw_pairs(settings.rule.pairs, pairs.draw_candidate, pairs.draw_incumbent)
    except Discard as failure:
        study.context.warn(f"the baseline and the best could not be measured again: {failure}")
        return
    study.context.log(NOTE, commit=study.best.commit, baseline=old, best=new)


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
