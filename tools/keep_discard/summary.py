"""What a person reads afterwards. Nothing here starts a process, so it works after a stop too."""

import os
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from harness import report
from harness.context import Context
from harness.util.text import clip, dollars, fenced, inline, one_line, table

from . import noise
from .records import Record, last_keep, number, save
from .repository import Repository
from .settings import Result, Settings

MAX_TABLE_ROWS = 60
MAX_DIFF_CHARS = 12_000
BOOKKEEPING = ("number", "groups", "by_products", "outputs", "ledger_text", "ledger_offset")


class Summary:
    def __init__(
        self, context: Context, settings: Settings, repository: Repository, output: Path
    ) -> None:
        self._context, self._settings, self._output = context, settings, output
        self._branch, self._home = repository.branch, repository.home
        self._has_chart = bool(settings.metric and find_spec("matplotlib"))

    def save_decision(self, record: Record) -> None:
        facts = {key: value for key, value in asdict(record).items() if key not in BOOKKEEPING}
        file = record.folder(self._output) / ("decision.json" if record.number else "baseline.json")
        save(self._context, file, {"iteration": record.number, **facts})

    def write(self, records: list[Record], stopped: str | None) -> Result:
        best, usage = last_keep(records), report.result(self._context.run.journal.events)["usage"]
        kept = sum(record.kept for record in records[1:])
        facts = {
            "run": self._context.run.id,
            "stopped": stopped,
            "iterations": len(records) - 1,
            "kept": kept,
            "discarded": len(records) - 1 - kept,
            "verdicts": Counter(record.verdict for record in records[1:]),
            "metric": self._settings.metric_name if self._settings.metric else None,
            "baseline": records[0].value,
            "baseline_deviation": noise.sigma(records[0].groups),
            "best": best.value,
            "best_iteration": best.number,
            "commit": best.commit,
            "branch": self._branch,
            "repository": self._home,
            "usage": usage,
            "seconds": round(self._context.deadline.clock.elapsed(), 1),
        }
        save(self._context, self._output / "run-summary.json", facts)
        lines = self._lines(records, stopped)
        cost = f"Cost: {dollars(usage['cost_usd'])} for {usage['llm_calls']} model calls."
        self._context.report("Experiments", self._markdown(records, [*lines, cost]))
        text = "\n".join(lines)
        return Result(self._output, records[0].samples, best.samples, records[1:], text)

    def draw(self, records: list[Record]) -> None:
        if self._has_chart:
            from .chart import draw

            draw(self._output / "progress.png", self._settings, records)

    def _lines(self, records: list[Record], stopped: str | None) -> list[str]:
        first, best, tried = records[0].value, last_keep(records).value, records[1:]
        lines = [f"Kept {sum(record.kept for record in tried)} of {len(tried)} experiments."]
        if first is not None and best is not None:
            change = f" ({(best - first) / abs(first):+.1%})" if first and best != first else ""
            name = one_line(self._settings.metric_name)
            lines.append(f"{name}: baseline {number(first)}, best {number(best)}{change}.")
        if verdicts := Counter(record.verdict for record in tried if not record.kept):
            counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            lines.append(f"Discarded: {counts}.")
        lines += [f"Stopped: {stopped}."] if stopped else []
        return [*lines, f"Branch: {self._branch} in {self._home}", f"Records: {self._output}"]

    def _markdown(self, records: list[Record], lines: list[str]) -> str:
        parts = ["\n".join(f"- {inline(line)}" for line in lines)]
        if self._has_chart:
            reports = self._context.run.plan.project.report("any").parent
            link = quote(Path(os.path.relpath(self._output / "progress.png", reports)).as_posix())
            parts.append(f"![Discards, keeps, the running best and the noise band]({link})")
        elif self._settings.metric:
            parts.append("For a chart, install the `plot` extra.")
        recent = len(records) - MAX_TABLE_ROWS
        shown = [record for record in records if record.kept or record.number >= recent]
        rows = [
            (r.number, r.decision, number(r.value), one_line(r.hypothesis, 160), _why(r))
            for r in shown
        ]
        parts.append(table(["#", "Decision", "Value", "Hypothesis", "Why"], rows))
        if len(shown) < len(records):
            parts.append(f"{len(records) - len(shown)} earlier discards are in the records.")
        if (best := self._output / "best.diff").exists():
            diff = clip(best.read_text(encoding="utf-8"), MAX_DIFF_CHARS)
            parts += ["### The best version against the baseline", fenced(diff, "diff")]
        return "\n\n".join(parts)


def _why(record: Record) -> str:
    red = f" (advisory gates red: {', '.join(record.advisories)})" if record.advisories else ""
    return ": ".join(filter(None, (record.verdict, one_line(record.reason, 160)))) + red
