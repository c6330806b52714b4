"""The formula. Models give single scores; every sum and average is made here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from .backends import TIERS
from .cases import Case, is_smoke_test
from .prompts import TOP_SCORES, Reply

Summary = dict[str, Any]
MEASURES = {
    "total": tuple(TOP_SCORES),
    "alignment": ("reason_alignment",),
    "difficulty": ("difficulty_awareness",),
}
COLLAPSE_PENALTY = {"full": 0.5, "mini": 1.0}
# An answer that was never judged counts as whatever makes the gap smallest. To leave it out
# would not do: a tier's average rises when its weakest solver fails, and falls with its best.
UNJUDGED = {"full": dict.fromkeys(TOP_SCORES, 0), "mini": TOP_SCORES}
MIN_GAIN = 0.1
MAX_PENALTY_RISE = 0.5
# Two-sided 95% points of Student's t, for 2 to 12 cases.
T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201)


@dataclass(frozen=True)
class Answer:
    label: str
    tier: str
    reply: Reply | None
    verdict: Reply | None
    error: str | None = None

    def points(self, measure: str) -> int:
        return int(sum((self.verdict or UNJUDGED[self.tier])[name] for name in MEASURES[measure]))


@dataclass(frozen=True)
class Puzzle:
    case: Case
    design: Reply | None
    answers: tuple[Answer, ...] = ()
    error: str | None = None

    @property
    def why_invalid(self) -> str | None:
        if not self.design:
            return f"no valid design: {self.error}"
        judged = {answer.tier for answer in self.answers if answer.verdict}
        return next((f"no judged {tier} answer" for tier in TIERS if tier not in judged), None)

    def average(self, tier: str, measure: str) -> float:
        return fmean(answer.points(measure) for answer in self.answers if answer.tier == tier)

    def gap(self, measure: str) -> float:
        return self.average("full", measure) - self.average("mini", measure)

    def share_right(self, tier: str) -> float:
        verdicts = [one.verdict or UNJUDGED[tier] for one in self.answers if one.tier == tier]
        return fmean(verdict["answer_correctness"] == 2 for verdict in verdicts)


Sample = Sequence[Puzzle]  # one puzzle for each case


def summarize(samples: Sequence[Sample]) -> Summary:
    """The mean of the samples' figures, and what can be said of their certainty."""
    puzzles = [puzzle for sample in samples for puzzle in sample]
    valid = [puzzle for puzzle in puzzles if not puzzle.why_invalid]
    answers = [answer for puzzle in puzzles for answer in puzzle.answers]
    return {
        **mean_of([_by_formula(sample) for sample in samples]),
        "total_cases": len(samples[0]),
        "samples": len(samples),
        "unjudged_answers": sum(not answer.verdict for answer in answers),
        "smoke_test": is_smoke_test([*{puzzle.case for puzzle in valid}]),
        "intervals": {f"{measure}_gap": _interval(valid, measure) for measure in MEASURES},
        "floor": mean_of([_floor(sample) for sample in samples]),
    }


def _by_formula(sample: Sample) -> dict[str, float]:
    valid = [puzzle for puzzle in sample if not puzzle.why_invalid]
    answers = [answer for puzzle in sample for answer in puzzle.answers]
    warned = [answer for answer in answers if answer.verdict and answer.verdict["collapse_warning"]]
    return _figures(valid, warned, len(sample) - len(valid))


def _floor(sample: Sample) -> dict[str, float]:
    """The figures that no failed solver or judge can have raised; the same if none failed.

    The formula drops a case that lost a whole tier, and dropping a poor case lifts the average.
    Here it stays in, and each unjudged answer also carries a collapse warning.
    """
    designed = [puzzle for puzzle in sample if puzzle.design]
    answers = [answer for puzzle in designed for answer in puzzle.answers]
    warned = [one for one in answers if not one.verdict or one.verdict["collapse_warning"]]
    return _figures(designed, warned, sum(bool(puzzle.why_invalid) for puzzle in sample))


def _figures(counted: Sample, warned: Sequence[Answer], invalid: int) -> dict[str, float]:
    gap = {measure: _mean(puzzle.gap(measure) for puzzle in counted) for measure in MEASURES}
    sentinels = [puzzle for puzzle in counted if puzzle.case.sentinel]
    bonus = sum(puzzle.gap("alignment") + 0.5 * puzzle.gap("difficulty") for puzzle in sentinels)
    penalty = sum(COLLAPSE_PENALTY[answer.tier] for answer in warned)
    gain = 2 * gap["alignment"] + gap["total"] + 0.75 * gap["difficulty"] + 0.75 * bonus
    return {
        "objective": gain - 1.5 * penalty - 2 * invalid,
        **{f"{measure}_gap": gap[measure] for measure in MEASURES},
        "sentinel_bonus": bonus,
        "control_penalty": penalty,
        "invalid_cases": invalid,
        "full_correct_rate": _mean(puzzle.share_right("full") for puzzle in counted),
        **{
            f"{tier}_{measure}_avg": _mean(puzzle.average(tier, measure) for puzzle in counted)
            for tier in TIERS
            for measure in MEASURES
        },
    }


def objection(candidate: dict[str, float], best: dict[str, float]) -> str | None:
    """Why the benchmark's own rule refuses a keep. None if it does not."""
    invalid, gain, penalty = (
        round(candidate[name] - best[name], 6)  # or 0.4 - 0.3 would be more than 0.1
        for name in ("invalid_cases", "objective", "control_penalty")
    )
    if invalid > 0:
        return f"invalid cases rose by {invalid:g}"
    if gain <= MIN_GAIN:
        return f"the objective moved by {gain:+g}, and must rise by more than {MIN_GAIN}"
    if penalty > MAX_PENALTY_RISE:
        return f"the control penalty rose by {penalty:g}, more than {MAX_PENALTY_RISE}"
    return None


def mean_of(figures: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: round(fmean(one[name] for one in figures), 6) for name in figures[0]}


def _interval(valid: Sample, measure: str) -> list[float] | None:
    """Over cases, not samples: repeats of one case say nothing about other targets."""
    cases = {puzzle.case for puzzle in valid}
    gaps = [fmean(p.gap(measure) for p in valid if p.case == case) for case in cases]
    if len(gaps) < 2:
        return None
    margin = T_95[len(gaps) - 2] * stdev(gaps) / math.sqrt(len(gaps))
    return [round(fmean(gaps) - margin, 6), round(fmean(gaps) + margin, 6)]


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])
