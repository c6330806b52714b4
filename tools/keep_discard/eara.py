"""Read eara.yaml, merge it over its profile, and say which of its keys have no effect here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.config import parse
from harness.errors import InputError
from harness.util.inputs import parse_yaml, read_text

from . import prompts
from .eara_keys import Template, Version2

FILE_NAME = "eara.yaml"
# What the loop does whatever the file says. Any other value gets a warning.
FIXED = {
    "metric.baseline": None,
    "gates.spec_compliance.enabled": True,
    "gates.spec_compliance.required": True,
    "gates.spec_compliance.type": "subagent",
    "gates.post_merge_verification.required": True,
    "review.evidence_requirements.require_file_sizes": False,
    "review.agent_count_gate.enabled": True,
    "review.commit_gate.enabled": True,
    "review.commit_gate.block_on_missing_reviewer": True,
    "review.commit_gate.require_all_returned": True,
    "loop.behavior.auto_commit_on_keep": True,
    "loop.behavior.auto_revert_on_discard": True,
    "boundaries.scope_gate": True,
    "boundaries.cross_project_verification": True,
}


def load(workspace: Path) -> tuple[Version2 | Template, list[str]]:
    """The merged settings, and the keys that are not enforced."""
    file = workspace / FILE_NAME
    if not file.exists():
        raise InputError(f"{file} does not exist; it names the metric, gates and editable files")
    text = read_text(file)
    data = parse_yaml(text, file)
    # Real files mix the dialects whatever version they claim, so the metric's type decides.
    shape = Template if isinstance(data.get("metric"), str) else Version2
    own = parse(shape, text, file)  # alone first, so that an error has its line
    strictness = data.get("strictness")
    overrides = strictness.get("overrides") if isinstance(strictness, dict) else None
    merged = merge(merge(prompts.data("profiles")[own.strictness.profile], overrides), data)
    try:
        whole = shape.model_validate(merged)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"]))
        raise InputError(f"{file}: with its overrides, {place}: {error['msg']}") from None
    differing = [key for key, value in FIXED.items() if _at(merged, key) not in (None, value)]
    review = whole.review
    differing += ["review.default_policy"] * (review.default_policy == "none")
    differing += [
        f"review.reviewers.{role}.enabled"
        for role in review.agent_count_gate.reviewer_agents
        if _at(merged, f"review.reviewers.{role}.enabled") is False
    ]
    return whole, list(dict.fromkeys([*_further_keys(whole), *differing]))


def merge(under: Any, over: Any) -> Any:
    """Maps merge, lists append without repeats, and anything else that is given replaces."""
    if isinstance(under, dict) and isinstance(over, dict):
        return {key: merge(under.get(key), over.get(key)) for key in under | over}
    if isinstance(under, list) and isinstance(over, list):
        return under + [item for item in over if item not in under]
    return under if over is None else over


def _further_keys(section: BaseModel, prefix: str = "") -> Iterator[str]:
    for key, value in (section.model_extra or {}).items():
        is_off = value in ("", {}, []) or (
            isinstance(value, dict) and value.get("enabled") is False
        )
        if not is_off and prefix + key != "review.commit_gate":
            yield prefix + key
    for key in type(section).model_fields:
        if isinstance(value := getattr(section, key), BaseModel) and key != "strictness":
            yield from _further_keys(value, f"{prefix}{key}.")


def _at(data: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data
