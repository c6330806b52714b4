"""Tools, and calls to them. A tool is a function with a JSON Schema for its arguments."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness.errors import BoundToFail, ToolError
from harness.shell_words import leading_words
from harness.text import one_line
from harness.workspace import Workspace

Arguments = dict[str, Any]
PATH_KEYWORD = "x-path"  # true or false, in the schema of one argument
_PATH_NAME = re.compile(r"(.*_)?(file)?paths?|.*[a-z]Paths?")


@dataclass
class Call:
    id: str
    name: str
    arguments: Arguments
    broken: str | None = None  # why its arguments could not be read
    by_code: bool = False  # made by a tool or a program, not by a model
    is_granted: bool = False  # a person has let it do more than the policy can allow
    notes: dict[str, Any] = field(default_factory=dict)  # more fields for its result's event

    @classmethod
    def proposed(cls, id: str, name: str, arguments: str) -> "Call":
        """A model's call, whose arguments come as JSON. Broken JSON is never guessed at."""
        with suppress(ValueError):
            if isinstance(parsed := json.loads(arguments), dict):
                return cls(id, name, parsed)
        return cls(id, name, {}, broken="the arguments are not a JSON object")

    def about(self) -> str:
        """The call's main argument on one line, for a person to recognise it by."""
        for name in ("command", "query", "path", *self.arguments):
            if self.arguments.get(name) is not None:
                return one_line(str(self.arguments[name]), 120)
        return ""

    def scope(self) -> str:
        """What an "always" for this call covers: of a command, only its leading words."""
        return leading_words(str(self.arguments.get("command", "")))

    def for_journal(self) -> dict[str, str]:
        return {"id": self.id, "tool": self.name, "about": self.about()}


class Verdict(NamedTuple):
    """The last word on a call, after all guards. If it may not run, the model gets the reason."""

    status: str  # allowed, invalid (it cannot work), refused (by the gate) or denied (by a person)
    reason: str = ""

    @property
    def allowed(self) -> bool:
        return self.status == "allowed"


class Result(NamedTuple):
    status: str  # ok, error, unknown, skipped, or the status of a verdict against the call
    content: str
    error: BaseException | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    function: Callable[..., Any] | None = None  # takes the arguments, and perhaps a `context`
    previewer: Callable[..., Any] | None = None  # takes the same, and says what would happen
    read_only: bool = False
    risk: str = "low"  # `high` asks a person first
    driver_only: bool = False  # only code may call it, so no model is shown it
    is_repeatable: bool = False  # after a crash, it may simply run again

    def schema(self) -> dict[str, Any]:
        """The tool as a model is shown it."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": {**function, "parameters": self.parameters}}

    def validate(self, arguments: Arguments) -> Arguments:
        """Return the arguments as the gate and the tool will see them, or raise ToolError."""
        import jsonschema  # It is slow to import, and most commands never need it.

        try:
            jsonschema.validate(arguments, {"additionalProperties": False} | self.parameters)
        except jsonschema.ValidationError as error:
            raise ToolError(f"invalid arguments for {self.name}: {error.message}") from None
        return arguments

    def paths_in(self, arguments: Arguments) -> list[str]:
        paths: list[str] = []
        map_paths(arguments, self.parameters, paths.append)
        return paths

    def execute(self, call: Call, workspace: Workspace, context: object) -> str:
        assert self.function, "a tool that was only named never passes the gate"
        return _as_text(self._invoke(self.function, call, workspace, context))

    def preview(self, call: Call, workspace: Workspace, context: object) -> str:
        """What a person sees before approving: the tool's own preview, or else the arguments."""
        arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False, default=str)
        if not self.previewer:
            return arguments
        try:
            return str(self._invoke(self.previewer, call, workspace, context))
        except BoundToFail:
            raise
        except Exception as error:
            return f"{arguments}\n(no preview: {error})"

    def _invoke(
        self, function: Callable[..., Any], call: Call, workspace: Workspace, context: object
    ) -> Any:
        # Pass the absolute paths that the gate judged, so that a plain `open(path)` is right.
        arguments = map_paths(
            call.arguments, self.parameters, lambda path: str(workspace.resolve(path))
        )
        return invoke(function, arguments, context)


def invoke(function: Callable[..., Any], arguments: Arguments, context: object) -> Any:
    """Call a function, plain or async, with the context if it takes one."""
    arguments, takes = dict(arguments), inspect.signature(function).parameters
    if "context" in arguments and "context_" in takes:
        arguments["context_"] = arguments.pop("context")  # The plain name is taken.
    if "context" in takes:
        arguments["context"] = context
    result = function(**arguments)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def is_path_argument(name: str, schema: Any = None) -> bool:
    """Unless its schema says otherwise, `path`, `paths`, `*_path` or `*Path` holds paths."""
    if isinstance(schema, dict) and PATH_KEYWORD in schema:
        return schema[PATH_KEYWORD] is not False
    return bool(_PATH_NAME.fullmatch(name))


def map_paths(value: Any, schema: Any, change: Callable[[str], Any], is_path: bool = False) -> Any:
    """A copy of `value` with `change` applied to each path, at any depth."""
    if not isinstance(schema, dict):
        schema = {}
    if PATH_KEYWORD in schema:
        is_path = schema[PATH_KEYWORD] is not False
        if not is_path:
            return value
    if isinstance(value, dict):
        declared = schema.get("properties", {})
        mapped = {}
        for key, item in value.items():
            mapped[key] = map_paths(item, declared.get(key), change, is_path_argument(key))
        return mapped
    if isinstance(value, list):
        return [map_paths(item, schema.get("items"), change, is_path) for item in value]
    if isinstance(value, str) and is_path:
        return change(value)
    return value


def _as_text(value: object) -> str:
    """Turn whatever a tool returned into the text that a model gets."""
    if value is None or (isinstance(value, str) and not value):
        return "(no output)"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, dict | list | tuple | bool):
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):  # It has keys that JSON lacks, or a cycle.
            return repr(value)
    return str(value)
