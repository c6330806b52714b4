"""Read eara.yaml, merge it over its profile, and say which of its keys have no effect here."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from harness.errors import InputError
from harness.formats.config import parse
from harness.formats.inputs import parse_yaml, read_text

from .. import prompts
from .keys import Eara, SharedKeys, TrainingDialect

FILE_NAME = "eara.yaml"
KEY_FLAGS = {"metric", "metric_name", "direction", "source", "gate", "build", "link", "vary_seed"}
NEEDED_FLAGS = "--metric, --direction and --source"
ITERATIONS_BY_FLAGS = 10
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


def load(workspace: Path, flags: dict[str, Any]) -> tuple[Eara, list[str]]:
    """Return the merged settings in the current dialect, and the keys that are not enforced."""
    file = workspace / FILE_NAME
    if flags.keys() & KEY_FLAGS:
        text = yaml.safe_dump(_keys_from(flags))
    elif file.exists():
        text = read_text(file)
    else:
        raise InputError(f"{file} does not exist; write it, or give {NEEDED_FLAGS}")
    data = parse_yaml(text, file)
    if not data:
        raise InputError(f"{file} is empty; it must name the metric, gates and editable files")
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


def _keys_from(flags: dict[str, Any]) -> dict[str, Any]:
    """Say in the file's keys what the flags say. They replace the file, and leave none behind."""
    if not {"metric", "direction", "source"} <= flags.keys():
        raise InputError(f"to take the place of {FILE_NAME}, give all of {NEEDED_FLAGS}")
    gates = {"build": {"command": flags.get("build")}}
    for number, command in enumerate(flags.get("gate", []), 1):
        gates["test" if number == 1 else f"gate {number}"] = {"command": command}
    return {
        "source_files": flags["source"],
        "link_paths": flags.get("link"),
        "metric": {
            "name": flags.get("metric_name", flags["metric"]),
            "collect_command": flags["metric"],
            "direction": flags["direction"],
            "vary_seed": flags.get("vary_seed"),
        },
        "gates": gates,
        "loop": {"termination": {"max_iterations": ITERATIONS_BY_FLAGS}},
        "logging": {"auto_log": False},
    }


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
