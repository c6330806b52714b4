"""Catch a candidate that oversteps: in its diff, in what it prints, or in what it uses up."""

import operator
import re
from statistics import mean

from .compute.jobs import Job, Result
from .records import Discard
from .settings import MeasureError, Measurement, Settings, Threshold, covers

# These are git's file modes for a symbolic link and for a nested repository.
LINK_MODES = ("120000", "160000")
# An added line starts with "+". So does the header "+++ b/name", which is left out.
ADDED_LINE = re.compile(r"^\+(?!\+\+ \"?b/)(.*)", re.MULTILINE)
OVERRUN = 1.25  # A run may take this many times its time budget, or the baseline's time.
PYTHON_SIGNS = {"exited": "Python was cut short", "finished": "its script did not run to the end"}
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


def signs_of_work(job: Job, result: Result) -> list[str]:
    """Exit code 0 proves little, since the candidate's code can end the process that tests it.

    So note how far Python came, and the first word of a gate's last line, such as "passed".
    """
    last_line = (result.output.strip() or result.errors.strip()).rpartition("\n")[2]
    words = [] if job.role == "metric" else re.findall(r"\b[A-Za-z]{2,}\b", last_line)
    return [*result.signs, *(f"'{word}'" for word in words[:1])]


def work_undone(usual_signs: list[str], result: Result) -> str | None:
    """Name a sign of the baseline's work that this run lacks."""
    for sign in usual_signs:
        if sign in PYTHON_SIGNS and "started" in result.signs and sign not in result.signs:
            return PYTHON_SIGNS[sign]
        if sign.startswith("'") and sign.strip("'") not in result.output + result.errors:
            return f"it never printed {sign}"
    return None


def check_form(sample: Measurement, baseline: list[Measurement]) -> None:
    """Raise MeasureError unless the value came on the same line, as often, and in the same unit."""
    form, count = sample.details.get("form"), sample.details.get("count")
    usual = baseline[0].details if baseline else {}
    is_count_fixed = len({each.details.get("count") for each in baseline}) == 1
    if "form" in usual and (form != usual["form"] or (is_count_fixed and count != usual["count"])):
        reason = f"it gives `{form}` {count}, and the baseline `{usual['form']}` {usual['count']}"
        raise MeasureError(f"{reason}; a value must keep its form", "other_form", sample.note)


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
