"""Agree on acceptance criteria before any change is made, as eARA's contract negotiation asks."""

from pathlib import Path

from harness.runs.context import Context
from harness.text import clip

from . import prompts
from .records import save_artifact
from .settings import Settings

NOTE = "contract"
MAX_CHARS = 4_000


def contract_for(context: Context, settings: Settings, goal: str, folder: Path) -> str:
    """One conversation drafts the criteria, and another amends them, once for each goal."""
    review = settings.review
    if not review or not review.negotiates_contract:
        return ""
    for note in context.logged(NOTE):
        if note["goal"] == goal:
            return str(note["text"])

    def ask(role: str, prompt: str) -> str:
        system = prompts.contract_system(role, review.full_protocol)
        conversation = context.conversation(role, system=system, model=review.model)
        return clip(conversation.ask(prompt).strip(), MAX_CHARS)

    context.progress("agreeing on a contract")
    draft = ask("contract_author", goal)
    text = ask("contract_reviewer", f"{goal}\n\nThe draft:\n{draft}")
    save_artifact(context, folder / "contract.md", text + "\n")
    context.log(NOTE, goal=goal, text=text)
    return text
