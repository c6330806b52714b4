"""The registry: find tool files, load the listed ones, check arguments, turn results into text."""

import importlib
import inspect
import json
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.config import ToolConfig
from harness.errors import InputError
from harness.parsing.arguments import validate

PACKAGE = Path(__file__).resolve().parent
# A wheel carries the project's files inside the package; a checkout has them beside it.
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
SHIPPED = BUNDLED / "tools"
MAX_RESULT_CHARS = 20_000
_NAME = re.compile(r"""^NAME\b[^=\n]*=\s*["']([\w-]+)["']""", re.MULTILINE)
_PATH_ARGUMENT = re.compile(r"(.*_)?(file)?paths?|.*[a-z]Paths?")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool = False
    risk: str = "low"
    driver_only: bool = False  # never offered to a model
    module: Any = None  # has execute(), and perhaps preview() and check()

    def schema(self) -> dict[str, Any]:
        facts = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": facts}

    def facts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "module"}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with their defaults, for the gate to see too. Or raises ToolError."""
        return validate(self.name, self.parameters, arguments)

    def invoke(self, function: str, arguments: dict[str, Any], context: object) -> Any:
        """Call a function of the module, with the context if it takes one."""
        target = getattr(self.module, function)
        if "context" in inspect.signature(target).parameters:
            arguments = {**arguments, "context": context}
        result = target(**arguments)
        if inspect.iscoroutine(result):
            import asyncio

            return asyncio.run(result)
        return result


def as_text(result: object) -> str:
    if result is None or (isinstance(result, str) and not result):
        return "(no output)"
    if isinstance(result, bytes):
        return result.decode(errors="replace")
    if isinstance(result, dict | list | tuple | bool):
        try:
            return json.dumps(result, ensure_ascii=False, default=str)
        except (TypeError, ValueError):  # keys that JSON lacks, or a cycle
            return repr(result)
    return str(result)


def map_paths(value: Any, change: Callable[[str], Any], key: str = "") -> Any:
    """`value` with `change` applied to each path: `path`, `paths`, `*_path`, at any depth."""
    if isinstance(value, dict):
        return {name: map_paths(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [map_paths(item, change, key) for item in value]
    return change(value) if isinstance(value, str) and _PATH_ARGUMENT.fullmatch(key) else value


def discover(own_folder: Path) -> dict[str, Path]:
    """Tool files by name, the user's over the shipped. Read, not run: a broken one harms no run."""
    found = {}
    for folder in (SHIPPED, own_folder):
        for file in sorted([*folder.glob("*.py"), *folder.glob("*/__init__.py")]):
            place = file.parent if file.name == "__init__.py" else file
            if file.is_file() and place != folder and place.name[0] not in "._":
                named = _NAME.search(file.read_text(encoding="utf-8-sig", errors="replace"))
                found[named[1] if named else place.stem] = place
    return found


def load(name: str, place: Path, settings: ToolConfig | None) -> Tool:
    settings = settings or ToolConfig()
    try:
        module = _import(place)
        for required in ("NAME", "DESCRIPTION", "PARAMETERS", "execute"):
            if not hasattr(module, required):
                raise InputError(f"it defines no {required}")
        if place.parent != SHIPPED:  # the tests check the shipped ones
            _check_schema(module.PARAMETERS)
            _declare_default_paths(module)
        risk = settings.risk or ToolConfig(risk=getattr(module, "RISK", "low")).risk
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{place}: cannot load the tool '{name}': {cause}") from None
    return Tool(
        name,
        settings.description or module.DESCRIPTION,
        module.PARAMETERS or {"type": "object", "properties": {}},
        read_only=getattr(module, "READ_ONLY", False) is True,
        risk=str(risk),
        driver_only=getattr(module, "DRIVER_ONLY", False) is True,
        module=module,
    )


def _import(place: Path) -> ModuleType:
    """Each tools folder is a private package, so its files can import each other relatively."""
    package = f"harness_tools_{zlib.crc32(bytes(place.parent)):08x}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(place.parent)]
    return importlib.import_module(f"{package}.{place.stem}")


def _declare_default_paths(module: ModuleType) -> None:
    """`def execute(path=".")` must mean the workspace too, so the gate has to see that default."""
    for name, parameter in inspect.signature(module.execute).parameters.items():
        declared = module.PARAMETERS.get("properties", {}).get(name)
        if declared and _PATH_ARGUMENT.fullmatch(name) and isinstance(parameter.default, str):
            declared.setdefault("default", parameter.default)


def _check_schema(parameters: Any) -> None:
    import jsonschema

    try:
        jsonschema.validators.validator_for(parameters).check_schema(parameters)
    except jsonschema.SchemaError as error:
        raise InputError(f"PARAMETERS is not JSON Schema: {error.message}") from None
    if parameters and parameters.get("type") != "object":
        raise InputError('PARAMETERS must be {"type": "object", "properties": {...}}')
    json.dumps(parameters)
