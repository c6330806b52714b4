"""Run gates and metrics on one version of the files, and notice what they change meanwhile."""

import math
import os
import re
from dataclasses import asdict, replace
from pathlib import Path

from harness.context import Context
from harness.errors import InputError, ToolError
from harness.system.processes import Finished
from harness.system.workspace import Workspace, changed
from harness.util.text import clip

from .records import Discard, Record, save
from .repository import Repository, covers
from .settings import MeasureError, Measurement, Metric, Sample, Settings


class Bench:
    def __init__(
        self, context: Context, settings: Settings, folder: Path, version: str, artifacts: Path
    ) -> None:
        self._context, self._settings = context, settings
        self._folder, self._version, self._artifacts = folder, version, artifacts

    def gates(self, stage: str) -> list[str]:
        """Stops at the first required gate that is red. Returns the red ones that are not."""
        advisories = []
        for position, gate in enumerate(self._settings.gates, 1):
            done = run_command(self._context, gate.command, self._folder, gate.timeout)
            name = re.sub(r"[^\w-]", "_", f"{stage}-{position}-{gate.name}")[:60]
            log = f"$ {gate.command}\n{done.output}\n{done.ending}\n"
            save(self._context, self._artifacts / "gates" / f"{name}.log", log)
            if done.code != 0 and gate.required:
                reason = f"gate {gate.name}: {done.ending}: {clip(done.output.strip(), 1200)}"
                raise Discard("gate_failed", reason, gate.name)
            advisories += [gate.name] if done.code != 0 else []
        return advisories

    def measure(self, metric: Metric, label: str = "") -> Measurement:
        artifacts = self._artifacts / label
        artifacts.mkdir(parents=True, exist_ok=True)
        try:
            found = metric(Sample(self._folder, artifacts, f"{artifacts}@{self._version}"))
        except MeasureError as error:
            raise Discard(error.verdict, str(error), "metric") from None
        if not math.isfinite(found.value):
            raise Discard("not_a_number", f"the metric is {found.value}", "metric")
        found = replace(found, value=float(found.value), artifacts=str(artifacts))
        save(self._context, artifacts / "measurement.json", asdict(found))
        return found

    def fresh(self, metric: Metric, outputs: list[str]) -> Measurement:
        """`run; cat result` prints an old result when `run` fails, and exits with 0."""
        files = [self._folder / name for name in outputs if (self._folder / name).is_file()]
        for file in files:
            os.utime(file, (0, 0), follow_symlinks=False)
        found = self.measure(metric)
        if stale := [file.name for file in files if file.exists() and not file.lstat().st_mtime]:
            raise Discard("stale", f"unlike the baseline, it did not write {stale[0]}", "metric")
        return found


def run_command(
    context: Context, command: str, folder: Path, timeout: float, stderr_apart: bool = False
) -> Finished:
    place = context.run.workspace_at(folder)
    return context.run.processes.shell(
        command, place, context.deadline, timeout, by_model=False, stderr_apart=stderr_apart
    )


def baseline(
    context: Context, settings: Settings, repository: Repository, commit: str, output: Path
) -> Record:
    """It also learns which files the commands leave behind when nobody is cheating."""
    record = Record(0, commit, verdict="baseline", hypothesis="baseline")
    tree = repository.tree_of(commit)  # unlike the commit, it is the same after a resume
    bench = Bench(context, settings, repository.check_out(tree), tree, record.folder(output))
    count = range(1, settings.rule.baseline_samples + 1)
    try:
        record.advisories = bench.gates("before")
        if metric := settings.metric:
            context.progress(f"baseline: measuring {settings.metric_name}, {len(count)} x")
            before = Workspace(repository.worktree).snapshot()
            record.samples = [bench.measure(metric, f"sample-{n}" * (n > 1)) for n in count]
            written = changed(before, Workspace(repository.worktree).snapshot())
            record.outputs = sorted(set(written) & set(repository.files(tree)))
            record.groups = [[sample.value for sample in record.samples]]
            bench.gates("after")
        if holdout := settings.holdout:
            record.holdout = [bench.measure(holdout, f"holdout-{n}").value for n in count]
    except Discard as failure:
        where = "the baseline fails in a fresh checkout, which has no git-ignored files"
        raise InputError(f"{where}: {failure}") from None
    record.by_products = sorted({_pattern(name) for name in repository.strays(commit)})
    return record


def check_untouched(repository: Repository, version: str, by_products: list[str]) -> None:
    """The candidate's code runs while it is tested and measured, and could rewrite either."""
    try:
        strays = repository.strays(version)
    except ToolError as error:
        raise Discard("out_of_scope", f"running it broke the checkout: {error}", "scope") from None
    if names := [name for name in strays if _pattern(name) not in by_products]:
        reason = f"running it changed {', '.join(names[:10])}, which the baseline does not"
        raise Discard("out_of_scope", reason, "scope")


def check_scope(settings: Settings, modes: dict[str, str], diff: str) -> None:
    """A shell or an agent CLI goes round the gate, but not round the diff."""
    for name, mode in modes.items():
        if covers(settings.protected + settings.hidden, name):
            raise Discard("out_of_scope", f"{name} is protected", "scope")
        if not covers(settings.editable, name):
            raise Discard("out_of_scope", f"{name} is not among the editable files", "scope")
        if mode in ("120000", "160000"):
            raise Discard("out_of_scope", f"{name} is a link or a repository", "scope")
    lines = re.findall(r"^\+(?!\+\+ \"?b/)(.*)", diff, re.MULTILINE)
    added = " ".join(" ".join(lines).casefold().split())
    for phrase in settings.banned_phrases:
        if " ".join(phrase.casefold().split()) in added:
            raise Discard("framing", f"it adds the banned phrase '{phrase}'", "framing")


def _pattern(name: str) -> str:
    """Logs and checkpoints are often numbered or dated."""
    return re.sub(r"\d+", "*", name)
