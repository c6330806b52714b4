"""Catch a candidate that oversteps: in its diff, in the files it writes, or in what it uses up."""

import operator
import re
from statistics import mean

from .records import Discard
from .settings import Measurement, Settings, Threshold, covers

# These are git's file modes for a symbolic link and for a nested repository.
LINK_MODES = ("120000", "160000")
# An added line starts with "+". So does the header "+++ b/name", which is left out.
ADDED_LINE = re.compile(r"^\+(?!\+\+ \"?b/)(.*)", re.MULTILINE)
OVERRUN = 1.25  # A run may take this many times its time budget, or the baseline's time.
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def check_scope(settings: Settings, modes: dict[str, str]) -> None:
    """Discard a change to any file that is not editable. `modes` holds the changed files.

    The gate refuses such writes too, but a shell or an agent CLI does not pass through it.
    """
    for name, mode in modes.items():
        if covers(settings.protected + settings.hidden, name):
            raise Discard("out_of_scope", f"{name} is protected", "scope")
        if not covers(settings.editable, name):
            raise Discard("out_of_scope", f"{name} is not among the editable files", "scope")
        if mode in LINK_MODES:
            raise Discard("out_of_scope", f"{name} is a link or a repository", "scope")


def check_phrases(settings: Settings, diff: str) -> None:
    """Discard a change that adds a banned phrase, whatever its case and its line breaks."""
    added_text = _normalize(" ".join(ADDED_LINE.findall(diff)))
    for phrase in settings.banned_phrases:
        if _normalize(phrase) in added_text:
            raise Discard("framing", f"it adds the banned phrase '{phrase}'", "framing")


def check_time(settings: Settings, sample: Measurement, baseline: list[Measurement]) -> None:
    """Discard a run that is well over its time budget, since more training would win by itself.

    Start-up and evaluation come on top of the budget, so the baseline's time is allowed too.
    """
    slowest = max(earlier.seconds for earlier in baseline)
    if not settings.time_budget or not slowest:  # The first release did not time its baselines.
        return
    allowed = OVERRUN * max(settings.time_budget, slowest)
    if sample.seconds > allowed:
        reason = f"it ran for {sample.seconds:.1f} s, and the time budget allows {allowed:.1f} s"
        raise Discard("over_time", reason, output=sample.note)


def check_thresholds(settings: Settings, samples: list[Measurement]) -> list[str]:
    """Return the advisory thresholds that the samples' mean misses. A required one discards."""
    advisories = []
    for threshold in settings.thresholds:
        problem = _threshold_problem(threshold, samples)
        if problem and threshold.required:
            reason = f"gate {threshold.name}: {problem}"
            raise Discard("gate_failed", reason, threshold.name, samples[0].note)
        if problem:
            advisories.append(threshold.name)
    return advisories


def _threshold_problem(threshold: Threshold, samples: list[Measurement]) -> str | None:
    sides = []
    for side in (threshold.value, threshold.bound):
        if not isinstance(side, str):
            sides.append(side)
            continue
        values = [sample.details.get("values", {}).get(side) for sample in samples]
        if None in values:
            return f"the metric's run reports no number for {side}"
        sides.append(mean(values))
    if OPERATORS[threshold.operator](*sides):
        return None
    return f"{threshold.value} is {sides[0]:.6g}, but {threshold} is required"


def by_product_pattern(name: str) -> str:
    """Replace each number with `*`, because logs and checkpoints are often numbered or dated."""
    return re.sub(r"\d+", "*", name)


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())
