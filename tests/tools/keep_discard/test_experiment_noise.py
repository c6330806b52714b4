"""The noise rule in a seeded simulation. Run this file to print the published figures."""

import random
from statistics import mean

import pytest

from tools.keep_discard import noise
from tools.keep_discard.settings import Rule

RULE = Rule()
NOISES = {
    "normal": lambda chance: chance.gauss(0, 1),
    "skewed": lambda chance: chance.expovariate(1) - 1,  # like timings: now and then much slower
}


class Night:
    """The real decision code on a metric whose true value we know, and whose sigma is 1."""

    def __init__(self, seed, kind="normal", drift=0.0):
        self._chance, self._noise, self._drift = random.Random(seed), NOISES[kind], drift
        self.truth, self.runs = 100.0, 0
        self.groups = [[self.measure(0) for _ in range(RULE.baseline_samples)]]

    def measure(self, gain):
        self.runs += 1
        return self.truth - gain + self._noise(self._chance) + self._drift * self.runs

    def keeps(self, gain):
        draws = (lambda: self.measure(gain), lambda: self.measure(0))
        judgement = noise.judge(RULE, self.groups, True, self.measure(gain), *draws)
        kept = judgement.verdict == "improved"
        self.groups = noise.groups_after(self.groups, judgement, kept)
        self.truth -= gain * kept
        return kept


def figures(nights, **conditions):
    """Each night has 50 changes that do nothing. The gain comes first, or after them."""
    false, runs, first, last = [], [], [], []
    for seed in range(nights):
        night = Night(seed, **conditions)
        false.append(sum(night.keeps(0) for _ in range(50)))
        runs.append(night.runs / 50)
        last.append(night.keeps(3))
        first.append(Night(seed, **conditions).keeps(3))
    return {"false": mean(false), "first": mean(first), "last": mean(last), "runs": mean(runs)}


def false_keeps_if_better(nights):
    def night(chance):
        values = [chance.gauss(0, 1) for _ in range(51)]
        return sum(values[n] < min(values[:n]) for n in range(1, 51))

    return mean(night(random.Random(seed)) for seed in range(nights))


def test_the_noise_targets_are_met():
    found = figures(300)
    assert found["false"] <= 0.25 and found["runs"] <= 4
    assert min(found["first"], found["last"]) >= 0.9
    assert false_keeps_if_better(300) > 3


@pytest.mark.parametrize(
    "t, freedom, tail",
    [(31.821, 1, 0.01), (6.965, 2, 0.01), (2.353, 3, 0.05), (2.681, 12, 0.01), (2.08, 21, 0.025)],
)
def test_the_t_distribution_agrees_with_printed_tables(t, freedom, tail):
    assert noise.t_tail(t, freedom) == pytest.approx(tail, rel=1e-3)


@pytest.mark.parametrize(
    "rule, value, verdict",
    [
        (Rule(), 0.1, "no_gain"),
        (Rule(), 0.0999, "improved"),
        (Rule(higher_is_better=True), 0.0999, "no_gain"),
        (Rule(higher_is_better=True, min_gain=0.2), 0.29, "no_gain"),
        (Rule(higher_is_better=True, min_gain=0.2), 0.3, "improved"),
    ],
)
def test_a_steady_metric_takes_one_run_and_a_tie_loses(rule, value, verdict):
    assert noise.judge(rule, [[0.1] * 3], False, value, pytest.fail, pytest.fail).verdict == verdict


def test_min_gain_holds_for_the_confirmed_gain_too():
    judgement = noise.judge(Rule(min_gain=2), [[10, 10.1]], True, 5, lambda: 9, lambda: 10)
    assert judgement.verdict == "no_gain"


@pytest.mark.parametrize("shift, worse", [(0.01, False), (1, True)])
def test_a_noisy_holdout_may_lose_only_a_standard_error(shift, worse):
    new, old = iter([n + shift for n in (1, 2, 1, 2, 1)]), iter([1, 2, 1, 2, 1])
    assert noise.got_worse(RULE, [1, 2], True, new.__next__, old.__next__)[0] is worse


if __name__ == "__main__":
    print("keep if better:", false_keeps_if_better(4000))
    for conditions in ({}, {"kind": "skewed"}, {"drift": -0.02}, {"drift": 0.02}):
        print(conditions or "normal", figures(4000, **conditions))
