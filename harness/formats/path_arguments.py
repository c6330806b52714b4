"""Which of a call's arguments are paths: those that the schema marks, or else by their names."""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

from harness.errors import InputError
from harness.formats.inputs import suggest

Schema = dict[str, Any]
MARK = "x-path"  # true or false, in the schema of one argument
_PATH_NAME = re.compile(r"(.*_)?(file)?paths?|.*[a-z]Paths?")


def is_path_argument(name: str, schema: Any = None) -> bool:
    """Unless marked, `path`, `paths`, `filepath`, `*_path` and `*Path` hold paths."""
    if isinstance(schema, dict) and MARK in schema:
        return schema[MARK] is not False
    return bool(_PATH_NAME.fullmatch(name))


def map_paths(value: Any, schema: Any, change: Callable[[str], Any], is_path: bool = False) -> Any:
    """A copy of `value` with `change` applied to each path, at any depth."""
    if not isinstance(schema, dict):
        schema = {}
    if MARK in schema:
        is_path = schema[MARK] is not False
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


def declares_a_path(schema: Any) -> bool:
    """Could any call that fits this schema hold a path?"""
    if isinstance(schema, list):
        return any(map(declares_a_path, schema))
    if not isinstance(schema, dict) or schema.get(MARK) is False:
        return False
    if schema.get(MARK):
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
        marked[name] = (argument if isinstance(argument, dict) else {}) | {MARK: name in names}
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
        is_ours = key in (MARK, "x-pattern") and not isinstance(value, dict)
        if not is_ours:
            kept[key] = without_marks(value)
    return kept
