"""Is a change better, or did it only get a lucky run? Numbers in, a judgement out."""

import math
from collections.abc import Callable
from statistics import mean, variance  # exact, so that a tie is never a gain by rounding
from typing import NamedTuple

from .settings import Rule

SCREEN_SIGMAS = 0.5
SIGNIFICANCE = 0.01
REMEMBERED_GROUPS = 3  # a machine's speed and noise drift over a night

Groups = list[list[float]]  # the incumbent's values; each group was measured at one sitting
Draw = Callable[[], float]


class Judgement(NamedTuple):
    verdict: str  # improved, no_gain or noise
    reason: str
    candidate: list[float]  # the values that decided
    incumbent: list[float]  # fresh ones, if any were drawn


def judge(
    rule: Rule, groups: Groups, noisy: bool, first: float, candidate: Draw, incumbent: Draw
) -> Judgement:
    """`first` only screens. It was picked for looking good, so it is no evidence."""
    gain = gain_of(rule, first, level(groups))
    needed = max(rule.min_gain, SCREEN_SIGMAS * sigma(groups))
    if not _enough(gain, needed):
        why = f"gains {gain:.4g}, and {needed:.4g} is needed" if gain > 0 else "is no better"
        return Judgement("no_gain", f"{first:.6g} against {level(groups):.6g} {why}", [first], [])
    if not noisy:
        return Judgement("improved", f"gains {gain:.4g}", [first], [])

    new: list[float] = []
    old: list[float] = []
    for pair in range(1, rule.pairs + 1):
        _draw_pair(new, old, candidate, incumbent)
        gain = gain_of(rule, mean(new), mean(old))
        if pair > 1 and gain <= 0:  # giving up early saves runs, and can cause no false keep
            return Judgement("noise", f"the gain was gone after {pair} fresh pairs", new, old)
    pool = [*groups, new, old]
    error = sigma(pool) * math.sqrt(2 / len(new))
    chance = t_tail(gain / error, _freedom(pool)) if error else 0.0
    evidence = f"gains {gain:.4g} over {len(new)} fresh pairs (p = {chance:.2g})"
    if chance >= SIGNIFICANCE:
        return Judgement("noise", f"{evidence}, which may be noise", new, old)
    if not _enough(gain, rule.min_gain):
        return Judgement("no_gain", f"{evidence}, and {rule.min_gain:.4g} is needed", new, old)
    return Judgement("improved", evidence, new, old)


def got_worse(
    rule: Rule, known: list[float], noisy: bool, candidate: Draw, incumbent: Draw
) -> tuple[bool, list[float]]:
    """For the holdout; also the candidate's values. A noisy one may lose one standard error."""
    if not noisy:
        value = candidate()
        return gain_of(rule, value, mean(known)) < 0, [value]
    new: list[float] = []
    old: list[float] = []
    for _ in range(rule.pairs):
        _draw_pair(new, old, candidate, incumbent)
    error = sigma([new, old]) * math.sqrt(2 / len(new))
    return gain_of(rule, mean(new), mean(old)) < -error, new


def groups_after(groups: Groups, judgement: Judgement, kept: bool) -> Groups:
    """A keep starts afresh: code that is ten times faster has other noise."""
    if kept:
        return [judgement.candidate]
    return [*groups, judgement.incumbent][-REMEMBERED_GROUPS:] if judgement.incumbent else groups


def is_noisy(values: list[float]) -> bool:
    return len(set(values)) > 1


def gain_of(rule: Rule, new: float, old: float) -> float:
    return new - old if rule.higher_is_better else old - new


def level(groups: Groups) -> float:
    return mean([value for group in groups for value in group])


def sigma(groups: Groups) -> float:
    """The standard deviation within groups, pooled."""
    squares = sum(variance(group) * (len(group) - 1) for group in groups if len(group) > 1)
    return math.sqrt(squares / _freedom(groups)) if squares else 0.0


def t_tail(t: float, freedom: int) -> float:
    """P(T > t) for Student's t, by the finite series that whole degrees of freedom allow."""
    angle, odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    term, series = math.cos(angle) if odd else 1.0, 0.0
    for k in range(2 + odd, freedom + 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (k - 1) / k
    inside = math.sin(angle) * series
    return max(0.0, (1 - ((angle + inside) * 2 / math.pi if odd else inside)) / 2)


def _draw_pair(new: list[float], old: list[float], candidate: Draw, incumbent: Draw) -> None:
    """Each goes first in turn, so that a warm cache or a drift favours neither."""
    turns = [(old, incumbent), (new, candidate)]
    for values, draw in reversed(turns) if len(new) % 2 else turns:
        values.append(draw())


def _enough(gain: float, needed: float) -> bool:
    return gain > 0 and (gain >= needed or math.isclose(gain, needed))


def _freedom(groups: Groups) -> int:
    return sum(len(group) - 1 for group in groups)
