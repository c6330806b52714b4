"""Put the wording of prompts.yaml together with the facts of an experiment."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from harness.util.text import clip, fenced, one_line

from . import noise
from .records import Record, last_keep, number
from .settings import Settings

DIGEST_ROWS = 40
ROWS_IN_FULL = 3
MAX_DIFF_CHARS = 60_000


@cache
def data(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes()))


def proposer_system(settings: Settings) -> str:
    words, review = data("prompts"), settings.review
    return _joined(words["proposer"], words["protocol"] if review and review.full_protocol else "")


def checker_system(role: str, extra: str, full_protocol: bool) -> str:
    words = data("prompts")
    signals = words["halt_signals"]
    thoughts = signals["normal"] + signals["ultra"] * full_protocol
    return _joined(
        words["checker"],
        f"Your role: {role}. {words['roles'].get(role, words['unknown_role'])}",
        extra,
        _listed(signals["lead"], thoughts),
        words["protocol"] if full_protocol else "",
    )


def goal(text: str, settings: Settings, experiment: int) -> str:
    """What the proposer and the checkers are both told."""
    unit = settings.units[experiment - 1] if settings.units else ""
    direction = "higher" if settings.rule.higher_is_better else "lower"
    return _joined(
        f"Goal:\n{text}",
        settings.description,
        unit and f"This change is to do one unit of that work, and no other:\n{unit}",
        f"The metric is {settings.metric_name}; {direction} is better." if settings.metric else "",
        f"Editable files: {', '.join(settings.editable)}",
        _listed("Never write these phrases:", list(settings.banned_phrases)),
    )


def proposal(aim: str, settings: Settings, records: list[Record], earlier: list[str]) -> str:
    best = last_keep(records)
    standing = ""
    if settings.metric:
        spread = noise.sigma(records[-1].groups)
        standing = f"Best so far: {number(best.value)}; baseline: {number(records[0].value)}."
        standing += f" One run varies by about {spread:.2g}." if spread else ""
    tried = [
        _digest(record, 1500 if record.number >= len(records) - ROWS_IN_FULL else 160)
        for record in records[1:][-DIGEST_ROWS:]
    ]
    return _joined(
        aim,
        settings.proposer_text,
        _listed("These must pass:", [gate.command for gate in settings.gates if gate.required]),
        standing,
        best.samples[0].note if best.samples else "",
        _listed("From the log of earlier runs:", earlier),
        _listed("Tried so far (only what was kept is in the files):", tried),
    )


def fix(hypothesis: str, diff: str, findings: list[str]) -> str:
    return _joined(
        f"This experiment is under way, and its change is in the files: {hypothesis}",
        fenced(clip(diff, MAX_DIFF_CHARS), "diff"),
        _listed("Fix what the checkers found, then state the whole hypothesis again:", findings),
    )


def review(aim: str, record: Record, diff: str) -> str:
    """The hypothesis is left out: an author's account of a change would only bias its check."""
    measured = f"Measured: {number(record.before)} before, {number(record.value)} after."
    return _joined(
        aim,
        measured if record.value is not None else "",
        "The diff:\n" + fenced(clip(diff, MAX_DIFF_CHARS), "diff"),
    )


def _digest(record: Record, limit: int) -> str:
    outcome = f"{record.decision} ({record.verdict}): {one_line(record.reason, limit)}"
    return f"#{record.number} {one_line(record.hypothesis, 300)} -> {outcome}"


def _listed(title: str, items: list[str]) -> str:
    return "\n- ".join([title, *items]) if items else ""


def _joined(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part)
