"""Turn verdicts into the objective. Models give single scores, and all arithmetic is done here."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from .backends import TIERS
from .cases import Case, is_smoke_test
from .prompts import TOP_SCORES, Reply

Figures = dict[str, float]
Summary = dict[str, Any]  # the figures, with their intervals and their floor
# Each measure is the sum of these scores of a verdict.
MEASURES = {
    "total": tuple(TOP_SCORES),
    "alignment": ("reason_alignment",),
    "difficulty": ("difficulty_awareness",),
}
COLLAPSE_PENALTY = {"full": 0.5, "mini": 1.0}
# An answer that was never judged counts as whatever makes the gap smallest. Leaving it out would
# widen the gap whenever the weakest full solver or the best mini solver failed.
UNJUDGED = {"full": dict.fromkeys(TOP_SCORES, 0), "mini": TOP_SCORES}
MIN_GAIN = 0.1
MAX_PENALTY_RISE = 0.5
# These are the two-sided 95% points of Student's t, for 2 to 12 cases.
T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201)


@dataclass(frozen=True)
class Answer:
    """One solver's attempt at a puzzle. It has no verdict if the solver or the judge failed."""

    label: str
    tier: str
    reply: Reply | None
    verdict: Reply | None
    error: str | None = None

    @property
    def scores(self) -> Reply:
        if self.verdict:
            return self.verdict
        return UNJUDGED[self.tier]

    def points(self, measure: str) -> int:
        return int(sum(self.scores[name] for name in MEASURES[measure]))


@dataclass(frozen=True)
class Puzzle:
    """One case as it was played. It has no design, and so no answers, if the generator failed."""

    case: Case
    design: Reply | None
    answers: tuple[Answer, ...] = ()
    error: str | None = None

    @property
    def why_invalid(self) -> str | None:
        if not self.design:
            return f"no valid design: {self.error}"
        for tier in TIERS:
            if not any(answer.verdict for answer in self.answers_of(tier)):
                return f"no judged {tier} answer"
        return None

    @property
    def is_valid(self) -> bool:
        return self.why_invalid is None

    def answers_of(self, tier: str) -> list[Answer]:
        return [answer for answer in self.answers if answer.tier == tier]

    def average(self, tier: str, measure: str) -> float:
        return fmean(answer.points(measure) for answer in self.answers_of(tier))

    def gap(self, measure: str) -> float:
        return self.average("full", measure) - self.average("mini", measure)

    def share_right(self, tier: str) -> float:
        answers = self.answers_of(tier)
        right = [answer for answer in answers if answer.scores["answer_correctness"] == 2]
        return len(right) / len(answers)


Sample = Sequence[Puzzle]  # one puzzle for each case


def summarize(samples: Sequence[Sample]) -> Summary:
    """Return the mean of the samples' figures, and what can be said of their certainty."""
    puzzles: list[Puzzle] = []
    for sample in samples:
        puzzles.extend(sample)
    valid = [puzzle for puzzle in puzzles if puzzle.is_valid]
    unjudged = [answer for answer in _answers_in(puzzles) if not answer.verdict]
    return {
        **mean_of([_by_formula(sample) for sample in samples]),
        "total_cases": len(samples[0]),
        "samples": len(samples),
        "unjudged_answers": len(unjudged),
        "smoke_test": is_smoke_test({puzzle.case for puzzle in valid}),
        "intervals": {f"{measure}_gap": _interval(valid, measure) for measure in MEASURES},
        "floor": mean_of([_floor(sample) for sample in samples]),
    }


def _by_formula(sample: Sample) -> Figures:
    """Return the figures over the valid cases alone."""
    valid = [puzzle for puzzle in sample if puzzle.is_valid]
    collapsed = []
    for answer in _answers_in(sample):
        if answer.verdict and answer.verdict["collapse_warning"]:
            collapsed.append(answer)
    return _figures(valid, collapsed, invalid_cases=len(sample) - len(valid))


