"""Turn eara.yaml, the task and the flags into the loop's settings."""

import os
import shlex
import textwrap
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from harness.errors import InputError
from harness.runs.context import Context
from harness.runs.plan import Plan

from ..command_metric import MetricCommand
from ..records import read_records
from ..settings import Gate, Rule, Settings, Stop
from .goal_files import goal_files
from .keys import STANDARD_GATES, Eara, Sampling, TrainingDialect, Version2
from .reader import FILE_NAME, load
from .review import review_of
from .scope import Scope, globs_inside, must_be_inside, scope_of
from .thresholds import thresholds_of, value_names
from .workers import parallel_of


@dataclass(frozen=True)
class Setup:
    """All that is known before the run starts.

    `settings` has no metric functions yet, because those need a run to start their commands in.
    """

    file: Version2 | TrainingDialect
    settings: Settings
    metric: MetricCommand | None
    holdout: MetricCommand | None
    scope: Scope
    not_enforced: list[str]


def settings_for(context: Context, flags: dict[str, Any]) -> Settings:
    """Return the whole settings, with metrics that run their commands in this run."""
    setup = read_setup(context.plan, flags)
    _refuse_changed_metric(context, setup)
    settings = setup.settings
    config: dict[str, Any] = {
        "metric": None,
        "holdout": None,
        "project": setup.file.project,
        "not_enforced": setup.not_enforced,
    }
    if setup.metric:
        settings = replace(settings, metric=partial(setup.metric.measure, context))
        config["metric"] = asdict(setup.metric)
    if setup.holdout:
        settings = replace(settings, holdout=partial(setup.holdout.measure, context))
        config["holdout"] = asdict(setup.holdout)
    return replace(settings, config=config)


def read_setup(plan: Plan, flags: dict[str, Any]) -> Setup:
    root = plan.workspace.root
    file, not_enforced = load(root)
    if file.mode == "loop" and not file.metric:
        raise InputError(f"{root / FILE_NAME}: `mode: loop` needs a `metric`")

    gates = _gates(file)
    metric: MetricCommand | None = None
    holdout: MetricCommand | None = None
    rule = Rule()
    units: tuple[str, ...] = ()
    if file.mode == "execution" or not file.metric:
        units = _units(plan.task.text)
        if file.metric:
            not_enforced.append("metric (execution mode has none)")
    else:
        metric, holdout, rule = _metric(file)
        if isinstance(file, Version2) and file.metric.direction == "pass":
            # A metric that only passes or fails is one more gate.
            gates.append(Gate("metric", metric.command))
            if holdout:
                not_enforced.append("metric.holdout_command")
            metric = None
            holdout = None

    commands = list(gates)
    if metric:
        commands.append(Gate("metric", metric.command))
    sampling = _sampling(file)
    secret = globs_inside(root, sampling.hidden, "hidden")
    holdout_command = holdout.command if holdout else None
    scope = scope_of(file, root, commands, holdout_command, secret, plan.policy.may_change())
    instructions = goal_files(file, plan.workspace)
    time_budget = None
    if metric and isinstance(file, TrainingDialect):
        time_budget = 60 * file.time_budget_minutes

    banned_phrases: tuple[str, ...] = ()
    if file.framing.verify_framing_on_commit:
        banned_phrases = tuple(file.framing.project_is_not)
    descriptions = [text for text in (file.description, file.framing.project_identity) if text]
    for project in file.boundaries.projects:
        if project.architectural_role:
            role = project.architectural_role
            descriptions.append(f"The project {project.name}, in {project.root}: {role}")
    default_output = plan.project.path(".autoresearch-runs") / plan.file.stem
    settings = Settings(
        source=root,
        editable=scope.editable,
        output_dir=Path(flags.get("output_dir", default_output)).expanduser().resolve(),
        metric_name=metric.name if metric else "metric",
        rule=rule,
        stop=_stop(file, flags),
        gates=tuple(gates),
        review=review_of(file, root, flags.get("checker_model")),
        units=units,
        protected=(*scope.protected, *instructions),
        hidden=scope.hidden,
        links=tuple(must_be_inside(root, name, "link_paths") for name in file.link_paths),
        banned_phrases=banned_phrases,
        description="\n".join([*descriptions, *instructions.values()]),
        apply=flags.get("apply", False),
        results_file=_results_file(file, root),
        results_dialect="ml" if isinstance(file, TrainingDialect) else "v2",
        start_from=flags.get("from"),
        thresholds=thresholds_of(file),
        time_budget=time_budget,
        feedback_files=globs_inside(root, sampling.feedback_files, "feedback_files"),
        probe=file.probe,
        compare_at_end=True,
        parallel=parallel_of(file, root, flags.get("workers")),
    )
    return Setup(file, settings, metric, holdout, scope, not_enforced)


