"""Pass rates, and how far to trust them. Inputs are what is counted, since repeats are alike."""

import math
from statistics import NormalDist, fmean

Z = NormalDist().inv_cdf(0.975)
Trials = list[bool]  # the repeats of one input


def rate_and_interval(inputs: list[Trials]) -> tuple[float, float, float]:
    """The mean of the inputs' own rates, and its Wilson 95% interval."""
    count = len(inputs)
    rate = fmean(map(fmean, inputs))
    weight = Z**2 / count
    middle = (rate + weight / 2) / (1 + weight)
    half = Z * math.sqrt(rate * (1 - rate) / count + weight / (4 * count)) / (1 + weight)
    return rate, max(0.0, round(middle - half, 12)), min(1.0, round(middle + half, 12))


def pass_at_and_all(inputs: list[Trials], k: int) -> tuple[float, float] | None:
    """The chances that one of k tries passes (pass@k), and that all k do (pass^k)."""
    at_least_one, every = [], []
    for trials in inputs:
        if len(trials) >= k:
            ways = math.comb(len(trials), k)
            at_least_one.append(1 - math.comb(trials.count(False), k) / ways)
            every.append(math.comb(trials.count(True), k) / ways)
    return (fmean(at_least_one), fmean(every)) if every else None


def sign_test(wins: int, losses: int) -> float:
    """The chance of a split at least this uneven between equal models. Ties say nothing."""
    count = wins + losses
    ways = term = 1
    for fewer in range(1, min(wins, losses) + 1):
        term = term * (count - fewer + 1) // fewer
        ways += term
    return min(1.0, 2 * ways / 2**count)
