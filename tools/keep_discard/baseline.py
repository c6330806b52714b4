"""Measure the files as they are, before any experiment."""

from dataclasses import asdict
from pathlib import Path

from harness.errors import InputError
from harness.files.tree import scan, written
from harness.workspace import is_walked

from . import guards, noise
from .checkout import Checkout
from .probe import Probe
from .records import Discard, Record
from .settings import Measurement, Metric
from .worker import Worker

SAMPLE_NOTE = "baseline_sample"


def measure_baseline(worker: Worker, commit: str, output: Path) -> Record:
    """Run the gates, the metric, the holdout and the probe. Raises InputError if one fails.

    This also learns which files the commands write when nobody is cheating.
    """
    context, settings, repository = worker.context, worker.settings, worker.repository
    record = Record(0, commit, verdict="baseline", hypothesis="baseline")
    worker.sign(record)
    # Name the samples after the tree. Unlike the commit, it is the same after a resume.
    tree = repository.tree_of(commit)
    checkout = worker.checkout(repository.check_out(tree), tree, record.folder(output))
    linked_data = worker.linked_data
    try:
        record.advisories = checkout.run_gates("before")
        if settings.metric:
            count = settings.rule.baseline_samples
            context.progress(f"baseline: measuring {settings.metric_name}, {count} x")
            record.samples = _all_but_the_last(checkout, settings.metric, "metric")
        if settings.holdout:
            earlier = _all_but_the_last(checkout, settings.holdout, "holdout")
            record.holdout = [sample.value for sample in earlier]
        # The first runs may fill a cache in the linked data. What is written even now is written
        # by every run.
        linked_data.changes(expected=[])
        _last_round(checkout, record, repository.files(tree))
    except Discard as failure:
        problem = "the baseline fails in a fresh checkout, which has no git-ignored files"
        raise InputError(f"{problem}: {failure.for_user}") from None

    rewritten = linked_data.changes(expected=[])
    if rewritten and settings.rule.confirms:
        record.linked_outputs = sorted({guards.by_product_pattern(name) for name in rewritten})
        context.warn(f"each run rewrites linked data, which no discard takes back: {rewritten[0]}")
    strays = repository.strays(commit)
    record.by_products = sorted({guards.by_product_pattern(name) for name in strays})

    if settings.probe:
        Probe(worker, record, checkout.artifacts / "probe").run()
    return record


def _all_but_the_last(checkout: Checkout, metric: Metric, role: str) -> list[Measurement]:
    """Each of these samples is journaled, so that a resumed run need not take it again."""
    context = checkout.context
    definition = context.redact(checkout.settings.config.get(role))
    samples = []
    for number in range(1, checkout.settings.rule.baseline_samples):
        label = _label(role, number)
        key = f"{checkout.key(label)} {definition} {checkout.settings.rule.vary_seed}"
        if checkout.settings.parallel.is_remote:
            key += f" {checkout.executor.place}"  # Another worker's values must not be mixed in.
        notes = [note for note in context.logged(SAMPLE_NOTE) if note["key"] == key]
        if notes:
            samples.append(Measurement(**notes[0]["sample"]))
        else:
            samples.append(checkout.measure(metric, label))
            context.log(SAMPLE_NOTE, key=key, sample=asdict(samples[-1]))
    return samples


def _last_round(checkout: Checkout, record: Record, committed: list[str]) -> None:
    """Take the last samples. They are never recalled, because they show what a run writes."""
    settings = checkout.settings
    count = settings.rule.baseline_samples
    if settings.metric:
        before = scan(checkout.folder, is_walked)
        record.samples.append(checkout.measure(settings.metric, _label("metric", count)))
        outputs = written(before, scan(checkout.folder, is_walked))
        record.outputs = sorted(set(outputs) & set(committed))
        record.groups = [[sample.value for sample in record.samples]]
        record.value = noise.level(record.groups)
        record.advisories += guards.check_thresholds(settings, record.samples)
        checkout.run_gates("after")
    if settings.holdout:
        record.holdout.append(checkout.measure(settings.holdout, _label("holdout", count)).value)


def _label(role: str, number: int) -> str:
    """The first sample is saved in the baseline's folder, and each other in a subfolder."""
    if role == "holdout":
        return f"holdout-{number}"
    return "" if number == 1 else f"sample-{number}"
