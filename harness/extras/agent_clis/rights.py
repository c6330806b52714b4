"""How much an agent CLI may do. Our gate cannot see its steps, so this is settled beforehand."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from harness.errors import ToolError
from harness.parsing.rules import describe
from harness.services import Services
from harness.system.workspace import NOT_WALKED, Workspace, is_env_file

Level = Literal["no tools", "read-only", "edit"]
# A CLI's own tools do the work of all of these. A conversation must have the first.
READING = ("read_file", "list_files", "search_files")
WRITING = ("write_file", "edit_file")


@dataclass(frozen=True)
class Scope:
    """The conversation in which a CLI works, and its rights."""

    services: Services
    name: str
    tools: list[str]
    workspace: Workspace

    def record(self, type: str, **fields: Any) -> None:
        self.services.journal.write(type, conversation=self.name, **fields)


class Cli(Protocol):
    label: str
    folder_settings: tuple[str, ...]
    also_uses: tuple[str, ...]


def level_for(scope: Scope, cli: Cli) -> Level:
    """The highest level that breaks none of our rules. Warns if that is less than was asked."""
    wants_to_write = bool(set(WRITING) & set(scope.tools))
    if not wants_to_write and not set(READING) & set(scope.tools):
        return "no tools"
    if obstacle := _against_reading(scope, cli):
        return _lowered(scope, cli, "no tools", obstacle)
    if wants_to_write:
        if not (obstacle := _against_writing(scope) or _denial_reason(scope, cli, "read and edit")):
            return "edit"
        _lowered(scope, cli, "read-only", obstacle)
    if _reading_asks(scope) and (obstacle := _denial_reason(scope, cli, "read")):
        return _lowered(scope, cli, "no tools", obstacle)
    return "read-only"


def _lowered(scope: Scope, cli: Cli, level: Level, why: str) -> Level:
    scope.services.warn(f"{cli.label} is held to the level '{level}': {why}")
    return level


def _against_reading(scope: Scope, cli: Cli) -> str | None:
    if READING[0] not in scope.tools:
        return f"the conversation does not have {READING[0]}"
    for name in cli.folder_settings:
        if os.path.lexists(scope.workspace.root / name):
            return f"{name} in its folder could make it run commands"
    return _restriction(scope, (*READING, *cli.also_uses)) or _out_of_bounds(scope.workspace)


def _against_writing(scope: Scope) -> str | None:
    place = scope.workspace
    if WRITING[0] not in scope.tools:
        return f"the conversation does not have {WRITING[0]}"
    for path in (*place.protected, *place.hidden):
        if path.is_relative_to(place.root) or place.root.is_relative_to(path):
            return f"it cannot be kept from changing {path}"
    # The experiment loop checks the diff of its scratch worktree, and throws away what strays.
    if place.editable is not None and not place.root.is_relative_to(
        scope.services.folder / "scratch"
    ):
        return f"it cannot be kept to {', '.join(place.editable)}"
    return _restriction(scope, WRITING)


def _restriction(scope: Scope, tools: Iterable[str]) -> str | None:
    for tool in tools:
        if source := scope.services.policy.blocks(tool):
            return f"{tool} is blocked by {source}"
        for source, rule in scope.services.policy.rules_for(tool):
            if rule.command and tool != "run_shell":
                continue
            if rule.action == "deny" or (rule.action == "ask" and (rule.path or rule.command)):
                return f"it cannot follow the rule `{describe(rule)}` in {source}"
    return None


def _out_of_bounds(place: Workspace) -> str | None:
    """A file in the folder that our own tools would refuse to read."""
    suspects = [path for path in place.hidden if path.is_relative_to(place.root) and path.exists()]
    for folder, folders, files in os.walk(place.root):
        entries = (Path(folder, name) for name in (*folders, *files))
        suspects += [path for path in entries if path.is_symlink()]
        suspects += [Path(folder, name) for name in files if is_env_file(name)]
        folders[:] = set(folders) - NOT_WALKED
    for path in (place.root, *sorted(suspects)):
        try:
            place.resolve(path)
        except ToolError as refusal:
            return f"it could read what our tools may not ({refusal})"
    return None


def _reading_asks(scope: Scope) -> bool:
    run, tools = scope.services, set(READING) & set(scope.tools)
    decisions = (run.policy.decide(run.tools[name], {}, tools, scope.workspace) for name in tools)
    return any(decision.action == "ask" for decision in decisions)


def _denial_reason(scope: Scope, cli: Cli, verb: str) -> str | None:
    about = f"to {verb} any file in {scope.workspace.root}"
    preview = f"It would use its own tools, unseen by the gate, {about}."
    # The subject holds the verb and the folder, so that `always` covers no other.
    subject = f"{cli.label} {about}"
    verdict = scope.services.approver.ask(subject, f"for {scope.name}", lambda: preview)
    return None if verdict.allowed else f"to {verb} files, {verdict.reason}"
