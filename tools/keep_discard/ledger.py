"""results.tsv: only ever appended to, in whichever of three headers it has."""

import re
from datetime import UTC, datetime
from pathlib import Path

from harness.errors import InputError
from harness.util.inputs import read_text
from harness.util.text import one_line

from .records import Record
from .settings import Settings

MAX_BYTES = 100_000_000
HEADERS = {
    "v2": "timestamp experiment_id agent_type status metric_before metric_after gates_status"
    " commit_hash description review_findings duration_seconds",
    "ml": "commit metric_value time_min status description",
    "autoresearch": "commit val_bpb memory_gb status description",
}
AGENT_TYPES = {
    "spec_compliance": "spec_reviewer",
    "code_quality": "quality_reviewer",
    "native_code": "native_reviewer",
    "security": "security_reviewer",
}
Row = dict[str, str]


def read(file: Path) -> tuple[list[str], list[Row]]:
    """The columns and the rows; no columns if the file is yet to be started."""
    text = read_text(file, MAX_BYTES) if file.exists() else ""
    lines = [line.split("\t") for line in text.split("\n") if line.strip()]
    columns = [name.strip(' "').lower() for name in lines[0]] if lines else []
    if columns and not _dialect(columns):
        known = "; or ".join(HEADERS.values())
        raise InputError(f"{file}:1: unknown header; move the file, or use, with tabs: {known}")
    return columns, [dict(zip(columns, cells, strict=False)) for cells in lines[1:]]


def entry(file: Path, settings: Settings, record: Record) -> tuple[str, int]:
    """The text that this record adds, and the size of the file before it."""
    columns, earlier = read(file)
    lines = [] if columns else [HEADERS[settings.results_dialect].split()]
    columns = columns or lines[0]
    ids = (re.fullmatch(r"E(\d{1,9})", row.get("experiment_id", "")) for row in earlier)
    next_id = max((int(found[1]) + 1 for found in ids if found), default=0)
    is_v2 = _dialect(columns) == "v2"
    rows = _v2_rows(settings, record, next_id) if is_v2 else [_short_row(record)]
    lines += [[_cell(row.get(name, ""), name) for name in columns] for row in rows]
    old = file.read_bytes() if file.exists() else b""
    ending = "\r\n" if old.partition(b"\n")[0].endswith(b"\r") else "\n"
    gap = ending if old and not old.endswith(b"\n") else ""
    return gap + "".join("\t".join(cells) + ending for cells in lines), len(old)


def append_once(file: Path, text: str, offset: int) -> None:
    """After a crash, adds just the part that is missing."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab+") as opened:
        opened.seek(offset)
        there, data = opened.read(), text.encode()
        if data not in there:
            opened.write(data.removeprefix(there))


def _dialect(columns: list[str]) -> str | None:
    """The first header whose columns are all there, in any order."""
    return next((name for name, row in HEADERS.items() if set(row.split()) <= set(columns)), None)


def _v2_rows(settings: Settings, record: Record, next_id: int) -> list[Row]:
    review, worker = settings.review, "implementer" if settings.units else "loop_iteration"
    gates = "skip" if record.verdict == "no_change" or not settings.gates else "pass"
    problems = [finding["problem"] for check in record.checks for finding in check["findings"]]
    row = {
        "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "experiment_id": f"E{next_id:03}",
        "agent_type": worker if record.number else "orchestrator",
        "status": record.decision,
        "metric_before": "" if record.before is None else f"{record.before:.10g}",
        "metric_after": "" if record.value is None else f"{record.value:.10g}",
        "gates_status": f"fail:{record.gate}" if record.gate else gates,
        "commit_hash": record.commit[:7] if record.kept else "",
        "description": _description(record),
        "review_findings": "; ".join(problems) if review and review.log_findings else "",
        "duration_seconds": f"{record.seconds:.0f}",
    }
    dispatches = [
        dict.fromkeys(row, "")
        | {name: row[name] for name in ("timestamp", "experiment_id", "status")}
        | {"agent_type": AGENT_TYPES.get(check["role"], "audit"), "gates_status": "skip"}
        | {"description": f"{check['id']}: {check['verdict']}"}
        for check in record.checks
        if review and review.log_dispatches
    ]
    return [*dispatches, row]


def _short_row(record: Record) -> Row:
    """Readers of these two headers expect zeros and `crash` where there is no value."""
    value = f"{record.value or 0:.6f}"
    megabytes = record.samples[0].details.get("peak_vram_mb", 0) if record.samples else 0
    return {
        "commit": record.commit[:7] if record.kept else "",
        "metric_value": value,
        "val_bpb": value,
        "time_min": f"{record.seconds / 60:.1f}",
        "memory_gb": f"{megabytes / 1024:.1f}",
        "status": "crash" if record.value is None and not record.kept else record.decision,
        "description": _description(record),
    }


def _description(record: Record) -> str:
    why = "" if record.kept else f" [{record.verdict}: {one_line(record.reason)}]"
    return one_line(record.hypothesis, 300) + why


def _cell(text: str, column: str) -> str:
    """The format has no quoting, yet readers take `"` for it, and spreadsheets run `=...`."""
    line = one_line(text, 1000).replace('"', "'")
    is_prose = column in ("description", "review_findings")
    return "'" * (is_prose and line.startswith(("=", "+", "-", "@"))) + line or "-"
