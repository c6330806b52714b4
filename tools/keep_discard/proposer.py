"""A model edits a throwaway copy. What it leaves there, and its last message, are the proposal."""

import os
from pathlib import Path

from harness.errors import InputError, ToolError
from harness.models.failure import MAX_FILES
from harness.models.small.turns import rewrite_prompt
from harness.runs.context import Context
from harness.runs.services import Conversation

from . import prompts
from .hidden import HiddenFiles
from .history import DIFFS_FOLDER
from .records import Discard
from .settings import Settings, covers
from .worker import Worker

NOTE = "proposal"
EDITING_TOOLS = {"write_file", "edit_file"}


def propose(
    worker: Worker, base: str, prompt: str, key: str, earlier_diffs: dict[str, str]
) -> tuple[str, str]:
    """Ask for a change to the version `base`. Returns the changed tree and the hypothesis.

    The proposal is journaled under `key`, so that a resumed run does not pay for it again.
    """
    note = worker.study.recall(NOTE, lambda: _draft(worker, base, prompt, earlier_diffs), key=key)
    return note["tree"], note["hypothesis"]


def _draft(worker: Worker, base: str, prompt: str, earlier_diffs: dict[str, str]) -> dict[str, str]:
    context, settings = worker.study.context, worker.study.settings
    model = settings.proposer_model
    workspace = worker.folders.workspace_for("draft", base, model)
    _add_diffs(settings, workspace.root, earlier_diffs)
    conversation = context.conversation(
        "proposer",
        system=prompts.proposer_system(settings),
        model=model,
        tools=None,
        workspace=workspace,
    )
    editable = list(filter(settings.may_change, worker.study.repository.files(base)))
    if len(editable) <= MAX_FILES:
        prompt = rewrite_prompt(conversation, prompt, editable) or prompt
    earlier_denials = len(context.unapproved())
    try:
        answer = conversation.ask(prompt, settings.proposer_timeout)
    except TimeoutError as error:
        raise Discard("timeout", str(error), "proposer") from None
    hypothesis = answer.strip() or "(no hypothesis given)"
    _stop_if_unable_to_edit(context, conversation, context.unapproved()[earlier_denials:])

    def is_not_the_models(name: str) -> bool:
        # A hidden file is missing from the copy, but the model did not delete it.
        is_missing = covers(settings.hidden, name) and not os.path.lexists(workspace.root / name)
        return is_missing or name.startswith(f"{DIFFS_FOLDER}/")

    try:
        tree = worker.study.repository.snapshot(workspace.root, base, skip=is_not_the_models)
    except (ToolError, OSError) as error:
        raise Discard("out_of_scope", f"its folder cannot be read: {error}", "scope") from None
    return {"tree": tree, "hypothesis": hypothesis}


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
