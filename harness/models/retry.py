"""What may help after a failed request. These functions only decide; the loop acts on it."""

from typing import NamedTuple

from harness.errors import ModelError
from harness.history import History
from harness.models import compaction
from harness.models.base import Request
from harness.util.transcript import STANDARD_FIELDS

MAX_ATTEMPTS = 5  # for one request that fails
MAX_UNUSABLE_REPLIES = 3  # in a row
FIRST_WAIT_SECONDS = 0.5
PROBLEMS = {
    "empty": "the reply was empty",
    "thought": "the reply held only thinking, and no answer",
    "cut": "the reply was cut off at the output limit (model.max_tokens)",
    "text_call": "the model wrote a tool call as text; does it support tool calls?",
}


class Remedy(NamedTuple):
    """At most one of these is set. With none, nothing will help."""

    wait: float | None = None
    drop_field: str | None = None
    cut: compaction.Cut | None = None


def remedy_for(error: ModelError, request: Request, history: History) -> Remedy:
    earlier_failures = history.failed_requests
    if error.kind == "fatal" or earlier_failures + 1 >= MAX_ATTEMPTS:
        return Remedy()
    if error.kind == "retryable":
        return Remedy(wait=max(error.retry_after or 0, FIRST_WAIT_SECONDS * 2**earlier_failures))
    if error.kind == "bad_request":
        field = _field_to_drop(request, str(error))
        if field:
            return Remedy(drop_field=field)
    # Servers have no common wording for an overflow, so any other refusal may be one too.
    half = history.transcript.size() // 2
    return Remedy(cut=compaction.plan(history.transcript, room=half, goal=half))


def why_giving_up(problem: str) -> str:
    return f"{MAX_UNUSABLE_REPLIES} times in a row {PROBLEMS[problem]}"


def _field_to_drop(request: Request, complaint: str) -> str | None:
    """An optional field that the server names or, failing that, a wish that it may not know."""
    wishes = []
    if request.require_call:
        wishes.append("tool_choice")
    if request.forbid_parallel_calls:
        wishes.append("parallel_tool_calls")
    extras = set()
    for message in request.messages:
        extras.update(message.keys() - STANDARD_FIELDS)
    for field in [*sorted(extras), *wishes]:
        if field in complaint:
            return field
    return wishes[0] if wishes else None