def _metric(file: Version2 | TrainingDialect) -> tuple[MetricCommand, MetricCommand | None, Rule]:
    """Return the metric, the holdout if there is one, and the rule for what counts as a gain."""
    sampling = _sampling(file)
    if isinstance(file, TrainingDialect):
        direction = file.metric_direction
        command, results_file = _training_run(file)
        metric = MetricCommand(
            name=file.metric,
            command=command,
            # Allow twice the budget, because start-up and evaluation come on top of training.
            timeout=2 * 60 * file.time_budget_minutes,
            is_training=True,
            results_file=results_file,
            log_file=file.local.log_file,
        )
    else:
        assert file.metric
        keys = file.metric
        direction = keys.direction
        metric = MetricCommand(keys.name, keys.collect_command, keys.timeout_seconds)
    metric = replace(metric, other_values=value_names(thresholds_of(file)))
    holdout = None
    if sampling.holdout_command:
        holdout = MetricCommand(metric.name, sampling.holdout_command, metric.timeout)
    rule = Rule(
        higher_is_better=direction == "higher",
        baseline_samples=sampling.repeats,
        min_gain=sampling.min_gain,
        vary_seed=sampling.vary_seed,
        keep_simpler=file.loop.keep_simpler,
    )
    return metric, holdout, rule


def _training_run(file: TrainingDialect) -> tuple[str, str]:
    """Return the command and its results file. A back end's own keys win over `local`."""
    command = file.local.command or f"python {shlex.quote(file.train_script or '')}"
    results_file = file.local.results_file
    if file.compute.lower() == "runpod":
        if file.runpod.script_path:
            command = f"python {shlex.quote(file.runpod.script_path)}"
        results_file = file.runpod.results_file or results_file
    if file.compute.lower() == "kaggle":
        results_file = results_file or "results.json"
    return command, results_file


def _sampling(file: Version2 | TrainingDialect) -> Sampling:
    """Return the keys that stand under `metric` in one dialect, and at the top in the other."""
    if isinstance(file, TrainingDialect):
        return file
    return file.metric or Sampling()


def _gates(file: Eara) -> list[Gate]:
    gates = []
    for name in STANDARD_GATES:
        gate = getattr(file.gates, name)
        if gate.command:
            gates.append(Gate(name, gate.command, gate.required, gate.timeout_seconds))
    for gate in file.gates.custom_gates:
        gates.append(Gate(gate.name, gate.command, gate.required, gate.timeout_seconds))
    return gates


def _stop(file: Version2 | TrainingDialect, flags: dict[str, Any]) -> Stop:
    """Build the stop rule. The flags win over the file, even over `never_stop`."""
    stop = Stop(gate_failures=None)
    if not file.loop.behavior.never_stop:
        limits = file.loop.termination
        target = limits.metric_target
        if target is None and isinstance(file, Version2) and file.metric:
            target = file.metric.target
        stop = Stop(limits.max_iterations, target, limits.time_budget_minutes, limits.plateau)
    if file.loop.max_failures:
        stop = replace(stop, gate_failures=file.loop.max_failures)
    if file.loop.behavior.pause_on_gate_failure:
        stop = replace(stop, gate_failures=1)
    if flags.get("baseline_only"):
        stop = replace(stop, iterations=0)
    elif "iterations" in flags:
        stop = replace(stop, iterations=flags["iterations"])
    return stop


def _results_file(file: Eara, root: Path) -> Path | None:
    if not file.logging.auto_log:
        return None
    name = file.logging.results_file or os.path.join(file.state_dir, "results.tsv")
    if file.loop.collaborative.enabled:
        name = file.loop.collaborative.shared_results_file or name
    return root / must_be_inside(root, name, "the log")


def _units(task: str) -> tuple[str, ...]:
    """Split the task into units of work: its list items, each with all that is nested in it.

    A task without a list is one unit.
    """
    lines = task.split("\n")
    units = []
    for token in MarkdownIt("commonmark").parse(task):
        if token.type == "list_item_open" and token.level == 1 and token.map:
            start, end = token.map
            units.append(textwrap.dedent("\n".join(lines[start:end])).strip())
    return tuple(units) or (task,)


def _refuse_changed_metric(context: Context, setup: Setup) -> None:
    """Refuse to resume with another metric, because its values cannot be compared with the old.

    Limits and gates may change before a `resume`.
    """
    definition = context.redact(
        [
            setup.metric.command if setup.metric else None,
            setup.holdout.command if setup.holdout else None,
            setup.settings.metric_name,
            setup.settings.rule.higher_is_better,
        ]
    )
    # The names of this note and of its field are in stored journals, so they must stay.
    if not read_records(context):
        context.log("yardstick", facts=definition)
    elif context.logged("yardstick")[-1]["facts"] != definition:
        raise InputError(f"the metric in {FILE_NAME} changed since the baseline; start anew")
