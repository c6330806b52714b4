"""Tools, and calls to them. A tool is a file in tools/, which is imported if the run may use it."""

import inspect
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from harness.errors import BoundToFail
from harness.formats import tool_files
from harness.formats.arguments import Arguments, summarize, validate
from harness.formats.config import ToolConfig
from harness.formats.path_arguments import map_paths, with_default_paths, with_paths, without_marks
from harness.text import value_as_text
from harness.workspace import Workspace

MAX_RESULT_CHARS = 20_000
SHELL = "run_shell"


@dataclass
class Call:
    id: str
    name: str
    arguments: Arguments
    broken: str | None = None  # why its arguments could not be read
    by_code: bool = False  # made by a tool or a "Driver" section, not by a model
    seen: dict[str, str] = field(default_factory=dict)  # files it showed or wrote, by fingerprint
    is_granted: bool = False  # a person has let its command do more than the sandbox allows

    def about(self) -> str:
        """The call's main argument on one line, for a person to recognise it by."""
        return summarize(self.arguments)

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
    read_only: bool = False
    risk: str = "low"
    driver_only: bool = False  # never offered to a model
    module: Any = None  # has execute(), and perhaps preview() and check()

    @classmethod
    def load(cls, name: str, file: Path, settings: ToolConfig) -> "Tool":
        """Import a tool's file. The config's description and risk win over the file's own."""
        return cls.of(name, tool_files.import_tool(name, file), settings, file)

    @classmethod
    def of(cls, name: str, module: Any, settings: ToolConfig, where: object) -> "Tool":
        parameters = module.PARAMETERS or {"type": "object", "properties": {}}
        parameters = with_paths(name, parameters, settings.paths)
        return cls(
            name,
            description=settings.description or module.DESCRIPTION,
            parameters=with_default_paths(parameters, module.execute),
            read_only=getattr(module, "READ_ONLY", False) is True,
            risk=settings.risk or tool_files.risk_of(module, where),
            driver_only=getattr(module, "DRIVER_ONLY", False) is True,
            module=module,
        )

    def validate(self, arguments: Arguments) -> Arguments:
        """Return the arguments as the gate and the tool will see them, or raise ToolError.

        Defaults are filled in, and a slip with only one meaning, such as "2" for 2, is repaired.
        """
        return validate(self.name, self.parameters, arguments)

    def paths_in(self, arguments: Arguments) -> list[str]:
        paths: list[str] = []
        map_paths(arguments, self.parameters, paths.append)
        return paths

    @property
    def is_repeatable(self) -> bool:
        return getattr(self.module, "REPEATABLE", False) is True

    @cached_property
    def shown_parameters(self) -> dict[str, Any]:
        return without_marks(self.parameters)

    def execute(self, call: Call, workspace: Workspace, context: object) -> str:
        return value_as_text(self._invoke("execute", call, workspace, context))

    def preview(self, call: Call, workspace: Workspace, context: object) -> str:
        """What a person sees before approving: the tool's own preview, or else the arguments."""
        arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False, default=str)
        if not hasattr(self.module, "preview"):
            return arguments
        try:
            return str(self._invoke("preview", call, workspace, context))
        except BoundToFail:
            raise
        except Exception as error:
            return f"{arguments}\n(no preview: {error})"

    def _invoke(self, function: str, call: Call, workspace: Workspace, context: object) -> Any:
        # Pass the absolute paths that the gate judged, so that a plain `open(path)` is right.
        arguments = map_paths(
            call.arguments, self.parameters, lambda path: str(workspace.resolve(path))
        )
        target = getattr(self.module, function)
        if "context" in arguments and "context_" in inspect.signature(target).parameters:
            arguments["context_"] = arguments.pop("context")  # The plain name is taken.
        return tool_files.invoke(target, arguments, context)

    def for_journal(self) -> dict[str, Any]:
        names = ("name", "description", "parameters", "read_only", "risk", "driver_only")
        return {name: getattr(self, name) for name in names}
