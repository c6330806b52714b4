"""Find tool files, import one, and check that it keeps the contract of docs/extending.md."""

import hashlib
import importlib
import json
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from harness.errors import InputError, describe_error
from harness.formats import schemas
from harness.formats.arguments import validate
from harness.formats.config import ToolConfig
from harness.tools import Arguments, Tool

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the project's files inside the package; a checkout has them beside it.
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
SHIPPED = BUNDLED / "tools"
PRIVATE_PACKAGE = "harness_tools_"
SETTLED_SECONDS = 2
_NAME = re.compile(r"""^NAME\b[^=\n]*=\s*["']([\w-]+)["']""", re.MULTILINE)


@dataclass(frozen=True)
class LoadedTool(Tool):
    """A tool from a file, a caller's function or an MCP server."""

    module: Any = None  # has execute(), and perhaps preview() and check()

    @classmethod
    def load(cls, name: str, file: Path, settings: ToolConfig) -> Self:
        """Import a tool's file. The config's description and risk win over the file's own."""
        return cls.of(name, import_tool(name, file), settings, file)

    @classmethod
    def of(cls, name: str, module: Any, settings: ToolConfig, where: object) -> Self:
        parameters = module.PARAMETERS or {"type": "object", "properties": {}}
        parameters = schemas.with_paths(name, parameters, settings.paths)
        return cls(
            name,
            description=settings.description or module.DESCRIPTION,
            parameters=schemas.with_default_paths(parameters, module.execute),
            function=module.execute,
            previewer=getattr(module, "preview", None),
            read_only=getattr(module, "READ_ONLY", False) is True,
            risk=settings.risk or risk_of(module, where),
            driver_only=getattr(module, "DRIVER_ONLY", False) is True,
            is_repeatable=getattr(module, "REPEATABLE", False) is True,
            module=module,
        )

    def schema(self) -> dict[str, Any]:
        return self._schema

    @cached_property
    def _schema(self) -> dict[str, Any]:
        return Tool(self.name, self.description, schemas.without_marks(self.parameters)).schema()

    def validate(self, arguments: Arguments) -> Arguments:
        """Defaults are filled in, and a slip with only one meaning, like "2" for 2, is mended."""
        valid = validate(self.name, self.parameters, arguments)
        schemas.refuse_doubtful_paths(self.name, self.parameters, arguments)
        return valid

    def for_journal(self) -> dict[str, Any]:
        names = ("name", "description", "parameters", "read_only", "risk", "driver_only")
        return {name: getattr(self, name) for name in names}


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
    if problem := schemas.problem_with(parameters):
        raise InputError(f"PARAMETERS {problem}")
    if parameters and parameters.get("type") != "object":
        raise InputError('PARAMETERS must be {"type": "object", "properties": {...}}')
    json.dumps(parameters)  # It must be plain data, or no request could carry it.
