"""How an embedded model is shown its tools, and the grammar that holds its calls to them.

Every reply is one call, and the answer is a call too, to `final_answer`. A small model that may
reply in free text often describes the work instead of doing it.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from harness.history import Message
from harness.model import OnText
from harness.models.next_calls import ANSWER_TOOL, Tool, next_calls
from harness.models.prompts import shortest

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
    rf'(?:<tool_call>)?\s*\{{\s*"name"\s*:\s*"{ANSWER_TOOL["name"]}"\s*,'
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


@dataclass(frozen=True)
class CallFormat:
    tagged: bool  # the model has tokens for `<tool_call>` tags; any other writes bare JSON

    def render(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        """Put tools, calls and results into plain text, which every chat template can show."""
        rendered: list[Message] = []
        for message in messages:
            role, text = message["role"], message.get("content") or ""
            if role == "system" and tools:
                text = self._system_prompt(text, [*tools, ANSWER_TOOL])
            elif role == "tool":
                role, text = "user", self._result(text)
            elif role == "assistant" and tools:
                text = self._calls(message)
            if rendered and rendered[-1]["role"] == role:
                rendered[-1]["content"] += f"\n{text}"
            else:
                rendered.append({"role": role, "content": text})
        return rendered

    def grammar(self, messages: list[Message], tools: list[Tool], require_call: bool) -> str:
        """A Lark grammar for the next reply: one call, with arguments that fit its schema."""
        # A model that was not trained on calls rambles if it may not repeat, so let it.
        choices = next_calls(messages, tools, require_call, bar_repeats=self.tagged)
        call = "%json " + json.dumps({**schema_of_one_call(choices), "x-guidance": JSON_STYLE})
        if self.tagged:
            return f'start: <tool_call> "\\n" call "\\n" </tool_call>\ncall: {call}'
        return f"start: {call}"

    def parse(self, text: str) -> Message:
        """Turn a call into a message in OpenAI's format. Any other text gives an empty one."""
        try:
            call = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
            if call["name"] == ANSWER_TOOL["name"]:
                return {"content": call["arguments"]["text"]}
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        except (ValueError, LookupError, TypeError):
            return {}
        return {"tool_calls": [{"function": function}]}

    def _system_prompt(self, text: str, tools: list[Tool]) -> str:
        if self.tagged:
            signatures = "\n".join(str(_signature(tool)) for tool in tools)
            return f"{TAGGED_INSTRUCTIONS.format(tools=signatures)}\n\n{text}"
        lines = [shortest(text), "Reply with one tool call in JSON. The tools:"]
        for tool in tools:
            parameters = ", ".join(tool["parameters"].get("properties", {}))
            lines.append(f"- {tool['name']}({parameters}): {tool['description']}")
        return "\n".join(lines)

    def _result(self, text: str) -> str:
        if self.tagged:
            return f"<tool_response>\n{text}\n</tool_response>"
        return f"Result: {text}"

    def _calls(self, message: Message) -> str:
        calls = []
        for call in message.get("tool_calls", []):
            function = call["function"]
            calls.append({"name": function["name"], "arguments": json.loads(function["arguments"])})
        if not calls:
            calls.append({"name": ANSWER_TOOL["name"], "arguments": {"text": message["content"]}})
        texts = [json.dumps(call, ensure_ascii=False) for call in calls]
        if self.tagged:
            texts = [f"<tool_call>\n{text}\n</tool_call>" for text in texts]
        return "\n".join(texts)


def showing_the_answer(on_text: OnText) -> OnText:
    """Take the pieces of a streamed call, and pass on only the answer. Any other call has none."""
    written = ""
    shown = 0

    def on_piece(piece: str) -> None:
        nonlocal written, shown
        written += piece
        found = _ANSWER_SO_FAR.match(written)
        answer = json.loads(f'"{found[1]}"', strict=False) if found else ""
        if len(answer) > shown:
            on_text(answer[shown:])
            shown = len(answer)

    return on_piece


def _signature(tool: Tool) -> Tool:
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
    return {"name": tool["name"], "description": description, "parameters": shown}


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
