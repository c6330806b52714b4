"""Check the tool names in a policy. A misspelt one would leave the real tool unguarded."""

from collections.abc import Collection, Mapping

from harness.errors import InputError
from harness.formats.inputs import nearest
from harness.policy import Layer

TYPO_LIKENESS = 0.82  # `wirte_file` is a typo; `send_file` is a tool that does not exist here


def check_names(
    layers: Mapping[str, Layer],
    known: Collection[str],
    unstarted_servers: Collection[str] = (),
    places: dict[str, str] | None = None,
) -> list[str]:
    """Raise InputError for a near miss, and return a warning for any other unknown name.

    An MCP server's tools can be checked only once it has started. `places` says where a name
    stands, if that is known better than by its layer.
    """
    prefixes = tuple(f"{server}__" for server in unstarted_servers)
    warnings = []
    for source, layer in layers.items():
        in_rules = [rule.tool for rule in layer.rules if rule.tool != "*"]
        for name in [*layer.block, *layer.require_approval, *in_rules]:
            if name in known or name.startswith(prefixes):
                continue
            where = (places or {}).get(name, source)
            if set(name) & set("*, "):
                raise InputError(f"{where}: no tool '{name}'; give one whole name for each entry")
            meant = nearest(name.replace("-", "_"), known, TYPO_LIKENESS)
            if meant:
                raise InputError(f"{where}: no tool '{name}'; did you mean '{meant}'?")
            if name not in layer.block:  # To block a tool that does not exist is only cautious.
                warnings.append(f"{source}: there is no tool '{name}'")
    return warnings
