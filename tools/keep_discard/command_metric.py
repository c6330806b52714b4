"""A metric that is a shell command. Only a number that this very run produced counts."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from harness.context import Context
from harness.errors import ToolError
from harness.system.processes import Finished
from harness.util.text import CUT_MARK, clip, one_line

from .records import save_artifact
from .settings import MeasureError, Measurement, Sample

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"


@dataclass(frozen=True)
class MetricCommand:
    name: str
    command: str
    timeout: float
    is_training: bool = False  # In the training dialect, the value must come with its name.
    results_file: str = ""
    log_file: str = ""

    def measure(self, context: Context, sample: Sample) -> Measurement:
        results_file = _clear(context, sample, self.results_file)
        log_file = _clear(context, sample, self.log_file)
        finished = self._run(context, sample, log_file)

        output = _after_last_cut(finished.output)
        if self.is_training:
            output = f"{_read(log_file)}\n{output}\n{_after_last_cut(finished.errors)}"
        lines = output.strip().splitlines()
        value = _value_in_json(_read(results_file), self.name) or _labelled_value(output, self.name)
        if not self.is_training and lines and _is_number(lines[-1]):
            value = lines[-1]

        if not value and not lines:
            printed = clip(_both_streams(finished), 600)
            raise MeasureError(f"the metric command printed nothing. {printed}", "empty")
        if not value or not _is_number(value):
            found = one_line(value or lines[-1], 120)
            raise MeasureError(f"no value for {self.name} in '{found}'", "not_a_number")

        # One of the headers of results.tsv has a column for memory.
        details = {}
        megabytes = re.findall(r"^peak_vram_mb:\s*(\d+\.?\d*)", output, re.MULTILINE)
        if megabytes:
            details["peak_vram_mb"] = float(megabytes[-1])
        return Measurement(float(value), details)

    def _run(self, context: Context, sample: Sample, log_file: Path | None) -> Finished:
        """Run the command and save what it printed. Raises MeasureError unless it exits with 0."""
        workspace = context.workspace_at(sample.folder)
        finished = context.shell_in(workspace, self.command, self.timeout, stderr_apart=True)
        printed = _both_streams(finished)
        log_name = log_file.name if log_file else "run.log"
        log = f"$ {self.command}\n{printed}\n{finished.ending}\n"
        save_artifact(context, sample.artifacts / log_name, log)
        if finished.code is None:
            raise MeasureError(f"the metric command timed out after {self.timeout:g} s", "timeout")
        if finished.code != 0:
            raise MeasureError(f"the metric command: {finished.ending}: {clip(printed, 1200)}")
        return finished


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
    return file.read_text("utf-8-sig", errors="replace")


def _both_streams(finished: Finished) -> str:
    return f"{finished.output}\n{finished.errors}".strip()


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
    """Find the last line like `name: value` or `name = value`.

    That line decides even if it holds no number, because any earlier one is out of date.
    """
    pattern = rf"(?:^|\r)[ \t]*{re.escape(name)}[ \t]*[:=][ \t]*(\S*)"
    values = re.findall(pattern, text, re.MULTILINE)
    return values[-1] if values else None
