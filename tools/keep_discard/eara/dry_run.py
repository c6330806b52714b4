"""Say what a run would do, in the lines that `--dry-run` prints."""

from collections.abc import Sequence

from .. import ledger
from ..records import format_value
from ..settings import Review, Settings
from .keys import STANDARD_GATES, Parallel
from .setup import Setup

MAX_NAMES = 20


def describe(setup: Setup, checker_model: str) -> list[str]:
    settings = setup.settings
    assert settings.review
    destination = "the branch experiments/<run>"
    if settings.apply:
        destination += " and the workspace"
    log = "results.tsv among the records"
    if settings.results_file:
        log = str(ledger.usable_file(settings.results_file))
    start = "the workspace"
    if settings.start_from:
        start += f", with the keeps of the run '{settings.start_from}'"
    return [
        f"start: {start}",
        *_commands(setup),
        *_workers(settings.parallel),
        *_files(setup),
        *_checkers(settings.review, checker_model),
        f"stop: {_stop_rule(settings, has_metric=setup.metric is not None)}",
        f"log: {log}",
        f"records: {settings.output_dir}",
        f"keeps go to {destination}",
    ]


def _commands(setup: Setup) -> list[str]:
    settings = setup.settings
    lines = [f"mode: {settings.mode}"]
    for number, unit in enumerate(settings.units, 1):
        lines.append(f"unit {number}: {' '.join(unit.split())}")
    if setup.metric:
        metric = setup.metric
        rule = settings.rule
        lines.append(f"metric {metric.name} ({rule.direction} is better): {metric.command}")
        lines.append(
            f"  baseline runs: {rule.baseline_samples}; min_gain: {rule.min_gain:g};"
            f" timeout: {metric.timeout:g} s"
        )
    if setup.holdout:
        lines.append(f"holdout: {setup.holdout.command}")
    for gate in settings.gates:
        remark = "" if gate.required else " (advisory)"
        lines.append(f"gate {gate.name}{remark}: {gate.command}")
    for threshold in settings.thresholds:
        remark = "" if threshold.required else " (advisory)"
        lines.append(f"gate {threshold.name}{remark}: {threshold}")
    skipped = [name for name in STANDARD_GATES if not getattr(setup.file.gates, name).command]
    return lines + _listing("skipped, for want of a command", skipped)


def _workers(parallel: Parallel) -> list[str]:
    if parallel.rented:
        lines = [f"rents, after approval: {parallel.rental()}"]
    elif parallel.scheduler:
        lines = [f"workers: {parallel.workers or 'all'} of the cluster at {parallel.scheduler}"]
    else:
        lines = [f"workers: {parallel.workers or 1} on this machine"]
    for name, value in parallel.env.items():
        lines.append(f"  with {name}={value}")
    if parallel.launcher:
        lines.append(f"  through {parallel.launcher}")
    return lines


def _files(setup: Setup) -> list[str]:
    settings = setup.settings
    return [
        *_listing("editable", settings.editable),
        *_listing("  on disk", setup.scope.present),
        *_listing("protected, besides the log and all that is not editable", settings.protected),
        *_listing("hidden from models", settings.hidden),
        *_listing("shown to the proposer after a run", settings.feedback_files),
        *_listing("linked in", settings.links),
        *_listing("banned phrases", settings.banned_phrases),
    ]


def _checkers(review: Review, model: str) -> list[str]:
    lines = [f"checkers ({review.strictness}, on {model}; at most {review.fixes} fixes):"]
    lines += _listing("  pre-commit", review.pre_commit)
    lines += _listing("  reviewers", review.reviewers)
    for rule in review.per_file:
        extra = [role for role in rule.extra_reviewers if role not in review.reviewers]
        if rule.reduced:
            lines.append(f"  for {rule.pattern}: only {review.reviewers[0]}")
        elif extra:
            lines.append(f"  for {rule.pattern}: also {', '.join(extra)}")
    lines += _listing("  post-commit", review.post_commit)
    return lines


def _stop_rule(settings: Settings, has_metric: bool) -> str:
    stop = settings.stop
    if stop.iterations == 0:
        return "after the baseline"
    reasons = []
    if has_metric and stop.target is not None:
        reasons.append(f"the target {format_value(stop.target)}")
    if settings.units:
        reasons.append("the last unit")
    if stop.iterations:
        reasons.append(f"{stop.iterations} iterations")
    if stop.minutes:
        reasons.append(f"{stop.minutes:g} minutes")
    if stop.plateau:
        reasons.append(f"{stop.plateau} discards in a row")
    if stop.gate_failures:
        reasons.append(f"one gate failing in {stop.gate_failures} experiments in a row")
    reasons.append("the budget")
    return "at the first of " + "; ".join(reasons)


def _listing(title: str, names: Sequence[str]) -> list[str]:
    """Return one line that lists the names, or no line if there are none."""
    if not names:
        return []
    line = f"{title}: {', '.join(names[:MAX_NAMES])}"
    if len(names) > MAX_NAMES:
        line += f" and {len(names) - MAX_NAMES} more"
    return [line]
