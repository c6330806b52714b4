"""Before anything is spent: refuse what cannot work, warn of doubts, and describe the run."""

import os
import re
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.runs.context import Context
from harness.runs.plan import Plan
from harness.tools import Tool

from .. import history, ledger
from ..hidden import hidden_names
from ..records import check_writable, format_value
from ..settings import Review, Settings, covers
from .keys import STANDARD_GATES, Kaggle, Parallel, RunPod
from .reader import FILE_NAME
from .scope import relative_name
from .setup import CONDITION, Setup, read_setup

BACK_ENDS = ("local", "kaggle", "runpod")
MAX_NAMES = 20
# These install the project itself, unless they are told to put it into the checkout.
INSTALLS_PROJECT = re.compile(
    r"""\bpip[\d.]* +install\b[^;&|]* (-e|--editable\b|["']?\.(/|\[|["']|\s|$))"""
    r"|\bsetup\.py +(develop|install)\b"
)
INSTALLS_LOCALLY = re.compile(
    r"-m +venv\b|\buv +venv\b|\bvirtualenv |\binstall\b[^;&|]* (--target|--prefix|-t)\b"
)


def preflight(plan: Plan, flags: dict[str, Any]) -> list[str]:
    """Add warnings and unmet needs to the plan. Returns the lines that a dry run prints."""
    setup = read_setup(plan, flags)
    settings = setup.settings
    where = "" if "metric" in flags else f"{FILE_NAME}: "
    plan.warnings.extend(where + warning for warning in _warnings(setup))
    obstacles = _worker_obstacles(plan, setup.file.compute, settings.parallel) + _obstacles(setup)
    if settings.parallel.is_remote or not plan.sandbox.confines():
        obstacles += _shared_installs(setup)
    for obstacle in obstacles:
        plan.need(where + obstacle)

    check_writable(settings.output_dir, is_folder=True)
    if settings.results_file:
        _check_log(plan, settings.results_file)
    if settings.start_from:
        history.find_run(plan, settings.start_from)
    if not shutil.which("git"):
        plan.need("git is needed, and is not on the PATH")

    checker_model = plan.model
    if "checker_model" in flags:
        checker_model = plan.other_model(flags["checker_model"])
    if settings.stop.iterations != 0:  # The baseline alone needs no model.
        if not editing_tools(plan) and not plan.config.mcp:
            raise InputError("the proposer has no tool that edits; allow edit_file or write_file")
        proposer_problem = plan.model.problem()
        checker_problem = checker_model.problem()
        plan.need(proposer_problem)
        if checker_problem != proposer_problem:
            plan.need(checker_problem)
    assert settings.review
    if settings.review.calibration_questions and "read_file" not in plan.allowed:
        plan.need("calibration asks reviewers about the files, so the task must allow read_file")
    return _describe(setup, checker_model.label)


def editing_tools(plan: Plan) -> list[Tool]:
    tools = [plan.tools[name] for name in plan.allowed]
    return [tool for tool in tools if not tool.read_only and not tool.driver_only]


def require_approval_to_edit(context: Context) -> None:
    """Say before the baseline, and not after it, that every edit would be denied."""
    plan = context.plan
    if context.approvals() != "denied" or plan.config.mcp:
        return
    for tool in editing_tools(plan):
        asks = plan.policy.decide(tool, {}, plan.allowed, plan.workspace).action == "ask"
        if not asks or plan.policy.rules_for(tool.name):
            return
    raise InputError("edits need approval, and there is no terminal; go on with `resume --yes`")


def _check_log(plan: Plan, wanted: Path) -> None:
    file = ledger.usable_file(wanted)
    if file != wanted:
        plan.warnings.append(f"{wanted.name} has other columns, so the log goes to {file.name}")
    plan.workspace.resolve(file, write=True)
    ledger.read(file)  # This raises InputError for an unknown header.
    check_writable(file, is_folder=False)


def _warnings(setup: Setup) -> list[str]:
    warnings = list(setup.scope.warnings)
    if setup.not_enforced:
        warnings.append(f"not enforced: {', '.join(setup.not_enforced)}")
    for name in STANDARD_GATES:
        gate = getattr(setup.file.gates, name)
        if gate.required and "required" in gate.model_fields_set and not gate.command:
            warnings.append(f"gates.{name} is required, but has no command; it is skipped")
    warnings += _threshold_problems(setup, required=False)
    rule = setup.settings.rule
    if setup.metric and rule.baseline_samples == 1 and not rule.min_gain:
        warnings.append("with `repeats: 1` and no `min_gain`, noise can be kept as progress")
    if setup.metric and rule.vary_seed and not rule.confirms:
        warnings.append("with `repeats: 1` there are no pairs of runs, so SEED is always 0")
    return warnings


