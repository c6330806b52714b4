"""Measure the files as they are, before any experiment."""

from dataclasses import asdict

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


def measure_baseline(worker: Worker, commit: str) -> Record:
    """Run the gates, the metric, the holdout and the probe. Raises InputError if one fails.

    This also learns which files the commands write when nobody is cheating.
    """
    study, settings = worker.study, worker.study.settings
    record = Record(0, commit, verdict="baseline", hypothesis="baseline")
    worker.sign(record)
    # Name the samples after the tree. Unlike the commit, it is the same after a resume.
    tree = study.repository.tree_of(commit)
    checkout = worker.check_out(tree, record.folder(study.output))
    try:
        record.advisories = checkout.run_gates("before")
        if settings.metric:
            count = settings.rule.baseline_samples
            study.context.progress(f"baseline: measuring {settings.metric_name}, {count} x")
            record.samples = _all_but_the_last(checkout, settings.metric, "metric")
        if settings.holdout:
            earlier = _all_but_the_last(checkout, settings.holdout, "holdout")
            record.holdout = [sample.value for sample in earlier]
        # The first runs may fill a cache in the linked data. What is written even now is written
        # by every run.
        worker.linked_changes(expected=[])
        _last_round(checkout, record, study.repository.files(tree))
    except Discard as failure:
        problem = "the baseline fails in a fresh checkout, which has no git-ignored files"
        raise InputError(f"{problem}: {failure.for_user}") from None

    rewritten = worker.linked_changes(expected=[])
    if rewritten and settings.rule.confirms:
        record.linked_outputs = sorted({guards.by_product_pattern(name) for name in rewritten})
        problem = "each run rewrites linked data, which no discard takes back"
        study.context.warn(f"{problem}: {rewritten[0]}")
    strays = worker.folders.strays(commit)
    record.by_products = sorted({guards.by_product_pattern(name) for name in strays})

    if settings.probe:
        Probe(worker, record, checkout.artifacts / "probe").run()
    return record


def _all_but_the_last(checkout: Checkout, metric: Metric, role: str) -> list[Measurement]:
    """Each of these samples is journaled, so that a resumed run need not take it again."""
    study, settings = checkout.study, checkout.study.settings
    definition = study.context.redact(settings.config.get(role))

    def measure(label: str) -> Measurement:
        key = f"{checkout.key(label)} {definition} {settings.rule.vary_seed}"
        if settings.parallel.is_remote:
            key += f" {checkout.executor.place}"  # Another machine's values must not be mixed in.
        note = study.recall(
            SAMPLE_NOTE, lambda: {"sample": asdict(checkout.measure(metric, label))}, key=key
        )
        return Measurement(**note["sample"])

    return [measure(_label(role, number)) for number in range(1, settings.rule.baseline_samples)]


def _last_round(checkout: Checkout, record: Record, committed: list[str]) -> None:
    """Take the last samples. They are never recalled, because they show what a run writes."""
    settings = checkout.study.settings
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
