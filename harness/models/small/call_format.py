"""How a small model is shown its tools, and the grammar that holds its calls to them.

Every reply is one call, and the answer is a call too, to `final_answer`. A small model that may
reply in free text often describes the work instead of doing it.
"""

import json
import re
from typing import Any

from harness.history import Message
from harness.models.small.next_calls import ANSWER_TOOL, Tool

LOOKS = ("read_file", "list_files", "search_files")
# Left free to pad its JSON, a small model can write spaces for ever. Lenient leaves a keyword that
# the grammar lacks, such as uniqueItems, to validation.
JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
# This matches the start of an answer, up to the last character that is written whole.
_ANSWER_SO_FAR = re.compile(
    rf'\s*(?:<tool_call>)?\s*\{{\s*"name"\s*:\s*"{ANSWER_TOOL["name"]}"\s*,'
    r'\s*"arguments"\s*:\s*\{\s*"text"\s*:\s*"'
    r'((?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)'
)
# The words of SmolLM3's chat template (Hugging Face, Apache-2.0), on which it was trained.
TAGGED_INSTRUCTIONS = """### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
{tools}
</tools>

For each function call, return a json object with function name and arguments within \
<tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>"""


def plainer(tool: Tool) -> Tool:
    """Show optional arguments by name only, since a small model fills in every one in a schema."""
    schema, description = tool["parameters"], tool["description"]
    shown, optional = {}, []
    for name, declared in schema.get("properties", {}).items():
        has_default = isinstance(declared, dict) and "default" in declared
        if name in schema.get("required", []) or has_default:
            shown[name] = declared
        else:
            optional.append(name)
    if optional:
        description += f" Rarely needed: {', '.join(optional)}."
    return {**tool, "description": description, "parameters": {**schema, "properties": shown}}


def with_results_as_json(messages: list[Message]) -> list[Message]:
    """Show each result under the name of its tool, and just as it would be written in a call.

    In a bare text, a small model overlooks the first line, and mixes up the files.
    """
    shown, functions = [], {}
    for message in messages:
        for call in message.get("tool_calls", []):
            functions[call["id"]] = call["function"]
        if message["role"] == "tool":
            result = _result(functions[message["tool_call_id"]], message["content"])
            message = {**message, "content": json.dumps(result, ensure_ascii=False)}
        shown.append(message)
    return shown


def _result(function: dict[str, str], text: str) -> dict[str, Any]:
    """Only a look has a path and content. With those, a write's result would pass for a call."""
    if function["name"] not in LOOKS or text.startswith("Error ("):
        return {"name": function["name"], "result": text}
    path = json.loads(function["arguments"]).get("path", ".")
    return {"name": function["name"], "path": path, "content": text}


def schema_of_one_call(tools: list[Tool]) -> dict[str, Any]:
    return {"anyOf": [_call_schema(tool, index) for index, tool in enumerate(tools)]}


def _call_schema(tool: Tool, index: int) -> dict[str, Any]:
    # A schema's references start at its root, which in the grammar has moved to `pointer`.
    pointer = f"/anyOf/{index}/properties/arguments"
    moved = json.dumps(tool["parameters"]).replace('"$ref": "#', f'"$ref": "#{pointer}')
    arguments = {"additionalProperties": False, **json.loads(moved)}
    return {
        "type": "object",
        "properties": {"name": {"const": tool["name"]}, "arguments": arguments},
        "required": ["name", "arguments"],
        "additionalProperties": False,
    }


def parse(text: str, calls: list[Message]) -> Message:
    """The call or answer that a reply holds. It is empty if the server did not keep to the schema.

    Some servers recognize the call in the JSON, and send it among their `calls`.
    """
    try:
        if calls:
            name, arguments = calls[0]["function"]["name"], calls[0]["function"]["arguments"]
            if name != ANSWER_TOOL["name"]:
                return {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        else:
            call = json.loads(text.strip().removeprefix("<tool_call>").removesuffix("</tool_call>"))
            name, arguments = call["name"], call["arguments"]
        if name == ANSWER_TOOL["name"]:
            return {"content": str(arguments["text"]), "tool_calls": []}
    except (ValueError, LookupError, TypeError):
        return {}
    return {"content": None, "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def answer_so_far(written: str) -> str:
    """Of a call that is still being written, only an answer is worth showing."""
    found = _ANSWER_SO_FAR.match(written)
    return json.loads(f'"{found[1]}"', strict=False) if found else ""


# The embedded model writes its calls between tags


def tagged(messages: list[Message], tools: list[Tool]) -> list[Message]:
    """Put tools, calls and results into plain text, which every chat template can show."""
    rendered: list[Message] = []
    for message in messages:
        role, text = message["role"], message.get("content") or ""
        if role == "system":
            signatures = "\n".join(_signature(tool["function"]) for tool in tools)
            text = f"{TAGGED_INSTRUCTIONS.format(tools=signatures)}\n\n{text}"
        elif role == "tool":
            role = "user"
        elif role == "assistant":
            text = _calls_as_text(message)
        if rendered and rendered[-1]["role"] == role:
            rendered[-1]["content"] += f"\n{text}"
        else:
            rendered.append({"role": role, "content": text})
    return rendered


def tagged_grammar(schema: dict[str, Any]) -> str:
    """A Lark grammar for one call that fits the schema."""
    call = json.dumps({**schema, "x-guidance": JSON_STYLE})
    return f'start: "<tool_call>\\n" call "\\n</tool_call>"\ncall: %json {call}'


def _signature(tool: Tool) -> str:
    parameters = tool["parameters"]["properties"]
    return str({"name": tool["name"], "description": tool["description"], "parameters": parameters})


def _calls_as_text(message: Message) -> str:
    calls = []
    for call in message.get("tool_calls", []):
        function = call["function"]
        calls.append({"name": function["name"], "arguments": json.loads(function["arguments"])})
    if not calls:
        calls.append({"name": ANSWER_TOOL["name"], "arguments": {"text": message["content"]}})
    texts = [json.dumps(call, ensure_ascii=False) for call in calls]
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)
