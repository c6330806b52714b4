"""Agree on acceptance criteria before any change is made, as eARA's contract negotiation asks."""

from pathlib import Path

from harness.text import clip

from . import prompts
from .records import save_artifact
from .study import Study

MAX_CONTRACT_CHARS = 4_000


def contract_for(study: Study, goal: str, folder: Path) -> str:
    """One conversation drafts the criteria, and another amends them, once for each goal."""
    context, review = study.context, study.settings.review
    if not review or not review.negotiates_contract:
        return ""

    def ask(role: str, prompt: str) -> str:
        system = prompts.contract_system(role, review.full_protocol)
        conversation = context.conversation(role, system=system, model=review.model)
        return clip(conversation.ask(prompt).strip(), MAX_CONTRACT_CHARS)

    def negotiate() -> dict[str, str]:
        context.progress("agreeing on a contract")
        draft = ask("contract_author", goal)
        text = ask("contract_reviewer", f"{goal}\n\nThe draft:\n{draft}")
        save_artifact(context, folder / "contract.md", text + "\n")
        return {"text": text}

    with study.negotiating:
        return str(study.recall("contract", negotiate, goal=goal)["text"])
