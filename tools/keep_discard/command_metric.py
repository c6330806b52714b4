"""A metric that is a shell command. Only a number that this very run produced counts."""

import json
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.errors import ToolError
from harness.runs.context import MAX_READ_BYTES, Context
from harness.sandbox.processes import Finished
from harness.text import CUT_MARK, one_line

from .compute.jobs import Job, failure_reason, output_end
from .settings import MeasureError, Measurement, Sample

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
MEMORY = "peak_vram_mb"  # One of the headers of results.tsv has a column for this value.


@dataclass(frozen=True)
class MetricCommand:
    name: str
    command: str
    timeout: float
    is_training: bool = False  # In the training dialect, the value must come with its name.
    results_file: str = ""
    log_file: str = ""
    other_values: tuple[str, ...] = ()  # the names of further values to read, for thresholds

    def measure(self, context: Context, sample: Sample) -> Measurement:
        results_file = _clear(context, sample, self.results_file)
        log_file = _clear(context, sample, self.log_file)
        log = sample.artifacts / (log_file.name if log_file else "run.log")
        results = tuple(name for name in (self.results_file, self.log_file) if name)
        job = Job(self.command, sample.folder, self.timeout, log, sample.seed, True, results)
        assert sample.worker
        finished = job.run_on(sample.worker, context)

        own_log = context.redact(_read(log_file))
        if own_log:
            job.append_to_log(f"\n{self.log_file}:\n{own_log}\n")
        measurement = self.interpret(finished, _read(results_file), own_log)
        return replace(measurement, seconds=round(finished.seconds, 3))

    def interpret(self, finished: Finished, results: str, own_log: str) -> Measurement:
        """Find the value in what a run left. Raises MeasureError if it failed or has none."""
        shown = finished
        if own_log and not output_end(finished):  # The command sent all to its log.
            shown = replace(finished, output=own_log)
        output = output_end(shown)
        if finished.code is None:
            reason = f"the metric command timed out after {self.timeout:g} s"
            raise MeasureError(reason, "timeout", output)
        if finished.code != 0:
            reason = f"the metric command: {failure_reason(shown)}"
            raise MeasureError(reason, "crash", output)

        # The first of these that names a value decides. If stdout was cut, its value may be lost,
        # and one on stderr must not take its place.
        stdout = _after_last_cut(finished.output)
        texts = [stdout, own_log]
        if stdout == finished.output:
            texts.append(_after_last_cut(finished.errors))
        value = _find(self.name, results, texts)
        last_line = stdout.strip().rpartition("\n")[2]
        if not self.is_training and _is_number(last_line):
            value = last_line

        if not value and not last_line and not (self.is_training and output):
            raise MeasureError("the metric command printed nothing to stdout", "empty", output)
        if not value or not _is_number(value):
            found = one_line(value or last_line or output.splitlines()[-1], 120)
            raise MeasureError(f"no value for {self.name} in '{found}'", "not_a_number", output)

        return Measurement(float(value), self._details(float(value), results, texts), output)

    def _details(self, value: float, results: str, texts: list[str]) -> dict[str, Any]:
        values = {}
        for name in (*self.other_values, MEMORY):
            found = _find(name, results, texts)
            if found and _is_number(found) and math.isfinite(float(found)):
                values[name] = float(found)
        details: dict[str, Any] = {}
        if MEMORY in values:
            details[MEMORY] = values[MEMORY]
        if self.other_values:
            details["values"] = values | {self.name: value}
        return details


def _clear(context: Context, sample: Sample, name: str) -> Path | None:
    """Delete a file and return its path, so that an old result is never read as this run's."""
    if not name:
        return None
    try:
        file = context.workspace_at(sample.folder).resolve(sample.folder / name, write=True)
        file.unlink(missing_ok=True)
    except (ToolError, OSError) as error:
        raise MeasureError(f"{name} cannot be cleared before the run: {error}") from None
    return file


def _read(file: Path | None) -> str:
    if file is None or not file.is_file():
        return ""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        if file.stat().st_size > MAX_READ_BYTES:  # It is the last value that counts.
            text.seek(file.stat().st_size - MAX_READ_BYTES)
        return text.read()


def _find(name: str, results: str, texts: list[str]) -> str | None:
    value = _value_in_json(results, name)
    for text in texts:
        if value is None:
            value = _labelled_value(text, name)
    return value


def _after_last_cut(output: str) -> str:
    """Keep only the end of truncated output, since the dropped part may hold a newer value."""
    return output.rpartition(CUT_MARK)[2]


def _is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text.strip(), re.IGNORECASE) is not None


def _value_in_json(text: str, name: str) -> str | None:
    try:
        return str(json.loads(text)[name])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _labelled_value(text: str, name: str) -> str | None:
    """Find the last line like `name: value`, `name = value` or `METRIC name=value`.

    That line decides even if it holds no number, because any earlier one is out of date.
    """
    metric_line = r"METRIC[ \t]+(?:\S+=\S+[ \t]+)*"
    pattern = rf"(?:^|\r)[ \t]*(?:{metric_line})?{re.escape(name)}[ \t]*[:=][ \t]*(\S*)"
    values = re.findall(pattern, text, re.MULTILINE)
    return values[-1] if values else None
