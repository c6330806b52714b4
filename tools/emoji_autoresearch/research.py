"""What the flags ask for, with every default worked in."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.services import Plan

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
    source: Path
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
        iterations = 0 if baseline_only else iterations
        samples = samples or (Rule().baseline_samples if iterations else 1)
        default_dir = plan.project.path(f".autoresearch-runs/{skill.NAME}")
        return cls(
            Settings.of(**shared),
            backends.parse(mutation_backend),
            iterations,
            Rule(higher_is_better=True, baseline_samples=samples),
            skill.find(plan).resolve(),
            Path(output_dir).expanduser().resolve() if output_dir else default_dir,
        )

    @property
    def held_out(self) -> Settings:
        """Without a mutator there is nobody to hold a case out from."""
        cases = [case for case in self.benchmark.cases if case.held_out and self.iterations]
        return replace(self.benchmark, cases=tuple(cases))

    @property
    def measured(self) -> Settings:
        cases = [case for case in self.benchmark.cases if case not in self.held_out.cases]
        return replace(self.benchmark, cases=tuple(cases))
