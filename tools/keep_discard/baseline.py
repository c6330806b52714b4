"""Measure the files as they are, before any experiment."""

from pathlib import Path

from harness.context import Context
from harness.errors import InputError
from harness.system.workspace import Workspace, changed

from . import noise
from .bench import Bench
from .guards import by_product_pattern
from .records import Discard, Record
from .repository import Repository
from .settings import Measurement, Metric, Settings


def measure_baseline(
    context: Context, settings: Settings, repository: Repository, commit: str, output: Path
) -> Record:
    """Run the gates, the metric and the holdout. Raises InputError if one of them fails.

    This also learns which files the commands write when nobody is cheating.
    """
    record = Record(0, commit, verdict="baseline", hypothesis="baseline")
    # Name the samples after the tree. Unlike the commit, it is the same after a resume.
    tree = repository.tree_of(commit)
    bench = Bench(context, settings, repository.check_out(tree), tree, record.folder(output))
    count = settings.rule.baseline_samples
    try:
        record.advisories = bench.run_gates("before")
        if settings.metric:
            context.progress(f"baseline: measuring {settings.metric_name}, {count} x")
            before = Workspace(repository.worktree).snapshot()
            record.samples = _take_samples(bench, settings.metric, count)
            written = changed(before, Workspace(repository.worktree).snapshot())
            record.outputs = sorted(set(written) & set(repository.files(tree)))
            record.groups = [[sample.value for sample in record.samples]]
            record.value = noise.level(record.groups)
            bench.run_gates("after")
        if settings.holdout:
            for number in range(1, count + 1):
                measurement = bench.measure(settings.holdout, f"holdout-{number}")
                record.holdout.append(measurement.value)
    except Discard as failure:
        problem = "the baseline fails in a fresh checkout, which has no git-ignored files"
        raise InputError(f"{problem}: {failure}") from None
    record.by_products = sorted({by_product_pattern(name) for name in repository.strays(commit)})
    return record


def _take_samples(bench: Bench, metric: Metric, count: int) -> list[Measurement]:
    """The first sample is saved in the baseline's folder, and each repeat in a subfolder."""
    samples = []
    for number in range(1, count + 1):
        label = "" if number == 1 else f"sample-{number}"
        samples.append(bench.measure(metric, label))
    return samples
