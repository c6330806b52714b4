"""A model edits a throwaway copy. What it leaves there, and its last message, are the proposal."""

import os
from pathlib import Path

from harness.errors import InputError, ToolError
from harness.files import tree
from harness.runs.context import Context
from harness.runs.services import Conversation
from harness.text import fenced

from . import prompts
from .hidden import HiddenFiles
from .history import DIFFS_FOLDER
from .records import Discard
from .settings import Settings, covers
from .worker import Worker

NOTE = "proposal"
EDITING_TOOLS = {"write_file", "edit_file"}
MAX_QUOTED_BYTES = 6_000  # of all editable files together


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
    earlier_denials = len(context.unapproved())
    try:
        answer = _ask_for_a_change(conversation, settings, prompt)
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


def _ask_for_a_change(conversation: Conversation, settings: Settings, prompt: str) -> str:
    """A small model is shown the files, and is reminded once if it writes nothing.

    Left to itself, it edits lines that it has only imagined. No call is demanded of it, since it
    may then write prose until it reaches its output limit.
    """
    timeout = settings.proposer_timeout
    if not conversation.model.is_small:
        return conversation.ask(prompt, timeout)
    wording = prompts.data("prompts")["small"]
    files = _quoted_files(conversation, settings)
    if files:
        prompt = "\n\n".join([prompt, *files, wording["edit_now"]])
    before = tree.scan_workspace(conversation.workspace)
    answer = conversation.ask(prompt, timeout)
    if tree.written(before, tree.scan_workspace(conversation.workspace)):
        return answer
    return conversation.ask(wording["reminder"], timeout)


def _quoted_files(conversation: Conversation, settings: Settings) -> list[str]:
    """Read the editable files if they are short. This goes through the gate, like any call."""
    workspace = conversation.workspace
    sizes = {}
    for name, stamp in sorted(tree.scan_workspace(workspace).items()):
        if settings.may_change(name) and not stamp.is_folder:
            sizes[name] = stamp.size
    if "read_file" not in conversation.allowed_tools or sum(sizes.values()) > MAX_QUOTED_BYTES:
        return []
    quoted = []
    for name in sizes:
        result = conversation.call_tool("read_file", {"path": name})
        if result.status == "ok":
            quoted.append(f"This is {name}:\n{fenced(result.content)}")
    return quoted
