"""Which of a call's arguments are paths: those that the schema marks, or else by their names."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from harness.errors import InputError
from harness.formats.inputs import suggest
from harness.tools import PATH_KEYWORD, is_path_argument

Schema = dict[str, Any]


def declares_a_path(schema: Any) -> bool:
    """Could any call that fits this schema hold a path?"""
    if isinstance(schema, list):
        return any(map(declares_a_path, schema))
    if not isinstance(schema, dict) or schema.get(PATH_KEYWORD) is False:
        return False
    if schema.get(PATH_KEYWORD):
        return True
    properties = schema.get("properties")
    if isinstance(properties, dict) and any(map(is_path_argument, properties, properties.values())):
        return True
    return any(map(declares_a_path, schema.values()))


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
        marked[name] = (argument if isinstance(argument, dict) else {}) | {
            PATH_KEYWORD: name in names
        }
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


def without_marks(schema: Any) -> Any:
    """The schema as a model is sent it. A provider may refuse a keyword that it does not know."""
    if isinstance(schema, list):
        return [without_marks(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        is_ours = key in (PATH_KEYWORD, "x-pattern") and not isinstance(value, dict)
        if not is_ours:
            kept[key] = without_marks(value)
    return kept
