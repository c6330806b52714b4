"""How much an agent CLI may do. Our gate cannot see its steps, so this is settled beforehand."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from harness.errors import ToolError
from harness.formats.config import ModelConfig
from harness.runs.services import Services
from harness.workspace import NOT_WALKED, Workspace, is_secret_name

Level = Literal["no tools", "read-only", "edit"]
# A CLI's own tools do the work of all of these, so a rule on any of them concerns it.
READING = ("read_file", "list_files", "search_files")
WRITING = ("write_file", "edit_file")


@dataclass(frozen=True)
class Scope:
    """The conversation in which a CLI works, and its rights."""

    services: Services
    name: str
    tools: list[str]  # These are the tools of ours that the conversation is allowed.
    workspace: Workspace

    def record(self, type: str, **fields: Any) -> None:
        self.services.journal.write(type, conversation=self.name, **fields)


class Cli(Protocol):
    """What is needed here of base.py's `AgentCli`, which cannot be imported from here."""

    label: str
    config: ModelConfig
    folder_settings: tuple[str, ...]
    also_uses: tuple[str, ...]


def level_for(scope: Scope, cli: Cli) -> Level:
    """Return the highest level that breaks none of our rules. Warn if more was asked for."""
    wants_to_read = any(tool in scope.tools for tool in READING)
    wants_to_write = any(tool in scope.tools for tool in WRITING)
    if not wants_to_read and not wants_to_write:
        return "no tools"

    reason = _why_not_read(scope, cli)
    if reason:
        _warn_held_to(scope, cli, "no tools", reason)
        return "no tools"

    if wants_to_write:
        reason = _why_not_write(scope)
        if not reason:
            reason = _ask_for_approval(scope, cli, "read and edit")
        if not reason:
            return "edit"
        _warn_held_to(scope, cli, "read-only", reason)

    if _reading_needs_approval(scope):
        reason = _ask_for_approval(scope, cli, "read")
        if reason:
            _warn_held_to(scope, cli, "no tools", reason)
            return "no tools"
    return "read-only"


def _warn_held_to(scope: Scope, cli: Cli, level: Level, reason: str) -> None:
    scope.services.warn(f"{cli.label} is held to the level '{level}': {reason}")


def _why_not_read(scope: Scope, cli: Cli) -> str | None:
    if "read_file" not in scope.tools:
        return "the conversation does not have read_file"
    for name in cli.folder_settings:
        if os.path.lexists(scope.workspace.root / name):
            return f"{name} in its folder could make it run commands"
    return _restriction(scope, (*READING, *cli.also_uses)) or _unreadable_file(scope)


def _why_not_write(scope: Scope) -> str | None:
    workspace = scope.workspace
    if "write_file" not in scope.tools:
        return "the conversation does not have write_file"
    for path in (*workspace.protected, *workspace.hidden):
        if path.is_relative_to(workspace.root) or workspace.root.is_relative_to(path):
            return f"it cannot be kept from changing {path}"
    # The experiment loop checks the diff of its scratch worktree, and throws away what strays.
    is_scratch = workspace.root.is_relative_to(scope.services.folder / "scratch")
    if workspace.editable is not None and not is_scratch:
        return f"it cannot be kept to {', '.join(workspace.editable)}"
    return _restriction(scope, WRITING)


def _restriction(scope: Scope, tools: Iterable[str]) -> str | None:
    """Name a block or a rule on these tools that a CLI could not be made to follow."""
    policy = scope.services.policy
    for tool in tools:
        source = policy.blocks(tool)
        if source:
            return f"{tool} is blocked by {source}"
        for source, rule in policy.rules_for(tool):
            if rule.command and tool != "run_shell":
                continue
            # A rule that always asks can be followed, by asking once before the turn.
            asks_sometimes = rule.action == "ask" and bool(rule.path or rule.command)
            if rule.action == "deny" or asks_sometimes:
                return f"it cannot follow the rule `{rule}` in {source}"
    return None


def _unreadable_file(scope: Scope) -> str | None:
    """Name a file in the workspace that our own tools would refuse to read.

    The logs do not count: a one-line run keeps them there, and no CLI could then read a repository.
    """
    workspace, logs = scope.workspace, scope.services.folder.parent
    suspects = []
    for path in workspace.hidden:
        if path != logs and path.is_relative_to(workspace.root) and path.exists():
            suspects.append(path)
    for folder, folders, files in os.walk(workspace.root):
        for name in folders + files:
            path = Path(folder, name)
            if path.is_symlink() or (is_secret_name(name) and name in files):
                suspects.append(path)
        folders[:] = set(folders) - NOT_WALKED
    for path in (workspace.root, *sorted(suspects)):
        try:
            workspace.resolve(path)
        except ToolError as refusal:
            return f"it could read what our tools may not ({refusal})"
    return None


def _reading_needs_approval(scope: Scope) -> bool:
    services = scope.services
    tools = [name for name in READING if name in scope.tools]
    for name in tools:
        decision = services.policy.decide(services.tools[name], {}, tools, scope.workspace)
        if decision.action == "ask":
            return True
    return False


def _ask_for_approval(scope: Scope, cli: Cli, verb: str) -> str | None:
    """Ask a person. Return the reason for a denial, or None if they approve."""
    about = f"to {verb} any file in {scope.workspace.root}"
    preview = f"It would use its own tools, unseen by the gate, {about}."
    # The subject holds the verb and the folder, so that `always` covers no other.
    subject = f"{cli.label} {about}"
    verdict = scope.services.approver.ask(subject, f"for {scope.name}", lambda: preview)
    if verdict.allowed:
        return None
    return f"to {verb} files, {verdict.reason}"
