"""Hold a model behind a server to one call at a time, as the embedded model's grammar does.

Servers such as llama.cpp's and Ollama turn a JSON Schema for the reply into a grammar. The schema
here allows only those calls that make sense next. The tools and the history are sent as usual, so
the model sees them as it was trained to, and the server can reuse its work on the prompt.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from harness.errors import ModelError
from harness.history import Message
from harness.model import OnText, Reply, Request
from harness.models.call_format import CallFormat, schema_of_one_call, showing_the_answer
from harness.models.next_calls import ANSWER_TOOL, next_calls
from harness.models.replies import WHOLE
from harness.models.reply_text import split_thought

BARE_JSON = CallFormat(tagged=False)
WAY_OUT = "if this server cannot keep to a schema, remove `grammar: true` from the model's settings"
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|grammar", re.I)


def complete(send: Callable[[Request, OnText], Reply], request: Request, on_text: OnText) -> Reply:
    """Make the request through `send`, and return the reply as an ordinary call or answer."""
    tools = [tool["function"] for tool in request.tools]
    choices = next_calls(request.messages, tools, request.require_call, bar_repeats=True)
    held = replace(
        request,
        tools=[*request.tools, {"type": "function", "function": ANSWER_TOOL}],
        reply_schema=schema_of_one_call(choices),
        require_call=False,  # The schema keeps both of these wishes.
        forbid_parallel_calls=False,
    )
    try:
        reply = send(held, showing_the_answer(on_text))
    except ModelError as error:
        if error.kind == "bad_request" and _ABOUT_THE_SCHEMA.search(error.text):
            raise replace(error, text=f"{error.text}; {WAY_OUT}", kind="fatal") from None
        raise
    return _read(reply)


def _read(reply: Reply) -> Reply:
    message = dict(reply.message or {})
    thought, text = split_thought(message.get("content"))
    if calls := message.pop("tool_calls", None):  # Some servers recognize the call in the JSON.
        text = _as_written(calls[0])
    if not text.strip() or message.get("refusal") or (reply.finish or "").lower() not in WHOLE:
        return reply  # It is unusable, for a reason that the loop knows how to handle.
    parsed = BARE_JSON.parse(text)
    if not parsed:
        raise ModelError(f"the reply is no tool call in JSON; {WAY_OUT}", may_be_billed=True)
    blocks = [{"type": "thinking", "thinking": thought}, {"text": parsed.get("content")}]
    return replace(reply, message={**message, **parsed, "content": blocks})


def _as_written(call: Message) -> str:
    function = call.get("function") or {}
    arguments = function.get("arguments") or {}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    return f'{{"name": {json.dumps(function.get("name"))}, "arguments": {arguments}}}'
