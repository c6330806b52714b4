"""Ask a small model for JSON.

Shown a JSON Schema, it answers with a copy of it, so it is shown a form to fill in. And JSON does
not travel well in the text of a call, so its grammar holds that answer to the schema itself.
"""

from typing import Any

from harness.models.small.adapter import SmallAdapter
from harness.runner import Conversation

JSON_TYPE_OF = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def hold_next_answer(conversation: Conversation, schema: dict[str, Any]) -> None:
    adapter = conversation.adapter
    if isinstance(adapter, SmallAdapter) and schema.get("type") in ("object", "array"):
        adapter.answer_schemas[conversation.history.turns + 1] = schema


def schema_of_hint(hint: Any) -> dict[str, Any]:
    """The JSON Schema of an example such as `{"loss": "float"}`. Free text allows any value."""
    if isinstance(hint, dict) and hint:
        properties = {str(key): schema_of_hint(part) for key, part in hint.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if isinstance(hint, list) and len(hint) == 1:
        return {"type": "array", "items": schema_of_hint(hint[0])}
    json_type = JSON_TYPE_OF.get(str(getattr(hint, "__name__", hint)))
    return {"type": json_type} if json_type else {}


def outline_for(conversation: Conversation, schema: dict[str, Any]) -> str | None:
    """The form for a small model. A schema with references or alternatives has none."""
    if not isinstance(conversation.adapter, SmallAdapter):
        return None
    try:
        return _outline(schema)
    except (KeyError, TypeError, AttributeError):
        return None


def _outline(schema: dict[str, Any]) -> str:
    """Write a plain schema as a form to fill in, such as `{"names": [<string>, ...]}`."""
    if "properties" in schema:
        fields = [f'"{name}": {_outline(part)}' for name, part in schema["properties"].items()]
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        item = _outline(schema["items"])
        if "maxItems" in schema and schema["maxItems"] == schema.get("minItems"):
            return "[" + ", ".join([item] * schema["maxItems"]) + "]"
        return f"[{item}, ...]"
    choices = schema.get("enum") or schema.get("description") or schema["type"]
    if isinstance(choices, list):
        choices = " or ".join(str(choice) for choice in choices)
    return f"<{choices}>"
