"""Run gates and metrics on one version of the files, and keep their logs."""

import math
import os
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from harness.context import Context
from harness.util.text import clip

from .records import Discard, save_artifact
from .settings import MeasureError, Measurement, Metric, Sample, Settings


@dataclass(frozen=True)
class Bench:
    context: Context
    settings: Settings
    folder: Path  # a checkout of the version
    version: str  # a git tree or commit
    artifacts: Path  # where logs and measurements go

    def run_gates(self, stage: str) -> list[str]:
        """Return the advisory gates that failed. A required gate that fails raises Discard."""
        advisories = []
        for position, gate in enumerate(self.settings.gates, 1):
            workspace = self.context.workspace_at(self.folder)
            finished = self.context.shell_in(workspace, gate.command, gate.timeout)
            log_name = re.sub(r"[^\w-]", "_", f"{stage}-{position}-{gate.name}")[:60]
            log = f"$ {gate.command}\n{finished.output}\n{finished.ending}\n"
            save_artifact(self.context, self.artifacts / "gates" / f"{log_name}.log", log)
            if finished.code == 0:
                continue
            if gate.required:
                output = clip(finished.output.strip(), 1200)
                reason = f"gate {gate.name}: {finished.ending}: {output}"
                raise Discard("gate_failed", reason, gate.name)
            advisories.append(gate.name)
        return advisories

    def measure(self, metric: Metric, label: str = "") -> Measurement:
        """Take one sample, and save it in the subfolder `label`. Raises Discard if it fails."""
        artifacts = self.artifacts / label
        artifacts.mkdir(parents=True, exist_ok=True)
        try:
            measurement = metric(Sample(self.folder, artifacts, f"{artifacts}@{self.version}"))
        except MeasureError as error:
            raise Discard(error.verdict, str(error), "metric") from None
        if not math.isfinite(measurement.value):
            raise Discard("not_a_number", f"the metric is {measurement.value}", "metric")
        measurement = replace(measurement, value=float(measurement.value), artifacts=str(artifacts))
        save_artifact(self.context, artifacts / "measurement.json", asdict(measurement))
        return measurement

    def measure_fresh(self, metric: Metric, outputs: list[str]) -> Measurement:
        """Take one sample, and make sure that it rewrote the files in `outputs`.

        A command such as `run; cat result` prints an old result when `run` fails, and exits
        with 0. So each file's time is set to zero first, and must have changed afterwards.
        """
        files = []
        for name in outputs:
            file = self.folder / name
            if file.is_file():
                os.utime(file, (0, 0), follow_symlinks=False)
                files.append(file)
        measurement = self.measure(metric)
        for file in files:
            if file.exists() and file.lstat().st_mtime == 0:
                reason = f"unlike the baseline, it did not write {file.name}"
                raise Discard("stale", reason, "metric")
        return measurement
