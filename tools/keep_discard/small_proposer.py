"""Help a small proposer. Left to itself, it edits lines that it has only imagined."""

from harness.files import tree
from harness.runs.services import Conversation
from harness.text import fenced

from . import prompts
from .settings import Settings

MAX_QUOTED_BYTES = 6_000  # of all editable files together


def ask_for_a_change(conversation: Conversation, settings: Settings, prompt: str) -> str:
    """A small model is shown the files, and is reminded once if it writes nothing.

    No call is demanded of it, since it may then write prose until it reaches its output limit.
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
