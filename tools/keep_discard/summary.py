"""Write what a person reads afterwards. No process starts here, so it works after a stop too."""

import os
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from urllib.parse import quote

from harness.text import clip, dollars, fenced, inline, one_line, table

from . import noise
from .headline import headline_of
from .records import Record, format_value, save_artifact
from .settings import Result
from .study import Study

MAX_TABLE_ROWS = 60
MAX_DIFF_CHARS = 12_000
# These fields of a record matter only to the loop, so decision.json leaves them out.
BOOKKEEPING = (
    "number",
    "groups",
    "by_products",
    "outputs",
    "linked_outputs",
    "workspace_commit",
    "ledger_text",
    "ledger_offset",
)


def save_decision(study: Study, record: Record) -> None:
    decision = {"iteration": record.number, **asdict(record)}
    for key in BOOKKEEPING:
        del decision[key]
    name = "baseline.json" if record.number == 0 else "decision.json"
    save_artifact(study.context, record.folder(study.output) / name, decision)


def write(study: Study, stopped: str | None) -> Result:
    """Write run-summary.json and the report's section. `stopped` is why the loop ended."""
    records, best = study.records, study.best
    usage = study.context.usage()
    kept = _count_keeps(records)
    headline = headline_of(study)
    summary = {
        "run": study.context.run_id,
        "stopped": stopped,
        "iterations": len(records) - 1,
        "kept": kept,
        "discarded": len(records) - 1 - kept,
        "verdicts": Counter(record.verdict for record in records[1:]),
        "metric": study.settings.metric_name if study.settings.metric else None,
        "baseline": records[0].value,
        "baseline_deviation": noise.sigma(records[0].groups),
        "best": best.value,
        "best_iteration": best.number,
        "headline": headline._asdict() if headline else None,
        "commit": best.commit,
        "branch": study.repository.branch,
        "repository": study.repository.home,
        "usage": usage,
        "seconds": round(study.context.deadline.clock.elapsed(), 1),
    }
    save_artifact(study.context, study.output / "run-summary.json", summary)
    lines = _lines(study, stopped)
    cost = f"Cost: {dollars(usage['cost_usd'])} for {usage['llm_calls']} model calls."
    study.context.report("Experiments", _markdown(study, [*lines, cost]))
    text = "\n".join(lines)
    return Result(study.output, records[0].samples, best.samples, records[1:], text)


def draw_chart(study: Study) -> None:
    if _has_chart(study):
        # Import it only now, because matplotlib is optional and slow to load.
        from .chart import draw

        draw(study.output / "progress.png", study.settings, study.records)


def _lines(study: Study, stopped: str | None) -> list[str]:
    headline = headline_of(study)
    experiments = study.records[1:]
    lines = [f"Kept {_count_keeps(study.records)} of {len(experiments)} experiments."]
    if headline:
        baseline, best, method = headline
        values = f"baseline {format_value(baseline)}, best {format_value(best)}"
        if baseline != 0 and best != baseline:
            values += f" ({(best - baseline) / abs(baseline):+.1%})"
        if method:
            values += f", {method}"
        lines.append(f"{one_line(study.settings.metric_name)}: {values}.")
    verdicts = Counter(record.verdict for record in experiments if not record.kept)
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        lines.append(f"Discarded: {counts}.")
    if stopped:
        lines.append(f"Stopped: {stopped}.")
    lines.append(f"Branch: {study.repository.branch} in {study.repository.home}")
    lines.append(f"Records: {study.output}")
    return lines


def _markdown(study: Study, lines: list[str]) -> str:
    records = study.records
    parts = ["\n".join(f"- {inline(line)}" for line in lines)]
    if _has_chart(study):
        reports = study.context.plan.project.report("any").parent
        link = quote(os.path.relpath(study.output / "progress.png", reports))
        parts.append(f"![Discards, keeps, the running best and the noise band]({link})")
    elif study.settings.metric:
        parts.append("For a chart, install the `plot` extra.")

    # The table shows every keep, but only the recent discards.
    first_recent = len(records) - MAX_TABLE_ROWS
    rows = []
    for position, record in enumerate(records):
        if record.kept or position >= first_recent:
            value = format_value(record.value)
            if record.worker is not None:
                value += f" on worker {record.worker}"
            hypothesis = one_line(record.hypothesis, 160)
            rows.append((record.number, record.decision, value, hypothesis, _why(record)))
    parts.append(table(["#", "Decision", "Value", "Hypothesis", "Why"], rows))
    if len(rows) < len(records):
        parts.append(f"{len(records) - len(rows)} earlier discards are in the records.")

    places = Counter((record.worker, record.place) for record in records[1:] if record.place)
    if places:
        workers = [(*worker, count) for worker, count in sorted(places.items())]
        parts.append(table(["Worker", "Where", "Experiments"], workers))

    best_diff = study.output / "best.diff"
    if best_diff.exists():
        diff = clip(best_diff.read_text(encoding="utf-8"), MAX_DIFF_CHARS)
        parts += ["### The best version against the workspace", fenced(diff, "diff")]
    return "\n\n".join(parts)


def _has_chart(study: Study) -> bool:
    return study.settings.metric is not None and find_spec("matplotlib") is not None


def _count_keeps(records: list[Record]) -> int:
    """Count the experiments that were kept. The baseline is not one of them."""
    return len([record for record in records[1:] if record.kept])


def _why(record: Record) -> str:
    why = record.verdict
    reason = one_line(record.reason, 160)
    if reason:
        why += f": {reason}"
    if record.advisories:
        why += f" (advisory gates red: {', '.join(record.advisories)})"
    return why
