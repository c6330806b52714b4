"""What is remembered of an experiment. The loop's whole state follows from the list of these."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.context import Context
from harness.util.files import write_atomically

from .settings import Measurement

NOTE = "experiment"


class Discard(Exception):
    """Ends an experiment. `gate` names the check that failed, if it was one that can be broken."""

    def __init__(self, verdict: str, reason: str, gate: str = "") -> None:
        super().__init__(reason)
        self.verdict, self.gate = verdict, gate


@dataclass
class Record:
    number: int  # 0 is the baseline
    commit: str  # the incumbent once this is decided
    decision: str = "keep"  # or discard
    verdict: str = "kept"  # docs/experiments.md lists them
    reason: str = ""
    gate: str = ""
    hypothesis: str = ""
    before: float | None = None  # the incumbent's value
    value: float | None = None
    samples: list[Measurement] = field(default_factory=list)  # those that decided
    groups: list[list[float]] = field(default_factory=list)  # the incumbent's values afterwards
    holdout: list[float] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)  # every checker's reply
    advisories: list[str] = field(default_factory=list)  # red gates that are not required
    by_products: list[str] = field(default_factory=list)  # files that the baseline's commands left
    outputs: list[str] = field(default_factory=list)  # committed files that the metric rewrites
    fixes: int = 0
    seconds: float = 0.0
    ledger_text: str = ""  # with where it goes, so that a resumed run appends it exactly once
    ledger_offset: int = 0

    @property
    def kept(self) -> bool:
        return self.decision == "keep"

    def folder(self, output: Path) -> Path:
        return output / (f"iteration-{self.number:03}" if self.number else "baseline")


def remember(context: Context, record: Record) -> None:
    """The moment at which an experiment counts. All that follows from it can be done again."""
    context.log(NOTE, **asdict(record))


def recall(context: Context) -> list[Record]:
    return [
        replace(Record(**data), samples=[Measurement(**sample) for sample in data["samples"]])
        for data in context.logged(NOTE)
    ]


def last_keep(records: list[Record]) -> Record:
    return next(record for record in reversed(records) if record.kept)


def save(context: Context, file: Path, content: str | dict[str, Any]) -> None:
    """An artifact: whole or absent, and without keys."""
    clean = context.run.secrets.redact(content)
    if not isinstance(clean, str):
        clean = json.dumps(clean, indent=2, ensure_ascii=False, default=str) + "\n"
    write_atomically(file, clean.encode())


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"
