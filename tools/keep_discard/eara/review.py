"""Turn the review keys of eara.yaml into the checkers' settings."""

import os
from pathlib import Path

from harness.formats.inputs import read_text

from .. import prompts
from ..settings import FileRule, Review
from .keys import Eara, Reviewer
from .scope import must_be_inside


def review_of(file: Eara, root: Path, model: str | None) -> Review:
    keys = file.review
    rosters = keys.agent_count_gate
    reviewers = list(rosters.reviewer_agents)
    if keys.default_policy in ("spec_and_quality", "full"):
        reviewers += _only_enabled(file, ["code_quality"])
    refinement = keys.iterative_refinement
    calibration = keys.reviewers.calibration
    contract = keys.contract_negotiation
    return Review(
        file.strictness.profile,
        pre_commit=_without_repeats(rosters.pre_commit_agents),
        reviewers=_without_repeats(reviewers),
        post_commit=_without_repeats(rosters.post_commit_agents),
        per_file=_file_rules(file),
        fixes=refinement.max_iterations if refinement.enabled else 0,
        model=model,
        instructions=_instructions(file, root),
        full_protocol=file.agent_bootstrap.inject_into_subagents,
        verify_quotes=keys.evidence_requirements.require_quotes,
        verify_lines=keys.evidence_requirements.require_line_numbers,
        calibration_questions=calibration.sample_size if calibration.enabled else 0,
        gates_after_commit=bool(file.gates.post_merge_verification.enabled),
        log_dispatches=file.logging.log_dispatches,
        log_findings=file.logging.log_review_findings,
        verify_sizes=keys.evidence_requirements.require_file_sizes,
        # A contract that the user has written is part of the goal, and needs no negotiation.
        negotiates_contract=contract.enabled and not (root / contract.contract_file).is_file(),
    )


def _file_rules(file: Eara) -> tuple[FileRule, ...]:
    rules = []
    for override in file.review.per_file_overrides:
        if override.policy == "reduced":
            rules.append(FileRule(override.pattern, reduced=True))
        else:
            extra = _only_enabled(file, ["code_quality", *override.extra_reviewers])
            rules.append(FileRule(override.pattern, extra_reviewers=tuple(extra)))
    return tuple(rules)


def _instructions(file: Eara, root: Path) -> dict[str, str]:
    """Collect, by role, the text that the file adds to a checker's prompt."""
    texts = {}
    for role, reviewer in _reviewer_sections(file).items():
        texts[role] = _read_template(root, reviewer.prompt_template)
    gates = file.gates
    texts["spec_compliance"] += "\n" + _read_template(root, gates.spec_compliance.prompt_template)
    if gates.test_before_ship.enabled and gates.test_before_ship.required:
        texts["spec_compliance"] += "\n" + prompts.data("prompts")["test_before_ship"]
    return {role: text.strip() for role, text in texts.items() if text.strip()}


def _read_template(root: Path, template: str) -> str:
    """A template is either the prompt itself or the name of a file in the workspace."""
    if not os.path.isfile(root / template):
        return template
    return read_text(root / must_be_inside(root, template, "prompt_template"))


def _reviewer_sections(file: Eara) -> dict[str, Reviewer]:
    """Return the sections under `review.reviewers` that describe a role, unlike `calibration`."""
    sections = {}
    for role, section in file.review.reviewers:
        if isinstance(section, Reviewer):
            sections[role] = section
    return sections


def _only_enabled(file: Eara, roles: list[str]) -> list[str]:
    sections = _reviewer_sections(file)
    return [role for role in roles if role not in sections or sections[role].enabled]


def _without_repeats(roles: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(roles))
