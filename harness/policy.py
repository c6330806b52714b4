"""The gate. Every tool call passes `Policy.decide` before it may run."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from harness.config import Action, PolicyFile, Rule
from harness.errors import ToolError
from harness.parsing.shell_words import commands_in, plain_words
from harness.system.workspace import Workspace, matches
from harness.tools import Tool, map_paths


class Decision(NamedTuple):
    action: Action
    reason: str


@dataclass(frozen=True)
class Policy:
    """Layers add up, and none lifts another's block. Earlier layers' rules are tried first."""

    layers: dict[str, PolicyFile]  # by where each came from
    workspace: Workspace

    def decide(
        self, tool: Tool, arguments: dict[str, Any], allowed: Collection[str], workspace: Workspace
    ) -> Decision:
        if source := self.blocks(tool.name, tool.read_only):
            return Decision("deny", f"blocked by {source}")
        if tool.name not in allowed:
            return Decision("deny", 'not under "Allowed tools"')

        paths: list[Path] = []
        try:
            map_paths(arguments, lambda p: paths.append(workspace.resolve(p, not tool.read_only)))
        except ToolError as refusal:
            return Decision("deny", str(refusal))

        command = arguments.get("command")
        rules = self.rules_for(tool.name)
        matching = [
            Decision(rule.action, f"rule `{describe(rule)}` in {source}")
            for source, rule in rules
            if self._covers_paths(rule, paths, workspace) and _covers_command(rule, command)
        ]
        denials = [decision for decision in matching if decision.action == "deny"]
        if matching:
            return (denials or matching)[0]

        if any(rule.command for _, rule in rules) and command and not plain_words(str(command)):
            return Decision("ask", "command rules cannot vouch for shell syntax")
        for source, layer in self.layers.items():
            if tool.name in layer.require_approval:
                return Decision("ask", f"require_approval in {source}")
        return Decision("ask" if tool.risk == "high" else "allow", f"risk is {tool.risk}")

    def blocks(self, tool: str, read_only: bool = True) -> str | None:
        """Where the tool is blocked, if anywhere."""
        for source, layer in self.layers.items():
            if tool in layer.block or (layer.read_only and not read_only):
                return source
        return None

    def rules_for(self, tool: str) -> list[tuple[str, Rule]]:
        return [
            (source, rule)
            for source, layer in self.layers.items()
            for rule in layer.rules
            if rule.tool in (tool, "*")
        ]

    def visible_files(self, tool: str, top: Path, workspace: Workspace) -> Iterator[Path]:
        """The files at or below `top` that both `tool` and read_file may look at."""
        for file in workspace.walk(top) if top.is_dir() else [top]:
            try:
                real = workspace.resolve(file)
            except ToolError:
                continue
            if not any(self.withholds(name, real, workspace) for name in (tool, "read_file")):
                yield file

    def withholds(self, tool: str, path: Path, workspace: Workspace) -> bool:
        """For tools that walk folders: does a path rule keep this file from `tool`?"""
        rules = [rule for _, rule in self.rules_for(tool) if rule.path]
        actions = [rule.action for rule in rules if self._covers_paths(rule, [path], workspace)]
        return "deny" in actions or actions[:1] == ["ask"]

    def _covers_paths(self, rule: Rule, paths: list[Path], workspace: Workspace) -> bool:
        """A rule that allows is read narrowly, and one that restricts is read widely."""
        if rule.path is None:
            return True
        glob = self.workspace.unprefixed(rule.path).as_posix() + "/" * rule.path.endswith("/")
        glob = glob.removeprefix(f"{self.workspace.root.as_posix()}/").lstrip("/")
        roots = (self.workspace.root, workspace.root)
        names = [[p.relative_to(r) for r in roots if p.is_relative_to(r)] for p in paths]
        if rule.action == "allow":
            return bool(names) and all(matches(name[0].as_posix(), [glob]) for name in names)
        anywhere = glob if "/" in glob.rstrip("/") else f"**/{glob}"
        return any(
            matches(str(place).lower(), [anywhere.lower()])
            for name in sum(names, [])
            for place in (name.as_posix(), *PurePosixPath(name.as_posix()).parents[:-1])
        )


def _covers_command(rule: Rule, command: object) -> bool:
    """An allowed command never carries another, and a denied one is found inside a chain."""
    if rule.command is None:
        return True
    if not isinstance(command, str):
        return False
    leading = shlex.split(rule.command)
    candidates = [plain_words(command) or []] if rule.action == "allow" else commands_in(command)
    return any(words[: len(leading)] == leading for words in candidates)


def describe(rule: Rule) -> str:
    return " ".join(filter(None, (rule.action, rule.tool, rule.path, rule.command)))
