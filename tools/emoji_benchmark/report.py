"""Write samples as Markdown: the figures beside their targets, and each puzzle's answers."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.text import inline, table

from .prompts import TOP_SCORES
from .score import Answer, Puzzle, Sample, Summary
from .settings import Settings


class Target(NamedTuple):
    title: str
    figure: str  # its key in the summary
    sign: str
    threshold: float

    def is_met_by(self, value: float) -> bool:
        if self.sign == "≥":
            return value >= self.threshold
        return value <= self.threshold


TARGETS = (
    Target("Total gap", "total_gap", "≥", 1.5),
    Target("Alignment gap", "alignment_gap", "≥", 1),
    Target("Difficulty gap", "difficulty_gap", "≥", 0.25),
    Target("Full tier: share right", "full_correct_rate", "≥", 0.7),
    Target("Full tier: total", "full_total_avg", "≥", 7),
    Target("Full tier: alignment", "full_alignment_avg", "≥", 3),
    Target("Mini tier: total", "mini_total_avg", "≤", 6),
    Target("Mini tier: alignment", "mini_alignment_avg", "≤", 2),
)
SMOKE_TEST = (
    "This is only a smoke test: a real one needs six valid cases or more, two of each kind."
)
ANSWER_ROWS = (
    "Guess",
    "Turning point",
    "Answer /2",
    "Alignment /4",
    "Quality /3",
    "Difficulty /1",
    "Total /10",
    "Notes",
)


def headline(summary: Summary) -> str:
    text = f"objective {summary['objective']:.2f}"
    cases = summary["total_cases"]
    if summary["invalid_cases"] == cases:
        return f"no score, as every case is invalid ({cases} of {cases}; {text})"
    if summary["unjudged_answers"]:
        text += f" (floor {summary['floor']['objective']:.2f})"
    text += f", {summary['invalid_cases']:g} of {cases} cases invalid"
    if summary["smoke_test"]:
        text += "; only a smoke test"
    return text


def figures(summary: Summary) -> str:
    parts = [
        f"Result: {headline(summary)}. Samples: {summary['samples']}. Sentinel bonus:"
        f" {summary['sentinel_bonus']:.2f}. Control penalty: {summary['control_penalty']:.2f}."
    ]
    if summary["invalid_cases"] < summary["total_cases"]:
        parts.append(_targets_table(summary))
    if summary["unjudged_answers"]:
        parts.append(
            f"Answers that were never judged: {summary['unjudged_answers']}. Each counts as the"
            " score that makes the gap smallest. The floor also counts the cases that lost a whole"
            " tier, and it decides whether a target is met."
        )
    if summary["smoke_test"]:
        parts.append(SMOKE_TEST)
    return "\n\n".join(parts)


def players(settings: Settings) -> str:
    """List the back ends, since the run's own model, which heads the report, may play no part."""
    return "\n".join(f"- {inline(line)}" for line in settings.describe())


def _targets_table(summary: Summary) -> str:
    shows_floor = summary["unjudged_answers"] > 0  # Otherwise the floor equals the value.
    header = ["Model-judged", "Value", "95% interval"]
    if shows_floor:
        header.append("Floor")
    header += ["Target", "Met"]

    rows = []
    for target in TARGETS:
        row = [target.title, f"{summary[target.figure]:.2f}", _interval_cell(summary, target)]
        if shows_floor:
            row.append(f"{summary['floor'][target.figure]:.2f}")
        row += [f"{target.sign} {target.threshold:g}", _met_cell(summary, target)]
        rows.append(row)
    return table(header, rows)


def _interval_cell(summary: Summary, target: Target) -> str:
    if target.figure not in summary["intervals"]:  # Only the gaps have intervals.
        return ""
    interval = summary["intervals"][target.figure]
    if not interval:
        return "needs two cases"
    return f"[{interval[0]:.2f}, {interval[1]:.2f}]"


def _met_cell(summary: Summary, target: Target) -> str:
    if not target.is_met_by(summary["floor"][target.figure]):
        return "no"
    if target.figure not in summary["intervals"]:
        return "yes"
    interval = summary["intervals"][target.figure]
    if interval and interval[0] >= target.threshold:
        return "yes"
    return "yes, within noise"


def puzzles(samples: Sequence[Sample]) -> str:
    """Show the puzzles of the last sample only, because all of them would bury the report."""
    parts = []
    if len(samples) > 1:
        parts.append(f"The last of {len(samples)} samples; the artifacts hold all.")
    for puzzle in samples[-1]:
        parts.append(_puzzle_section(puzzle))
    return "\n\n".join(parts)


def _puzzle_section(puzzle: Puzzle) -> str:
    parts = [_puzzle_heading(puzzle)]
    if puzzle.why_invalid:
        parts.append(f"**Invalid:** {inline(puzzle.why_invalid)}")
    if puzzle.design:
        clues = []
        for emoji, reason in zip(puzzle.design["emoji"], puzzle.design["rationale"], strict=True):
            clues.append("- " + inline(f"{emoji} {reason}"))
        parts.append("\n".join(clues))
        parts.append(f"Difficulty: {inline(puzzle.design['difficulty_comment'])}")
        parts.append(_answers_table(puzzle.answers))
    return "\n\n".join(part.strip() for part in parts)


def _puzzle_heading(puzzle: Puzzle) -> str:
    marks = [puzzle.case.id]
    if puzzle.case.sentinel:
        marks.append("sentinel")
    if puzzle.case.held_out:
        marks.append("held out")
    heading = f"### {puzzle.case.target} ({', '.join(marks)})"
    if puzzle.design:
        heading += " " + "".join(puzzle.design["emoji"])
    return heading


def _answers_table(answers: Sequence[Answer]) -> str:
    header = [""]
    columns: list[Sequence[object]] = [ANSWER_ROWS]
    for answer in answers:
        header.append(inline(f"{answer.label} ({answer.tier})"))
        columns.append(_answer_column(answer))
    rows = zip(*columns, strict=True)
    return table(header, rows)


def _answer_column(answer: Answer) -> list[object]:
    """Return one cell for each of ANSWER_ROWS."""
    reply = answer.reply or {}
    cells = [reply.get("guess", ""), reply.get("turning_point", "")]
    if answer.verdict:
        cells += [int(answer.verdict[name]) for name in TOP_SCORES]
        cells.append(answer.points("total"))
        raised_flags = [name for name, value in answer.verdict.items() if value is True]
        cells.append(", ".join(raised_flags).replace("_", " "))
    else:
        cells += [""] * len(TOP_SCORES)
        cells.append(f"counted as {answer.points('total')}")
        cells.append(f"failed, {answer.error}")
    return cells
