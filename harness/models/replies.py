"""The one place that cleans a model's reply, so that any provider will take it back."""

import json
import re
import uuid
from collections.abc import Collection
from typing import Any

from harness.models.base import Reply
from harness.parsing.reply_text import holds_call, split_thought
from harness.util.inputs import MAX_NESTING

MAX_ARGUMENT_CHARS = 1_000_000
PROBLEMS = {
    "empty": "the reply was empty",
    "thought": "the reply held only thinking, and no answer",
    "cut": "the reply was cut off at the output limit (model.max_tokens)",
    "text_call": "the model wrote a tool call as text; does it support tool calls?",
}


def clean_reply(
    reply: Reply, used_ids: Collection[str], tools: Collection[str], parallel_calls: bool = True
) -> dict[str, Any]:
    """The fields of a `model_reply` event. An unusable reply has a `problem` and no `message`."""
    message = {key: value for key, value in (reply.message or {}).items() if value}
    thought, text = split_thought(message.get("content"))
    calls = message.get("tool_calls", [])
    fields: dict[str, Any] = {**reply.usage(), "message": None, "problem": None, "broken": {}}
    if reply.finish == "length":
        return fields | {"problem": "cut", "raw": message}
    if not calls and not text.strip():
        return fields | {"problem": "thought" if thought else "empty", "raw": message}
    if not calls and holds_call(text, tools):
        return fields | {"problem": "text_call", "raw": message}

    if thought:
        fields["thought"] = thought
    if len(calls) > 1 and not parallel_calls:
        # The later calls leave the history, or the model would take its guesses for facts.
        fields["not_run"] = [_name_of(call) for call in calls[1:]]
        calls = calls[:1]
    message |= {"role": "assistant", "content": text if text.strip() else None}
    cleaned: dict[str, dict[str, Any]] = {}
    for call in calls:
        id, function = call.get("id") or "", call.get("function") or {}
        if not id.strip() or id in used_ids or id in cleaned:
            id = uuid.uuid4().hex[:9]  # nine letters or digits suit every provider
        try:
            arguments = parse_arguments(function.get("arguments"))
        except ValueError as error:
            arguments = {}
            fields["broken"][id] = f"the arguments {error}"
            fields.setdefault("raw", {})[id] = function.get("arguments")
        function = {"name": _name_of(call), "arguments": json.dumps(arguments, ensure_ascii=False)}
        cleaned[id] = {**call, "id": id, "type": "function", "function": function}
    return fields | {"message": message | ({"tool_calls": [*cleaned.values()]} if calls else {})}


def _name_of(call: dict[str, Any]) -> str:
    name = (call.get("function") or {}).get("name") or "unnamed"
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]


def parse_arguments(raw: str | None) -> dict[str, Any]:
    """Never guesses at how broken JSON would have gone on."""
    text = (raw or "").strip()
    if text in ("", "null"):
        return {}
    if len(text) > MAX_ARGUMENT_CHARS:
        raise ValueError(f"are longer than {MAX_ARGUMENT_CHARS:,} characters; send smaller pieces")
    try:
        arguments = json.loads(text)
        if isinstance(arguments, str):  # Some servers encode the object twice.
            arguments = json.loads(arguments)
        too_deep = _nesting(arguments) > MAX_NESTING
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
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


def _opening(text: str) -> str:
    """Cut between words: the journal could not recognise half of a key."""
    return text if len(text) <= 80 else re.sub(r"[\w.+/=-]*$", "...", text[:80], count=1)


def _nesting(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_nesting, value.values() if isinstance(value, dict) else value), default=0)
