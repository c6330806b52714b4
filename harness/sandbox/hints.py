"""Tell a model what its commands lack, and name the grant that a failed command seems to need."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from harness.sandbox.view import View, is_below, real

MAX_SEARCHED_CHARS = 4_000  # at the end of the output
MAX_NAMED = 3
_OFFLINE = re.compile(
    r"name resolution|could not resolve|not known|EAI_AGAIN|\bENOTFOUND\b|ECONNREFUSED|no such host"
    r"|network is unreachable|connection refused|(failed to|couldn't|could not) connect"
    r"|failed to establish|urlopen error|\b(socket|sock|s)\.(bind|connect)\(",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_NOT_PERMITTED = re.compile(r"permission denied|not permitted|EACCES", re.IGNORECASE)
_PATH = re.compile(r"""[^\s'"`:;,()\[\]<>=]*[/.][^\s'"`:;,()\[\]<>]+""")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")


def for_a_model(network: bool) -> str:
    lacks = "It runs in a sandbox: it sees only the workspace and the installed programs"
    return f"{lacks}." if network else f"{lacks}, and has no network unless the user grants that."


def for_a_failure(text: str, view: View, home: Path, withheld: Collection[str]) -> list[str]:
    """`text` is the command and its output, and `withheld` names the variables that it lacked."""
    text = text[-MAX_SEARCHED_CHARS:]
    hints = []
    if not view.network and _OFFLINE.search(text):
        hints.append("there is no network; `policy.network: true` grants it")

    absent, hidden = [], []
    for word in dict.fromkeys(_PATH.findall(text)):
        word = re.sub(r"^(~|\$HOME|.*/agent-harness[^/]*/home)(?=/)", str(home), word)
        path = Path(os.path.normpath(view.seen_at / word.rstrip(".")))
        if is_below(path, view.hidden) and os.path.exists(path):
            hidden.append(word)
        elif _is_left_out(real(path), view, home):
            absent.append(word)
    if hidden:
        hints.append(f"the policy hides {', '.join(hidden[:MAX_NAMED])} from commands")
    if absent:
        names = ", ".join(list(dict.fromkeys(absent))[:MAX_NAMED])
        hints.append(f"it leaves out {names}; `policy.readable` or `policy.writable` grants a path")

    if _READ_ONLY.search(text) or (_NOT_PERMITTED.search(text) and not hints):
        if ".git/" in text and view.repository:
            hints.append(f"git can only read; `policy.writable: [{view.repository}]` lets it write")
        else:
            hints.append("only the workspace can be changed; `policy.writable` grants more")
    if names_used := [name for name in dict.fromkeys(_VARIABLE.findall(text)) if name in withheld]:
        hints.append(f"`policy.pass_env` can pass on {', '.join(names_used[:MAX_NAMED])}")
    return hints


def _is_left_out(path: Path, view: View, home: Path) -> bool:
    is_replaced = is_below(path, [Path("/dev"), Path("/proc"), view.temp]) or path == Path("/tmp")
    if is_replaced or view.shows(path) or is_below(home, [path]):
        return False
    return os.path.exists(path)
