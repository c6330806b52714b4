"""What earlier runs tried, and where the diffs of all earlier experiments can be read."""

from dataclasses import dataclass
from pathlib import Path

from harness.text import one_line

from . import ledger
from .records import Record

ROWS = 15  # of earlier runs whose keeps may be missing from the files
INHERITED_ROWS = 40
DIFFS_FOLDER = ".experiments"  # in the proposer's copy


@dataclass(frozen=True)
class History:
    """This is fixed when a run starts, and journaled."""

    earlier: list[str]  # experiments whose keeps may or may not be in the files
    inherited: list[str]  # those of the run named by `--from`, whose keeps are in the files
    inherited_diffs: dict[str, str]  # the path of each of that run's diffs, by its name


def from_ledger(results_file: Path | None) -> list[str]:
    """Describe the experiments of earlier runs, without the rows of baselines and checkers."""
    if results_file is None:
        return []
    _, rows = ledger.read(results_file)
    lines = []
    for row in rows:
        is_baseline = row.get("description", "baseline") == "baseline"
        is_proposal = row.get("agent_type", "implementer") in ("implementer", "loop_iteration")
        was_tried = "[no_change: " not in row.get("description", "")
        if is_proposal and was_tried and not is_baseline:
            lines.append(one_line(f"{row.get('status')}: {row['description']}", 400))
    return lines[-ROWS:]


def from_records(records: list[Record]) -> list[str]:
    """Describe a run's experiments as the ledger does, with their numbers."""
    lines = []
    for record in records[1:][-INHERITED_ROWS:]:
        if record.verdict != "no_change":
            lines.append(f"{record.decision}: #{record.number} {ledger.description(record)}")
    return lines


def diffs_of(records: list[Record], output: Path, prefix: str = "") -> dict[str, str]:
    """Give the path of each diff that a model may read, by the name that it gets."""
    diffs = {}
    for record in records[1:]:
        if has_readable_diff(record):
            diffs[f"{prefix}{record.number}.diff"] = str(record.folder(output) / "change.diff")
    return diffs


def has_readable_diff(record: Record) -> bool:
    """A diff that was out of scope may show hidden lines."""
    return record.verdict not in ("out_of_scope", "no_change")
