"""The one place that cleans a model's reply: thought, answer and calls, each apart."""

import json
import re
from collections.abc import Collection
from typing import Any

from harness.formats.arguments import as_json, parse_arguments
from harness.model import Reply, Request, new_id
from harness.models.reply_text import holds_call, split_thought

MAX_NAME_CHARS = 64  # providers refuse longer names
LOWEST_OUTPUT_CAP = 2_000  # tokens; some providers lower our limit without a word, but not so far
# How providers say that a reply is whole. Any ending that is not listed here is not trusted.
WHOLE = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"}
WHOLE |= {"tool_calls", "tool_call", "tool_use", "function_call"}
PROBLEM_OF_ENDING = {
    "length": "cut",
    "max_tokens": "cut",
    "model_length": "cut",
    "model_context_window_exceeded": "cut",
    "content_filter": "refused",
    "refusal": "refused",
    "safety": "refused",
    "malformed_function_call": "bad_call",
    "unexpected_tool_call": "bad_call",
}


def clean_reply(
    reply: Reply, request: Request, used_ids: Collection[str], parallel_calls: bool
) -> dict[str, Any]:
    """Return the fields of a `model_reply` event, with a message that any provider takes back.

    An unusable reply gets a `problem` and no `message`, so nothing of it runs or is remembered.
    """
    message = {}
    for key, value in (reply.message or {}).items():
        if value or (key, value) == ("reasoning_content", ""):  # Some want even that back.
            message[key] = value
    thought, text = split_thought(message.get("content"))
    calls = message.get("tool_calls", [])
    fields: dict[str, Any] = {**reply.usage(), "message": None, "problem": None, "broken": {}}

    tool_names = [tool["function"]["name"] for tool in request.tools]
    ending = (reply.finish or "").lower()
    if message.get("refusal"):
        fields["problem"] = "refused"
    elif ending not in WHOLE:
        fields["problem"] = PROBLEM_OF_ENDING.get(ending, "unfinished")
    elif not calls and not text.strip():
        fields["problem"] = "thought" if thought else "empty"
    elif not calls and holds_call(text, tool_names):
        fields["problem"] = "text_call"
    if fields["problem"] == "cut" and reply.output_tokens is not None:
        # Far below the limit for a reply, it is the server's context that has run out.
        fields["overflowed"] = reply.output_tokens < min(request.max_tokens // 2, LOWEST_OUTPUT_CAP)
    if fields["problem"]:
        return fields | {"raw": message, "finish": reply.finish}

    if thought:
        fields["thought"] = thought
    if len(calls) > 1 and not parallel_calls:
        # The later calls leave the history, or the model would take its own guesses for facts.
        fields["not_run"] = [_name_of(call) for call in calls[1:]]
        calls = calls[:1]
    message["role"] = "assistant"
    message["content"] = text if text.strip() else None
    if calls:
        message["tool_calls"] = _clean_calls(calls, used_ids, fields)
    return fields | {"message": message}


def _clean_calls(
    calls: list[dict[str, Any]], used_ids: Collection[str], fields: dict[str, Any]
) -> list[dict[str, Any]]:
    """Give each call its own id and valid arguments. Broken ones are noted in `fields`."""
    by_id: dict[str, dict[str, Any]] = {}
    for call in calls:
        id = str(call.get("id") or "")
        if not id.strip() or id in used_ids or id in by_id:
            id = new_id()
        sent = (call.get("function") or {}).get("arguments")
        if not isinstance(sent, str | None):  # Some servers send the object itself.
            sent = json.dumps(sent)
        try:
            arguments = parse_arguments(sent)
        except ValueError as error:
            arguments = {}  # A server would refuse every later request that held the broken text.
            fields["broken"][id] = f"the arguments {error}"
            fields.setdefault("raw", {})[id] = sent
        function = {"name": _name_of(call), "arguments": as_json(arguments)}
        by_id[id] = {**call, "id": id, "type": "function", "function": function}
        by_id[id].pop("index", None)  # It belongs to replies, and strict servers refuse it.
    return list(by_id.values())


def _name_of(call: dict[str, Any]) -> str:
    name = (call.get("function") or {}).get("name") or "unnamed"
    return re.sub(r"[^\w-]", "_", str(name), flags=re.ASCII)[:MAX_NAME_CHARS]
