"""What to measure and with whom: the parameters that the tool and the driver share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError

from . import backends
from .backends import Backend
from .cases import Case, choose

AT_ONCE = 16
AT_ONCE_WITH_CLIS = 4  # each call is a process of some hundred megabytes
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
        if not math.isfinite(timeout):
            raise InputError("--timeout must be a number of seconds")
        generator, judge = backends.parse(generator_backend), backends.parse(judge_backend)
        solvers = backends.parse_solvers(solver_backend)
        has_cli = any(one.provider in backends.CLIS for one in (generator, judge, *solvers))
        at_once = int(concurrency or (AT_ONCE_WITH_CLIS if has_cli else AT_ONCE))
        return cls(choose(cases), generator, judge, solvers, timeout, at_once)

    @property
    def backends(self) -> tuple[Backend, ...]:
        return self.generator, self.judge, *self.solvers

    @property
    def calls_a_case(self) -> int:
        return 1 + 2 * len(self.solvers)

    @property
    def calls(self) -> int:
        """Of one sample, if every reply can be used."""
        return len(self.cases) * self.calls_a_case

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
        return [
            f"cases: {', '.join(case.id for case in self.cases)}",
            f"generator: {self.generator.spec}",
            *(f"solver: {solver.spec}" for solver in self.solvers),
            f"judge: {self.judge.spec}",
            f"up to {self.concurrency} calls at once, {self.timeout:g} s for each",
        ]
