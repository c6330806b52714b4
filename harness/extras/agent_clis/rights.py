"""How much an agent CLI may do. Our gate cannot see its steps, so this is settled beforehand."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness.errors import ToolError
from harness.policy import describe
from harness.system.workspace import NOT_WALKED, Workspace, is_env_file

if TYPE_CHECKING:
    from harness.extras.agent_clis.base import AgentCli
    from harness.runner import Conversation

Level = Literal["no tools", "read-only", "edit"]
# A CLI's own tools do the work of all of these. A conversation must have the first.
READING = ("read_file", "list_files", "search_files")
WRITING = ("write_file", "edit_file")


def level_for(talk: Conversation, cli: AgentCli) -> Level:
    """The highest level that breaks none of our rules. Warns if that is less than was asked."""
    wants_to_write = bool(set(WRITING) & set(talk.tools))
    if not wants_to_write and not set(READING) & set(talk.tools):
        return "no tools"
    if obstacle := _against_reading(talk, cli):
        return _lowered(talk, cli, "no tools", obstacle)
    if wants_to_write:
        if not (obstacle := _against_writing(talk) or _objection(talk, cli, "read and edit")):
            return "edit"
        _lowered(talk, cli, "read-only", obstacle)
    if _reading_asks(talk) and (obstacle := _objection(talk, cli, "read")):
        return _lowered(talk, cli, "no tools", obstacle)
    return "read-only"


def _lowered(talk: Conversation, cli: AgentCli, level: Level, why: str) -> Level:
    talk.run.warn(f"{cli.label} is held to the level '{level}': {why}")
    return level


def _against_reading(talk: Conversation, cli: AgentCli) -> str | None:
    if READING[0] not in talk.tools:
        return f"the conversation does not have {READING[0]}"
    for name in cli.folder_settings:
        if os.path.lexists(talk.workspace.root / name):
            return f"{name} in its folder could make it run commands"
    return _restriction(talk, (*READING, *cli.also_uses)) or _out_of_bounds(talk.workspace)


def _against_writing(talk: Conversation) -> str | None:
    place = talk.workspace
    if WRITING[0] not in talk.tools:
        return f"the conversation does not have {WRITING[0]}"
    for path in (*place.protected, *place.hidden):
        if path.is_relative_to(place.root) or place.root.is_relative_to(path):
            return f"it cannot be kept from changing {path}"
    # The experiment loop checks the diff of its scratch worktree, and throws away what strays.
    if place.editable is not None and not place.root.is_relative_to(talk.run.folder / "scratch"):
        return f"it cannot be kept to {', '.join(place.editable)}"
    return _restriction(talk, WRITING)


def _restriction(talk: Conversation, tools: Iterable[str]) -> str | None:
    for tool in tools:
        if source := talk.run.policy.blocks(tool):
            return f"{tool} is blocked by {source}"
        for source, rule in talk.run.policy.rules_for(tool):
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


def _reading_asks(talk: Conversation) -> bool:
    run, tools = talk.run, set(READING) & set(talk.tools)
    decisions = (run.policy.decide(run.tools[name], {}, tools, talk.workspace) for name in tools)
    return any(decision.action == "ask" for decision in decisions)


def _objection(talk: Conversation, cli: AgentCli, verb: str) -> str | None:
    about = f"to {verb} any file in {talk.workspace.root}"
    preview = f"It would use its own tools, unseen by the gate, {about}."
    # The subject holds the verb and the folder, so that `always` covers no other.
    no = talk.run.approver.objection_to(f"{cli.label} {about}", f"for {talk.name}", lambda: preview)
    return no and f"to {verb} files, {no}"
