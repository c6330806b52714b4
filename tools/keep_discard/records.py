"""What is remembered of an experiment. The loop's whole state follows from the list of these."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files.writing import write_atomically
from harness.runs.context import Context

from .settings import Measurement

NOTE = "experiment"


class Discard(Exception):
    """Ends an experiment as a discard.

    `gate` names the check that failed, if that check could itself be broken. The loop pauses when
    the same one keeps failing. `output` is what the proposer is shown of the failure.
    """

    def __init__(self, verdict: str, reason: str, gate: str = "", output: str = "") -> None:
        super().__init__(reason)
        self.verdict = verdict
        self.gate = gate
        self.output = output
        self.for_user = f"{reason}\n{output}".strip()  # This may hold what no model may see.

    def without_the_change(self) -> "Discard":
        """Say that it was the incumbent that failed."""
        return Discard(self.verdict, f"without the change too, {self}", self.gate)


@dataclass
class Record:
    """One experiment, or the baseline. The fields' names are stored in the journal."""

    number: int  # 0 is the baseline; with several workers, decisions need not come in this order
    commit: str  # the incumbent once this is decided
    decision: str = "keep"  # or discard
    verdict: str = "kept"  # docs/experiments.md lists them
    reason: str = ""
    gate: str = ""
    hypothesis: str = ""
    before: float | None = None  # the incumbent's value, from the fresh pairs if there were any
    value: float | None = None
    samples: list[Measurement] = field(default_factory=list)  # those that decided
    groups: list[list[float]] = field(default_factory=list)  # the incumbent's values afterwards
    holdout: list[float] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)  # every checker's reply
    advisories: list[str] = field(default_factory=list)  # failed gates that are not required
    by_products: list[str] = field(default_factory=list)  # files that the baseline's commands left
    outputs: list[str] = field(default_factory=list)  # committed files that the metric rewrites
    fixes: int = 0
    seconds: float = 0.0
    ledger_text: str = ""  # with where it goes, so that a resumed run appends it exactly once
    ledger_offset: int = 0
    output: str = ""  # of a discard: the end of what its last command printed
    repairs: int = 0
    lines_saved: int = 0  # if it was judged as a simplification
    linked_outputs: list[str] = field(default_factory=list)  # linked files that each run writes
    workspace_commit: str = ""  # of a baseline: the user's files, without inherited keeps
    parent: str = ""  # the incumbent against which it was judged
    worker: int | None = None  # None for the one plain worker on this machine
    place: str = ""  # where that worker was
    # Of a baseline: the `seconds` of each command's slowest run, and the `signs` of every run.
    commands: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def kept(self) -> bool:
        return self.decision == "keep"

    def folder(self, output: Path) -> Path:
        if self.number == 0:
            return output / "baseline"
        return output / f"iteration-{self.number:03}"


def read_records(context: Context) -> list[Record]:
    """Read the baseline and the experiments back from the journal."""
    return [record_from(note) for note in context.logged(NOTE)]


def record_from(note: dict[str, Any]) -> Record:
    record = Record(**note)
    record.samples = [Measurement(**sample) for sample in note["samples"]]
    return record


def last_keep(records: list[Record]) -> Record:
    """Return the incumbent's record. There is always one, since the baseline counts as kept."""
    keeps = [record for record in records if record.kept]
    return keeps[-1]


def save_artifact(context: Context, file: Path, content: str | dict[str, Any]) -> None:
    """Write text or JSON with API keys redacted. A crash leaves the whole file or none of it."""
    redacted = context.redact(content)
    if not isinstance(redacted, str):
        redacted = json.dumps(redacted, indent=2, ensure_ascii=False, default=str) + "\n"
    write_atomically(file, redacted.encode())


def check_writable(path: Path, is_folder: bool) -> None:
    """Check the path itself or, if it is yet to be made, the nearest parent that exists."""
    existing = path
    while not os.path.exists(existing):
        existing = existing.parent
    must_be_folder = is_folder or existing != path
    if existing.is_dir() != must_be_folder or not os.access(existing, os.W_OK):
        raise InputError(f"{path} cannot be written: look at {existing}")


def format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"
