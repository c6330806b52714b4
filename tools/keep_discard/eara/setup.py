"""Turn eara.yaml, the task and the flags into the loop's settings."""

import json
import os
import re
import textwrap
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from harness.errors import InputError, ToolError
from harness.formats.inputs import read_text
from harness.runs.context import Context
from harness.runs.plan import Plan
from harness.runs.project import GUEST_FOLDER
from harness.workspace import Workspace

from ..command_metric import NUMBER, MetricCommand
from ..records import read_records
from ..settings import Gate, Rule, Settings, Stop, Threshold
from .keys import STANDARD_GATES, Eara, Kaggle, Metric, Parallel, RunPod, Sampling, Training
from .reader import FILE_NAME, load
from .review import review_of
from .scope import Scope, globs_inside, must_be_inside, scope_of

CONDITION = re.compile(r"\s*(?P<operator><=|>=|==|!=|<|>)\s*(?P<bound>[\w.+/-]+)\s*")
DEFAULT_INSTRUCTIONS = "program.md"
# Such a file is often written for an agent that runs the whole loop by itself.
PREFACE = "The user wrote this in {name}. Code does any running, logging and committing in it."
# These keys of a notebook's kernel-metadata.json are passed on. We set the others.
KEPT_METADATA = (
    "dataset_sources",
    "competition_sources",
    "kernel_sources",
    "model_sources",
    "enable_internet",
    "docker_image",
)


@dataclass(frozen=True)
class Setup:
    """All that is known before the run starts.

    `settings` has no metric functions yet, because those need a run to start their commands in.
    """

    file: Eara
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
    file, not_enforced = load(root, flags)
    if file.mode == "loop" and not file.metric:
        raise InputError(f"{root / FILE_NAME}: `mode: loop` needs a `metric`")

    gates = _gates(file)
    keys = file.metric
    units: tuple[str, ...] = ()
    if file.mode == "execution" or not keys:
        units = _units(plan.task.text)
        if keys:
            not_enforced.append("metric (execution mode has none)")
        keys = None
    elif keys.direction == "pass":  # A metric that only passes or fails is one more gate.
        gates.append(Gate("metric", keys.collect_command))
        if keys.holdout_command:
            not_enforced.append("metric.holdout_command")
        keys = None

    thresholds = _thresholds(file)
    metric = holdout = None
    rule = Rule()
    commands = list(gates)
    if keys:
        metric = _command(keys, thresholds)
        commands.append(Gate("metric", metric.command))
        if keys.holdout_command:
            holdout = MetricCommand(keys.name, keys.holdout_command, keys.timeout_seconds)
        shift_seeds = keys.vary_seed is None and keys.repeats > 1
        rule = Rule(
            higher_is_better=keys.direction == "higher",
            baseline_samples=keys.repeats,
            min_gain=keys.min_gain,
            vary_seed=keys.vary_seed or shift_seeds,
            shift_seeds=shift_seeds,
            keep_simpler=file.loop.keep_simpler,
        )

    sampling = file.metric or Sampling()
    secret = globs_inside(root, sampling.hidden, "hidden")
    holdout_command = holdout.command if holdout else None
    scope = scope_of(file, root, commands, holdout_command, secret, plan.policy.may_change())
    instructions = _goal_files(file, plan.workspace)
    banned_phrases: tuple[str, ...] = ()
    if file.framing.verify_framing_on_commit:
        banned_phrases = tuple(file.framing.project_is_not)
    descriptions = [text for text in (file.description, file.framing.project_identity) if text]
    for project in file.boundaries.projects:
        if project.architectural_role:
            role = project.architectural_role
            descriptions.append(f"The project {project.name}, in {project.root}: {role}")
    outputs = f"{GUEST_FOLDER}/experiments" if plan.project.is_guest else ".autoresearch-runs"
    default_output = plan.project.path(outputs) / plan.file.stem.strip("()")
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
        results_dialect="ml" if isinstance(file.metric, Training) else "v2",
        start_from=flags.get("from"),
        thresholds=thresholds,
        time_budget=60 * keys.time_budget_minutes if isinstance(keys, Training) else None,
        feedback_files=globs_inside(root, sampling.feedback_files, "feedback_files"),
        probe=file.probe,
        compare_at_end=True,
        parallel=_parallel(file, root, flags.get("workers")),
    )
    return Setup(file, settings, metric, holdout, scope, not_enforced)