def _floor(sample: Sample) -> Figures:
    """Return figures that no failed solver or judge can have raised.

    The formula drops a case that lost a whole tier, and dropping a poor case lifts the average.
    Here such a case stays in, and each unjudged answer also carries a collapse warning. If no
    call failed, the floor equals the formula.
    """
    designed = [puzzle for puzzle in sample if puzzle.design]
    invalid = [puzzle for puzzle in sample if not puzzle.is_valid]
    collapsed = []
    for answer in _answers_in(designed):
        if not answer.verdict or answer.verdict["collapse_warning"]:
            collapsed.append(answer)
    return _figures(designed, collapsed, invalid_cases=len(invalid))


def _figures(puzzles: Sample, collapsed: Sequence[Answer], invalid_cases: int) -> Figures:
    gaps = {}
    for measure in MEASURES:
        gaps[measure] = _mean_or_zero([puzzle.gap(measure) for puzzle in puzzles])
    bonus = sum(_sentinel_bonus(puzzle) for puzzle in puzzles if puzzle.case.sentinel)
    penalty = sum(COLLAPSE_PENALTY[answer.tier] for answer in collapsed)
    gain = 2 * gaps["alignment"] + gaps["total"] + 0.75 * gaps["difficulty"] + 0.75 * bonus

    figures = {
        "objective": gain - 1.5 * penalty - 2 * invalid_cases,
        "total_gap": gaps["total"],
        "alignment_gap": gaps["alignment"],
        "difficulty_gap": gaps["difficulty"],
        "sentinel_bonus": bonus,
        "control_penalty": penalty,
        "invalid_cases": invalid_cases,
        "full_correct_rate": _mean_or_zero([puzzle.share_right("full") for puzzle in puzzles]),
    }
    for tier in TIERS:
        for measure in MEASURES:
            averages = [puzzle.average(tier, measure) for puzzle in puzzles]
            figures[f"{tier}_{measure}_avg"] = _mean_or_zero(averages)
    return figures


def _sentinel_bonus(puzzle: Puzzle) -> float:
    return puzzle.gap("alignment") + 0.5 * puzzle.gap("difficulty")


def rejection_reason(candidate: Figures, best: Figures) -> str | None:
    """Say why the benchmark's own rule refuses to keep a candidate. None means that it may stay."""

    def rise_in(name: str) -> float:
        # Round the difference, or in floating point 0.4 - 0.3 would be more than 0.1.
        return round(candidate[name] - best[name], 6)

    more_invalid = rise_in("invalid_cases")
    if more_invalid > 0:
        return f"invalid cases rose by {more_invalid:g}"
    gain = rise_in("objective")
    if gain <= MIN_GAIN:
        return f"the objective moved by {gain:+g}, and must rise by more than {MIN_GAIN}"
    more_penalty = rise_in("control_penalty")
    if more_penalty > MAX_PENALTY_RISE:
        return f"the control penalty rose by {more_penalty:g}, more than {MAX_PENALTY_RISE}"
    return None


def mean_of(samples: Sequence[Figures]) -> Figures:
    """Average each figure over the samples."""
    means = {}
    for name in samples[0]:
        means[name] = round(fmean(figures[name] for figures in samples), 6)
    return means


def _interval(valid: Sequence[Puzzle], measure: str) -> list[float] | None:
    """Return a gap's 95% interval over the cases, or None if there are fewer than two.

    The samples of a case are averaged first, because repeats say nothing about other targets.
    """
    gaps_by_case = defaultdict(list)
    for puzzle in valid:
        gaps_by_case[puzzle.case].append(puzzle.gap(measure))
    gaps = [fmean(repeats) for repeats in gaps_by_case.values()]
    if len(gaps) < 2:
        return None
    mean = fmean(gaps)
    margin = T_95[len(gaps) - 2] * stdev(gaps) / math.sqrt(len(gaps))
    return [round(mean - margin, 6), round(mean + margin, 6)]


def _answers_in(puzzles: Sequence[Puzzle]) -> list[Answer]:
    answers: list[Answer] = []
    for puzzle in puzzles:
        answers.extend(puzzle.answers)
    return answers


def _mean_or_zero(values: list[float]) -> float:
    if not values:
        return 0.0
    return fmean(values)
