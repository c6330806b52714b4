"""Check a call's arguments against its tool's schema, and repair those with only one meaning."""

import copy
import json
from typing import Any

from harness.errors import ToolError

Arguments = dict[str, Any]
MAX_REPAIR_ROUNDS = 3  # a list that came as text may itself hold numbers as text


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
    validator_class = jsonschema.validators.validator_for(schema)
    try:
        # The registry is empty, so that a `$ref` is never fetched from the web.
        return list(validator_class(schema, registry=referencing.Registry()).iter_errors(arguments))
    except Exception as broken:
        raise ToolError(f"the schema of {tool} cannot be applied: {broken}") from None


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
        json.dumps(meant, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return value
    return value if isinstance(meant, str | None) else meant


def _usage(schema: dict[str, Any]) -> str:
    """Say which arguments would work."""
    required = schema.get("required", [])
    names = []
    for name in schema.get("properties", {}):
        names.append(name if name in required else f"{name} (optional)")
    return f"; it takes: {', '.join(names)}" if names else ""
