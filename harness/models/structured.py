"""Ask a conversation for JSON of a given shape, and check what comes back."""

import json
from collections.abc import Callable
from typing import Any, Protocol

from harness.deadline import Deadline
from harness.models.json_reply import conform, extract_json, is_json_schema, validator_for

ATTEMPTS = 3


class Askable(Protocol):
    deadline: Deadline

    def ask(self, text: str, timeout: float | None = None) -> str: ...


def ask_for(
    conversation: Askable,
    text: str,
    schema: Any,
    timeout: float | None = None,
    check: Callable[[Any], None] = lambda value: None,
    in_outline: bool = False,
    read: Callable[[str], Any] = extract_json,
) -> Any:
    """Ask for JSON that fits `schema`, and return it parsed.

    A reply that does not fit, or for which `check` raises ValueError, is asked for again with the
    reason. All the attempts share one `timeout`. Set `in_outline` for a small model, which would
    answer a JSON Schema with a copy of it. `read` turns a reply into a value, or raises ValueError.
    """
    requirement = "has this shape"
    if is_json_schema(schema):
        validator_for(schema)  # A broken schema should fail before it costs anything.
        requirement = "matches this JSON Schema"
    shape = json.dumps(schema, ensure_ascii=False, default=lambda type: type.__name__)
    if in_outline and is_json_schema(schema):
        requirement = "fills in this outline"
        shape = outline(schema)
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


def outline(schema: dict[str, Any]) -> str:
    """Write a plain schema as a form to fill in, such as `{"names": [<string>, ...]}`."""
    if "properties" in schema:
        fields = [f'"{name}": {outline(part)}' for name, part in schema["properties"].items()]
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        item = outline(schema["items"])
        if "maxItems" in schema:
            return "[" + ", ".join([item] * schema["maxItems"]) + "]"
        return f"[{item}, ...]"
    choices = schema.get("enum") or schema["type"]
    if isinstance(choices, list):
        choices = " or ".join(str(choice) for choice in choices)
    return f"<{schema.get('description', choices)}>"
