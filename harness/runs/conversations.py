"""Open a conversation: choose its model, narrow its rights, and write that down."""

from collections.abc import Iterable
from dataclasses import asdict

from harness.deadline import Deadline
from harness.formats.config import ModelSpec
from harness.models import prompts
from harness.runner import Conversation
from harness.runs.services import RunsOwnTools, Services
from harness.workspace import Workspace


def open_conversation(
    services: Services,
    name: str,
    *,
    system: str = prompts.SYSTEM_PROMPT,
    model: ModelSpec | None = None,
    tools: Iterable[str] | None = None,
    workspace: Workspace | None = None,
    deadline: Deadline | None = None,
    fresh: bool = False,
) -> Conversation:
    """Open the conversation `name`, with its messages if the journal has any, unless `fresh`."""
    allowed = services.narrowed_to(tools)
    workspace = workspace or services.plan.workspace
    chosen = services.model(model)
    with services.journal.transaction():
        if fresh:
            earlier = [known for known in services.histories if known.startswith(f"{name}#")]
            name = f"{name}#{len(earlier) + 1}"
        history = services.histories[name]
        fields = {**chosen.for_journal(), "tools": allowed}
        if workspace != services.plan.workspace:
            fields["workspace"] = asdict(workspace)
        if not history.transcript.messages:
            fields["system"] = system
        services.journal.write("conversation", conversation=name, **fields)
    if isinstance(chosen, RunsOwnTools):
        chosen = chosen.bound_to(services, name, allowed, workspace)
    deadline = deadline or services.deadline
    return Conversation(services, name, chosen, allowed, workspace, history, deadline)
