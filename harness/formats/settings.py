"""`--set KEY=VALUE`: a dotted key of the config, and a value in YAML."""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from harness.errors import InputError
from harness.formats.config import Config, PolicyFile, parse
from harness.formats.inputs import parse_yaml

FLAG = "--set"
Tree = dict[str, Any]


def tree_of(settings: Iterable[str]) -> Tree:
    """The settings as the nested keys of a config. A later one wins; a policy's lists add up."""
    tree: Tree = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        names = key.strip().split(".")
        if not equals or not all(names) or not text.strip():
            raise InputError(f"{FLAG} {setting}: write KEY=VALUE, as in budget.max_llm_calls=200")
        value = parse_yaml(f"{json.dumps(names[-1])}: {text}", f"{FLAG} {key}").get(names[-1])
        if value is None:
            raise InputError(f"{FLAG} {setting}: give a value; `unlimited` lifts a limit")
        earlier = None
        if names[:-1] == ["policy"] and isinstance(tree.get("policy"), dict):
            earlier = tree["policy"].get(names[-1])
        if value and isinstance(value, list) and isinstance(earlier, list):
            value = earlier + value
        for name in reversed(names):
            value = {name: value}
        tree = _merged(tree, value)
    return tree


def sets(settings: Iterable[str], section: str, key: str) -> bool:
    keys = tree_of(settings).get(section)
    return isinstance(keys, dict) and key in keys


def as_config(settings: Iterable[str], base: Config) -> Config:
    """The config that the settings spell. A tool or a server keeps what `base` says of it."""
    tree = tree_of(settings)
    kept = base.model_dump(include={"tools", "mcp"} & tree.keys(), exclude_unset=True)
    return parse(Config, yaml.safe_dump(_merged(kept, tree)), FLAG, has_lines=False)


def overruled(layer: PolicyFile, by: PolicyFile) -> PolicyFile:
    """The layer without the keys that a setting replaces. A list with entries only adds to it."""
    replaced = set()
    for key in by.model_fields_set:
        value = getattr(by, key)
        if not isinstance(value, list) or not value:
            replaced.add(key)
    return layer.model_validate(layer.model_dump(exclude=replaced, exclude_unset=True))


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
