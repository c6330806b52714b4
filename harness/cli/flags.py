"""A driver's parameters are flags of `run`: `baseline_only` is `--baseline-only`."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from harness.errors import InputError
from harness.formats import settings
from harness.formats.inputs import suggest
from harness.text import NOT_UTF8, decode_text
from harness.tools import Tool

FLAGS_OF_RUN = (
    "--config",
    "--set",
    "--may-change",
    "--model",
    "--dry-run",
    "--yes",
    "--json",
    "--detach",
    "--help",
)
MAX_STDIN_BYTES = 10_000_000
CONVERTERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "number": float,
    "object": json.loads,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def of(driver: Tool | None) -> dict[str, dict[str, Any]]:
    """The schema of each of the driver's flags, with the `name` of its parameter."""
    if driver is None:
        return {}
    flags = {}
    for name, schema in driver.parameters.get("properties", {}).items():
        flag = "--" + name.replace("_", "-")
        if flag in (*FLAGS_OF_RUN, "--run-folder"):
            raise InputError(
                f"the driver {driver.name} has a parameter '{name}', which clashes with the flag"
                f" {flag} of `run` and could never be given; rename the parameter"
            )
        flags[flag] = {**schema, "name": name}
    return flags


def parse(driver: Tool | None, words: list[str]) -> dict[str, Any]:
    """Read the words that `run` itself did not know as the driver's arguments."""
    flags = of(driver)
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag, schema in flags.items():
        name = schema["name"]
        if schema.get("type") == "boolean":
            parser.add_argument(flag, dest=name, action=argparse.BooleanOptionalAction)
        elif schema.get("type") == "array":
            parser.add_argument(
                flag, dest=name, action="append", type=_converter(schema.get("items", {}))
            )
        else:
            parser.add_argument(flag, dest=name, type=_converter(schema))
    known, unknown = parser.parse_known_args(words)
    if unknown:
        hint = suggest(unknown[0], [*flags, *FLAGS_OF_RUN, "--check", "--max-cost", "--var"])
        raise InputError(f"unknown argument '{unknown[0]}'; {hint}")
    return vars(known)


def _converter(schema: dict[str, Any]) -> Callable[[str], Any]:
    return CONVERTERS.get(str(schema.get("type")), str)


def dollars(typed: str, where: str = "--max-cost") -> float:
    try:
        amount = float(typed.removeprefix("$"))
    except ValueError:
        amount = -1
    if not 0 <= amount < math.inf:
        raise InputError(f"{where}: '{typed}' is no amount of dollars, such as 0.50")
    return amount


def parameters(typed: list[str]) -> dict[str, str]:
    """The values of `--var`, by name."""
    values = {}
    for each in typed:
        name, equals, text = each.partition("=")
        if not equals or name in values:
            raise InputError(f"--var {name}: give each parameter once, as NAME=VALUE")
        values[name] = text
    return values


def cap_from_now_on(args: argparse.Namespace, old_cap: float | None) -> float | None:
    """The `--max-cost` of a run that goes on. A new setting of the same limit replaces the old."""
    if args.max_cost is not None:
        return dollars(args.max_cost)
    return None if settings.sets(args.settings, "budget", "max_cost_usd") else old_cap


def text_or_stdin(typed: str, where: str) -> str:
    """The text as it was typed or, for `-`, all of standard input."""
    text = typed
    if typed == "-":
        data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1) if sys.stdin else b""
        if len(data) > MAX_STDIN_BYTES:
            raise InputError(
                f"{where}: standard input is over the limit of {MAX_STDIN_BYTES:,} bytes"
            )
        decoded = decode_text(data)
        if decoded is None:
            raise InputError(f"{where}: standard input {NOT_UTF8}")
        text = decoded.removeprefix("\ufeff").replace("\r\n", "\n")
    if not text.strip():
        raise InputError(f"{where}: the text is empty")
    return text.strip()
