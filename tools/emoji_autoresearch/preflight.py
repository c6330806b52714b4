"""Refuse what cannot work before anything is spent, and say what the run will cost."""

import os
import shutil

from harness import approval
from harness.context import Context
from harness.errors import InputError
from harness.services import Plan

from .. import emoji_benchmark
from ..emoji_benchmark import backends, report, skill
from ..emoji_benchmark.cases import held_out_name_in, is_smoke_test
from .research import Research

FILE_TOOLS = {"read_file", "list_files", "search_files", "write_file", "edit_file"}


def preflight(plan: Plan, research: Research) -> list[str]:
    """The lines of `--dry-run`."""
    benchmark, mutates = research.benchmark, bool(research.iterations)
    if blocker := plan.policy.blocks(emoji_benchmark.NAME, read_only=False):
        raise InputError(f"the metric, {emoji_benchmark.NAME}, is blocked by {blocker}")
    files = skill.read(research.source)
    _check_output_dir(research)
    if mutates:
        skill.check_front_matter(files["SKILL.md"])
        _check_loop(plan, research)
        _check_nothing_is_given_away(plan, research)
    plan.need(backends.problems(plan, [*[research.mutator] * mutates, *benchmark.backends]))
    plan.need(None if shutil.which("git") else "the keep/discard loop needs git on PATH")
    if is_smoke_test(benchmark.cases):
        plan.warnings.append(report.SMOKE_TEST)
    lines = [f"skill: {research.source}", *benchmark.describe()]
    if mutates:
        lines.append(f"held out: {', '.join(c.id for c in research.held_out.cases) or 'none'}")
        lines.append(f"mutator: {research.mutator.spec}, on {', '.join(research.editable)}")
    return [*lines, f"artifacts: {research.output_dir}", *_calls(plan, research)]


def check_approval(context: Context, research: Research) -> None:
    """An agent CLI needs leave to edit. Better to hear that now than after the baseline."""
    if isinstance(context.run.approver.person, approval.AlwaysYes) or not research.iterations:
        return
    if research.mutator.provider in backends.CLIS:
        asks = f"the mutator {research.mutator.spec} needs approval to edit its copy of the skill"
        if not context.run.approver.person.is_present:
            raise InputError(f"{asks}, and there is no terminal to ask at; add --yes")
        context.progress(f"{asks}, and will ask after the baseline; --yes would give it now")


def _check_output_dir(research: Research) -> None:
    folder = research.output_dir
    if folder.is_relative_to(research.source):
        raise InputError(f"--output-dir: {folder} is in the skill, where the mutator would read it")
    existing = next(place for place in (folder, *folder.parents) if os.path.exists(place))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"--output-dir: {existing} is not a folder that can be written to")


def _check_loop(plan: Plan, research: Research) -> None:
    if research.rule.baseline_samples < 2:
        raise InputError("--samples: the noise rule needs 2 or more; 1 is for --baseline-only")
    if not research.measured.cases:
        raise InputError("--cases: all of these are held out, which leaves none to improve on")
    if not {"write_file", "edit_file"} & set(plan.allowed):
        raise InputError('the mutator needs write_file or edit_file under "Allowed tools"')
    if not research.held_out.cases:
        plan.warnings.append("--cases has no held-out case, so none will confirm a keep")


def _check_nothing_is_given_away(plan: Plan, research: Research) -> None:
    """The mutator reads the task's text, and any file in the skill's folder."""
    texts = {plan.file: plan.task.text}
    for file in filter(os.path.isfile, plan.workspace.walk(research.source)):
        texts[file] = file.read_text(encoding="utf-8", errors="replace")
    for file, text in texts.items():
        if name := held_out_name_in(text):
            raise InputError(f"{file}: names the held-out target '{name}'; take it out")
    if others := [t for t in plan.allowed if t not in FILE_TOOLS and not plan.tools[t].driver_only]:
        plan.warnings.append(f"with {', '.join(others)} the mutator may find the held-out targets")


def _calls(plan: Plan, research: Research) -> list[str]:
    sample, screening = research.benchmark.calls, research.measured.calls
    baseline, confirming = research.rule.baseline_samples * sample, 2 * research.rule.pairs * sample
    fewest = baseline + research.iterations * screening
    most = fewest + research.iterations * confirming
    if (limit := plan.config.budget.max_llm_calls) is not None and limit < most:
        plan.warnings.append(f"this may take {most} model calls, and max_llm_calls is {limit}")
    if not research.iterations:
        return [f"{baseline} model calls, plus any retries"]
    return [
        f"{fewest} to {most} model calls, plus the mutator's and any retries:",
        f"  {baseline} for the baseline, then {research.iterations} x ({screening} to screen a"
        f" change + up to {confirming} to confirm it)",
    ]
