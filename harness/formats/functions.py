"""Give a plain typed function the shape of a tool's file. Pydantic makes its schema."""

import inspect
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from harness.errors import InputError, ToolError, describe_error
from harness.formats.schemas import Schema, walk
from harness.tools import PATH_KEYWORD, invoke, is_path_argument

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_FIRST_SECTION = re.compile(r"^(Args:|Arguments:|Parameters:|Returns:|Raises:|:param )", re.M)
_PREFIX = "argument_"  # It spares a name such as `json` or `copy` a clash with pydantic's own.
_OUT_OF_REACH = ("$defs", "additionalProperties", "prefixItems", "propertyNames")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def as_module(function: Callable[..., Any]) -> SimpleNamespace:
    """Raises InputError if no model could call the function."""
    name = getattr(function, "__name__", "")
    if not callable(function) or not _NAME.fullmatch(name):
        raise InputError(f"tools: {function!r} is no function with a plain name")
    docstring = inspect.getdoc(function) or ""
    try:
        shape = _arguments_of(function, docstring)
        schema = shape.model_json_schema()
        _tidy(schema)
    except Exception as error:
        raise InputError(f"tools: {name}: {describe_error(error).splitlines()[0]}") from None
    if _hides_a_path(schema):
        raise InputError(
            f"tools: {name}: the gate cannot see a Path inside a model, a dict or a tuple;"
            " make it an argument of its own, or a list"
        )

    def execute(context: object, **arguments: Any) -> Any:
        try:
            typed = shape.model_validate(arguments)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise ToolError(f"{'.'.join(map(str, error['loc']))}: {error['msg']}") from None
        values = {key.removeprefix(_PREFIX): value for key, value in typed}
        return invoke(function, values, context)

    return SimpleNamespace(
        NAME=name,
        DESCRIPTION=_FIRST_SECTION.split(docstring)[0].strip() or name,
        PARAMETERS=schema,
        READ_ONLY=getattr(function, "READ_ONLY", False),
        RISK=getattr(function, "RISK", "low"),
        execute=execute,
    )


def _arguments_of(function: Callable[..., Any], docstring: str) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "context":
            if hints.get(name) in (str, int, float, bool):
                raise InputError("a parameter named `context` gets the run's context; rename it")
            continue
        if parameter.kind not in _BY_NAME:
            raise InputError(f"the parameter '{name}' cannot be given by its name")
        default = ... if parameter.default is parameter.empty else parameter.default
        field = Field(alias=name, **_described(name, docstring))
        fields[_PREFIX + name] = (Annotated[hints.get(name, Any), field], default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _described(name: str, docstring: str) -> dict[str, Any]:
    """Find `name: text`, `name (type): text` or `:param name: text`, with its indented lines."""
    entry = rf"^( *)(?::param )?{name}(?: \(.*?\))?: *(.+(?:\n\1 +\S.*)*)"
    found = re.search(entry, docstring, re.MULTILINE)
    return {"description": " ".join(found[2].split())} if found else {}


def _tidy(schema: Schema) -> None:
    """Drop the titles, which cost tokens and say nothing. Mark each `Path` for the gate."""
    for _, part in reversed(list(walk(schema))):  # A choice is marked before what holds it.
        part.pop("title", None)
        if part.get("format") in ("path", "file-path", "directory-path"):
            del part["format"]
            part[PATH_KEYWORD] = True
        for choice in part.get("anyOf", []):
            while "items" in choice:
                choice = choice["items"]
            if choice.get(PATH_KEYWORD):
                part[PATH_KEYWORD] = True


def _hides_a_path(schema: Schema) -> bool:
    """Is there a `Path` where the gate does not look for marks, and knows it by no name?"""
    for _, part in walk(schema):
        out_of_reach = {key: part[key] for key in _OUT_OF_REACH if key in part}
        unnamed = walk(out_of_reach, lambda name, _: not is_path_argument(name))
        if any(inner.get(PATH_KEYWORD) for _, inner in unnamed):
            return True
    return False
