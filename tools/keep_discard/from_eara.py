"""Turn eara.yaml, the task and the flags into the loop's settings."""

import os
import shlex
import textwrap
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from harness.context import Context
from harness.errors import InputError
from harness.services import Plan
from harness.util.inputs import read_text

from . import eara, prompts
from .command_metric import MetricCommand
from .eara_keys import STANDARD_GATES, Eara, Sampling, Template, Version2
from .records import recall
from .scope import Scope, must_be_inside, scope_of
from .settings import FileRule, Gate, Review, Rule, Settings, Stop


@dataclass(frozen=True)
class Reading:
    """The settings lack their metrics as yet, because those need a run to start commands in."""

    file: Version2 | Template
    settings: Settings
    metric: MetricCommand | None
    holdout: MetricCommand | None
    scope: Scope
    not_enforced: list[str]


def settings_for(context: Context, flags: dict[str, Any]) -> Settings:
    reading = read(context.run.plan, flags)
    metric, holdout = reading.metric, reading.holdout
    commands = {"metric": metric and asdict(metric), "holdout": holdout and asdict(holdout)}
    _refuse_another_yardstick(context, reading)
    return replace(
        reading.settings,
        metric=partial(metric.measure, context) if metric else None,
        holdout=partial(holdout.measure, context) if holdout else None,
        config={**commands, "project": reading.file.project, "not_enforced": reading.not_enforced},
    )


def read(plan: Plan, flags: dict[str, Any]) -> Reading:
    root = plan.workspace.root
    file, not_enforced = eara.load(root)
    is_execution = file.mode == "execution" or not (file.mode or file.metric)
    if not is_execution and not file.metric:
        raise InputError(f"{root / eara.FILE_NAME}: `mode: loop` needs a `metric`")
    gates = _gates(file)
    metric, holdout, rule = (None, None, Rule()) if is_execution else _metric(file)
    if metric and isinstance(file, Version2) and file.metric and file.metric.direction == "pass":
        not_enforced += ["metric.holdout_command"] * bool(holdout)
        gates, metric, holdout = [*gates, Gate("metric", metric.command)], None, None
    not_enforced += ["metric (execution mode has none)"] * bool(is_execution and file.metric)
    commands = [*gates, *([Gate("metric", metric.command)] if metric else [])]
    scope = scope_of(file, root, commands, holdout.command if holdout else None)
    log = file.logging.results_file or os.path.join(file.state_dir, "results.tsv")
    default_output = plan.project.path(".autoresearch-runs") / plan.file.stem
    settings = Settings(
        source=root,
        editable=scope.editable,
        output_dir=Path(flags.get("output_dir", default_output)).expanduser().resolve(),
        metric_name=metric.name if metric else "metric",
        rule=rule,
        stop=_stop(file, flags),
        gates=tuple(gates),
        review=_review(file, root, flags.get("checker_model")),
        units=_units(plan.task.text) if is_execution else (),
        protected=scope.protected,
        hidden=scope.hidden,
        links=tuple(must_be_inside(root, name, "link_paths") for name in file.link_paths),
        banned_phrases=tuple(file.framing.project_is_not * file.framing.verify_framing_on_commit),
        description="\n".join(filter(None, (file.description, file.framing.project_identity))),
        apply=flags.get("apply", False),
        results_file=root / must_be_inside(root, log, "the log") if file.logging.auto_log else None,
        results_dialect="ml" if isinstance(file, Template) else "v2",
    )
    return Reading(file, settings, metric, holdout, scope, not_enforced)


def _metric(file: Version2 | Template) -> tuple[MetricCommand, MetricCommand | None, Rule]:
    sampling: Sampling
    if isinstance(file, Template):
        local, sampling, direction = file.local, file, file.metric_direction
        command = local.command or f"python {shlex.quote(file.train_script or '')}"
        # The budget is for training alone, and start-up and evaluation come on top.
        timeout = 2 * 60 * file.time_budget_minutes
        metric = MetricCommand(
            file.metric, command, timeout, True, local.results_file, local.log_file
        )
    else:
        assert file.metric
        sampling, direction = file.metric, file.metric.direction
        metric = MetricCommand(sampling.name, sampling.collect_command, sampling.timeout_seconds)
    holdout = sampling.holdout_command
    return (
        metric,
        MetricCommand(metric.name, holdout, metric.timeout) if holdout else None,
        Rule(direction == "higher", sampling.repeats, min_gain=sampling.min_gain),
    )


