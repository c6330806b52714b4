"""The baseline: litellm in a loop, with no gate, budget or journal."""

import json
import sys
from pathlib import Path

import litellm

url, model, task = sys.argv[1:]
parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
function = {"name": "read_file", "description": "Read a text file.", "parameters": parameters}
tools = [{"type": "function", "function": function}]
messages = [{"role": "user", "content": task}]
while True:
    response = litellm.completion(f"openai/{model}", messages, tools=tools, api_base=url)
    message = response.choices[0].message
    messages.append(message.model_dump(exclude_none=True))
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        text = Path(json.loads(call.function.arguments)["path"]).read_text()
        messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
print(message.content)
