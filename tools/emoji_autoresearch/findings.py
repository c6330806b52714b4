"""What the benchmark adds to the loop's own report and artifacts."""

from harness.context import Context

from ..emoji_benchmark import report, score
from ..emoji_benchmark.play import recall, save
from ..emoji_benchmark.score import Sample
from ..keep_discard.settings import Measurement, Result
from .metric import NOTE
from .research import Research


def publish(context: Context, research: Research, result: Result) -> None:
    """After the baseline and after each experiment, so that a stopped run has its report."""
    best = _whole_samples(context, research, result.best)
    context.report("Reasoning gap", _figures(context, research, result.best))
    context.report("Cases and back ends", report.players(research.benchmark))
    context.report("Puzzles", report.puzzles(best))
    if any(record.kept for record in result.records):
        context.report(
            "Reasoning gap at the baseline", _figures(context, research, result.baseline)
        )
    baseline = [recall(context, research.measured, one.details["key"]) for one in result.baseline]
    save(context, result.folder / "baseline/summary.json", score.summarize(baseline))
    for record in result.records[-1:]:
        if not (file := record.folder(result.folder) / "benchmark/summary.json").exists():
            save(context, file, {"objective": None, "not_measured": record.reason})


def headline(context: Context, research: Research, result: Result) -> str:
    summary = score.summarize(_whole_samples(context, research, result.best))
    return f"Over the whole pool: {report.headline(summary)}."


def _figures(context: Context, research: Research, measured: list[Measurement]) -> str:
    samples = _whole_samples(context, research, measured)
    parts = [report.figures(score.summarize(samples))]
    if research.held_out.cases:
        seen, unseen = (
            score.summarize([[p for p in one if p.case.held_out == side] for one in samples])
            for side in (False, True)
        )
        parts.append(
            f"That is over the whole pool. The objective is {seen['objective']:.2f} on the cases"
            f" that the mutator is shown, which the chart follows, and {unseen['objective']:.2f}"
            " on the held-out ones."
        )
    return "\n\n".join(parts)


def _whole_samples(context: Context, research: Research, some: list[Measurement]) -> list[Sample]:
    """Each of these samples, joined with a held-out sample of the same version of the skill."""
    samples = [recall(context, research.measured, one.details["key"]) for one in some]
    if not research.held_out.cases:
        return [*samples]
    wanted = (some[0].details["version"], [case.id for case in research.held_out.cases])
    keys = {n["key"]: None for n in context.logged(NOTE) if (n["version"], n["cases"]) == wanted}
    pairs = zip(samples, keys, strict=False)
    return [sample + recall(context, research.held_out, key) for sample, key in pairs]