def _gates(file: Eara) -> list[Gate]:
    named = [(name, getattr(file.gates, name)) for name in STANDARD_GATES]
    named += [(gate.name, gate) for gate in file.gates.custom_gates]
    return [Gate(name, g.command, g.required, g.timeout_seconds) for name, g in named if g.command]


def _stop(file: Version2 | Template, flags: dict[str, Any]) -> Stop:
    limits, behavior = file.loop.termination, file.loop.behavior
    target = limits.metric_target
    if target is None and isinstance(file, Version2) and file.metric:
        target = file.metric.target
    stop = Stop(limits.max_iterations, target, limits.time_budget_minutes, limits.plateau)
    stop = Stop() if behavior.never_stop else stop
    iterations = 0 if flags.get("baseline_only") else flags.get("iterations", stop.iterations)
    failures = 1 if behavior.pause_on_gate_failure else stop.gate_failures
    return replace(stop, iterations=iterations, gate_failures=failures)


def _review(file: Eara, root: Path, model: str | None) -> Review:
    review, rosters, gates = file.review, file.review.agent_count_gate, file.gates
    roles = {role: keys for role, keys in review.reviewers if hasattr(keys, "prompt_template")}

    def enabled(wanted: list[str]) -> tuple[str, ...]:
        return tuple(role for role in wanted if role not in roles or roles[role].enabled)

    by_policy = ["code_quality"] * (review.default_policy in ("spec_and_quality", "full"))
    instructions = {role: _template(root, keys.prompt_template) for role, keys in roles.items()}
    instructions["spec_compliance"] += "\n" + _template(root, gates.spec_compliance.prompt_template)
    if gates.test_before_ship.enabled and gates.test_before_ship.required:
        instructions["spec_compliance"] += "\n" + prompts.data("prompts")["test_before_ship"]
    calibration, refinement = review.reviewers.calibration, review.iterative_refinement
    return Review(
        file.strictness.profile,
        pre_commit=tuple(dict.fromkeys(rosters.pre_commit_agents)),
        reviewers=tuple(dict.fromkeys([*rosters.reviewer_agents, *enabled(by_policy)])),
        post_commit=tuple(dict.fromkeys(rosters.post_commit_agents)),
        per_file=tuple(
            FileRule(rule.pattern, reduced=True)
            if rule.policy == "reduced"
            else FileRule(rule.pattern, False, enabled(["code_quality", *rule.extra_reviewers]))
            for rule in review.per_file_overrides
        ),
        fixes=refinement.max_iterations * refinement.enabled,
        model=model,
        instructions={role: text.strip() for role, text in instructions.items() if text.strip()},
        full_protocol=file.agent_bootstrap.inject_into_subagents,
        verify_quotes=review.evidence_requirements.require_quotes,
        verify_lines=review.evidence_requirements.require_line_numbers,
        calibration_questions=calibration.sample_size * calibration.enabled,
        gates_after_commit=bool(gates.post_merge_verification.enabled),
        log_dispatches=file.logging.log_dispatches,
        log_findings=file.logging.log_review_findings,
    )


def _template(root: Path, text: str) -> str:
    """A prompt, or the name of a file in the workspace that holds one."""
    if not os.path.isfile(root / text):
        return text
    return read_text(root / must_be_inside(root, text, "prompt_template"))


def _units(task: str) -> tuple[str, ...]:
    """The items of the task's lists, each with all that is nested in it. Else the whole task."""
    lines = task.split("\n")
    spans = [
        token.map
        for token in MarkdownIt("commonmark").parse(task)
        if token.type == "list_item_open" and token.level == 1 and token.map
    ]
    return tuple(textwrap.dedent("\n".join(lines[a:b])).strip() for a, b in spans) or (task,)


def _refuse_another_yardstick(context: Context, reading: Reading) -> None:
    """Limits and gates may change before a `resume`. Values from two metrics cannot be compared."""
    parts = [part and part.command for part in (reading.metric, reading.holdout)]
    rule, name = reading.settings.rule, reading.settings.metric_name
    now = context.run.secrets.redact([*parts, name, rule.higher_is_better])
    if not recall(context):
        context.log("yardstick", facts=now)
    elif context.logged("yardstick")[-1]["facts"] != now:
        raise InputError(f"the metric in {eara.FILE_NAME} changed since the baseline; start anew")
