"""Run gates and metrics on one version of the files, and keep their logs.

Each measurement starts clean: with the version's files, the linked data and what the build made.
"""

import math
import os
import re
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.errors import ToolError
from harness.text import clip

from . import guards
from .compute.jobs import Executor, Job, Result, failure_reason, output_end, runs_code
from .folders import Snapshot
from .hidden import HiddenFiles
from .records import Discard, save_artifact
from .settings import Gate, MeasureError, Measurement, Metric, Sample, covers
from .study import Study

MAX_FEEDBACK_FILES = 5
MAX_FEEDBACK_CHARS = 4_000  # of each file
# Without a timeout of its own, a command gets this many times the baseline's time, and this more.
PATIENCE = 10
PATIENCE_SECONDS = 20
WITHHELD = "its output is withheld, because it may have read hidden files"


@dataclass
class Checkout:
    """A folder that holds one version. All text that comes from here is fit for a model."""

    study: Study
    folder: Path
    version: str  # a git tree or commit
    artifacts: Path  # where logs and measurements go
    executor: Executor
    commands: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in a baseline's record
    _snapshot: Snapshot | None = None
    _is_used: bool = False  # since it was last clean

    def clean(self) -> None:
        """Take away all that any command but the build has left."""
        if self._snapshot is None:
            self._snapshot = Snapshot(self.folder)
        elif self._is_used:
            self._snapshot.restore()
        self._is_used = False

    def run(self, job: Job) -> Result:
        """Run a command. It must take about as long, and get as far, as it did at the baseline."""
        key = f"{job.role}: {job.command}"
        usual = self.study.baseline.commands.get(key) if self.study.records else None
        if usual and job.timeout is None:
            patience = math.ceil(PATIENCE * usual["seconds"] + PATIENCE_SECONDS)
            job = replace(job, timeout=min(job.limit, patience))
        if job.role == "metric" and self.study.settings.rule.shift_seeds:
            job = replace(job, env=job.env | {"HARNESS_SEED_SHIFT": job.env["SEED"]})
        job.log.parent.mkdir(parents=True, exist_ok=True)
        job.log.write_text(self.study.context.redact(f"$ {job.command}\n"), "utf-8")
        if job.role in ("build", "lint") or not runs_code(job.command):
            result, signs = self.executor.run(job), []
        else:
            result = self.executor.run_with_hook(job)
            signs = guards.signs_of_work(job, result)

        if result.code is None:
            result = replace(result, failure=f"timed out after {job.limit:g} s")
        elif result.code == 0 and usual and (lack := guards.work_undone(usual["signs"], result)):
            result = replace(result, code=1, failure=f"exit code 0, but unlike the baseline {lack}")
        job.append_to_log(f"\n{result.ending}\n")
        seen = self.commands.setdefault(key, {"seconds": 0, "signs": signs})
        seen["seconds"] = max(seen["seconds"], round(result.seconds, 3))
        seen["signs"] = [sign for sign in seen["signs"] if sign in signs]
        return result

    def run_gates(
        self, stage: str, wanted: Callable[[Gate], bool] = lambda gate: True
    ) -> list[str]:
        """Return the advisory gates that failed. A required gate that fails raises Discard."""
        advisories = []
        for position, gate in enumerate(filter(wanted, self.study.settings.gates), 1):
            finished = self.run_gate(gate, f"{stage}-{position}")
            if finished.code == 0:
                continue
            if gate.required:
                reason = f"gate {gate.name}: {failure_reason(finished)}"
                failure = Discard("gate_failed", reason, gate.name, output_end(finished))
                raise self._fit_for_a_model(failure, f"gate {gate.name}: {finished.ending}")
            advisories.append(gate.name)
        return advisories

    def run_gates_again(self) -> list[str]:
        """See whether they still pass with what the metric has left."""
        return self.run_gates("after", lambda gate: gate.name != "build")

    def run_gate(self, gate: Gate, label: str) -> Result:
        log_name = re.sub(r"[^\w-]", "_", f"{label}-{gate.name}")[:60]
        log = self.artifacts / "gates" / f"{log_name}.log"
        seed = None if self.study.settings.rule.shift_seeds else self._seed("gate")
        env = {} if seed is None else {"SEED": str(seed)}
        is_build = gate.name == "build"
        role = "metric gate" if gate.name == "metric" else gate.name
        if is_build or self._snapshot is None:
            self.clean()
        self._hidden.watch()
        self._is_used = True
        result = self.run(Job(gate.command, self.folder, gate.timeout, log, role, env))
        if is_build and result.code == 0:
            self._snapshot = None  # The next command takes a new one.
        return result

    def measure(self, metric: Metric, label: str = "", pair: str = "") -> Measurement:
        """Take one sample, and save it in the subfolder `label`. Raises Discard if it fails.

        Two checkouts with the same `artifacts` give the same seed to samples of the same `pair`.
        """
        artifacts = self.artifacts / label
        artifacts.mkdir(parents=True, exist_ok=True)
        seed = self._seed(pair or label)
        sample = Sample(self.folder, artifacts, self.key(label), seed, self.run)
        self.clean()
        self._hidden.watch()
        self._is_used = True
        is_holdout = metric is self.study.settings.holdout
        began = time.monotonic()
        try:
            measurement = metric(sample)
            if not math.isfinite(measurement.value):
                raise MeasureError(f"the metric is {measurement.value}", "not_a_number")
            if self.study.records and not is_holdout:
                guards.check_form(measurement, self.study.baseline.samples)
        except MeasureError as error:
            failure = Discard(error.verdict, str(error), "metric", error.output)
            raise self._fit_for_a_model(failure, "the metric gave no value") from None
        measurement = replace(
            measurement,
            value=float(measurement.value),
            seconds=measurement.seconds or round(time.monotonic() - began, 3),
            note="" if is_holdout else self._feedback(measurement.note),
            artifacts=str(artifacts),
        )
        save_artifact(self.study.context, artifacts / "measurement.json", asdict(measurement))
        return measurement

    def measure_fresh(self, metric: Metric, outputs: list[str]) -> Measurement:
        """Take one sample, and make sure that it rewrote the files in `outputs`.

        A command such as `run; cat result` prints an old result when `run` fails, and exits
        with 0. So each file's time is set to zero first, and must have changed afterwards.
        """
        self.clean()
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
                raise Discard("stale", reason, "metric", measurement.note)
        return measurement

    def key(self, label: str) -> str:
        return f"{self.artifacts / label}@{self.version}"

    def _seed(self, name: str) -> int | None:
        """Derive a seed from the sample's place in the run, so that `resume` gets the same one."""
        rule = self.study.settings.rule
        if not rule.vary_seed:
            return None
        if not rule.confirms:
            return 0  # Single runs can be compared only if they share their seed.
        return zlib.crc32(os.fsencode(self.artifacts / name)) >> 1  # It fits a signed 32-bit int.

    @cached_property
    def _hidden(self) -> HiddenFiles:
        return HiddenFiles(self.study.settings, self.folder)

    def _fit_for_a_model(self, failure: Discard, bare_reason: str) -> Discard:
        """Add the feedback files, and take out what is hidden. The user can still get it all."""
        if self._hidden.may_have_been_read():
            cleaned = Discard(failure.verdict, f"{bare_reason}; {WITHHELD}", failure.gate)
        else:
            output = self._feedback(failure.output)
            reason = self._hidden.strike_out(str(failure))
            cleaned = Discard(failure.verdict, reason, failure.gate, output)
        cleaned.for_user = failure.for_user
        return cleaned

    def _feedback(self, output: str) -> str:
        """Return what the proposer may see of the last command: its output and feedback files."""
        if self._hidden.may_have_been_read():
            self.study.context.warn(f"the proposer sees little of a command: {WITHHELD}")
            return ""
        parts = [output]
        for name, text in self._feedback_files().items():
            parts.append(f"{name}:\n{clip(text, MAX_FEEDBACK_CHARS)}")
        return self._hidden.strike_out("\n\n".join(parts).strip())

    def _feedback_files(self) -> dict[str, str]:
        settings = self.study.settings
        if not settings.feedback_files:
            return {}
        workspace = self.study.context.workspace_at(self.folder)
        texts: dict[str, str] = {}
        for file in workspace.walk():
            name = workspace.name(file)
            if len(texts) == MAX_FEEDBACK_FILES or not covers(settings.feedback_files, name):
                continue
            try:
                real = workspace.resolve(file)  # The candidate may have left a link here.
                if real.is_file() and not covers(settings.hidden, workspace.name(real)):
                    text = real.read_text("utf-8", errors="replace")
                    texts[name] = self._hidden.strike_out(self.study.context.redact(text))
            except (ToolError, OSError):
                continue
        return texts


class Pairs:
    """The nth sample of the candidate and the nth of the incumbent share a seed."""

    def __init__(
        self,
        metric: Metric,
        candidate: Checkout,
        incumbent: Callable[[], Checkout],
        prefix: str = "",
    ) -> None:
        """`incumbent` is called only when that side is needed, since setting it up takes time."""
        self._metric = metric
        self._candidate_checkout = candidate
        self._incumbent_checkout = incumbent
        self._prefix = prefix
        self.candidate: list[Measurement] = []
        self.incumbent: list[Measurement] = []

    def draw_candidate(self) -> float:
        return self._draw(self._candidate_checkout, "candidate", self.candidate)

    def draw_incumbent(self) -> float:
        return self._draw(self._incumbent_checkout(), "incumbent", self.incumbent)

    def _draw(self, checkout: Checkout, side: str, samples: list[Measurement]) -> float:
        number = len(samples) + 1
        label = f"{self._prefix}{side}-{number}"
        samples.append(checkout.measure(self._metric, label, pair=f"{self._prefix}pair-{number}"))
        return samples[-1].value
