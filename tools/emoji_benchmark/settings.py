"""The cases and back ends of a benchmark. Both emoji tools take these parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError

from . import backends
from .backends import Backend
from .cases import Case, choose

AT_ONCE = 16
AT_ONCE_WITH_CLIS = 4  # Each call to a CLI is a process of some hundred megabytes.
DEFAULT_SOLVERS = [
    "codex:full:codex-full::high",
    "copilot:full:copilot-full:gpt-5.4",
    "gemini:full:gemini-full",
    "copilot:mini:copilot-mini:gpt-5.4-mini",
]
SHARED_PARAMETERS: dict[str, Any] = {
    "cases": {"type": "string", "description": "Such as osaka,hongkong; default: all twelve"},
    "generator_backend": {
        "type": "string",
        "default": "codex:full:generator::high",
        "description": f"Who designs the puzzles: {backends.FORM}",
    },
    "judge_backend": {
        "type": "string",
        "default": "codex:full:judge::high",
        "description": "Who scores the answers",
    },
    "solver_backend": {
        "type": "array",
        "items": {"type": "string"},
        "default": DEFAULT_SOLVERS,
        "description": "One for each solver, in both tiers (full, mini); replaces the defaults",
    },
    "timeout": {
        "type": "number",
        "exclusiveMinimum": 0,
        "default": 300,
        "description": "Seconds for each call; default 300",
    },
    "concurrency": {
        "type": "integer",
        "minimum": 1,
        "description": f"Calls at once; default {AT_ONCE}, or {AT_ONCE_WITH_CLIS} with a CLI",
    },
}


@dataclass(frozen=True)
class Settings:
    cases: tuple[Case, ...]
    generator: Backend
    judge: Backend
    solvers: tuple[Backend, ...]
    timeout: float
    concurrency: int

    @classmethod
    def of(
        cls,
        generator_backend: str,
        judge_backend: str,
        solver_backend: Sequence[str],
        timeout: float,
        cases: str | None = None,
        concurrency: int | None = None,
    ) -> "Settings":
        """Parse a tool's arguments. Raises InputError for a bad one."""
        if not math.isfinite(timeout):
            raise InputError("--timeout must be a number of seconds")
        generator = backends.parse(generator_backend)
        judge = backends.parse(judge_backend)
        solvers = backends.parse_solvers(solver_backend)
        if not concurrency:
            concurrency = _default_concurrency([generator, judge, *solvers])
        return cls(choose(cases), generator, judge, solvers, timeout, int(concurrency))

    @property
    def backends(self) -> tuple[Backend, ...]:
        return self.generator, self.judge, *self.solvers

    @property
    def calls(self) -> int:
        """The number of calls in one sample, if every reply can be used."""
        # A case takes one design, and then an answer and a verdict for each solver.
        calls_per_case = 1 + 2 * len(self.solvers)
        return len(self.cases) * calls_per_case

    def as_json(self) -> dict[str, Any]:
        return {
            "cases": [case.id for case in self.cases],
            "generator_backend": self.generator.spec,
            "judge_backend": self.judge.spec,
            "solver_backends": [solver.spec for solver in self.solvers],
            "timeout": self.timeout,
            "concurrency": self.concurrency,
        }

    def describe(self) -> list[str]:
        """Return lines for a dry run, an approval question and the report."""
        case_ids = ", ".join(case.id for case in self.cases)
        lines = [f"cases: {case_ids}", f"generator: {self.generator.spec}"]
        for solver in self.solvers:
            lines.append(f"solver: {solver.spec}")
        lines.append(f"judge: {self.judge.spec}")
        lines.append(f"up to {self.concurrency} calls at once, {self.timeout:g} s for each")
        return lines


def _default_concurrency(players: list[Backend]) -> int:
    if any(player.provider in backends.CLIS for player in players):
        return AT_ONCE_WITH_CLIS
    return AT_ONCE
