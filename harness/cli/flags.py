"""A driver's parameters are flags of `run`: `baseline_only` is `--baseline-only`."""

import argparse
import json
from collections.abc import Callable
from typing import Any, NoReturn

from harness.errors import InputError
from harness.tools import Tool
from harness.util.inputs import suggest

CONVERTERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "number": float,
    "object": json.loads,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def of(driver: Tool | None) -> dict[str, dict[str, Any]]:
    properties = driver.parameters.get("properties", {}) if driver else {}
    return {
        "--" + name.replace("_", "-"): {**schema, "name": name}
        for name, schema in properties.items()
    }


def parse(driver: Tool | None, words: list[str]) -> dict[str, Any]:
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag, schema in of(driver).items():
        if schema.get("type") == "boolean":
            parser.add_argument(flag, dest=schema["name"], action=argparse.BooleanOptionalAction)
        else:
            repeats = schema.get("type") == "array"
            kind = str((schema.get("items", {}) if repeats else schema).get("type"))
            action = "append" if repeats else "store"
            parser.add_argument(
                flag, dest=schema["name"], action=action, type=CONVERTERS.get(kind, str)
            )
    known, unknown = parser.parse_known_args(words)
    if unknown:
        choices = [*of(driver), "--config", "--model", "--dry-run", "--yes", "--json", "--detach"]
        raise InputError(f"unknown argument '{unknown[0]}'; {suggest(unknown[0], choices)}")
    return vars(known)
