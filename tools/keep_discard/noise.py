"""Decide whether a change is better, or only had a lucky run. This file deals in numbers alone."""

import math
from collections.abc import Callable
from statistics import mean, variance  # These are exact, so rounding never makes a tie a gain.
from typing import NamedTuple

from .settings import Rule

SCREEN_SIGMAS = 0.5
SIGNIFICANCE = 0.01
PAIRED_SIGNIFICANCE = 0.002  # This test is a second chance, so it gets a small share.
STEADY_PAIRS = 2  # These are enough if neither version ever gives a second value.
TIE_SIGMAS = 2  # A simplification whose first run is worse by more is not measured again.
REMEMBERED_GROUPS = 3  # Older ones are dropped, because a machine's speed drifts over a night.
REFERENCE_RUNS = 3  # of a noisy incumbent, on each worker that has not measured it yet
TOO_GOOD = 10  # One change rarely makes a value this many times better.
DISTURBED_SHARE = 0.01  # A smaller loss under load is not worth a warning.
DISTURBED_SHARE_OF_ONE_RUN = 0.1

Groups = list[list[float]]  # The incumbent's values, grouped by the experiment that measured them.
Draw = Callable[[], float]  # Calling it measures one version once more.


class Judgement(NamedTuple):
    verdict: str  # improved, no_gain or noise
    reason: str
    candidate: list[float]  # the values that decided
    incumbent: list[float]  # fresh ones, if any were drawn


def judge(
    rule: Rule, groups: Groups, noisy: bool, first: float, candidate: Draw, incumbent: Draw
) -> Judgement:
    """Judge a candidate whose first run gave the value `first`.

    That run only screens. It is no evidence, since it was picked for looking good, so fresh pairs
    of runs decide. `noisy` is False only if the user vouches that one run is enough.
    """
    gain = gain_of(rule, first, level(groups))
    needed = max(rule.min_gain, SCREEN_SIGMAS * sigma(groups))
    if not _is_enough(gain, needed):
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
        if pair >= STEADY_PAIRS and _are_steady([first, *new], _flat([*groups, old])):
            return Judgement(
                "improved", f"gains {gain:.4g} in each of {pair} fresh pairs", new, old
            )
    chance = _chance_of_luck(rule, groups, new, old)
    evidence = f"gains {gain:.4g} over {len(new)} fresh pairs (p = {chance:.2g})"
    if chance >= SIGNIFICANCE:
        return Judgement("noise", f"{evidence}, which may be noise", new, old)
    if not _is_enough(gain, rule.min_gain):
        return Judgement("no_gain", f"{evidence}, and {rule.min_gain:.4g} is needed", new, old)
    return Judgement("improved", evidence, new, old)


def judge_tie(
    rule: Rule, groups: Groups, noisy: bool, first: float, candidate: Draw, incumbent: Draw
) -> Judgement:
    """Judge a simplification, which need only be no worse.

    No loss is put down to noise, or many small ones could add up over a night.
    """
    if gain_of(rule, first, level(groups)) < -TIE_SIGMAS * sigma(groups):
        return Judgement(
            "no_gain", f"{first:.6g} against {level(groups):.6g} is worse", [first], []
        )
    if not noisy:
        return Judgement("improved", "no worse", [first], [])
    new, old = draw_pairs(rule.pairs, candidate, incumbent, known=_flat(groups))
    if gain_of(rule, mean(new), mean(old)) < 0:
        return Judgement("no_gain", f"it is worse over {len(new)} fresh pairs", new, old)
    return Judgement("improved", f"no worse over {len(new)} fresh pairs", new, old)


def got_worse(
    rule: Rule, known: list[float], noisy: bool, candidate: Draw, incumbent: Draw
) -> tuple[bool, list[float]]:
    """Return whether the holdout got worse, and the candidate's values on it.

    A noisy holdout may lose one standard error, or half of all harmless changes would fail.
    """
    if not noisy:
        value = candidate()
        return gain_of(rule, value, mean(known)) < 0, [value]
    new, old = draw_pairs(rule.pairs, candidate, incumbent, known)
    error = sigma([new, old]) * math.sqrt(2 / len(new))
    return gain_of(rule, mean(new), mean(old)) < -error, new


def draw_pairs(
    count: int, candidate: Draw, incumbent: Draw, known: list[float] | None = None
) -> tuple[list[float], list[float]]:
    """Draw fresh values of both. Given the incumbent's `known` values, stop once all is steady."""
    new: list[float] = []
    old: list[float] = []
    for pair in range(1, count + 1):
        _draw_pair(new, old, candidate, incumbent)
        if known and pair >= STEADY_PAIRS and _are_steady(new, known + old):
            break
    return new, old


def groups_after(groups: Groups, judgement: Judgement, kept: bool) -> Groups:
    """Return the incumbent's values after an experiment.

    A keep starts afresh, because code that is ten times faster has other noise.
    """
    if kept:
        return [judgement.candidate]
    if not judgement.incumbent:
        return groups
    return [*groups, judgement.incumbent][-REMEMBERED_GROUPS:]


