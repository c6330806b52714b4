"""Match a relative path against globs such as `drafts/**` or `*.md`."""

import re
from collections.abc import Iterable
from functools import cache

# One piece of a glob: a form of `**`, a set such as `[a-z]` or `[!ab]`, or any single character.
_PIECE = re.compile(
    r"\*\*/|/\*\*$|\*\*|\[(?P<negated>!)?(?P<choices>(?:\w-\w|[\w.])+)\]|.", re.DOTALL
)
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def matches(name: str, globs: Iterable[str]) -> bool:
    """Does any glob match? `*` and `?` stay within a folder. `**` and a closing `/` cross them."""
    return any(_compile(glob).fullmatch(name) for glob in globs)


@cache
def _compile(glob: str) -> re.Pattern[str]:
    if glob.endswith("/"):
        glob += "**"
    return re.compile(_PIECE.sub(_translate, glob.removeprefix("./")), re.DOTALL)


def _translate(piece: re.Match[str]) -> str:
    """Return the regular expression for one piece of a glob."""
    if piece["negated"]:
        return f"[^/{piece['choices']}]"
    if piece["choices"]:
        return f"[{piece['choices']}]"
    return _WILDCARDS.get(piece[0], re.escape(piece[0]))


def expand_braces(glob: str) -> list[str]:
    """Spell out the first set of choices, so that `*.{py,md}` becomes `*.py` and `*.md`."""
    found = re.fullmatch(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", glob)
    if not found:
        return [glob]
    return [found[1] + choice + found[3] for choice in found[2].split(",")]
