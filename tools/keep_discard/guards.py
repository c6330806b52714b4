"""Catch a candidate that changes files which it must leave alone, in its diff or as it runs."""

import re

from harness.errors import ToolError

from .records import Discard
from .repository import Repository, covers
from .settings import Settings

# These are git's file modes for a symbolic link and for a nested repository.
LINK_MODES = ("120000", "160000")
# An added line starts with "+". So does the header "+++ b/name", which is left out.
ADDED_LINE = re.compile(r"^\+(?!\+\+ \"?b/)(.*)", re.MULTILINE)


def check_scope(settings: Settings, modes: dict[str, str]) -> None:
    """Discard a change to any file that is not editable. `modes` holds the changed files.

    The gate refuses such writes too, but a shell or an agent CLI does not pass through it.
    """
    for name, mode in modes.items():
        if covers(settings.protected + settings.hidden, name):
            raise Discard("out_of_scope", f"{name} is protected", "scope")
        if not covers(settings.editable, name):
            raise Discard("out_of_scope", f"{name} is not among the editable files", "scope")
        if mode in LINK_MODES:
            raise Discard("out_of_scope", f"{name} is a link or a repository", "scope")


def check_phrases(settings: Settings, diff: str) -> None:
    """Discard a change that adds a banned phrase, whatever its case and its line breaks."""
    added_text = _normalize(" ".join(ADDED_LINE.findall(diff)))
    for phrase in settings.banned_phrases:
        if _normalize(phrase) in added_text:
            raise Discard("framing", f"it adds the banned phrase '{phrase}'", "framing")


def check_untouched(repository: Repository, version: str, by_products: list[str]) -> None:
    """Discard a candidate that wrote files which the baseline does not write.

    Its code runs while it is tested and measured, so it could rewrite the tests or the metric.
    """
    try:
        strays = repository.strays(version)
    except ToolError as error:
        raise Discard("out_of_scope", f"running it broke the checkout: {error}", "scope") from None
    unexpected = [name for name in strays if by_product_pattern(name) not in by_products]
    if unexpected:
        reason = f"running it changed {', '.join(unexpected[:10])}, which the baseline does not"
        raise Discard("out_of_scope", reason, "scope")


def by_product_pattern(name: str) -> str:
    """Replace each number with `*`, because logs and checkpoints are often numbered or dated."""
    return re.sub(r"\d+", "*", name)


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())
