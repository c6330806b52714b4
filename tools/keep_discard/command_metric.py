"""A metric that is a shell command. Only a number that this very run produced counts."""

import json
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.errors import ToolError
from harness.runs.context import MAX_READ_BYTES, Context
from harness.sandbox.processes import Finished
from harness.text import CUT_MARK, one_line

from .compute.jobs import Job, failure_reason, output_end
from .settings import MeasureError, Measurement, Sample

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b)"
# A number with its unit, if it has one. No part of 1,234 or of 1m30s counts as one.
VALUE = rf"(?P<number>{NUMBER})(?![,.:]?\d)[ \t]*(?P<unit>[^\s\d=:,;.(]*+)(?!\d)"
MEMORY = "peak_vram_mb"  # One of the headers of results.tsv has a column for this value.


class Reading(NamedTuple):
    number: str  # as it was printed, so it may be none
    form: str  # its label and its unit, as in `time: # ms`


@dataclass(frozen=True)
class MetricCommand:
    name: str  # A metric that has none goes by its command.
    command: str
    timeout: float | None
    is_training: bool = False  # In the training dialect, the value must come with its name.
    results_file: str = ""
    log_file: str = ""
    other_values: tuple[str, ...] = ()  # the names of further values to read, for thresholds

    def measure(self, context: Context, sample: Sample) -> Measurement:
        results_file = _clear(context, sample, self.results_file)
        log_file = _clear(context, sample, self.log_file)
        log = sample.artifacts / (log_file.name if log_file else "run.log")
        results = tuple(name for name in (self.results_file, self.log_file) if name)
        env = {} if sample.seed is None else {"SEED": str(sample.seed)}
        job = Job(self.command, sample.folder, self.timeout, log, "metric", env, results)
        assert sample.run
        finished = sample.run(job)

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
            raise MeasureError(f"the metric command {finished.ending}", "timeout", output)
        if finished.code != 0:
            raise MeasureError(f"the metric command: {failure_reason(shown)}", "crash", output)

        # The first of these that names a value decides. If stdout was cut, its value may be lost,
        # and one on stderr must not take its place.
        stdout = _after_last_cut(finished.output)
        texts = [stdout, own_log]
        if stdout == finished.output:
            texts.append(_after_last_cut(finished.errors))
        last_line = stdout.strip().rpartition("\n")[2]
        if not self.is_training and _is_number(last_line):
            readings = [Reading(line, "#") for line in stdout.splitlines() if _is_number(line)]
        elif self.name == self.command:
            readings = _unnamed(stdout) or _unnamed(texts[-1])
        else:
            readings = _find(self.name, results, texts)

        if not readings and not last_line and not (self.is_training and output):
            raise MeasureError("the metric command printed nothing to stdout", "empty", output)
        value, form = readings[-1] if readings else ("", "")
        if not _is_number(value):
            found = one_line(value or last_line or output.rpartition("\n")[2], 120)
            reason = f"no value for {self.name} in '{found}'"
            if self.name == self.command:
                reason += "; print one number on the last line, or name it with --metric-name"
            raise MeasureError(reason, "not_a_number", output)

        count = len([reading for reading in readings if reading.form == form])
        times = "once" if count == 1 else f"{count} times"
        # More epochs print more lines, and those of a long log cannot all be counted.
        if count > 1 and (self.is_training or stdout != finished.output):
            times = "several times"
        details = self._details(float(value), results, texts) | {"form": form, "count": times}
        return Measurement(float(value), details, output)

    def _details(self, value: float, results: str, texts: list[str]) -> dict[str, Any]:
        values = {}
        for name in (*self.other_values, MEMORY):
            found = _find(name, results, texts)
            if found and _is_number(found[-1].number) and math.isfinite(float(found[-1].number)):
                values[name] = float(found[-1].number)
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


def _find(name: str, results: str, texts: list[str]) -> list[Reading]:
    """Return the readings of the first source that has any. The last of them is the value."""
    try:
        return [Reading(str(json.loads(results)[name]), f'"{name}": #')]
    except (ValueError, KeyError, TypeError, RecursionError):
        return next(filter(None, (_labelled(text, name) for text in texts)), [])


def _after_last_cut(output: str) -> str:
    """Keep only the end of truncated output, since the dropped part may hold a newer value."""
    return output.rpartition(CUT_MARK)[2]


def _is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text.strip(), re.IGNORECASE) is not None


def _labelled(text: str, name: str) -> list[Reading]:
    """Read each line like `name: value`, `name = value` or `METRIC name=value`.

    One that holds no number counts too, because any earlier one is out of date.
    """
    metric_line = r"METRIC[ \t]+(?:\S+=\S+[ \t]+)*"
    pattern = rf"(?:^|\r)[ \t]*(?:{metric_line})?{re.escape(name)}[ \t]*[:=][ \t]*([^\r\n]*)"
    readings = []
    for rest in re.findall(pattern, text, re.MULTILINE):
        found = re.match(VALUE, rest, re.IGNORECASE)
        readings.append(_reading(f"{name}:", found) if found else Reading(rest, ""))
    return readings


def _unnamed(text: str) -> list[Reading]:
    """Read each line that has numbers. Of several, only a lone one after `:` or `=` is a value."""
    readings = []
    for line in text.splitlines():
        found = list(re.finditer(rf"(?<![\w.]){VALUE}", line, re.IGNORECASE))
        labelled = [each for each in found if line[: each.start()].rstrip().endswith((":", "="))]
        if len(labelled or found) == 1:
            [value] = labelled or found
            readings.append(_reading(re.sub(r"[\d.]*\d", "N", line[: value.start()]), value))
        elif found:
            readings.append(Reading(line, ""))
    return readings


def _reading(label: str, value: re.Match[str]) -> Reading:
    unit = re.sub(r"(?<=\w{3})s$", "", value["unit"])  # 1 error and 2 errors have one unit.
    return Reading(value["number"], " ".join(f"{label} # {unit}".split()))
