"""A metric that is a shell command. Only a number that this very run produced counts."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.context import Context
from harness.errors import ToolError
from harness.util.text import CUT_MARK, clip, one_line

from .bench import run_command
from .records import save
from .settings import MeasureError, Measurement, Sample

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"


@dataclass(frozen=True)
class MetricCommand:
    name: str
    command: str
    timeout: float
    is_training: bool = False  # the older dialect: the value must come with its name
    results_file: str = ""
    log_file: str = ""

    def measure(self, context: Context, sample: Sample) -> Measurement:
        results, log = (_cleared(context, sample, n) for n in (self.results_file, self.log_file))
        done = run_command(context, self.command, sample.folder, self.timeout, stderr_apart=True)
        both = f"{done.output}\n{done.errors}".strip()
        saved_as = sample.artifacts / (log.name if log else "run.log")
        save(context, saved_as, f"$ {self.command}\n{both}\n{done.ending}\n")
        if done.code is None:
            raise MeasureError(f"the metric command timed out after {self.timeout:g} s", "timeout")
        if done.code:
            raise MeasureError(f"the metric command: {done.ending}: {clip(both, 1200)}")
        # A value from before a cut may have been followed by a later one that was dropped.
        output, errors = (part.rpartition(CUT_MARK)[2] for part in (done.output, done.errors))
        text = f"{_text(log)}\n{output}\n{errors}" if self.is_training else output
        value = _in_json(_text(results), self.name) or _labelled(text, self.name)
        lines = text.strip().splitlines()
        if not self.is_training and lines and re.fullmatch(NUMBER, lines[-1].strip(), re.I):
            value = lines[-1]
        if not value and not lines:
            raise MeasureError(f"the metric command printed nothing. {clip(both, 600)}", "empty")
        if not value or not re.fullmatch(NUMBER, value.strip(), re.I):
            found = one_line(value or lines[-1], 120)
            raise MeasureError(f"no value for {self.name} in '{found}'", "not_a_number")
        memory = re.findall(r"^peak_vram_mb:\s*(\d+\.?\d*)", text, re.M)  # for results.tsv
        return Measurement(float(value), {"peak_vram_mb": float(memory[-1])} if memory else {})


def _cleared(context: Context, sample: Sample, name: str) -> Path | None:
    """A file left by an earlier run must not be read as this one's result."""
    if not name:
        return None
    try:
        file = context.run.workspace_at(sample.folder).resolve(sample.folder / name, write=True)
        file.unlink(missing_ok=True)
    except (ToolError, OSError) as error:
        raise MeasureError(f"{name} cannot be cleared before the run: {error}") from None
    return file


def _text(file: Path | None) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file and file.is_file() else ""


def _in_json(text: str, name: str) -> str | None:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return str(json.loads(text)[name])
    return None


def _labelled(text: str, name: str) -> str | None:
    """The last such line decides, even if it holds no number: an earlier one is out of date."""
    found = re.findall(rf"(?:^|\r)[ \t]*{re.escape(name)}[ \t]*[:=][ \t]*(\S*)", text, re.M)
    return found[-1] if found else None
