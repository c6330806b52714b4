"""Find tool files, import one, and check that it keeps the contract of docs/tools.md."""

import hashlib
import importlib
import inspect
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, describe_error
from harness.formats.arguments import Arguments
from harness.formats.config import ToolConfig

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the project's files inside the package; a checkout has them beside it.
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
SHIPPED = BUNDLED / "tools"
PRIVATE_PACKAGE = "harness_tools_"
SETTLED_SECONDS = 2
_NAME = re.compile(r"""^NAME\b[^=\n]*=\s*["']([\w-]+)["']""", re.MULTILINE)


def discover(own_folder: Path) -> dict[str, Path]:
    """Find tools by name, the user's over the shipped. None is run, so none can do harm."""
    _package_for.cache_clear()  # Each run begins here, and must see the files as they are now.
    found = {}
    for folder in (SHIPPED, own_folder):
        for file in sorted([*folder.glob("*.py"), *folder.glob("*/__init__.py")]):
            tool = file.parent if file.name == "__init__.py" else file
            if not file.is_file() or tool == folder or tool.name.startswith((".", "_")):
                continue
            named = _NAME.search(file.read_text(encoding="utf-8-sig", errors="replace"))
            found[named[1] if named else tool.stem] = tool
    return found


def import_tool(name: str, file: Path) -> ModuleType:
    """Import a tool's file or folder. Whatever is wrong with it becomes an InputError."""
    try:
        module = importlib.import_module(f"{_package_for(file.parent)}.{file.stem}")
        for required in ("NAME", "DESCRIPTION", "PARAMETERS", "execute"):
            if not hasattr(module, required):
                raise InputError(f"it defines no {required}")
        if file.parent != SHIPPED:  # The tests check the shipped ones.
            _check_schema(module.PARAMETERS)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file}: cannot load the tool '{name}': {describe_error(error)}"
        ) from None
    return module


def risk_of(module: ModuleType, file: object) -> str:
    try:
        return str(ToolConfig(risk=getattr(module, "RISK", "low")).risk)
    except ValueError as error:
        raise InputError(f"{file}: cannot load the tool '{module.NAME}': RISK: {error}") from None


def invoke(function: Callable[..., Any], arguments: Arguments, context: object) -> Any:
    """Call a tool's function, plain or async, with the context if it takes one."""
    if "context" in inspect.signature(function).parameters:
        arguments = {**arguments, "context": context}
    result = function(**arguments)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


@cache
def _package_for(folder: Path) -> str:
    """Make a tools folder a private package, so that its files can import each other relatively.

    The package's name is a hash of the files. So a process that outlives an edit imports them anew.
    """
    digest = hashlib.sha256(bytes(folder))
    for file in sorted(folder.rglob("*.py")):
        if file.is_file():
            digest.update(bytes(file) + file.read_bytes())
    name = PRIVATE_PACKAGE + digest.hexdigest()[:16]
    if name not in sys.modules:
        package = ModuleType(name)
        package.__path__ = [str(folder)]
        sys.modules.setdefault(name, package)
        importlib.invalidate_caches()
    if _SourceOnlyFinder not in sys.meta_path:
        sys.meta_path.insert(0, _SourceOnlyFinder)
    return name


class _SourceOnlyFinder(PathFinder):
    """Skips cached bytecode, which misses an edit that keeps a file's size within one second."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(PRIVATE_PACKAGE):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceOnlyLoader(fullname, spec.loader.path)
        return spec

    @staticmethod
    def find_distributions(*args: Any, **options: Any) -> Any:
        return ()  # Or each installed package would be listed twice.


class _SourceOnlyLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> Any:
        # Once a file's second is over, any edit changes its time, so its bytecode can be trusted.
        file = Path(self.path)
        if file.is_relative_to(SHIPPED) and time.time() - file.stat().st_mtime > SETTLED_SECONDS:
            return super().get_code(fullname)
        return self.source_to_code(self.get_data(self.path), self.path)


def _check_schema(parameters: Any) -> None:
    import jsonschema

    try:
        jsonschema.validators.validator_for(parameters).check_schema(parameters)
    except jsonschema.SchemaError as error:
        raise InputError(f"PARAMETERS is not JSON Schema: {error.message}") from None
    if parameters and parameters.get("type") != "object":
        raise InputError('PARAMETERS must be {"type": "object", "properties": {...}}')
    json.dumps(parameters)  # It must be plain data, or no request could carry it.
