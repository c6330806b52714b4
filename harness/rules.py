"""Does a policy rule cover a call? A rule that allows is read narrowly, and any other widely."""

import shlex
from pathlib import Path, PurePosixPath

from harness.formats.config import Rule
from harness.globs import matches
from harness.shell_words import commands_in, plain_words
from harness.workspace import Workspace


def covers_paths(rule: Rule, paths: list[Path], home: Workspace, current: Workspace) -> bool:
    """Match the rule's glob from the run's workspace, `home`, or from the conversation's own."""
    if rule.path is None:
        return True
    glob = home.unprefixed(rule.path).as_posix()
    if rule.path.endswith("/"):
        glob += "/"
    glob = glob.removeprefix(f"{home.root.as_posix()}/").lstrip("/")

    roots = (home.root, current.root)
    if rule.action == "allow":
        return bool(paths) and all(matches(_names(path, roots)[0], [glob]) for path in paths)
    if "/" not in glob.rstrip("/"):
        glob = f"**/{glob}"  # A bare name is restricted at any depth.
    for path in paths:
        for name in _names(path, roots):
            file_and_folders = [name, *PurePosixPath(name).parents[:-1]]
            if any(matches(str(part).lower(), [glob.lower()]) for part in file_and_folders):
                return True
    return False


def _names(path: Path, roots: tuple[Path, ...]) -> list[str]:
    return [path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root)]


def covers_command(rule: Rule, command: object) -> bool:
    """An allowed command never carries another, and a denied one is found inside a chain."""
    if rule.command is None:
        return True
    if not isinstance(command, str):
        return False
    leading = shlex.split(rule.command)
    if rule.action == "allow":
        words = plain_words(command) or []
        return words[: len(leading)] == leading
    return any(words[: len(leading)] == leading for words in commands_in(command))


def describe(rule: Rule) -> str:
    return " ".join(filter(None, (rule.action, rule.tool, rule.path, rule.command)))