def reference_runs(baseline: list[float]) -> int:
    """Say how often a worker measures an incumbent that is new to it, before it screens."""
    return min(REFERENCE_RUNS, len(baseline)) if is_noisy(baseline) else 1


def is_disturbed(rule: Rule, alone: list[float], together: list[float]) -> bool:
    """Is the same version on the same worker clearly worse while the other workers are busy?"""
    loss = -gain_of(rule, mean(together), mean(alone))
    size = abs(mean(alone))
    if len(alone) == 1:
        return loss > DISTURBED_SHARE_OF_ONE_RUN * size
    chance = _t_test(loss, [alone, together], 1 / len(alone) + 1 / len(together))
    return loss > DISTURBED_SHARE * size and chance < SIGNIFICANCE


def is_too_good(rule: Rule, before: float | None, after: float | None) -> bool:
    """Is the gain so large, or the score so perfect, that a person should look for a cheat?"""
    if before is None or after is None or before <= 0 or before == after:
        return False
    if rule.higher_is_better:
        return after >= TOO_GOOD * before or after in (1, 100)
    return after <= before / TOO_GOOD


def is_noisy(values: list[float]) -> bool:
    return len(set(values)) > 1


def gain_of(rule: Rule, new: float, old: float) -> float:
    return new - old if rule.higher_is_better else old - new


def level(groups: Groups) -> float:
    """Return the mean of all the values."""
    return mean(_flat(groups))


def sigma(groups: Groups) -> float:
    """Return the standard deviation within groups, so that drift between them does not count."""
    squares = sum(variance(group) * (len(group) - 1) for group in groups if len(group) > 1)
    if not squares:
        return 0.0
    return math.sqrt(squares / _freedom(groups))


def t_tail(t: float, freedom: int) -> float:
    """Return the chance that Student's t, with these degrees of freedom, is greater than `t`.

    For whole degrees of freedom this is a finite series, so no statistics library is needed.
    """
    angle = math.atan(t / math.sqrt(freedom))
    is_odd = freedom % 2 == 1
    if is_odd:
        term = math.cos(angle)
        first_k = 3
    else:
        term = 1.0
        first_k = 2
    series = 0.0
    for k in range(first_k, freedom + 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (k - 1) / k
    inside = math.sin(angle) * series  # This becomes the chance of a value between -t and t.
    if is_odd:
        inside = (angle + inside) * 2 / math.pi
    return max(0.0, (1 - inside) / 2)


def _chance_of_luck(rule: Rule, groups: Groups, new: list[float], old: list[float]) -> float:
    """Return the chance that a change which does nothing would gain this much in fresh pairs."""
    count = len(new)
    gain = gain_of(rule, mean(new), mean(old))
    incumbent = [*groups, old]
    if not sigma(incumbent):
        # Only the candidate varies. Pooled with steady values, its noise would look too small.
        return _t_test(gain, [new], 1 / count)
    if rule.vary_seed and not is_noisy(new):
        # The candidate ignores the seed, so all its runs are one draw, perhaps a lucky one.
        return _t_test(gain_of(rule, new[0], level(incumbent)), incumbent, 1 + 1 / count)
    chance = _t_test(gain, [*incumbent, new], 2 / count)
    if rule.vary_seed:
        # Within a pair the seed's luck cancels, which can show a gain smaller than the noise.
        differences = [ours - theirs for ours, theirs in zip(new, old, strict=True)]
        paired_chance = _t_test(gain, [differences], 1 / count)
        if paired_chance < PAIRED_SIGNIFICANCE:
            return min(chance, paired_chance)
    return chance


def _t_test(gain: float, pool: Groups, share_of_variance: float) -> float:
    """The gain's variance is that share of one run's, which is estimated from `pool`."""
    error = sigma(pool) * math.sqrt(share_of_variance)
    if not error:
        return 0.0
    return t_tail(gain / error, _freedom(pool))


def _are_steady(new: list[float], old: list[float]) -> bool:
    return not is_noisy(new) and not is_noisy(old)


def _flat(groups: Groups) -> list[float]:
    values = []
    for group in groups:
        values += group
    return values


def _draw_pair(new: list[float], old: list[float], candidate: Draw, incumbent: Draw) -> None:
    """Measure both once. They take turns to go first, so a warm cache or drift favours neither."""
    if len(new) % 2 == 0:
        old.append(incumbent())
        new.append(candidate())
    else:
        new.append(candidate())
        old.append(incumbent())


def _is_enough(gain: float, needed: float) -> bool:
    return gain > 0 and (gain >= needed or math.isclose(gain, needed))


def _freedom(groups: Groups) -> int:
    """Count the degrees of freedom. Each group spends one on its own mean."""
    return sum(len(group) - 1 for group in groups)
