"""Before anything is spent: refuse what cannot be done honestly, and say what will be done."""

import os
import shutil
from typing import Any

from harness.errors import InputError
from harness.services import Plan

from . import ledger
from .eara import FILE_NAME
from .eara_keys import STANDARD_GATES, Template
from .from_eara import Reading, read
from .records import number
from .settings import Review, Settings

MAX_NAMES = 20


def preflight(plan: Plan, flags: dict[str, Any]) -> list[str]:
    reading = read(plan, flags)
    settings = reading.settings
    plan.warnings.extend(f"{FILE_NAME}: {warning}" for warning in _warnings(reading))
    for problem in _obstacles(reading):
        plan.need(f"{FILE_NAME}: {problem}")
    _check_places(plan, settings)
    plan.need(None if shutil.which("git") else "git is needed, and is not on the PATH")
    checker = plan.other_model(flags["checker_model"]) if "checker_model" in flags else plan.model
    if settings.stop.iterations != 0:
        for lack in dict.fromkeys([plan.model.problem(), checker.problem()]):
            plan.need(lack)
    assert settings.review
    if settings.review.calibration_questions and "read_file" not in plan.allowed:
        plan.need("calibration asks reviewers about the files, so the task must allow read_file")
    return [
        *_commands(reading),
        *_files(reading),
        *_checkers(settings.review, checker.label),
        f"stop: {_stop_rule(settings, bool(reading.metric))}",
        f"log: {settings.results_file or 'results.tsv among the records'}",
        f"records: {settings.output_dir}",
        f"keeps go to the branch experiments/<run>{' and the workspace' * settings.apply}",
    ]


def _warnings(reading: Reading) -> list[str]:
    warnings, rule = list(reading.scope.warnings), reading.settings.rule
    if reading.not_enforced:
        warnings.append(f"not enforced: {', '.join(reading.not_enforced)}")
    for name in STANDARD_GATES:
        gate = getattr(reading.file.gates, name)
        if gate.required and "required" in gate.model_fields_set and not gate.command:
            warnings.append(f"gates.{name} is required, but has no command; it is skipped")
    if reading.metric and rule.baseline_samples == 1 and not rule.min_gain:
        warnings.append("with `repeats: 1` and no `min_gain`, noise can be kept as progress")
    return warnings


def _obstacles(reading: Reading) -> list[str]:
    file, settings, found = reading.file, reading.settings, []
    if file.compute.lower() != "local":
        found.append(f"`compute: {file.compute}` is not supported; experiments only run locally")
    if isinstance(file, Template) and not (file.local.command or file.train_script):
        found.append("neither `local.command` nor `train_script` says what to run")
    if not settings.editable:
        found.append(
            "nothing in the workspace may change; set boundaries, source_files or train_script"
        )
    elif not reading.scope.present and not settings.units:
        found.append("none of the editable files is on disk and unprotected")
    missing = [name for name in settings.links if not os.path.exists(settings.source / name)]
    return found + [f"link_paths: {name} is not on disk" for name in missing]


def _check_places(plan: Plan, settings: Settings) -> None:
    if log := settings.results_file:
        plan.workspace.resolve(log, write=True)
        ledger.read(log)
    for path, is_folder in ((settings.output_dir, True), (log, False)):
        if path:
            there = next(place for place in (path, *path.parents) if os.path.exists(place))
            if there.is_dir() != (is_folder or there != path) or not os.access(there, os.W_OK):
                raise InputError(f"{path} cannot be written: look at {there}")


def _commands(reading: Reading) -> list[str]:
    settings, metric, rule = reading.settings, reading.metric, reading.settings.rule
    lines = [f"mode: {'execution' if settings.units else 'loop'}"]
    lines += [f"unit {n}: {' '.join(unit.split())}" for n, unit in enumerate(settings.units, 1)]
    if metric:
        direction = "higher" if rule.higher_is_better else "lower"
        lines += [
            f"metric {metric.name} ({direction} is better): {metric.command}",
            f"  baseline runs: {rule.baseline_samples}; min_gain: {rule.min_gain:g};"
            f" timeout: {metric.timeout:g} s",
        ]
    lines += [f"holdout: {reading.holdout.command}"] if reading.holdout else []
    lines += [
        f"gate {g.name}{' (advisory)' * (not g.required)}: {g.command}" for g in settings.gates
    ]
    skipped = [name for name in STANDARD_GATES if not getattr(reading.file.gates, name).command]
    return lines + _line("skipped, for want of a command", skipped)


def _files(reading: Reading) -> list[str]:
    settings = reading.settings
    return [
        *_line("editable", settings.editable),
        *_line("  on disk", reading.scope.present),
        *_line("protected, besides the log and all that is not editable", settings.protected),
        *_line("hidden from models", settings.hidden),
        *_line("linked in", settings.links),
        *_line("banned phrases", settings.banned_phrases),
    ]


def _checkers(review: Review, model: str) -> list[str]:
    by_file = [
        f"  for {rule.pattern}: "
        + (f"only {review.reviewers[0]}" if rule.reduced else "also " + ", ".join(extra))
        for rule in review.per_file
        if (extra := [r for r in rule.extra_reviewers if r not in review.reviewers]) or rule.reduced
    ]
    return [
        f"checkers ({review.strictness}, on {model}; at most {review.fixes} fixes):",
        *_line("  pre-commit", review.pre_commit),
        *_line("  reviewers", review.reviewers),
        *by_file,
        *_line("  post-commit", review.post_commit),
    ]


def _stop_rule(settings: Settings, has_metric: bool) -> str:
    stop = settings.stop
    if stop.iterations == 0:
        return "after the baseline"
    reasons = [
        stop.target is not None and has_metric and f"the target {number(stop.target)}",
        settings.units and "the last unit",
        stop.iterations and f"{stop.iterations} iterations",
        stop.minutes and f"{stop.minutes:g} minutes",
        stop.plateau and f"{stop.plateau} discards in a row",
        f"one gate failing in {stop.gate_failures} experiments in a row",
        "the budget",
    ]
    return "at the first of " + "; ".join(str(reason) for reason in reasons if reason)


def _line(title: str, names: tuple[str, ...] | list[str]) -> list[str]:
    more = f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
    return [f"{title}: {', '.join(names[:MAX_NAMES])}{more}"] if names else []
