"""Read the files that users write. What is wrong is refused, with its place and the right word."""

import difflib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InputError
from harness.util.text import NOT_UTF8

MAX_FILE_BYTES = 256_000
MAX_NESTING = 32
MAX_YAML_VALUES = 20_000


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: is larger than the limit of {max_bytes:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: {NOT_UTF8}; save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: {NOT_UTF8}; save it as UTF-8")
    return text


def plain_spaces(text: str) -> str:
    """Web pages hand out no-break spaces, which neither YAML nor Markdown takes for spaces."""
    return text.replace("\xa0", " ")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    plain = unicodedata.normalize("NFKC", word).lower()  # full-width letters, for one
    close = difflib.get_close_matches(plain, by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    match = nearest(word, names)
    return f"did you mean '{match}'?" if match else f"choose from: {', '.join(names) or 'none'}"


def parse_yaml(text: str, where: object) -> dict[str, Any]:
    """A YAML mapping. An empty file is an empty one."""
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
    """Runs before aliases expand. A repeated key would silently replace, say, a list of blocks."""
    waiting = [(root, 1)]
    for _ in range(MAX_YAML_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > MAX_NESTING:
            raise InputError(f"{where}: is nested deeper than {MAX_NESTING} levels")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                place = f"{where}:{key.start_mark.line + 1}"
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"{place}: a key must be a plain word")
                if key.value in seen:
                    raise InputError(f"{place}: '{key.value}' is given twice; merge the two")
                seen.add(key.value)
                waiting.append((value, depth + 1))
    raise InputError(f"{where}: holds more than {MAX_YAML_VALUES:,} values, aliases included")


def line_of(text: str, keys: Iterable[str | int]) -> int:
    """The line of the deepest of `keys` that a YAML text has."""
    node, line = yaml.compose(plain_spaces(text), yaml.SafeLoader), 0
    for wanted in keys:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == wanted:
                    node, line = value, key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(wanted, int):
            node = node.value[wanted]
            line = node.start_mark.line
    return line + 1
