"""Ask a small model for JSON.

Shown a JSON Schema, it answers with a copy of it, so it is shown a form to fill in. No grammar
holds it to that form, since as a checker it then invents findings, and rejects good work.
"""

import re
from collections.abc import Collection
from typing import Any

from harness.models.small.adapter import SmallAdapter
from harness.runner import Conversation


def outline_for(conversation: Conversation, schema: dict[str, Any]) -> str | None:
    """The form for a small model. A schema with references or alternatives has none."""
    if not isinstance(conversation.adapter, SmallAdapter):
        return None
    try:
        return _outline(schema)
    except (KeyError, TypeError, AttributeError):
        return None


def verdict_in_words(
    conversation: Conversation, reply: str, verdicts: Collection[str]
) -> tuple[str, str] | None:
    """A verdict and its reason. A small model writes "PASS: ..." however it is asked.

    That counts if the reply begins with a verdict and names no other.
    """
    verdict, _, reason = reply.strip().partition(":")
    named = set(re.findall("|".join(verdicts), reply))
    is_plain = named == {verdict} and '"verdict"' not in reply
    if is_plain and isinstance(conversation.adapter, SmallAdapter):
        return verdict, reason.strip()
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
