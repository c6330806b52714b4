"""Write what a person reads afterwards. That starts no process, so it works after a stop too."""

import os
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from itertools import pairwise
from statistics import mean
from typing import NamedTuple
from urllib.parse import quote

from harness.text import clip, dollars, fenced, inline, one_line, table

from . import noise
from .checkout import Pairs
from .records import Discard, Record, format_value, save_artifact
from .settings import Result
from .study import Study
from .worker import Worker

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
    "commands",
)
COMPARISON_NOTE = "comparison"
STATUS_NOTE = "status"  # The command `status` shows the latest.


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
    headline = _headline_of(study)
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
    standing = {key: summary[key] for key in ("iterations", "kept", "baseline", "best", "commit")}
    study.context.log(STATUS_NOTE, lines=lines, listens=True, **standing)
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
    headline = _headline_of(study)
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
    for record in experiments:
        if record.kept and noise.is_too_good(study.settings.rule, record.before, record.value):
            change = f"from {format_value(record.before)} to {format_value(record.value)}"
            lines.append(f"Read experiment {record.number}: {change} may be too good to be true.")
    verdicts = Counter(record.verdict for record in experiments if not record.kept)
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        lines.append(f"Discarded: {counts}.")
    if stopped:
        lines.append(f"Stopped: {stopped}.")
    lines.append(f"Branch: {study.repository.branch} in {study.repository.home}")
    lines.append(f"Records: {study.output}")
    if (study.output / "best.diff").exists() and not study.settings.apply:
        lines.append(f"To take the result: {study.command_to_take}")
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


class Headline(NamedTuple):
    baseline: float
    best: float
    method: str = ""  # It is empty if the two values need no comment.


def _headline_of(study: Study) -> Headline | None:
    """Say how much the run gained. A machine's speed drifts, so only fresh pairs are compared.

    They are those of the last comparison if that is of today's best, and else those of each keep.
    """
    records, best = study.records, study.best
    first_value = study.baseline.value
    if first_value is None or best.value is None:
        return None
    for note in study.context.logged(COMPARISON_NOTE):
        if note["commit"] == best.commit:
            method = f"in {len(note['best'])} fresh pairs of the two"
            return Headline(mean(note["baseline"]), mean(note["best"]), method)

    steps = []
    for record in records[1:]:
        if record.kept and record.before is not None and record.value is not None:
            steps.append((record.before, record.value))
    if not _varies(records) or not steps:
        return Headline(first_value, best.value)
    if len(steps) == 1:
        return Headline(*steps[0], "in the fresh pairs that confirmed the keep")
    # Undo each keep's gain in turn. A slower machine scales a value, so use ratios if possible.
    baseline = best.value
    are_positive = all(min(step) > 0 for step in steps)
    for before, after in steps:
        if are_positive:
            baseline *= before / after
        else:
            baseline += before - after
    return Headline(baseline, best.value, "worked out from the fresh pairs of each keep")


def needs_comparison(study: Study) -> bool:
    """A single keep has compared the baseline and the best already, and steady values need none."""
    keeps = [record for record in study.records[1:] if record.kept]
    is_done = any(
        note["commit"] == study.best.commit for note in study.context.logged(COMPARISON_NOTE)
    )
    is_wanted = study.settings.compare_at_end and not is_done
    return is_wanted and len(keeps) >= 2 and _varies(study.records)


def compare_with_baseline(worker: Worker) -> None:
    """Measure the baseline and the best in fresh pairs."""
    study, settings = worker.study, worker.study.settings
    assert settings.metric
    study.context.progress("measuring the baseline and the best in fresh pairs")
    artifacts = study.output / "comparison"
    try:
        baseline = worker.set_up("incumbent", study.baseline.commit, artifacts)
        best = worker.set_up("best", study.best.commit, artifacts)
        pairs = Pairs(settings.metric, best, lambda: baseline)
        new, old = noise.draw_pairs(settings.rule.pairs, pairs.draw_candidate, pairs.draw_incumbent)
    except Discard as failure:
        study.context.warn(f"the baseline and the best could not be measured again: {failure}")
        return
    study.context.log(COMPARISON_NOTE, commit=study.best.commit, baseline=old, best=new)


def _varies(records: list[Record]) -> bool:
    """Has any version given two different values?"""
    for record in records:
        for group in record.groups:
            if noise.is_noisy(group):
                return True
        if len(record.groups) > 1 and record.groups[0][0] != record.groups[-1][0]:
            return True
    keeps = [record for record in records if record.kept]
    return any(earlier.value != later.before for earlier, later in pairwise(keeps))
