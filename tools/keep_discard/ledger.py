"""Read results.tsv and append to it, under whichever of three headers it already has."""

import re
from datetime import UTC, datetime
from pathlib import Path

from harness.errors import InputError
from harness.formats.inputs import read_text
from harness.text import one_line, spreadsheet_cell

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
PROSE_COLUMNS = ("description", "review_findings")
NEVER_RUN = ("no_change", "out_of_scope", "framing", "conflict", "worker_lost")
Row = dict[str, str]


def usable_file(file: Path) -> Path:
    """Return the file itself or, if it is the user's own kind of log, a file of ours beside it."""
    if not file.is_file():
        return file
    try:
        read(file)
    except InputError:
        return file.with_name(f"{file.stem}.harness.tsv")
    return file


def read(file: Path) -> tuple[list[str], list[Row]]:
    """Return the columns and the rows. A file that is missing or empty has neither."""
    if not file.exists():
        return [], []
    text = read_text(file, MAX_BYTES)
    lines = [line.split("\t") for line in text.split("\n") if line.strip()]
    if not lines:
        return [], []
    columns = [name.strip(' "').lower() for name in lines[0]]
    if not _dialect(columns):
        known = "; or ".join(HEADERS.values())
        raise InputError(f"{file}:1: unknown header; move the file, or use, with tabs: {known}")
    rows = [dict(zip(columns, cells, strict=False)) for cells in lines[1:]]
    return columns, rows


def entry(
    file: Path, settings: Settings, record: Record, baseline: Record | None = None
) -> tuple[str, int]:
    """Return the text that this record adds, and the size of the file before it."""
    columns, earlier_rows = read(file)
    lines = []
    if not columns:
        columns = HEADERS[settings.results_dialect].split()
        lines.append("\t".join(columns))
    if _dialect(columns) == "v2":
        # Count from the baseline's id, because several workers' decisions come in any order.
        first = baseline and re.search(r"\bE(\d+)\t", baseline.ledger_text)
        number = int(first[1]) + record.number if first else _next_id(earlier_rows)
        rows = _v2_rows(settings, record, number)
    else:
        rows = [_short_row(record)]
    for row in rows:
        cells = [_cell(row.get(column, ""), column) for column in columns]
        lines.append("\t".join(cells))

    # Use the file's own line ending, and finish its last line if that was left open.
    existing = file.read_bytes() if file.exists() else b""
    first_line = existing.partition(b"\n")[0]
    ending = "\r\n" if first_line.endswith(b"\r") else "\n"
    text = ending.join(lines) + ending
    if existing and not existing.endswith(b"\n"):
        text = ending + text
    return text, len(existing)


def append_once(file: Path, text: str, offset: int) -> None:
    """Append the text unless it is there already. After a crash, add only the missing part."""
    data = text.encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab+") as stream:
        stream.seek(offset)
        written = stream.read()
        if data not in written:
            stream.write(data.removeprefix(written))


def description(record: Record) -> str:
    text = one_line(record.hypothesis, 300)
    if not record.kept:
        text += f" [{record.verdict}: {one_line(record.reason)}]"
    return text


def _description_cell(record: Record) -> str:
    """The headers are fixed by other tools, so the worker is named here."""
    if record.worker is None or record.number == 0:
        return description(record)
    return f"{description(record)} (#{record.number}, worker {record.worker})"


def _dialect(columns: list[str]) -> str | None:
    """Name the first header whose columns are all there, in any order."""
    for name, header in HEADERS.items():
        if set(header.split()) <= set(columns):
            return name
    return None


def _next_id(rows: list[Row]) -> int:
    next_id = 0
    for row in rows:
        match = re.fullmatch(r"E(\d{1,9})", row.get("experiment_id", ""))
        if match:
            next_id = max(next_id, int(match[1]) + 1)
    return next_id


def _v2_rows(settings: Settings, record: Record, experiment_id: int) -> list[Row]:
    """Return the experiment's row, after one row for each checker if those are logged."""
    review = settings.review
    problems = []
    if review and review.log_findings:
        for check in record.checks:
            for finding in check["findings"]:
                problems.append(finding["problem"])
    shared = {
        "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "experiment_id": f"E{experiment_id:03}",
        "status": record.decision,
    }
    rows = []
    if review and review.log_dispatches:
        for check in record.checks:
            checker_row = {
                **shared,
                "agent_type": AGENT_TYPES.get(check["role"], "audit"),
                "gates_status": "skip",
                "description": f"{check['id']}: {check['verdict']}",
            }
            rows.append(checker_row)
    experiment_row = {
        **shared,
        "agent_type": _agent_type(settings, record),
        "metric_before": _metric_cell(record.before),
        "metric_after": _metric_cell(record.value),
        "gates_status": _gates_status(settings, record),
        "commit_hash": _commit_cell(record),
        "description": _description_cell(record),
        "review_findings": "; ".join(problems),
        "duration_seconds": f"{record.seconds:.0f}",
    }
    return [*rows, experiment_row]


def _short_row(record: Record) -> Row:
    """Fill the two shorter headers. For a run without a value, they expect zeros and `crash`."""
    value = f"{record.value or 0:.6f}"
    status = record.decision
    if record.value is None and record.verdict in NEVER_RUN:
        value = "nan"
    elif record.value is None and not record.kept:
        status = "crash"
    megabytes = 0
    if record.samples:
        megabytes = record.samples[0].details.get("peak_vram_mb", 0)
    return {
        "commit": _commit_cell(record),
        "metric_value": value,
        "val_bpb": value,
        "time_min": f"{record.seconds / 60:.1f}",
        "memory_gb": f"{megabytes / 1024:.1f}",
        "status": status,
        "description": _description_cell(record),
    }


def _agent_type(settings: Settings, record: Record) -> str:
    if record.number == 0:
        return "orchestrator"
    return "implementer" if settings.units else "loop_iteration"


def _gates_status(settings: Settings, record: Record) -> str:
    if record.gate:
        return f"fail:{record.gate}"
    if record.verdict == "no_change" or not settings.gates:
        return "skip"
    return "pass"


def _metric_cell(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"


def _commit_cell(record: Record) -> str:
    return record.commit[:7] if record.kept else ""


def _cell(text: str, column: str) -> str:
    # Replace double quotes. The format has no quoting, but many readers would take them for it.
    cell = one_line(text, 1000).replace('"', "'")
    if column in PROSE_COLUMNS:
        cell = spreadsheet_cell(cell)
    return cell or "-"
