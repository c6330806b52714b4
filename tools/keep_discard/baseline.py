"""Measure the files as they are, before any experiment."""

import re
from dataclasses import asdict

from harness.errors import InputError
from harness.files.tree import scan, written
from harness.runs import judges
from harness.workspace import is_walked

from . import guards, noise
from .checkout import Checkout
from .compute.jobs import runs_code
from .probe import Probe
from .records import Discard, Record
from .settings import MeasureError, Measurement, Metric
from .worker import Worker

SAMPLE_NOTE = "baseline_sample"
# How code in the common languages fixes a seed, and the Python libraries that hook.py cannot reach.
SEEDING = re.compile(
    r"\b(srand\w*|(set|manual)?[._]?seed(_from_u64|random)?|NewSource|mt19937\w*( \w+)?|Random"
    r"|RandomState|default_rng|PRNGKey)\(\s*[\w\"']|\b(random_state|RANDOM)=",
    re.IGNORECASE,
)
OTHER_GENERATORS = re.compile(
    r"\b(jax|tensorflow|keras|xgboost|lightgbm|catboost|torch\.Generator)\b"
)
FIXED_SEED_CURE = "set `vary_seed: false` (--no-vary-seed) to accept that a keep may be luck"
FRESH_CHECKOUT_CURE = (
    "Name ignored data in `link_paths` (--link), and make what the metric needs in the `build` gate"
    f" (--build). If it works with its own seeds alone, {FIXED_SEED_CURE}"
)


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
        _note_by_products(worker, record)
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
        _last_round(worker, checkout, record)
    except Discard as failure:
        problem = "the baseline fails in a fresh checkout, which has no git-ignored files"
        raise InputError(f"{problem}: {failure.for_user}\n{FRESH_CHECKOUT_CURE}") from None
    except MeasureError as error:
        raise InputError(f"the baseline's own runs differ: {error}") from None
    record.commands = checkout.commands
    _refuse_a_fixed_seed(checkout, record)

    rewritten = worker.linked_changes(expected=[])
    if rewritten and settings.rule.confirms:
        record.linked_outputs = sorted({guards.by_product_pattern(name) for name in rewritten})
        problem = "each run rewrites linked data, which workers share and no discard takes back"
        study.context.warn(f"{problem}: {rewritten[0]}")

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


def _last_round(worker: Worker, checkout: Checkout, record: Record) -> None:
    """Take the last samples. They are never recalled, because they show what a run writes."""
    settings = checkout.study.settings
    count = settings.rule.baseline_samples
    if settings.metric:
        checkout.clean()
        before = scan(checkout.folder, is_walked)
        record.samples.append(checkout.measure(settings.metric, _label("metric", count)))
        outputs = written(before, scan(checkout.folder, is_walked))
        record.outputs = sorted(set(outputs) & set(worker.study.repository.files(record.commit)))
        for sample in record.samples:
            guards.check_form(sample, record.samples)
        record.groups = [[sample.value for sample in record.samples]]
        record.value = noise.level(record.groups)
        record.advisories += guards.check_thresholds(settings, record.samples)
        checkout.run_gates_again()
        _note_by_products(worker, record)
    if settings.holdout:
        record.holdout.append(checkout.measure(settings.holdout, _label("holdout", count)).value)
        _note_by_products(worker, record)


def _note_by_products(worker: Worker, record: Record) -> None:
    patterns = map(guards.by_product_pattern, worker.folders.strays(record.commit))
    record.by_products = sorted({*record.by_products, *patterns})


def _refuse_a_fixed_seed(checkout: Checkout, record: Record) -> None:
    """A value that never changes is either steady, or one lucky draw that no pair can expose."""
    study, settings = checkout.study, checkout.study.settings
    command = settings.metric_command
    is_steady = len(record.samples) > 1 and not noise.is_noisy(record.groups[0])
    if not (settings.rule.vary_seed and is_steady and runs_code(command)):
        return
    signs = record.commands[f"metric: {command}"]["signs"]
    is_shifted = settings.rule.shift_seeds and "started" in signs
    files = [name for name in study.repository.files(record.commit) if not judges.is_test(name)]
    texts = {} if is_shifted else {"the metric's command": command}
    for name in [*filter(settings.may_change, files), *judges.among(files, command)]:
        if (checkout.folder / name).is_file():
            texts[name] = (checkout.folder / name).read_text("utf-8", errors="replace")
    for name, text in texts.items():
        if is_shifted and name.endswith(".py") and not OTHER_GENERATORS.search(text):
            continue
        if found := SEEDING.search(text):
            raise InputError(
                f"{name} fixes a seed (`{found[0]}`) that could not be varied, so a change that"
                " only draws other numbers would look like a gain. Take the seed from the variable"
                f" SEED, or {FIXED_SEED_CURE}"
            )
    if not settings.rule.shift_seeds:
        study.context.warn("every seed gave the same value; does the metric read SEED?")


def _label(role: str, number: int) -> str:
    """The first sample is saved in the baseline's folder, and each other in a subfolder."""
    if role == "holdout":
        return f"holdout-{number}"
    return "" if number == 1 else f"sample-{number}"
