"""Confine a command on macOS with `sandbox-exec`. Of its profile's rules, the last match wins."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from harness.sandbox.view import View, real

PROGRAM = "/usr/bin/sandbox-exec"
BASICS = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/dev") (subpath "/private/var/db/timezone")
  (subpath "/private/var/select") (subpath "/Applications/Xcode.app"))
(allow file-write-data (literal "/dev/null") (subpath "/dev/fd"))"""
NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""


def command(program: str, view: View, cleanup: ExitStack) -> list[str]:
    """The words to put before a command."""
    writable = [view.workspace, view.temp / "tmp", view.temp / "home", *view.writable]
    hidden = [*view.hidden, *view.stand_ins]
    above_guarded = {folder for path in (*view.protected, *hidden) for folder in path.parents}
    rules = [
        BASICS,
        NETWORK if view.network else "",
        _rule("allow file-read*", [*map(real, view.readable), view.temp / "files"]),
        _rule("allow file-read* file-write*", writable),
        _rule("deny file-write*", view.protected),
        _rule("deny file-read-data file-write*", hidden),
        # Under another name, what such a folder holds would match no rule.
        _rule("deny file-write-unlink", sorted(above_guarded), "literal"),
    ]
    return [program, "-p", "\n".join(filter(None, rules))]


def _rule(action: str, paths: Iterable[Path], kind: str = "subpath") -> str:
    """A rule with no path would apply to every file, so then there is none."""
    filters = [f"({kind} {json.dumps(str(path), ensure_ascii=False)})" for path in paths]
    return f"({action} {' '.join(filters)})" if filters else ""
