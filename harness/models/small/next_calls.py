"""Which calls a small model's grammar leaves open for its next reply.

A small model guesses at files that it has not read, and repeats itself. Telling it not to does
little, so the grammar rules those replies out. The gate still judges every call that it makes.
"""

import json
import re
from pathlib import PurePosixPath
from typing import Any

from harness.history import Message
from harness.models.prompts import FOLDER_HOLDS, mentions

Tool = dict[str, Any]  # name, description and parameters
Call = tuple[str, dict[str, Any]]  # a tool's name, and the arguments

NOTHING_FOUND = "(no matches)"  # A search with this result was no look at its file.
# A text or data file that a task speaks of as a place for the result.
OUTPUT_FILE = re.compile(
    r"\b(?:to|into|in|as|called|named|write|create|make) `?(?:[\w-]+/)*"
    r"([\w-]+\.(?:txt|md|csv|tsv|json))\b",
    re.IGNORECASE,
)
MAX_CALLS_WITHOUT_OUTPUT = 6  # The task may only have spoken of the file.
ANSWER_TOOL: Tool = {
    "name": "final_answer",
    "description": "Give your answer to the user, once the work is done.",
    "parameters": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    },
}


def next_calls(messages: list[Message], tools: list[Tool], require_call: bool) -> list[Tool]:
    """Return the tools that the next reply may call, some with fewer paths to choose from."""
    choices = {tool["name"]: tool for tool in tools}
    if _takes_a_path(choices.get("read_file")):
        choices = _looking_first(choices, messages)
    # At temperature 0, a model that has repeated itself once does so for ever.
    barred = [_repeated_tool(messages)]
    if require_call:
        barred.append(ANSWER_TOOL["name"])
    allowed = [tool for name, tool in choices.items() if name not in barred]
    return allowed or list(choices.values())


def files_named(system: str, task: str) -> list[str]:
    """Those files of a system prompt's overview that the task names. A folder ends in a slash."""
    overview = system.partition(FOLDER_HOLDS)[2].partition("\n")[0]
    named = []
    for quoted in re.findall(r'"(?:[^"\\]|\\.)*"', overview):
        path = json.loads(quoted)
        folder = path.rpartition("/")[0]
        if not path.endswith("/") and mentions(task, PurePosixPath(path).name):
            named.append(path)
        elif folder and mentions(task, folder):
            named.append(f"{folder}/")
    return list(dict.fromkeys(named))


def _looking_first(choices: dict[str, Tool], messages: list[Message]) -> dict[str, Tool]:
    """Allow no write and no answer until the task's files were looked at, and no blind edit."""
    calls = calls_in(messages)
    named = files_named(system=messages[0]["content"], task=messages[1]["content"])
    results = [message["content"] for message in messages if message["role"] == "tool"]
    pairs = zip(calls, results, strict=False)
    fruitful = [call for call, result in pairs if not result.startswith(NOTHING_FOUND)]
    touched = json.dumps(fruitful, ensure_ascii=False)
    unseen = [name for name in named if name.rstrip("/") not in touched]
    unseen_files = [name for name in unseen if not name.endswith("/")]
    is_straying = len(calls) > len(named) - len(unseen)  # A call has touched none of them.
    if unseen_files and is_straying:
        return {"read_file": _with_paths(choices["read_file"], unseen_files)}

    choices = dict(choices)
    if unseen_files:
        choices["read_file"] = _with_paths(choices["read_file"], unseen_files)
    if unseen and not is_straying:
        for name in ("write_file", "edit_file", ANSWER_TOOL["name"]):
            choices.pop(name, None)
    # Left free, it gives as its answer what belongs in a new file.
    unmade = [name for name in OUTPUT_FILE.findall(messages[1]["content"]) if name not in touched]
    if named and unmade and "write_file" in choices and len(calls) < MAX_CALLS_WITHOUT_OUTPUT:
        del choices[ANSWER_TOOL["name"]]
    if _takes_a_path(choices.get("edit_file")):
        known = _paths_of(calls, ("read_file", "write_file"))
        if known:
            choices["edit_file"] = _with_paths(choices["edit_file"], known)
        else:
            del choices["edit_file"]
    return choices


def calls_in(messages: list[Message]) -> list[Call]:
    calls = []
    for message in messages:
        for call in message.get("tool_calls", []):
            calls.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
    return calls


def _paths_of(calls: list[Call], tools: tuple[str, ...]) -> list[str]:
    paths = [arguments.get("path") for name, arguments in calls if name in tools]
    return sorted({path for path in paths if isinstance(path, str)})


def _takes_a_path(tool: Tool | None) -> bool:
    """A user's own tool may have the name of a shipped one, and other arguments."""
    return tool is not None and "path" in tool["parameters"].get("properties", {})


def _with_paths(tool: Tool, paths: list[str]) -> Tool:
    schema = tool["parameters"]
    properties = {**schema["properties"], "path": {"enum": paths}}
    return {**tool, "parameters": {**schema, "properties": properties}}


def _repeated_tool(messages: list[Message]) -> str | None:
    """The tool that the model has just called twice in the same way, with the same result."""
    if [message["role"] for message in messages[-4:]] != ["assistant", "tool"] * 2:
        return None
    first, first_result, second, second_result = messages[-4:]
    function = second["tool_calls"][0]["function"]
    same_result = second_result["content"].startswith(first_result["content"])
    if same_result and function == first["tool_calls"][0]["function"]:
        return str(function["name"])
    return None
