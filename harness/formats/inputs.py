"""Read the files that users write. An error names the file, the line and the likely fix."""

import difflib
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InputError
from harness.text import NOT_UTF8, decode_text

MAX_FILE_BYTES = 256_000
MAX_NESTING = 32
MAX_YAML_VALUES = 20_000
_OCTAL = re.compile(r"0+[1-7][0-7]+")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_LIMIT = re.compile(r"max_.*|.*_(seconds|tokens)")
_FRONT_MATTER = re.compile(r"(\s*+---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)  # A pipe or a device does not tell its size.
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: is larger than the limit of {max_bytes:,} bytes")
    return data


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file of a sensible size, or raise an InputError that says what is wrong."""
    text = decode_text(read_bytes(path, max_bytes))
    if text is None:
        raise InputError(f"{path}: {NOT_UTF8}; save it as UTF-8")
    return plain_lines(text)


def plain_lines(text: str) -> str:
    """The text without a byte order mark, and with each kind of line ending made a newline."""
    return io.StringIO(text.removeprefix("\ufeff"), newline=None).read()


def plain_spaces(text: str) -> str:
    """Replace the no-break spaces of pasted text, which YAML and Markdown do not see as spaces."""
    return text.replace("\xa0", " ")


def split_front_matter(text: str) -> tuple[str, str]:
    """The YAML at the top, from line 1 so that errors name the right line, and the rest."""
    found = _FRONT_MATTER.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `word` is most likely a misspelling of, if there is one."""
    by_lower_case = {name.lower(): name for name in known}
    plain = unicodedata.normalize("NFKC", word).lower()  # This undoes full-width letters.
    close = difflib.get_close_matches(plain, by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    match = nearest(word, names)
    if match:
        return f"did you mean '{match}'?"
    return f"choose from: {', '.join(names) or 'none'}"


def parse_yaml(text: str, where: object) -> dict[str, Any]:
    """Parse a YAML mapping. An empty file counts as an empty mapping."""
    text = plain_spaces(text)
    try:
        _check_shape(yaml.compose(text, yaml.SafeLoader), where)
        data = yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{where}:{line}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise InputError(f"{where}: is nested deeper than {MAX_NESTING} levels") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where}: not valid YAML: {error}") from None
    if not isinstance(data, dict | None):
        raise InputError(f"{where}: expected lines of the form `key: value`")
    return data or {}


def _check_shape(root: yaml.Node | None, where: object) -> None:
    """Refuse YAML that is too deep or too large, that repeats a key, or whose numbers mislead.

    This runs before aliases expand, since a small file can expand without bound. A repeated key
    would silently replace the first one, which might be a list of blocked tools.
    """
    waiting = [(root, 1, "")]
    for _ in range(MAX_YAML_VALUES):
        if not waiting:
            return
        node, depth, section = waiting.pop()
        if depth > MAX_NESTING:
            raise InputError(f"{where}: is nested deeper than {MAX_NESTING} levels")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1, section) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                location = f"{where}:{key.start_mark.line + 1}"
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"{location}: a key must be a plain word")
                if key.value in seen:
                    raise InputError(f"{location}: '{key.value}' is given twice; merge the two")
                seen.add(key.value)
                if section != "params":  # Their defaults are taken as they were typed.
                    _check_number(key.value, value, location)
                waiting.append((value, depth + 1, key.value))
    raise InputError(f"{where}: holds more than {MAX_YAML_VALUES:,} values, aliases included")


def _check_number(key: str, node: yaml.Node, where: str) -> None:
    if not isinstance(node, yaml.ScalarNode) or node.style:  # One in quotes is a text.
        return
    typed = node.value
    if _OCTAL.fullmatch(typed):
        problem = f"YAML reads {typed} as {int(typed, 8)}; leave out the leading zero"
        raise InputError(f"{where}: {key}: {problem}, or put a text in quotes")
    if _LIMIT.fullmatch(key) and _MAY_BE_THOUSANDS.fullmatch(typed):
        fraction = f"{float(typed):g}" if typed.endswith("0") else f"{typed}0"
        problem = f"{typed} has two readings; write {typed.replace('.', '')} or {fraction}"
        raise InputError(f"{where}: {key}: {problem}")


def line_of(text: str, keys: Iterable[str | int]) -> int:
    """Follow a path of keys into a YAML text, and return the line of the last one that exists."""
    node = yaml.compose(plain_spaces(text), yaml.SafeLoader)
    line = 0
    for wanted in keys:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == wanted:
                    node = value
                    line = key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(wanted, int):
            node = node.value[wanted]
            line = node.start_mark.line
    return line + 1
