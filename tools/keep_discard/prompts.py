"""Put the wording of prompts.yaml together with the details of an experiment."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from harness.util.text import clip, fenced, one_line

from . import noise
from .records import Record, format_value, last_keep
from .settings import Settings

DIGEST_ROWS = 40
ROWS_IN_FULL = 3
MAX_DIFF_CHARS = 60_000


@cache
def data(name: str) -> dict[str, Any]:
    """Load prompts.yaml or profiles.yaml from this folder."""
    return dict(yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes()))


def proposer_system(settings: Settings) -> str:
    wording = data("prompts")
    parts = [wording["proposer"]]
    if settings.review and settings.review.full_protocol:
        parts.append(wording["protocol"])
    return _paragraphs(*parts)


def checker_system(role: str, instructions: str, full_protocol: bool) -> str:
    wording = data("prompts")
    role_text = wording["roles"].get(role, wording["unknown_role"])
    signals = list(wording["halt_signals"]["normal"])
    protocol = ""
    if full_protocol:
        signals += wording["halt_signals"]["ultra"]
        protocol = wording["protocol"]
    return _paragraphs(
        wording["checker"],
        f"Your role: {role}. {role_text}",
        instructions,
        _bullets(wording["halt_signals"]["lead"], signals),
        protocol,
    )


def goal(task: str, settings: Settings, experiment: int) -> str:
    """Write the part that the proposer and the checkers are both told."""
    parts = [f"Goal:\n{task}", settings.description]
    if settings.units:
        unit = settings.units[experiment - 1]
        if unit:
            parts.append(f"This change is to do one unit of that work, and no other:\n{unit}")
    if settings.metric:
        parts.append(f"The metric is {settings.metric_name}; {settings.rule.direction} is better.")
    parts.append(f"Editable files: {', '.join(settings.editable)}")
    parts.append(_bullets("Never write these phrases:", list(settings.banned_phrases)))
    return _paragraphs(*parts)


def proposal(goal_text: str, settings: Settings, records: list[Record], earlier: list[str]) -> str:
    """Ask for a change. The conversation is fresh, so this is all it knows of what was tried."""
    best = last_keep(records)
    standing = ""
    if settings.metric:
        baseline = format_value(records[0].value)
        standing = f"Best so far: {format_value(best.value)}; baseline: {baseline}."
        spread = noise.sigma(records[-1].groups)
        if spread:
            standing += f" One run varies by about {spread:.2g}."
    tried = []
    for record in records[1:][-DIGEST_ROWS:]:
        is_recent = record.number >= len(records) - ROWS_IN_FULL
        tried.append(_digest(record, 1500 if is_recent else 160))
    required_commands = [gate.command for gate in settings.gates if gate.required]
    return _paragraphs(
        goal_text,
        settings.proposer_text,
        _bullets("These must pass:", required_commands),
        standing,
        best.samples[0].note if best.samples else "",
        _bullets("From the log of earlier runs:", earlier),
        _bullets("Tried so far (only what was kept is in the files):", tried),
    )


def fix(hypothesis: str, diff: str, findings: list[str]) -> str:
    return _paragraphs(
        f"This experiment is under way, and its change is in the files: {hypothesis}",
        fenced(clip(diff, MAX_DIFF_CHARS), "diff"),
        _bullets("Fix what the checkers found, then state the whole hypothesis again:", findings),
    )


def review(goal_text: str, record: Record, diff: str) -> str:
    """Ask for a verdict. The hypothesis is left out, because it would only bias the checker."""
    parts = [goal_text]
    if record.value is not None:
        before = format_value(record.before)
        parts.append(f"Measured: {before} before, {format_value(record.value)} after.")
    parts.append("The diff:\n" + fenced(clip(diff, MAX_DIFF_CHARS), "diff"))
    return _paragraphs(*parts)


def _digest(record: Record, limit: int) -> str:
    outcome = f"{record.decision} ({record.verdict}): {one_line(record.reason, limit)}"
    return f"#{record.number} {one_line(record.hypothesis, 300)} -> {outcome}"


def _bullets(title: str, items: list[str]) -> str:
    return "\n- ".join([title, *items]) if items else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part)
