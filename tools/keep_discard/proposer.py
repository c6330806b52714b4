"""A model edits a throwaway copy. What it leaves there, and its last message, are the proposal."""

from dataclasses import replace
from pathlib import Path

from harness import logger
from harness.context import Context
from harness.errors import InputError, ToolError
from harness.extras.agent_clis.base import AgentCli
from harness.system.workspace import Workspace
from harness.util.events import of_type

from . import prompts
from .records import Discard
from .repository import Repository, covers
from .settings import ModelSpec, Settings

NOTE = "proposal"


def propose(
    context: Context, settings: Settings, repository: Repository, base: str, text: str, key: str
) -> tuple[str, str]:
    """The tree and the hypothesis. A resumed run does not pay for the same `key` twice."""
    for earlier in context.logged(NOTE):
        if earlier["key"] == key:
            return earlier["tree"], earlier["hypothesis"]
    model = settings.proposer_model
    place = workspace_for(context, settings, repository, "draft", base, model)
    absent = [path for path in place.protected if not path.exists()]
    talk = context.conversation(
        "proposer",
        system=prompts.proposer_system(settings),
        model=model,
        tools=None,
        workspace=place,
    )
    began = len(context.run.journal.events)
    try:
        hypothesis = talk.ask(text, settings.proposer_timeout).strip() or "(no hypothesis given)"
    except TimeoutError as late:
        raise Discard("timeout", str(late), "proposer") from None
    _stop_if_unattended(context, began)
    for path in absent:  # the sandbox holds the place of a protected file with an empty one
        if path.is_relative_to(place.root) and path.is_file() and not path.stat().st_size:
            path.unlink()
    try:
        tree = repository.draft_tree(place.root, base)
    except (ToolError, OSError) as error:
        raise Discard("out_of_scope", f"its folder cannot be read: {error}", "scope") from None
    context.log(NOTE, key=key, tree=tree, hypothesis=hypothesis)
    return tree, hypothesis


def workspace_for(
    context: Context,
    settings: Settings,
    repository: Repository,
    name: str,
    version: str,
    model: ModelSpec,
) -> Workspace:
    """A fresh copy for one conversation, with what the gate and the sandbox must guard."""
    editable = settings.editable
    place = context.run.workspace_at(repository.copy_for_model(name, version), editable)
    if isinstance(context.run.model(model), AgentCli):
        # A CLI is kept out of a folder with guarded files or links in it. The diff guards here.
        return place
    repository.link_data(place.root)
    place = replace(place, forbidden=settings.protected)
    plain = [glob for glob in settings.protected + settings.hidden if not set(glob) & set("*?")]
    names = sorted({*repository.files(version), *plain})
    hidden = [name for name in names if covers(settings.hidden, name)]
    protected = [
        place.root / name
        for name in names
        if covers(settings.protected, name) and covers(editable, name) and name not in hidden
    ]
    # A command in the sandbox can read most of the disk, where each of these gives them away.
    elsewhere: list[Path] = [root / n for n in hidden for root in (place.root, settings.source)]
    if settings.hidden:
        elsewhere += [repository.home, repository.worktree, settings.output_dir]
        elsewhere += [place.root.with_name("incumbent"), context.run.folder / logger.FILE_NAME]
    unseen = sorted((p for p in elsewhere if not place.root.is_relative_to(p)), reverse=True)
    return replace(place, protected=(*place.protected, *protected), hidden=(*place.hidden, *unseen))


def _stop_if_unattended(context: Context, since: int) -> None:
    """Otherwise the whole budget would go on experiments that are allowed to change nothing."""
    dispensable = context.run.tools.keys() - {"write_file", "edit_file"}
    for event in of_type(context.run.journal.events[since:], "approval"):
        if event["answer"] == "no_terminal" and event["subject"] not in dispensable:
            raise InputError(
                f"{event['subject']} needs approval, and there is no terminal to ask at;"
                " go on with `resume --yes`, or allow it in a policy"
            )
