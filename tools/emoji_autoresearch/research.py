"""Turn the flags into one description of the run, and check it before anything is spent."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.runs.context import Context
from harness.runs.plan import Plan

from .. import emoji_benchmark
from ..emoji_benchmark import backends, report, skill
from ..emoji_benchmark.backends import Backend
from ..emoji_benchmark.cases import held_out_name_in, is_smoke_test
from ..emoji_benchmark.settings import Settings
from ..keep_discard.records import check_writable
from ..keep_discard.settings import Rule

FILE_TOOLS = {"read_file", "list_files", "search_files", "write_file", "edit_file"}


@dataclass(frozen=True)
class Research:
    benchmark: Settings  # over the whole pool of cases
    mutator: Backend
    iterations: int
    rule: Rule
    source: Path  # the skill's folder
    output_dir: Path
    editable: tuple[str, ...] = skill.FILES

    @classmethod
    def of(
        cls,
        plan: Plan,
        iterations: int,
        mutation_backend: str,
        baseline_only: bool = False,
        samples: int | None = None,
        output_dir: str | None = None,
        **shared: Any,
    ) -> "Research":
        if baseline_only:
            iterations = 0
        if not samples:
            samples = Rule().baseline_samples if iterations else 1
        if output_dir:
            output_folder = Path(output_dir).expanduser().resolve()
        else:
            output_folder = plan.project.path(f".autoresearch-runs/{skill.NAME}")
        return cls(
            benchmark=Settings.of(**shared),
            mutator=backends.parse(mutation_backend),
            iterations=iterations,
            rule=Rule(higher_is_better=True, baseline_samples=samples),
            source=skill.find(plan).resolve(),
            output_dir=output_folder,
        )

    @property
    def mutates(self) -> bool:
        """Will the run try to change the skill, or only measure it?"""
        return self.iterations > 0

    @property
    def held_out(self) -> Settings:
        """The benchmark over the cases that are kept from the mutator, if there is a mutator."""
        if not self.mutates:
            return replace(self.benchmark, cases=())
        cases = [case for case in self.benchmark.cases if case.held_out]
        return replace(self.benchmark, cases=tuple(cases))

    @property
    def measured(self) -> Settings:
        """The benchmark over all the other cases, which give the loop its metric."""
        cases = [case for case in self.benchmark.cases if case not in self.held_out.cases]
        return replace(self.benchmark, cases=tuple(cases))


def preflight(plan: Plan, research: Research) -> list[str]:
    """Run every check, and return the lines that `--dry-run` shows."""
    blocker = plan.policy.blocks(emoji_benchmark.NAME, read_only=False)
    if blocker:
        raise InputError(f"the metric, {emoji_benchmark.NAME}, is blocked by {blocker}")
    skill_files = skill.read(research.source)
    _check_output_dir(research)

    needed_backends = list(research.benchmark.backends)
    if research.mutates:
        skill.check_front_matter(skill_files["SKILL.md"])
        _check_loop(plan, research)
        _check_nothing_is_given_away(plan, research)
        needed_backends.insert(0, research.mutator)
    plan.need(backends.problems(plan, needed_backends))
    if not shutil.which("git"):
        plan.need("the keep/discard loop needs git on PATH")
    if is_smoke_test(research.benchmark.cases):
        plan.warnings.append(report.SMOKE_TEST)
    return _describe_run(research) + _estimate_calls(plan, research)


def check_approval(context: Context, research: Research) -> None:
    """Say now that a mutating CLI will need approval, rather than after the costly baseline."""
    if not research.mutates or research.mutator.provider not in backends.CLIS:
        return
    notice = f"the mutator {research.mutator.spec} needs approval to edit its copy of the skill"
    if context.approvals() == "denied":
        raise InputError(f"{notice}, and there is no terminal to ask at; add --yes")
    if context.approvals() == "asked":
        context.progress(f"{notice}, and will ask after the baseline; --yes would give it now")


def _check_output_dir(research: Research) -> None:
    folder = research.output_dir
    if folder.is_relative_to(research.source):
        raise InputError(f"--output-dir: {folder} is in the skill, where the mutator would read it")
    check_writable(folder, is_folder=True)


def _check_loop(plan: Plan, research: Research) -> None:
    if research.rule.baseline_samples < 2:
        raise InputError("--samples: the noise rule needs 2 or more; 1 is for --baseline-only")
    if not research.measured.cases:
        raise InputError("--cases: all of these are held out, which leaves none to improve on")
    if "write_file" not in plan.allowed and "edit_file" not in plan.allowed:
        raise InputError('the mutator needs write_file or edit_file under "Allowed tools"')
    if not research.held_out.cases:
        plan.warnings.append("--cases has no held-out case, so none will confirm a keep")


def _check_nothing_is_given_away(plan: Plan, research: Research) -> None:
    """Look for held-out names in all that the mutator reads: the task and the skill's folder."""
    texts = {plan.file: plan.task.text}
    for file in plan.workspace.walk(research.source):
        if os.path.isfile(file):
            texts[file] = file.read_text(encoding="utf-8", errors="replace")
    for file, text in texts.items():
        name = held_out_name_in(text)
        if name:
            raise InputError(f"{file}: names the held-out target '{name}'; take it out")

    # The file tools stay inside the mutator's copy of the skill, but other tools may not.
    other_tools = []
    for tool in plan.allowed:
        if tool not in FILE_TOOLS and not plan.tools[tool].driver_only:
            other_tools.append(tool)
    if other_tools:
        names = ", ".join(other_tools)
        plan.warnings.append(f"with {names} the mutator may find the held-out targets")


def _describe_run(research: Research) -> list[str]:
    lines = [f"skill: {research.source}", *research.benchmark.describe()]
    if research.mutates:
        held_out = ", ".join(case.id for case in research.held_out.cases)
        lines.append(f"held out: {held_out or 'none'}")
        lines.append(f"mutator: {research.mutator.spec}, on {', '.join(research.editable)}")
    lines.append(f"artifacts: {research.output_dir}")
    return lines


def _estimate_calls(plan: Plan, research: Research) -> list[str]:
    """Say how many model calls the run takes, and warn if the budget may not cover them."""
    baseline = research.rule.baseline_samples * research.benchmark.calls
    screening = research.measured.calls
    confirming = 2 * research.rule.pairs * research.benchmark.calls
    fewest = baseline + research.iterations * screening
    most = fewest + research.iterations * confirming

    limit = plan.config.budget.max_llm_calls
    if limit is not None and limit < most:
        plan.warnings.append(f"this may take {most} model calls, and max_llm_calls is {limit}")
    if not research.mutates:
        return [f"{baseline} model calls, plus any retries"]
    return [
        f"{fewest} to {most} model calls, plus the mutator's and any retries:",
        f"  {baseline} for the baseline, then {research.iterations} x ({screening} to screen a"
        f" change + up to {confirming} to confirm it)",
    ]
