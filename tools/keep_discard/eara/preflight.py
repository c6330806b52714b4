"""Before anything is spent, refuse a run that cannot work, and warn about a doubtful one."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.runs.plan import Plan

from .. import earlier, forecast, ledger
from ..hidden import hidden_names
from ..repository import covers
from . import dry_run, thresholds, workers
from .keys import STANDARD_GATES, TrainingDialect
from .reader import FILE_NAME
from .scope import relative_name
from .setup import Setup, read_setup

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
    for warning in _warnings(setup):
        plan.warnings.append(f"{FILE_NAME}: {warning}")
    for obstacle in workers.obstacles(plan, setup.file.compute, settings.parallel):
        plan.need(f"{FILE_NAME}: {obstacle}")
    for obstacle in _obstacles(setup):
        plan.need(f"{FILE_NAME}: {obstacle}")
    plan.warnings.extend(forecast.before_the_run(settings, plan.config.budget))

    _check_writable(settings.output_dir, is_folder=True)
    if settings.results_file:
        _check_log(plan, settings.results_file)
    if settings.start_from:
        earlier.find(plan, settings.start_from)
    if not shutil.which("git"):
        plan.need("git is needed, and is not on the PATH")

    checker_model = plan.model
    if "checker_model" in flags:
        checker_model = plan.other_model(flags["checker_model"])
    if settings.stop.iterations != 0:  # The baseline alone needs no model.
        proposer_problem = plan.model.problem()
        checker_problem = checker_model.problem()
        plan.need(proposer_problem)
        if checker_problem != proposer_problem:
            plan.need(checker_problem)
    assert settings.review
    if settings.review.calibration_questions and "read_file" not in plan.allowed:
        plan.need("calibration asks reviewers about the files, so the task must allow read_file")
    return dry_run.describe(setup, checker_model.label)


def _check_log(plan: Plan, wanted: Path) -> None:
    file = ledger.usable_file(wanted)
    if file != wanted:
        plan.warnings.append(f"{wanted.name} has other columns, so the log goes to {file.name}")
    plan.workspace.resolve(file, write=True)
    ledger.read(file)  # This raises InputError for an unknown header.
    _check_writable(file, is_folder=False)


def _warnings(setup: Setup) -> list[str]:
    warnings = list(setup.scope.warnings)
    if setup.not_enforced:
        warnings.append(f"not enforced: {', '.join(setup.not_enforced)}")
    for name in STANDARD_GATES:
        gate = getattr(setup.file.gates, name)
        if gate.required and "required" in gate.model_fields_set and not gate.command:
            warnings.append(f"gates.{name} is required, but has no command; it is skipped")
    advisory = [gate for gate in setup.file.gates.threshold_gates if not gate.required]
    warnings += thresholds.problems(advisory, setup.metric is not None)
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
    if isinstance(file, TrainingDialect) and not (file.local.command or file.train_script):
        obstacles.append("neither `local.command` nor `train_script` says what to run")
    if not settings.editable:
        obstacles.append(
            "nothing in the workspace may change; set boundaries, source_files or train_script"
        )
    elif not setup.scope.present and not settings.units:
        obstacles.append("none of the editable files is on disk and unprotected")
    for name in settings.links:
        # Rented machines have data of their own.
        if not os.path.exists(settings.source / name) and not settings.parallel.rented:
            obstacles.append(f"link_paths: {name} is not on disk")
    # A typo here would show the file to every model.
    on_disk = hidden_names(settings, settings.source)
    for glob in settings.hidden:
        if not any(covers((glob,), name) for name in on_disk):
            obstacles.append(f"hidden: no file on disk matches {glob}")
    required = [gate for gate in file.gates.threshold_gates if gate.required]
    obstacles += thresholds.problems(required, setup.metric is not None)
    return obstacles + _shared_installs(setup)


def _shared_installs(setup: Setup) -> list[str]:
    """Refuse commands that install the project into an environment that all checkouts share."""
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


def _check_writable(path: Path, is_folder: bool) -> None:
    """Check the path itself or, if it is yet to be made, the nearest parent that exists."""
    existing = path
    while not os.path.exists(existing):
        existing = existing.parent
    must_be_folder = is_folder or existing != path
    if existing.is_dir() != must_be_folder or not os.access(existing, os.W_OK):
        raise InputError(f"{path} cannot be written: look at {existing}")
