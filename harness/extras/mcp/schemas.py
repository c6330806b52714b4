"""Rewrite a server's JSON Schema so that both a provider and the gate can use it."""

import json
import re

from harness.formats.schemas import Schema, walk


def usable(original: Schema) -> Schema:
    """Return a copy that providers accept, and that allows the arguments that `original` does."""
    schema: Schema = json.loads(json.dumps(original))
    for _, part in walk(schema):
        _set_foreign_patterns_aside(part)
        if _has_type(part, "object") and "properties" not in part:
            _add_properties(part, is_top=part is schema)
        if _has_type(part, "array") and "unevaluatedItems" not in part:
            part.setdefault("items", {})
        # The gate fills defaults in, but a server means "leave it out" by a default of null.
        if "default" in part and part["default"] is None:
            del part["default"]
    return schema


def _has_type(schema: Schema, wanted: str) -> bool:
    declared = schema.get("type")
    if isinstance(declared, list):
        return wanted in declared
    return declared == wanted


def _add_properties(schema: Schema, is_top: bool) -> None:
    """Declare that an object has no named properties, which OpenAI wants to be told.

    The gate refuses undeclared arguments once the top has `properties`, so there we allow them.
    """
    if is_top and "additionalProperties" not in schema:
        if "unevaluatedProperties" in schema:
            return  # Any `additionalProperties` would switch that keyword off.
        schema["additionalProperties"] = True
    schema["properties"] = {}


def _set_foreign_patterns_aside(schema: Schema) -> None:
    r"""Move patterns such as `\p{L}` from where a validator that uses Python's `re` would fail.

    The gate still checks an `x-pattern`. Names that need such a pattern are left to the server.
    """
    if _is_foreign(schema.get("pattern")):
        schema["x-pattern"] = schema.pop("pattern")
    by_pattern = schema.get("patternProperties")
    if isinstance(by_pattern, dict) and any(map(_is_foreign, by_pattern)):
        schema["x-patternProperties"] = schema.pop("patternProperties")
        schema["additionalProperties"] = True


def _is_foreign(pattern: object) -> bool:
    if not isinstance(pattern, str):
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return True
    return False
