"""The gate. Every tool call passes `Policy.decide` before it may run."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from harness.errors import ToolError
from harness.globs import matches
from harness.shell_words import commands_in, plain_words
from harness.tools import Arguments, Tool
from harness.workspace import Workspace

Action = Literal["allow", "ask", "deny"]


@dataclass(frozen=True)
class Rule:
    tool: str  # a name, or * for all
    action: Action
    path: str | None = None  # a glob, from the workspace
    command: str | None = None  # leading words

    def __str__(self) -> str:
        return " ".join(filter(None, (self.action, self.tool, self.path, self.command)))


@dataclass(frozen=True)
class Layer:
    """What one source, such as a task or a policy file, says about calls."""

    block: Sequence[str] = ()
    require_approval: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    read_only: bool = False  # blocks every tool that is not read-only
    unattended: str | None = None  # with nobody to ask, `wait` for an approval or `deny` the call
    may_change: Sequence[str] = ()  # globs of tests and the like that the run may change


class Decision(NamedTuple):
    """The gate's answer. After "ask", a person has the last word."""

    action: Action  # allow, ask or deny
    reason: str


@dataclass(frozen=True)
class Policy:
    """The task's, the config's and the policy files' layers add up. None lifts another's block."""

    layers: Mapping[str, Layer]  # by where each came from, the most specific first
    workspace: Workspace  # the run's; a conversation may work in another folder

    def decide(
        self, tool: Tool, arguments: Arguments, allowed: Collection[str], workspace: Workspace
    ) -> Decision:
        # 1. The tool must not be blocked, and the conversation must have it.
        if source := self.blocks(tool.name, tool.read_only):
            return Decision("deny", f"blocked by {source}")
        if tool.name not in allowed:
            return Decision("deny", 'not under "Allowed tools"')

        # 2. Each path, with links followed, must be in the workspace, and not hidden or protected.
        try:
            writes = not tool.read_only
            paths = [workspace.resolve(path, write=writes) for path in tool.paths_in(arguments)]
        except ToolError as refusal:
            return Decision("deny", str(refusal))

        # 3. Any matching rule that denies wins. Otherwise the first matching rule decides.
        command = arguments.get("command")
        roots = (self.workspace, workspace)
        rules = self.rules_for(tool.name)
        first_match = None
        for source, rule in rules:
            if _covers_paths(rule, paths, *roots) and _covers_command(rule, command):
                decision = Decision(rule.action, f"rule `{rule}` in {source}")
                if decision.action == "deny":
                    return decision
                first_match = first_match or decision
        if first_match:
            return first_match

        # 4. Ask a person if a shell could get round the rules, or if the tool is marked for it.
        has_command_rules = any(rule.command for _, rule in rules)
        if has_command_rules and command and not plain_words(str(command)):
            return Decision("ask", "command rules cannot vouch for shell syntax")
        for source, layer in self.layers.items():
            if tool.name in layer.require_approval:
                return Decision("ask", f"require_approval in {source}")
        if tool.risk == "high":
            return Decision("ask", "risk is high")
        return Decision("allow", f"risk is {tool.risk}")

    def blocks(self, tool: str, read_only: bool = True) -> str | None:
        """Return the name of the layer that blocks the tool, if one does."""
        for source, layer in self.layers.items():
            if tool in layer.block or (layer.read_only and not read_only):
                return source
        return None

    def waits_for_approvals(self) -> bool:
        """With nobody to ask, does the run wait? The most specific layer that says so decides."""
        choices = [layer.unattended for layer in self.layers.values() if layer.unattended]
        return choices[:1] == ["wait"]

    def may_change(self) -> list[str]:
        """Globs of the files that judge, and that the run may change all the same."""
        globs = [glob for layer in self.layers.values() for glob in layer.may_change]
        return [self.workspace.unprefixed(glob).as_posix() for glob in globs]

    def rules_for(self, tool: str) -> list[tuple[str, Rule]]:
        rules = []
        for source, layer in self.layers.items():
            for rule in layer.rules:
                if rule.tool in (tool, "*"):
                    rules.append((source, rule))
        return rules

    def has_path_rules(self, tool: str) -> bool:
        return any(rule.path for _, rule in self.rules_for(tool))

    def withholds(self, tool: str, path: Path, workspace: Workspace) -> bool:
        """Does a path rule keep this file from `tool`? Tools that walk folders must ask this."""
        actions = []
        for _, rule in self.rules_for(tool):
            if rule.path and _covers_paths(rule, [path], self.workspace, workspace):
                actions.append(rule.action)
        if not actions:
            return False
        return "deny" in actions or actions[0] == "ask"  # The same order as in `decide`.


def _covers_paths(rule: Rule, paths: list[Path], home: Workspace, current: Workspace) -> bool:
    """Match the rule's glob from the run's workspace, `home`, or from the conversation's own.

    A rule that allows is read narrowly, and any other widely.
    """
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


def _covers_command(rule: Rule, command: object) -> bool:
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
