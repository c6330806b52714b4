"""How a small model's turn begins: what it is told, and what is kept from it.

The run calls these for any model. For a large one they leave all as it is.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from harness.evaluator import Check
from harness.formats.criteria import parse_criterion
from harness.models.base import Model
from harness.models.small.adapter import SmallAdapter
from harness.models.small.next_calls import files_named
from harness.runner import Conversation
from harness.task import Task, listed
from harness.text import clip

WENT_WRONG = "An earlier attempt at this task went wrong, and its edits were undone"
ONCE_MORE = "Do the whole task again, and avoid that. The task is:"


def should_offer_memory(task: str, model: Model) -> bool:
    """A small model that is told of memory adds a note to every answer, wanted or not."""
    return not model.is_small or bool(re.search("remember|memory", task, re.IGNORECASE))


def task_prompt(task: Task, model: Model) -> str:
    """Shown a check's command, a small model would run it instead of doing the work."""
    if model.is_small:
        task = replace(task, criteria=[each for each in task.criteria if each.kind != "passes"])
    return task.prompt()


def output_alone(check: Check, model: Model) -> str:
    """What a small model hears of a command that failed, in place of the criterion."""
    if model.is_small and parse_criterion(check["criterion"]).kind == "passes":
        return str(check["evidence"].partition("\n")[2])
    return ""


def needs_a_look(system: str, task: str, model: Model) -> bool:
    """Left to itself, a small model answers from imagination where the task needs a file."""
    return model.is_small and bool(files_named(system, task))


def rewrite_prompt(
    conversation: Conversation, task: str, names: Sequence[str], output: str = ""
) -> str | None:
    """If the model is small and these files are short, the prompt for a turn that rewrites them."""
    if not isinstance(conversation.adapter, SmallAdapter):
        return None
    return conversation.adapter.rewrite.begin(conversation, task, names, output)


def can_start_afresh(conversation: Conversation) -> bool:
    """A large model mends its own mistakes, and an agent CLI keeps its own history."""
    return isinstance(conversation.adapter, SmallAdapter)


def was_a_rewrite(conversation: Conversation) -> bool:
    adapter = conversation.adapter
    return isinstance(adapter, SmallAdapter) and adapter.rewrite.turn == conversation.history.turns


def fresh_prompt(conversation: Conversation, complaints: Sequence[str], task: str) -> str:
    """The prompt for a turn in which the model is shown none of its earlier steps."""
    if isinstance(conversation.adapter, SmallAdapter):
        conversation.adapter.fresh_turn = conversation.history.turns + 1
    return f"{listed(WENT_WRONG, complaints)}\n{ONCE_MORE} {clip(task, 600)}"
