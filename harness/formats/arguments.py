"""A call's arguments: read them, check them and repair them."""

import copy
import json
import re
from contextlib import suppress
from functools import cache
from typing import Any

from harness.errors import ToolError
from harness.formats.inputs import MAX_NESTING
from harness.tools import Arguments

MAX_REPAIR_ROUNDS = 3  # a list that came as text may itself hold numbers as text
MAX_ARGUMENT_CHARS = 1_000_000


def parse_arguments(sent: str | None) -> Arguments:
    """Read the JSON that a model sent, or raise ValueError. Broken JSON is never guessed at."""
    text = (sent or "").strip()
    if text in ("", "null"):
        return {}
    if len(text) > MAX_ARGUMENT_CHARS:
        raise ValueError(f"are longer than {MAX_ARGUMENT_CHARS:,} characters; send smaller pieces")
    try:
        arguments = json.loads(text)
        if isinstance(arguments, str):  # Some servers encode the object twice.
            arguments = json.loads(arguments)
        too_deep = _nesting(arguments) > MAX_NESTING
        as_json(arguments).encode()
    except RecursionError:
        too_deep = True
    except UnicodeError:
        raise ValueError("hold half of a surrogate pair, which is not text") from None
    except ValueError:
        raise ValueError(f"are not valid JSON: {_opening(text)}") from None
    if too_deep:
        raise ValueError(f"are nested deeper than {MAX_NESTING} levels")
    if not isinstance(arguments, dict):
        raise ValueError(f"are not a JSON object: {_opening(text)}")
    return arguments


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _opening(text: str) -> str:
    """The start of a text. Cut between words, since half of a key could not be redacted."""
    if len(text) <= 80:
        return text
    return re.sub(r"[\w.+/=-]*$", "...", text[:80], count=1)


def _nesting(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_nesting, value), default=0)


def validate(tool: str, schema: dict[str, Any], arguments: Arguments) -> Arguments:
    """Return the arguments, repaired and with their defaults. Raises ToolError if they are wrong.

    The gate judges what this returns, and the tool gets exactly that.
    """
    import jsonschema  # slow to import, and most commands never need it

    errors = _errors(tool, schema, arguments)
    for _ in range(MAX_REPAIR_ROUNDS):
        if not errors:
            break
        arguments = _repaired(arguments, errors)
        errors = _errors(tool, schema, arguments)
    if errors:
        error = jsonschema.exceptions.best_match(errors)
        place = "".join(f"{key}: " for key in error.absolute_path)
        raise ToolError(f"invalid arguments for {tool}: {place}{error.message}{_usage(schema)}")

    defaults = {}
    for name, declared in schema.get("properties", {}).items():
        if isinstance(declared, dict) and "default" in declared:
            defaults[name] = declared["default"]
    return defaults | arguments


def _errors(tool: str, schema: dict[str, Any], arguments: Arguments) -> list[Any]:
    import jsonschema
    import referencing

    if "properties" in schema:  # Refuse undeclared arguments, unless the schema allows them.
        schema = {"additionalProperties": False} | schema
    validator_class = _extended(jsonschema.validators.validator_for(schema))
    try:
        # The registry is empty, so that a `$ref` is never fetched from the web.
        return list(validator_class(schema, registry=referencing.Registry()).iter_errors(arguments))
    except Exception as broken:
        raise ToolError(f"the schema of {tool} cannot be applied: {broken}") from None


@cache
def _extended(standard: Any) -> Any:
    import jsonschema

    return jsonschema.validators.extend(standard, {"x-pattern": _unicode_pattern})


def _unicode_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> list[Any]:
    r"""Check an `x-pattern`: a pattern that `re` cannot read, such as `\p{L}`."""
    import jsonschema
    import regex

    with suppress(regex.error):  # What neither library reads is left to the tool.
        if isinstance(value, str) and not regex.search(pattern, value):
            return [jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")]
    return []


def _repaired(arguments: Arguments, errors: list[Any]) -> Arguments:
    """Read each value of the wrong type as it was meant. Values that fit are never touched."""
    arguments = copy.deepcopy(arguments)
    wrong = {tuple(error.absolute_path): error for error in errors if _is_about_type(error)}
    for path, error in wrong.items():
        if not path:
            continue
        parent: Any = arguments
        for key in path[:-1]:
            parent = parent[key]
        if error.instance is None and isinstance(parent, dict):
            del parent[path[-1]]  # Models send null for an argument that they mean to leave out.
        else:
            parent[path[-1]] = _as_meant(error.instance)
    return arguments


def _is_about_type(error: Any) -> bool:
    return error.validator in ("type", "anyOf", "oneOf")


def _as_meant(value: Any) -> Any:
    """Read a text as JSON: `"2"` where a number belongs means 2.

    The reverse has no one meaning, since the number 1.1 may have been meant as "1.10".
    """
    if not isinstance(value, str):
        return value
    try:
        meant = json.loads(value)
        as_json(meant).encode()  # NaN and half a surrogate pair are refused here as anywhere.
    except (ValueError, RecursionError):
        return value
    if isinstance(meant, str | None) or _nesting(meant) > MAX_NESTING:
        return value
    return meant


def _usage(schema: dict[str, Any]) -> str:
    """Say which arguments would work."""
    required = schema.get("required", [])
    names = []
    for name in schema.get("properties", {}):
        names.append(name if name in required else f"{name} (optional)")
    return f"; it takes: {', '.join(names)}" if names else ""
