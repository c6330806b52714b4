"""Plainer schemas for a small model behind a server.

Such a model fills in every argument that it is shown. It reads with `limit: 1` or searches with a
made-up `glob`, and then guesses at the rest. So it is shown these only once they are called for.
"""

from typing import Any

from harness.history import Message

Schema = dict[str, Any]
HELD_BACK = {
    "read_file": ("offset", "limit", "column", "line_numbers"),
    "search_files": ("regex", "glob", "context"),
    "list_files": ("details",),
    "edit_file": ("replace_all",),
}


def plainer(tools: list[Schema], messages: list[Message]) -> list[Schema]:
    """The tools without those arguments that no instruction or result has named."""
    told = "\n".join(str(each["content"]) for each in messages if each["role"] != "assistant")
    return [{**tool, "function": _plainer(tool["function"], told)} for tool in tools]


def _plainer(function: Schema, told: str) -> Schema:
    parameters = function["parameters"]
    if function["name"] not in HELD_BACK or "properties" not in parameters:
        return function
    shown = dict(parameters["properties"])
    for name in HELD_BACK[function["name"]]:
        # A user's own tool may have the same name, and need the argument.
        if name not in parameters.get("required", []) and not _is_named(name, told):
            shown.pop(name, None)
    return {**function, "parameters": {**parameters, "properties": shown}}


def _is_named(argument: str, text: str) -> bool:
    """An everyday word such as "column" counts only in the form `column=`."""
    return (argument if "_" in argument else f"{argument}=") in text
