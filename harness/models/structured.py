"""Ask a conversation for JSON, find that in the reply, and check it against a schema.

A schema is either JSON Schema or a hint, which is an example such as `{"loss": "float"}`.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from harness.errors import InputError
from harness.models.small.json_answers import outline_for
from harness.runner import Conversation

ATTEMPTS = 3
JSON_SCHEMA = "https://json-schema.org/draft/2020-12/schema"
MAX_OPENINGS = 5_000  # JSON may start at any opening bracket, and each try costs one parse.
JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
SCHEMA_ONLY_KEYWORDS = {"$schema", "$ref", "$defs", "anyOf", "oneOf", "allOf"}
# These are keywords of JSON Schema that could also be the keys of a hint.
KEYWORDS = set("type title description enum const format pattern default required".split())
KEYWORDS |= set("minimum maximum minLength maxLength minItems maxItems".split())
LAX = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
SCALARS = {type.__name__: TypeAdapter(type, config=LAX) for type in (str, int, float, bool)}
_FENCED_BLOCK = re.compile(r"```[\w]*\s*(.*?)```", re.DOTALL)
_OPENING_BRACKET = re.compile(r"[{\[]")


def extract_json(text: str) -> Any:
    """Parse the whole reply, else its first fenced block, its last object or its last array."""
    candidates = [text]
    block = _FENCED_BLOCK.search(text)
    if block:
        candidates.append(block[1])
    for candidate in candidates:
        with suppress(ValueError, RecursionError):
            return json.loads(candidate)

    values = _embedded_values(text)
    if not values:
        raise ValueError("it holds no JSON")
    for value in reversed(values):
        if isinstance(value, dict):
            return value
    return values[-1]


def _embedded_values(text: str) -> list[Any]:
    """Parse the outermost objects and arrays that stand among other text."""
    values = []
    end = 0
    for opening in islice(_OPENING_BRACKET.finditer(text), MAX_OPENINGS):
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, opening.start())
                values.append(value)
    return values


def is_json_schema(schema: Any) -> bool:
    """Tell JSON Schema from a hint.

    `{"type": "str"}` and `{"type": "string", "name": "str"}` are hints that have a key `type`.
    """
    if not isinstance(schema, dict):
        return False
    if SCHEMA_ONLY_KEYWORDS & schema.keys():
        return True
    properties = schema.get("properties")
    has_properties = isinstance(properties, dict) and all(
        isinstance(field, dict) for field in properties.values()
    )
    only_keywords = schema.keys() <= KEYWORDS
    declared = schema.get("type")
    if declared is None:
        return has_properties or (only_keywords and isinstance(schema.get("enum"), list))
    types = declared if isinstance(declared, list) else [declared]
    if not all(name in JSON_TYPES for name in types):
        return False
    return declared in ("object", "array") or has_properties or only_keywords


def conform(value: Any, schema: Any) -> Any:
    """Return the value as the schema wants it, or raise a ValueError that says what is wrong."""
    if not is_json_schema(schema):
        return _coerce(value, schema, "the reply")
    error = next(validator_for(schema).iter_errors(value), None)
    if error:
        raise ValueError(f"at {error.json_path}: {error.message[:300]}")
    return value


def validator_for(schema: dict[str, Any]) -> Any:
    """Build a validator. This raises jsonschema's SchemaError if the schema itself is broken."""
    import jsonschema

    validator_class = jsonschema.validators.validator_for(schema)
    validator_class.check_schema(schema)
    return validator_class(schema)


def is_python_type(hint: Any) -> bool:
    """Is this a type such as a pydantic class, a dataclass or `list[int]`, and no plain scalar?"""
    is_type = isinstance(hint, type) or get_origin(hint) is not None
    return is_type and hint not in (str, int, float, bool)


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    """A type that cannot be checked is an error, since every reply would pass for it."""
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        raise InputError(f"schema {hint!r}: {error.message.splitlines()[0]}") from None


def _coerce(value: Any, hint: Any, label: str) -> Any:
    """Fit a value to a hint. The `label` is what an error calls the value."""
    if isinstance(hint, dict) and hint:
        if not isinstance(value, dict):
            raise ValueError(f"{label} must be a JSON object")
        for key in hint:
            if key not in value:
                raise ValueError(f"{label} lacks the key '{key}'")
        return value | {key: _coerce(value[key], hint[key], f"'{key}'") for key in hint}
    if isinstance(hint, list) and len(hint) == 1:
        if not isinstance(value, list):
            raise ValueError(f"{label} must be a list")
        return [_coerce(item, hint[0], f"an item of {label}") for item in value]
    scalar = SCALARS.get(str(getattr(hint, "__name__", hint)))  # It may be `int` as well as "int".
    try:
        if is_python_type(hint):
            adapter_for(hint).validate_json(json.dumps(value))
        elif scalar:
            # As a word, `true` cannot pass for the number 1.
            return scalar.validate_python(json.dumps(value) if isinstance(value, bool) else value)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = "".join(f"{key}: " for key in error["loc"])
        raise ValueError(f"{label}: {place}{error['msg']}") from None
    return value  # Any other hint is free text, meant only for the model.


def ask_for(
    conversation: Conversation,
    text: str,
    schema: Any,
    timeout: float | None = None,
    check: Callable[[Any], None] = lambda value: None,
    read: Callable[[str], Any] = extract_json,
) -> Any:
    """Ask for JSON that fits `schema`, and return it parsed.

    A reply that does not fit, or for which `check` raises ValueError, is asked for again with the
    reason. All the attempts share one `timeout`. `read` turns a reply into a value, or raises
    ValueError.
    """
    requirement = "has this shape"
    shape = json.dumps(schema, ensure_ascii=False, default=lambda type: type.__name__)
    if is_json_schema(schema):
        validator_for(schema)  # A broken schema should fail before it costs anything.
        requirement = "matches this JSON Schema"
        if outline := outline_for(conversation, schema):
            requirement, shape = "fills in this outline", outline
    wanted = f"Give your final answer as JSON alone that {requirement}:\n{shape}"
    prompt = f"{text}\n\n{wanted}"
    clock = conversation.deadline.clock
    began = clock.elapsed()
    for _ in range(ATTEMPTS):
        seconds_left = None
        if timeout is not None:
            seconds_left = round(timeout - (clock.elapsed() - began), 2)
        reply = conversation.ask(prompt, seconds_left)
        try:
            value = conform(read(reply), schema)
            check(value)
            return value
        except ValueError as error:
            problem = str(error)
            prompt = f"That reply cannot be used: {problem}. {wanted}"
    raise ValueError(f"no usable reply in {ATTEMPTS} attempts: {problem}")
