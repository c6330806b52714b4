"""Add the benchmark's figures and puzzles to the loop's own report and artifacts."""

from collections.abc import Sequence

from harness.runs.context import Context

from ..emoji_benchmark import report, score
from ..emoji_benchmark.play import recall, save
from ..emoji_benchmark.score import Puzzle, Sample
from ..keep_discard.settings import Measurement, Result
from .metric import SAMPLE_NOTE
from .research import Research


def publish(context: Context, research: Research, result: Result) -> None:
    """Update the report. This runs after every experiment, so that a stopped run has one too."""
    best_samples = _whole_samples(context, research, result.best)
    context.report("Reasoning gap", _figures(research, best_samples))
    context.report("Cases and back ends", report.players(research.benchmark))
    context.report("Puzzles", report.puzzles(best_samples))
    if any(record.kept for record in result.records):
        baseline_samples = _whole_samples(context, research, result.baseline)
        context.report("Reasoning gap at the baseline", _figures(research, baseline_samples))
    _save_summaries(context, research, result)


def headline(context: Context, research: Research, result: Result) -> str:
    summary = score.summarize(_whole_samples(context, research, result.best))
    return f"Over the whole pool: {report.headline(summary)}."


def _save_summaries(context: Context, research: Research, result: Result) -> None:
    """Save the baseline's mean, and give the last experiment a summary if it was not measured."""
    baseline = _measured_samples(context, research, result.baseline)
    save(context, result.folder / "baseline/summary.json", score.summarize(baseline))
    if not result.records:
        return
    latest = result.records[-1]
    file = latest.folder(result.folder) / "benchmark/summary.json"
    if not file.exists():
        save(context, file, {"objective": None, "not_measured": latest.reason})


def _figures(research: Research, samples: Sequence[Sample]) -> str:
    text = report.figures(score.summarize(samples))
    if not research.held_out.cases:
        return text
    shown = _objective(samples, held_out=False)
    held_out = _objective(samples, held_out=True)
    return (
        f"{text}\n\nThat is over the whole pool. The objective is {shown:.2f} on the cases that"
        f" the mutator is shown, which the chart follows, and {held_out:.2f} on the held-out ones."
    )


def _objective(samples: Sequence[Sample], held_out: bool) -> float:
    """Return the objective over only the held-out cases, or over only the others."""
    narrowed = []
    for sample in samples:
        narrowed.append([puzzle for puzzle in sample if puzzle.case.held_out == held_out])
    return score.summarize(narrowed)["objective"]


def _measured_samples(
    context: Context, research: Research, measurements: list[Measurement]
) -> list[list[Puzzle]]:
    keys = [measurement.details["key"] for measurement in measurements]
    return [recall(context, research.measured, key) for key in keys]


def _whole_samples(
    context: Context, research: Research, measurements: list[Measurement]
) -> list[list[Puzzle]]:
    """Join each measured sample with a held-out sample of the same version of the skill."""
    samples = _measured_samples(context, research, measurements)
    if not research.held_out.cases:
        return samples
    keys = _held_out_keys(context, research, measurements[0].details["version"])
    joined = []
    for sample, key in zip(samples, keys, strict=False):
        joined.append(sample + recall(context, research.held_out, key))
    return joined


def _held_out_keys(context: Context, research: Research, version: str) -> list[str]:
    case_ids = [case.id for case in research.held_out.cases]
    keys = []
    for note in context.logged(SAMPLE_NOTE):
        is_wanted = note["version"] == version and note["cases"] == case_ids
        if is_wanted and note["key"] not in keys:  # A resumed run may note a sample twice.
            keys.append(note["key"])
    return keys
