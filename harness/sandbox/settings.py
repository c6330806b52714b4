"""What a run's sandbox grants, and which way to confine a command works on this machine."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import InputError
from harness.sandbox import bubblewrap, host, landlock, seatbelt, toolchains
from harness.sandbox.view import View, real

WAYS: dict[str, Callable[[str, View, ExitStack], list[str]]] = {
    "bubblewrap": bubblewrap.command,
    "Landlock": landlock.command,
    "Seatbelt": seatbelt.command,
}
# What a command may need beyond the sandbox. Only a person or the policy grants these.
NETWORK = "with the network"
UNCONFINED = "outside any sandbox"
CURES = {
    NETWORK: "the user can set `policy.network: true`",
    UNCONFINED: "the user can install bubblewrap, or set `policy.sandbox: off`",
}
# The good command must write its file. The bad one must neither read nor write its neighbour's.
PROBE = 'echo > good && ! cat "$1" 2>/dev/null; passed=$?; (echo > "$1") 2>/dev/null; exit $passed'


@dataclass(frozen=True)
class Sandbox:
    mode: str = "off"
    way: str = ""  # a key of WAYS, unless it is off or none works
    program: str = ""  # It is found once, before a command could put another on the PATH.
    problem: str | None = None  # why the best way does not work here
    network: bool = False
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    skills: tuple[Path, ...] = ()  # readable too, but for their secret files
    pass_env: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # globs below /dev

    def __post_init__(self) -> None:
        for pattern in self.devices:
            if not os.path.normpath(pattern).startswith("/dev/"):
                raise InputError(f"policy.devices: {pattern!r} must lie below /dev")

    def confines(self, by_model: bool = True) -> bool:
        """Do commands run in the sandbox? The answer is the same whoever wrote them."""
        return bool(self.way)

    @property
    def is_tight(self) -> bool:
        """Can a command change nothing but its workspace?"""
        return bool(self.way) and not self.network and not self.writable

    @property
    def mounts(self) -> bool:
        """Can one file or folder appear in the place of another?"""
        return self.way == "bubblewrap"

    def grant_needed(self, network: bool = False) -> str | None:
        """What a person must grant before a command may run, if anything."""
        if self.mode == "off":
            return None
        if not self.way:
            return UNCONFINED
        return NETWORK if network and not self.network else None

    def with_a_way(self, search_path: str, workspace: Path) -> "Sandbox":
        """Take the first way that passes the probe. Landlock covers too little for `required`."""
        programs = {"bubblewrap": host.find("bwrap", search_path, [workspace, *self.writable])}
        if sys.platform == "darwin":
            programs = {"Seatbelt": seatbelt.PROGRAM}
        elif self.mode != "required":
            programs["Landlock"] = sys.executable
        problems: list[str] = []
        for way, program in programs.items():
            failure = probe(way, program) if program else "it is not installed"
            if program and not failure:
                return replace(self, way=way, program=program, problem="; ".join(problems) or None)
            problems.append(f"{way}: {failure.removeprefix(f'{way}: ').rstrip('.')}")
        return replace(self, problem="; ".join(problems))


def probe(way: str, program: str) -> str:
    """Try a way on a good command and on a bad one. Return what went wrong, if anything."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as cleanup:
        temp = real(folder)
        for name in ("work", "tmp", "home", "files"):
            (temp / name).mkdir()
        outside = temp / "outside"
        outside.write_text("whole")
        view = View(temp / "work", temp / "work", temp, readable=toolchains.system())
        shell = [
            "/bin/sh",
            "-c",
            f'cd "$2" || exit; {PROBE}',
            "sh",
            str(outside),
            str(view.workspace),
        ]
        _, failure = host.ask([*WAYS[way](program, view, cleanup), *shell])
        if failure or not (view.workspace / "good").exists():
            return failure or "it ran no command"
        return "" if outside.read_text() == "whole" else "it let a command write outside"
