"""Ask a conversation for JSON of a given shape, and check what comes back."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

from harness.util.deadline import Deadline

ATTEMPTS = 3
MAX_OPENINGS = 5_000  # each bracket is a place where JSON may start, and costs one parse
JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
KEYWORDS = {
    *("type", "title", "description", "enum", "const", "format", "pattern", "default", "required"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}
SCALARS: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool}


class Askable(Protocol):
    deadline: Deadline

    def ask(self, text: str, timeout: float | None = None) -> str: ...


def ask_for(
    conversation: Askable,
    text: str,
    schema: Any,
    timeout: float | None = None,
    check: Callable[[Any], None] = lambda value: None,
) -> Any:
    """`check` may raise ValueError too. A bad reply is asked for twice more, within `timeout`."""
    if is_json_schema(schema):
        _validator(schema)  # a broken schema should fail before it costs anything
    kind = "matches this JSON Schema" if is_json_schema(schema) else "has this shape"
    shape = json.dumps(schema, ensure_ascii=False, default=lambda type: type.__name__)
    wanted = f"Give your final answer as JSON alone that {kind}:\n{shape}"
    prompt, clock = f"{text}\n\n{wanted}", conversation.deadline.clock
    began = clock.elapsed()
    for _ in range(ATTEMPTS):
        left = None if timeout is None else round(timeout - (clock.elapsed() - began), 2)
        reply = conversation.ask(prompt, left)
        try:
            value = conform(extract_json(reply), schema)
            check(value)
            return value
        except ValueError as error:
            problem = str(error)
            prompt = f"That reply cannot be used: {problem}. {wanted}"
    raise ValueError(f"no usable reply in {ATTEMPTS} attempts: {problem}")


def extract_json(text: str) -> Any:
    """The whole reply, else its first fenced block, else its last object, else its last array."""
    for candidate in (text, *re.findall(r"```[\w]*\s*(.*?)```", text, re.DOTALL)[:1]):
        with suppress(ValueError, RecursionError):
            return json.loads(candidate)
    values, end = [], 0
    for opening in islice(re.finditer(r"[{\[]", text), MAX_OPENINGS):
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, opening.start())
                values.append(value)
    if not values:
        raise ValueError("it holds no JSON")
    return ([value for value in values if isinstance(value, dict)] or values)[-1]


def is_json_schema(schema: Any) -> bool:
    """`{"type": "str"}` and `{"type": "string", "name": "str"}` are hints with a key `type`."""
    if not isinstance(schema, dict):
        return False
    if {"$schema", "$ref", "$defs", "anyOf", "oneOf", "allOf"} & schema.keys():
        return True
    types = schema.get("type")
    typed = all(type in JSON_TYPES for type in (types if isinstance(types, list) else [types]))
    structured = isinstance(schema.get("properties"), dict) and all(
        isinstance(field, dict) for field in schema["properties"].values()
    )
    if types is None:
        return structured or (isinstance(schema.get("enum"), list) and schema.keys() <= KEYWORDS)
    return typed and (types in ("object", "array") or structured or schema.keys() <= KEYWORDS)


def conform(value: Any, schema: Any) -> Any:
    if not is_json_schema(schema):
        return _coerce(value, schema, "the reply")
    if error := next(_validator(schema).iter_errors(value), None):
        raise ValueError(f"at {error.json_path}: {error.message[:300]}")
    return value


def _validator(schema: dict[str, Any]) -> Any:
    import jsonschema

    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


def _coerce(value: Any, hint: Any, place: str) -> Any:
    if isinstance(hint, dict) and hint:
        if not isinstance(value, dict):
            raise ValueError(f"{place} must be a JSON object")
        if missing := [key for key in hint if key not in value]:
            raise ValueError(f"{place} lacks the key '{missing[0]}'")
        return value | {key: _coerce(value[key], hint[key], f"'{key}'") for key in hint}
    if isinstance(hint, list) and len(hint) == 1:
        if not isinstance(value, list):
            raise ValueError(f"{place} must be a list")
        return [_coerce(item, hint[0], f"an item of {place}") for item in value]
    name = getattr(hint, "__name__", hint)
    if not isinstance(name, str) or name not in SCALARS:
        return value
    word = json.dumps(value).strip('" ').lower()
    if name == "str" and isinstance(value, str | int | float):
        return value if isinstance(value, str) else word
    if name == "bool" and word in ("true", "yes", "1", "false", "no", "0"):
        return word in ("true", "yes", "1")
    with suppress(ValueError):
        if name == "float" and math.isfinite(float(word)):
            return float(word)
        if name == "int":
            return int(re.sub(r"\.0*$", "", word))
    raise ValueError(f"{place} must be of type {name}, not {json.dumps(value)[:80]}")