def _command(keys: Metric, thresholds: tuple[Threshold, ...]) -> MetricCommand:
    """The command has to report each value that a threshold names, too."""
    names = []
    for threshold in thresholds:
        names += [side for side in (threshold.value, threshold.bound) if isinstance(side, str)]
    others = tuple(dict.fromkeys(names))
    command = MetricCommand(
        keys.name, keys.collect_command, keys.timeout_seconds, other_values=others
    )
    if not isinstance(keys, Training):
        return command
    return replace(
        command, is_training=True, results_file=keys.results_file, log_file=keys.log_file
    )


def _thresholds(file: Eara) -> tuple[Threshold, ...]:
    """Read the gates like `{metric: memory_gb, threshold: "< 40"}`. Preflight names bad ones."""
    thresholds = []
    for gate in file.gates.threshold_gates:
        if condition := CONDITION.fullmatch(gate.threshold):
            operator, bound = condition["operator"], condition["bound"]
            if re.fullmatch(NUMBER, bound, re.IGNORECASE):
                bound = float(bound)
            thresholds.append(Threshold(gate.name, gate.metric, operator, bound, gate.required))
    return tuple(thresholds)


def _goal_files(file: Eara, workspace: Workspace) -> dict[str, str]:
    """Return the text of each file in which the user says more about the goal, by its name."""
    root = workspace.root
    sources = [*file.source_files, file.train_script]  # These are to be improved, not obeyed.
    names = []
    if file.instructions:
        names.append(must_be_inside(root, file.instructions, "instructions"))
    elif (root / DEFAULT_INSTRUCTIONS).is_file() and DEFAULT_INSTRUCTIONS not in sources:
        names.append(DEFAULT_INSTRUCTIONS)
    contract = file.review.contract_negotiation
    if contract.enabled and (root / contract.contract_file).is_file():
        names.append(must_be_inside(root, contract.contract_file, "contract_file"))

    texts = {}
    for name in names:
        try:
            text = read_text(workspace.resolve(root / name))
        except ToolError as error:
            raise InputError(f"{root / FILE_NAME}: {error}") from None
        texts[name] = f"{PREFACE.format(name=name)}\n\n{text.strip()}"
    return texts


def _parallel(file: Eara, root: Path, flag: int | None) -> Parallel:
    """The flag wins over `parallel.workers`, and that over `instance_count`."""
    workers = flag or file.parallel.workers
    if workers is None and file.loop.collaborative.enabled:
        workers = file.loop.collaborative.instance_count
    rented: Kaggle | RunPod | None = None
    if file.compute.lower() == "kaggle":
        metadata = _notebook_metadata(root, file.kaggle.notebook_dir)
        rented = file.kaggle.model_copy(update={"metadata": metadata})
    if file.compute.lower() == "runpod":
        rented = file.runpod
    return Parallel.model_validate(dict(file.parallel, workers=workers, rented=rented))


def _notebook_metadata(root: Path, notebook_dir: str) -> dict[str, object]:
    name = must_be_inside(root, f"{notebook_dir}/kernel-metadata.json", "kaggle.notebook_dir")
    file = root / name
    if not file.is_file():
        return {}
    try:
        metadata = json.loads(read_text(file))
    except ValueError as error:
        raise InputError(f"{file} is not JSON: {error}") from None
    if not isinstance(metadata, dict):
        raise InputError(f"{file} must hold a JSON object")
    return {key: metadata[key] for key in KEPT_METADATA if key in metadata}


def _gates(file: Eara) -> list[Gate]:
    gates = []
    for name in STANDARD_GATES:
        gate = getattr(file.gates, name)
        if gate.command:
            gates.append(Gate(name, gate.command, gate.required, gate.timeout_seconds))
    for gate in file.gates.custom_gates:
        gates.append(Gate(gate.name, gate.command, gate.required, gate.timeout_seconds))
    return gates


def _stop(file: Eara, flags: dict[str, Any]) -> Stop:
    """Build the stop rule. The flags win over the file, even over `never_stop`."""
    stop = Stop(gate_failures=None)
    if not file.loop.behavior.never_stop:
        limits = file.loop.termination
        target = limits.metric_target
        if target is None and file.metric:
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
