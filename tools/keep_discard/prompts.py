"""Put the wording of prompts.yaml together with the details of an experiment."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from harness.text import clip, fenced, one_line

from . import noise
from .hidden import HiddenFiles
from .history import DIFFS_FOLDER, History, has_readable_diff
from .records import Record, format_value, last_keep
from .settings import Settings
from .simplicity import MIN_LINES_SAVED

DIGEST_ROWS = 40
ROWS_IN_FULL = 3
MAX_DIFF_CHARS = 60_000


@cache
def data(name: str) -> dict[str, Any]:
    """Load a YAML file from this folder, such as prompts.yaml."""
    return dict(yaml.safe_load((Path(__file__).parent / f"{name}.yaml").read_bytes()))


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


def contract_system(role: str, full_protocol: bool) -> str:
    wording = data("prompts")
    protocol = wording["protocol"] if full_protocol else ""
    return _paragraphs(f"Your role: {role}. {wording['contract'][role]}", protocol)


def with_additions(goal_text: str, contract: str, messages: list[str]) -> str:
    if contract:
        contract = f"A change must meet this contract:\n{contract}"
    return _paragraphs(goal_text, contract, _bullets("The user has since said:", messages))


def goal(task: str, settings: Settings, experiment: int) -> str:
    """Write the part that the proposer and the checkers are both told."""
    parts = [f"Goal:\n{task}", settings.description]
    if settings.units:
        unit = settings.units[experiment - 1]
        if unit:
            parts.append(f"This change is to do one unit of that work, and no other:\n{unit}")
    if settings.metric:
        parts.append(f"The metric is {settings.metric_name}; {settings.rule.direction} is better.")
    if settings.rule.keep_simpler:
        parts.append(
            f"A change that is no worse also counts if it saves {MIN_LINES_SAVED} lines of code or"
            " more, and is no harder to read."
        )
    if settings.time_budget:
        minutes = settings.time_budget / 60
        parts.append(
            f"One run has a time budget of {minutes:g} minutes. A longer one is discarded."
        )
    if settings.rule.vary_seed and not settings.rule.shift_seeds:
        parts.append("Each run gets a fresh seed in the variable SEED. Keep using it.")
    parts.append(f"Editable files: {', '.join(settings.editable)}")
    parts.append(_bullets("Never write these phrases:", list(settings.banned_phrases)))
    return _paragraphs(*parts)


def proposal(goal_text: str, settings: Settings, records: list[Record], history: History) -> str:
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
        is_recent = record in records[-ROWS_IN_FULL:]
        tried.append(_digest(record, 1500 if is_recent else 160))
    required = [gate.command for gate in settings.gates if gate.required]
    required += [str(threshold) for threshold in settings.thresholds if threshold.required]
    wording = data("prompts")["history"]
    where_diffs_are = []
    if any(has_readable_diff(record) for record in records[1:]):
        where_diffs_are.append(f"The diff of experiment N is in {DIFFS_FOLDER}/N.diff.")
    if history.inherited_diffs:
        where_diffs_are.append(f"Those of the last run are in {DIFFS_FOLDER}/earlier-N.diff.")
    return _paragraphs(
        goal_text,
        settings.proposer_text,
        _bullets("These must pass:", required),
        standing,
        _what_the_best_printed(best),
        _bullets(wording["earlier"], history.earlier),
        _bullets(wording["inherited"], history.inherited),
        _bullets(wording["tried"], tried),
        _last_failure(records),
        " ".join(where_diffs_are),
    )


def with_others(prompt: str, number: int, under_way: dict[int, str]) -> str:
    """Add what the other workers are trying. An empty hypothesis is one that is yet to come."""
    wording = data("prompts")["others"]
    trying = []
    proposing = []
    for other, hypothesis in sorted(under_way.items()):
        if hypothesis:
            trying.append(f"#{other} {one_line(hypothesis, 300)}")
        else:
            proposing.append(other)
    # Those who propose at the same moment cannot know each other's ideas, so each gets a rank.
    share = ""
    if len(proposing) > 1:
        rank = proposing.index(number) + 1
        share = wording["proposing"].format(count=len(proposing), rank=rank)
    return _paragraphs(prompt, _bullets(wording["trying"], trying), share)


def fix(hypothesis: str, diff: str, findings: list[str]) -> str:
    return _paragraphs(
        f"This experiment is under way, and its change is in the files: {hypothesis}",
        fenced(clip(diff, MAX_DIFF_CHARS), "diff"),
        _bullets("Fix what the checkers found, then state the whole hypothesis again:", findings),
    )


def repair(hypothesis: str, diff: str, reason: str, output: str) -> str:
    return _paragraphs(
        f"This experiment is under way, and its change is in the files: {hypothesis}",
        fenced(clip(diff, MAX_DIFF_CHARS), "diff"),
        f"It failed: {reason}",
        fenced(output) if output else "",
        data("prompts")["repair"],
    )


def review(goal_text: str, settings: Settings, record: Record, diff: str) -> str:
    """Ask for a verdict. The hypothesis is left out, because it would only bias the checker."""
    parts = [goal_text]
    if record.value is not None:
        before = format_value(record.before)
        parts.append(f"Measured: {before} before, {format_value(record.value)} after.")
    if settings.metric_command:
        command = HiddenFiles(settings, settings.source).strike_out(settings.metric_command)
        parts.append(
            f"The metric's run:\n{fenced(f'$ {command}')}\n{fenced(record.samples[0].note)}"
        )
    if noise.is_too_good(settings.rule, record.before, record.value):
        parts.append(data("prompts")["too_good"])
    if record.lines_saved:
        parts.append(f"It is offered as a simplification, which saves {record.lines_saved} lines.")
    parts.append("The diff:\n" + fenced(clip(diff, MAX_DIFF_CHARS), "diff"))
    return _paragraphs(*parts)


def _what_the_best_printed(best: Record) -> str:
    if not best.samples or not _says_more_than_a_value(best.samples[0].note):
        return ""
    return f"From a run of the files as they are now:\n{fenced(best.samples[0].note)}"


def _says_more_than_a_value(output: str) -> bool:
    return bool(output) and not re.fullmatch(r"[\d.eE+-]+", output)


def _last_failure(records: list[Record]) -> str:
    for record in reversed(records):
        if _says_more_than_a_value(record.output):
            return f"What #{record.number}, which was discarded, printed:\n{fenced(record.output)}"
    return ""


def _digest(record: Record, limit: int) -> str:
    if record.verdict == "no_change":  # Whatever it claims to have done was never tried.
        return f"#{record.number} -> discard (no_change): no file was changed"
    outcome = f"{record.decision} ({record.verdict}): {one_line(record.reason, limit)}"
    return f"#{record.number} {one_line(record.hypothesis, 300)} -> {outcome}"


def _bullets(title: str, items: list[str]) -> str:
    return "\n- ".join([title, *items]) if items else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part)
