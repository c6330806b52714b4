"""Read eara.yaml, merge it over its profile, and say which of its keys have no effect here."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.errors import InputError
from harness.formats.config import parse
from harness.formats.inputs import parse_yaml, read_text

from .. import prompts
from .keys import Eara, SharedKeys, TrainingDialect

FILE_NAME = "eara.yaml"
# The loop behaves like this whatever the file says, so any other value gets a warning.
FIXED = {
    "metric.baseline": None,
    "gates.spec_compliance.enabled": True,
    "gates.spec_compliance.required": True,
    "gates.spec_compliance.type": "subagent",
    "gates.post_merge_verification.required": True,
    "review.agent_count_gate.enabled": True,
    "review.commit_gate.enabled": True,
    "review.commit_gate.block_on_missing_reviewer": True,
    "review.commit_gate.require_all_returned": True,
    "loop.behavior.auto_commit_on_keep": True,
    "loop.behavior.auto_revert_on_discard": True,
    "loop.collaborative.cross_pollination": True,
    "kaggle.metadata": None,
    "boundaries.scope_gate": True,
    "boundaries.cross_project_verification": True,
}


def load(workspace: Path) -> tuple[Eara, list[str]]:
    """Return the merged settings in the current dialect, and the keys that are not enforced."""
    file = workspace / FILE_NAME
    if not file.exists():
        raise InputError(f"{file} does not exist; it names the metric, gates and editable files")
    text = read_text(file)
    data = parse_yaml(text, file)
    # Let the metric's type decide the dialect, because real files mix the two whatever version
    # they claim.
    dialect = TrainingDialect if isinstance(data.get("metric"), str) else Eara
    # Validate the file alone first, so that an error can name its line.
    unmerged = parse(dialect, text, file)

    profile = prompts.data("eara/profiles")[unmerged.strictness.profile]
    overrides = _value_at(data, "strictness.overrides")
    merged = merge(merge(profile, overrides), data)
    try:
        settings = dialect.model_validate(merged)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(str(part) for part in error["loc"])
        raise InputError(f"{file}: with its overrides, {key}: {error['msg']}") from None
    not_enforced = _take_unknown_keys(settings) + _overruled_keys(settings, merged)
    if isinstance(settings, TrainingDialect):
        settings = settings.converted()
    return settings, list(dict.fromkeys(not_enforced))


def merge(under: Any, over: Any) -> Any:
    """Maps merge, lists append without repeats, and anything else that is given replaces."""
    if isinstance(under, dict) and isinstance(over, dict):
        merged = {}
        for key in under | over:
            merged[key] = merge(under.get(key), over.get(key))
        return merged
    if isinstance(under, list) and isinstance(over, list):
        return under + [item for item in over if item not in under]
    return under if over is None else over


def _take_unknown_keys(section: BaseModel, prefix: str = "") -> list[str]:
    """Take out the keys that this loop knows nothing about, and list those that are on."""
    keys = []
    extras = section.model_extra or {}
    for key, value in extras.items():
        # The commit gate is always on, and FIXED deals with its keys.
        if not _is_switched_off(value) and prefix + key != "review.commit_gate":
            keys.append(prefix + key)
    extras.clear()
    for key in type(section).model_fields:
        value = getattr(section, key)
        if isinstance(value, BaseModel) and key != "strictness":
            keys += _take_unknown_keys(value, f"{prefix}{key}.")
    return keys


def _is_switched_off(value: Any) -> bool:
    if value in ("", {}, []):
        return True
    return isinstance(value, dict) and value.get("enabled") is False


def _overruled_keys(settings: SharedKeys, merged: dict[str, Any]) -> list[str]:
    """List the keys that try to change what the loop always does."""
    keys = []
    for key, fixed_value in FIXED.items():
        if _value_at(merged, key) not in (None, fixed_value):
            keys.append(key)
    if settings.review.default_policy == "none":
        keys.append("review.default_policy")
    for role in settings.review.agent_count_gate.reviewer_agents:
        key = f"review.reviewers.{role}.enabled"
        if _value_at(merged, key) is False:
            keys.append(key)
    return keys


def _value_at(data: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        if not isinstance(data, dict):
            return None
        data = data.get(key)
    return data
