"""A model edits a throwaway copy. What it leaves there, and its last message, are the proposal."""

import os
from pathlib import Path

from harness.errors import InputError, ToolError
from harness.runs.context import Context
from harness.runs.services import Conversation

from . import prompts
from .copies import workspace_for
from .hidden import HiddenFiles
from .history import DIFFS_FOLDER
from .records import Discard
from .repository import Repository
from .settings import Settings
from .small_proposer import ask_for_a_change

NOTE = "proposal"
EDITING_TOOLS = {"write_file", "edit_file"}


def propose(
    context: Context,
    settings: Settings,
    repository: Repository,
    base: str,
    prompt: str,
    key: str,
    earlier_diffs: dict[str, str],
) -> tuple[str, str]:
    """Ask for a change to the version `base`. Returns the changed tree and the hypothesis.

    The proposal is journaled under `key`, so that a resumed run does not pay for it again.
    """
    for earlier in context.logged(NOTE):
        if earlier["key"] == key:
            return earlier["tree"], earlier["hypothesis"]

    model = settings.proposer_model
    workspace = workspace_for(context, settings, repository, "draft", base, model)
    _add_diffs(settings, workspace.root, earlier_diffs)
    absent = [path for path in workspace.protected if not path.exists()]
    conversation = context.conversation(
        "proposer",
        system=prompts.proposer_system(settings),
        model=model,
        tools=None,
        workspace=workspace,
    )
    earlier_denials = len(context.unapproved())
    try:
        answer = ask_for_a_change(conversation, settings, prompt)
    except TimeoutError as error:
        raise Discard("timeout", str(error), "proposer") from None
    hypothesis = answer.strip() or "(no hypothesis given)"
    _stop_if_unable_to_edit(context, conversation, context.unapproved()[earlier_denials:])

    _remove_placeholders(workspace.root, absent)
    try:
        tree = repository.draft_tree(workspace.root, base)
    except (ToolError, OSError) as error:
        raise Discard("out_of_scope", f"its folder cannot be read: {error}", "scope") from None
    context.log(NOTE, key=key, tree=tree, hypothesis=hypothesis)
    return tree, hypothesis


def earlier_base(context: Context, number: int) -> str | None:
    """Return the commit for which this experiment got its first proposal, if it has one."""
    start = f"{number}/0/"
    for earlier in context.logged(NOTE):
        if earlier["key"].startswith(start):
            return str(earlier["key"].removeprefix(start))
    return None


def _add_diffs(settings: Settings, root: Path, diffs: dict[str, str]) -> None:
    """Put the diffs of earlier experiments where the model's file tools can read them."""
    folder = root / DIFFS_FOLDER
    if not diffs or os.path.lexists(folder):
        return
    folder.mkdir()
    hidden = HiddenFiles(settings, settings.source)
    for name, path in diffs.items():
        if os.path.isfile(path):
            diff = Path(path).read_text("utf-8", errors="replace")
            (folder / name).write_text(hidden.strike_out(diff), "utf-8")


def _stop_if_unable_to_edit(
    context: Context, conversation: Conversation, unapproved: list[str]
) -> None:
    """End the run if editing needs an approval that nobody is there to give.

    Otherwise the whole budget would go on experiments that are allowed to change nothing.
    """
    # The plan does not list the tools of MCP servers, but the conversation does.
    tools = {*context.plan.tools, *conversation.allowed_tools}
    dispensable = tools - EDITING_TOOLS
    for subject in unapproved:
        if subject not in dispensable:
            raise InputError(
                f"{subject} needs approval, and there is no terminal to ask at;"
                " go on with `resume --yes`, or allow it in a policy"
            )


def _remove_placeholders(root: Path, absent: list[Path]) -> None:
    """Remove the empty files that the sandbox made to guard protected files that were absent."""
    for path in absent:
        if path.is_relative_to(root) and path.is_file() and path.stat().st_size == 0:
            path.unlink()
