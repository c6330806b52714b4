"""Turn the driver's flags into one description of the run, with every default filled in."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.runs.plan import Plan

from ..emoji_benchmark import backends, skill
from ..emoji_benchmark.backends import Backend
from ..emoji_benchmark.settings import Settings
from ..keep_discard.settings import Rule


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
