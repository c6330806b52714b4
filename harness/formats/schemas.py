"""A tool's JSON Schema: the one walk through its parts, and which of its arguments are paths."""

import copy
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from harness.errors import InputError, ToolError
from harness.formats.inputs import suggest
from harness.tools import PATH_KEYWORD, Arguments, is_path_argument

Schema = dict[str, Any]
Wanted = Callable[[str, Schema], bool]
# The keywords that hold a schema or a list of them, and those that hold schemas by name.
_HOLD_SCHEMAS = """allOf anyOf oneOf not if then else contentSchema items prefixItems
    additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties
    propertyNames""".split()
_HOLD_NAMED_SCHEMAS = """properties patternProperties dependentSchemas dependencies $defs
    definitions""".split()
_SURELY_FOR_FILES = re.compile(r"(.*(file|folder|dir|directory)_?)?paths?", re.IGNORECASE)
_MOSTLY_FOR_DATA = re.compile(r"(json|xml|url|uri|api|field|x)_?paths?", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^$*?\[\]{}<>|]*")


def walk(
    schema: Any, wanted: Wanted = lambda name, part: True, name: str = ""
) -> Iterator[tuple[str, Schema]]:
    """Yield a schema and then each one inside it, with the name of the property that it is for.

    An unwanted one is not entered, and nor is data, such as that of `enum` or `default`.
    """
    if isinstance(schema, list):
        for item in schema:
            yield from walk(item, wanted)
    if schema is True:
        schema = {}
    if not isinstance(schema, dict) or not wanted(name, schema):
        return
    yield name, schema
    for keyword in _HOLD_SCHEMAS:
        yield from walk(schema.get(keyword), wanted)
    for keyword in _HOLD_NAMED_SCHEMAS:
        if isinstance(schema.get(keyword), dict):
            for key, part in schema[keyword].items():
                yield from walk(part, wanted, key if keyword == "properties" else "")


def problem_with(schema: Schema) -> str | None:
    """Say why the gate cannot validate with a schema: it is invalid, or needs another document."""
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        return f"is not JSON Schema: {error.message}"
    for _, part in walk(schema):
        for keyword in ("$ref", "$dynamicRef"):
            if part.get(keyword) and not part[keyword].startswith("#"):
                return f"refers to {part[keyword]}"
    return None


def declares_a_path(schema: Schema) -> bool:
    """Could any call that fits this schema hold a path?"""
    parts = walk(schema, lambda name, part: part.get(PATH_KEYWORD) is not False)
    return any(is_path_argument(name, part) for name, part in parts)


def refuse_doubtful_paths(tool: str, schema: Schema, arguments: Arguments) -> None:
    """Only its name says that `json_path` is a file's. Its value must say so too.

    The tool would get it as an absolute path, which would spoil a value like `$.items[0]`.
    """
    for name, value in arguments.items():
        declared = schema.get("properties", {}).get(name)
        is_marked = isinstance(declared, dict) and PATH_KEYWORD in declared
        if is_marked or not is_path_argument(name) or _SURELY_FOR_FILES.fullmatch(name):
            continue
        kind = _MOSTLY_FOR_DATA.fullmatch(name)
        ending = f".{kind[1].lower()}" if kind else ""
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and not (_FILE_NAME.fullmatch(text) and text.endswith(ending)):
                raise ToolError(
                    f"by its name, {name} is taken for a file's path, and {text!r:.60} may be none;"
                    f" the user can list the arguments that are paths, as tools.{tool}.paths: []"
                    f' in the config, or give this one "{PATH_KEYWORD}": false in its schema'
                )


def with_paths(tool: str, schema: Schema, names: Collection[str] | None) -> Schema:
    """The schema with exactly the named arguments marked as paths. None leaves it as it is."""
    if names is None:
        return schema
    declared = schema.get("properties", {})
    for name in names:
        if name not in declared:
            raise InputError(f"tools.{tool}.paths: no argument '{name}'; {suggest(name, declared)}")
    marked = {}
    for name, argument in declared.items():
        mark = {PATH_KEYWORD: name in names}
        marked[name] = argument | mark if isinstance(argument, dict) else mark
    return schema | {"properties": marked}


def with_default_paths(schema: Schema, function: Callable[..., Any]) -> Schema:
    """`def execute(path=".")` must mean the workspace too, so the gate has to see that default."""
    properties = dict(schema.get("properties", {}))
    for name, parameter in inspect.signature(function).parameters.items():
        declared = properties.get(name)
        is_path = isinstance(declared, dict) and is_path_argument(name, declared)
        if is_path and isinstance(parameter.default, str):
            properties[name] = {"default": parameter.default} | properties[name]
    return schema | {"properties": properties} if properties else schema


def without_marks(schema: Schema) -> Schema:
    """The schema as a model is sent it. A provider may refuse a keyword that it does not know."""
    schema = copy.deepcopy(schema)
    for _, part in walk(schema):
        part.pop(PATH_KEYWORD, None)
        part.pop("x-pattern", None)
    return schema
