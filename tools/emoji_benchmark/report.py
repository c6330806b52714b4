"""Samples as Markdown: the figures beside their targets, and each puzzle with its answers."""

from collections.abc import Sequence

from harness.util.text import inline, table

from .prompts import TOP_SCORES
from .score import Answer, Puzzle, Sample, Summary
from .settings import Settings

TARGETS = (
    ("Total gap", "total_gap", "≥", 1.5),
    ("Alignment gap", "alignment_gap", "≥", 1),
    ("Difficulty gap", "difficulty_gap", "≥", 0.25),
    ("Full tier: share right", "full_correct_rate", "≥", 0.7),
    ("Full tier: total", "full_total_avg", "≥", 7),
    ("Full tier: alignment", "full_alignment_avg", "≥", 3),
    ("Mini tier: total", "mini_total_avg", "≤", 6),
    ("Mini tier: alignment", "mini_alignment_avg", "≤", 2),
)
SMOKE_TEST = (
    "This is only a smoke test: a real one needs six valid cases or more, two of each kind."
)


def headline(summary: Summary) -> str:
    figure, cases = f"objective {summary['objective']:.2f}", summary["total_cases"]
    if summary["invalid_cases"] == cases:
        return f"no score, as every case is invalid ({cases} of {cases}; {figure})"
    if summary["unjudged_answers"]:
        figure += f" (floor {summary['floor']['objective']:.2f})"
    smoke = "; only a smoke test" * summary["smoke_test"]
    return f"{figure}, {summary['invalid_cases']:g} of {cases} cases invalid{smoke}"


def figures(summary: Summary) -> str:
    parts = [
        f"Result: {headline(summary)}. Samples: {summary['samples']}. Sentinel bonus:"
        f" {summary['sentinel_bonus']:.2f}. Control penalty: {summary['control_penalty']:.2f}."
    ]
    if summary["invalid_cases"] < summary["total_cases"]:
        floor = ["Floor"] * bool(summary["unjudged_answers"])
        header = ["Model-judged", "Value", "95% interval", *floor, "Target", "Met"]
        parts.append(table(header, [_against(summary, *target) for target in TARGETS]))
    if summary["unjudged_answers"]:
        parts.append(
            f"Answers that were never judged: {summary['unjudged_answers']}. Each counts as the"
            " score that makes the gap smallest. The floor also counts the cases that lost a whole"
            " tier, and it decides whether a target is met."
        )
    return "\n\n".join(parts + [SMOKE_TEST] * summary["smoke_test"])


def players(settings: Settings) -> str:
    """The report's first line names the run's model, which may have played no part."""
    return "\n".join(f"- {inline(line)}" for line in settings.describe())


def _against(summary: Summary, title: str, name: str, sign: str, target: float) -> list[str]:
    value, floor = summary[name], summary["floor"][name]
    met = floor >= target if sign == "≥" else floor <= target
    interval = summary["intervals"].get(name)
    spread = f"[{interval[0]:.2f}, {interval[1]:.2f}]" if interval else ""
    if name in summary["intervals"] and not interval:
        spread = "needs two cases"
    sure = name not in summary["intervals"] or (interval and interval[0] >= target)
    verdict = "no" if not met else "yes" if sure else "yes, within noise"
    floors = [f"{floor:.2f}"] * bool(summary["unjudged_answers"])
    return [title, f"{value:.2f}", spread, *floors, f"{sign} {target:g}", verdict]


def puzzles(samples: Sequence[Sample]) -> str:
    """Of the last sample. All of them would bury the report."""
    note = [f"The last of {len(samples)} samples; the artifacts hold all."] * (len(samples) > 1)
    return "\n\n".join([*note, *map(_puzzle, samples[-1])])


def _puzzle(puzzle: Puzzle) -> str:
    case, design = puzzle.case, puzzle.design
    marks = [case.id, *["sentinel"] * case.sentinel, *["held out"] * case.held_out]
    parts = [f"### {case.target} ({', '.join(marks)}) {''.join(design['emoji']) if design else ''}"]
    if puzzle.why_invalid:
        parts.append(f"**Invalid:** {inline(puzzle.why_invalid)}")
    if design:
        clues = zip(design["emoji"], design["rationale"], strict=True)
        parts.append("\n".join(f"- {inline(f'{emoji} {reason}')}" for emoji, reason in clues))
        parts.append(f"Difficulty: {inline(design['difficulty_comment'])}")
        titles = ["Guess", "Turning point", "Answer /2", "Alignment /4", "Quality /3"]
        titles += ["Difficulty /1", "Total /10", "Notes"]
        header = ["", *(inline(f"{answer.label} ({answer.tier})") for answer in puzzle.answers)]
        parts.append(table(header, zip(titles, *map(_column, puzzle.answers), strict=True)))
    return "\n\n".join(part.strip() for part in parts)


def _column(answer: Answer) -> list[object]:
    said = [(answer.reply or {}).get(name, "") for name in ("guess", "turning_point")]
    if not answer.verdict:
        total = f"counted as {answer.points('total')}"
        return [*said, *[""] * len(TOP_SCORES), total, f"failed, {answer.error}"]
    notes = [name.replace("_", " ") for name, value in answer.verdict.items() if value is True]
    scores = [int(answer.verdict[name]) for name in TOP_SCORES]
    return [*said, *scores, answer.points("total"), ", ".join(notes)]