def _obstacles(setup: Setup) -> list[str]:
    """List what stops a real run. A dry run only warns about these."""
    file = setup.file
    settings = setup.settings
    obstacles = []
    for project in file.boundaries.projects:
        if relative_name(settings.source, project.root) is None:
            obstacles.append(
                f"boundaries: the root {project.root} of the project {project.name} is outside the"
                " workspace. One commit must hold an experiment, so put the projects in one"
                " repository and make that the workspace, or take this project out"
            )
    if setup.metric and not setup.metric.command:
        obstacles.append("neither `local.command` nor `train_script` says what to run")
    if not settings.editable:
        obstacles.append(
            "nothing in the workspace may change; set boundaries, source_files or train_script"
        )
    elif not setup.scope.present and not settings.units:
        obstacles.append(
            "none of the editable files is on disk and unprotected; a test, or a script that a"
            " command runs, is editable only by its own name"
        )
    for name in settings.links:
        # Rented machines have data of their own.
        if not os.path.exists(settings.source / name) and not settings.parallel.rented:
            obstacles.append(f"link_paths: {name} is not on disk")
    # A typo here would show the file to every model.
    on_disk = hidden_names(settings, settings.source)
    for glob in settings.hidden:
        if not any(covers((glob,), name) for name in on_disk):
            obstacles.append(f"hidden: no file on disk matches {glob}")
    return obstacles + _threshold_problems(setup, required=True)


def _threshold_problems(setup: Setup, required: bool) -> list[str]:
    found = []
    for gate in setup.file.gates.threshold_gates:
        if gate.required != required:
            continue
        if not CONDITION.fullmatch(gate.threshold):
            example = 'an operator and a number or a name, such as "< 40"'
            found.append(f"gates.{gate.name}: the threshold '{gate.threshold}' must be {example}")
        elif not setup.metric:
            found.append(f"gates.{gate.name} reads the metric's output, and no metric is measured")
    return found


def _shared_installs(setup: Setup) -> list[str]:
    """Outside a sandbox, a command could install the project where all checkouts find it."""
    commands = [gate.command for gate in setup.settings.gates]
    commands += [metric.command for metric in (setup.metric, setup.holdout) if metric]
    if any(INSTALLS_LOCALLY.search(command) for command in commands):
        return []
    obstacles = []
    for command in commands:
        if INSTALLS_PROJECT.search(command):
            obstacles.append(
                f"`{command}` would install each experiment into your own environment, where it"
                " replaces the one that it is compared with. Take the install out, and run"
                " `pip install -e .` once yourself: imports are then led to each candidate"
            )
    return obstacles


def _worker_obstacles(plan: Plan, compute: str, parallel: Parallel) -> list[str]:
    """List what keeps these workers from being used."""
    if compute.lower() not in BACK_ENDS:
        return [f"`compute: {compute}` is not supported; choose from {', '.join(BACK_ENDS)}"]
    found = []
    if parallel.is_remote and plan.sandbox.mode == "required":
        found.append("the policy says `sandbox: required`, and a remote worker has no sandbox")
    if parallel.is_remote and parallel.launcher:
        found.append("`parallel.launcher` is only for workers that start on this machine")
    if parallel.scheduler and parallel.rented:
        found.append(f"choose between `parallel.scheduler` and `compute: {compute}`")
    if parallel.scheduler:
        from harness.extras.cluster import check_address

        try:
            check_address(parallel.scheduler, "parallel.scheduler")
        except InputError as problem:
            found.append(str(problem))
    rented = parallel.rented
    if isinstance(rented, Kaggle):
        if not re.fullmatch(r"\w[\w-]*/[\w-]+", rented.kernel_ref):
            found.append("`kaggle.kernel_ref` must name a notebook, as owner/slug")
        if parallel.workers not in (None, 1):
            found.append("`compute: kaggle` runs one session at a time, so it has one worker")
        if not find_spec("kaggle"):
            found.append("`compute: kaggle` needs the `kaggle` extra (pip install '.[kaggle]')")
        found += _lacks_a_key(plan, "kaggle", rented.api_token_env)
    if isinstance(rented, RunPod):
        if not shutil.which("ssh") or not shutil.which("ssh-keygen"):
            found.append("`compute: runpod` needs ssh and ssh-keygen on the PATH")
        found += _lacks_a_key(plan, "runpod", rented.api_key_env)
    return found


def _lacks_a_key(plan: Plan, compute: str, key_name: str) -> list[str]:
    key = plan.secrets.get(key_name)
    if not key:
        return [f"`compute: {compute}` needs {key_name}, in the environment or in .env"]
    plan.secrets.add(key)  # Its name need not look like that of a key.
    return []


def _describe(setup: Setup, checker_model: str) -> list[str]:
    """Say what a run would do, in the lines that `--dry-run` prints."""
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
        timeout = f"{metric.timeout:g} s" if metric.timeout else "from the baseline's time"
        lines.append(
            f"  baseline runs: {rule.baseline_samples}; min_gain: {rule.min_gain:g};"
            f" seeds: {'varied' if rule.vary_seed else 'left alone'}; timeout: {timeout}"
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
