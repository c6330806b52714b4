"""The gate. Every tool call passes `Policy.decide` before it may run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.errors import ToolError
from harness.formats.arguments import Arguments
from harness.formats.config import Action, PolicyFile, Rule
from harness.rules import covers_command, covers_paths, describe
from harness.shell_words import plain_words
from harness.tools import Tool
from harness.workspace import Workspace


class Decision(NamedTuple):
    """The gate's answer. After "ask", a person has the last word."""

    action: Action  # allow, ask or deny
    reason: str


@dataclass(frozen=True)
class Policy:
    """The task's, the config's and the policy files' layers add up. None lifts another's block."""

    layers: dict[str, PolicyFile]  # by where each came from, the most specific first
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
            if covers_paths(rule, paths, *roots) and covers_command(rule, command):
                decision = Decision(rule.action, f"rule `{describe(rule)}` in {source}")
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

    def hidden_from_reading(self) -> Callable[[Path, Workspace], bool] | None:
        """A test for the files that rules keep from read_file, and so from commands too."""
        return partial(self.withholds, "read_file") if self.has_path_rules("read_file") else None

    def withholds(self, tool: str, path: Path, workspace: Workspace) -> bool:
        """Does a path rule keep this file from `tool`? Tools that walk folders must ask this."""
        actions = []
        for _, rule in self.rules_for(tool):
            if rule.path and covers_paths(rule, [path], self.workspace, workspace):
                actions.append(rule.action)
        if not actions:
            return False
        return "deny" in actions or actions[0] == "ask"  # The same order as in `decide`.
