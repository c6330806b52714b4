"""What a conversation does when a request is too large, fails, or brings back nothing usable."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from harness.errors import ModelFailure
from harness.history import STANDARD_FIELDS, Message, size_of
from harness.logger import Event
from harness.models.base import ModelError
from harness.models.replies import PROBLEMS

if TYPE_CHECKING:
    from harness.runner import Conversation

MAX_ATTEMPTS = 5  # for one request that fails
MAX_UNUSABLE = 3  # replies in a row
FIRST_WAIT_SECONDS = 0.5
BYTES_PER_TOKEN = 3  # cautious for English, about right for code and Chinese
CORRECTIONS = {
    "cut": "Your reply was cut off, so none of it was used. Work in smaller pieces.",
    "thought": "Your reply held only unfinished thinking. Make a tool call, or give your answer.",
    "text_call": "You wrote a tool call as text, so nothing ran. Make a real tool call.",
}
OVERFLOW = re.compile("context|too long|too large|too many tokens", re.IGNORECASE)
UNKNOWN = "This call was interrupted and its outcome is unknown. Check before you repeat it."


def fit_context(talk: Conversation, tools: list[Message]) -> None:
    """Compacts to half of the room, so that the prompt's prefix then stays put for long."""
    talk.run.load(talk.model)
    tokens = talk.model.context_tokens
    room = (tokens - min(talk.model.max_tokens, tokens // 2)) * BYTES_PER_TOKEN - size_of(tools)
    if talk.history.size() <= room:
        return
    if compaction := talk.history.plan_compaction(room, goal=room // 2):
        talk.log("compaction", **compaction)
    # Nothing more can go. Our estimate is cautious, so allow it some slack before giving up.
    if talk.history.size() + size_of(tools) > tokens * (BYTES_PER_TOKEN + 1):
        raise ModelFailure(f"the task and tools alone do not fit model.context_tokens = {tokens}")


def after_error(talk: Conversation, reserved: Event, error: BaseException) -> None:
    """Returns if the next attempt may fare better. A refused request is never resent unchanged."""
    if not isinstance(error, ModelError):  # a deadline, most likely
        talk.log("model_error", request=reserved["request"], error=str(error), may_be_billed=True)
        raise error
    may_retry = talk.history.failures + 1 < MAX_ATTEMPTS
    wait = max(error.retry_after or 0, FIRST_WAIT_SECONDS * 2**talk.history.failures)
    event = talk.log(
        "model_error",
        request=reserved["request"],
        error=str(error),
        status=error.status,
        may_be_billed=error.may_be_billed,
        retry_in=wait if may_retry and error.passing else None,
    )
    if event["retry_in"]:
        talk.deadline.sleep(wait)
    elif not (may_retry and error.status in (400, 413, 422) and _change_request(talk, str(error))):
        raise ModelFailure(f"{talk.model.label}: {event['error']}")


def _change_request(talk: Conversation, complaint: str) -> bool:
    """Drops a field that the server names. Else assumes overflow, which has no common wording."""
    extras = {key for message in talk.history.view() for key in message} - STANDARD_FIELDS
    extras |= {"parallel_tool_calls"} - talk.history._refused_fields
    if named := sorted(field for field in extras if field in complaint):
        talk.log("field_refused", field=named[0])
        return True
    if talk.history.must_call and talk.offered() and not OVERFLOW.search(complaint):
        talk.log("field_refused", field="tool_choice")
        return True
    half = talk.history.size() // 2
    if compaction := talk.history.plan_compaction(room=half, goal=half):
        talk.log("compaction", **compaction)
    return bool(compaction)


def after_reply(talk: Conversation, reserved: Event, reply: Event) -> None:
    if talk.history.looks_truncated:
        talk.run.warn(
            f"{talk.model.label} counts the same prompt size while the prompt grows, so it may be"
            " dropping input; set model.context_tokens to its real context size"
        )
    if (problem := reply["problem"]) is None:
        return
    if problem == "cut" and reserved["shrunk_by"]:
        raise talk.run.budget.spent(reserved["shrunk_by"], "left too little for a whole reply")
    if talk.history.unusable >= MAX_UNUSABLE:
        raise ModelFailure(f"{talk.model.label}: {MAX_UNUSABLE} times in a row {PROBLEMS[problem]}")
    if problem in CORRECTIONS:
        talk.nudge(CORRECTIONS[problem], require_call=problem == "text_call")


def close_open_calls(talk: Conversation, everything: bool = False) -> None:
    """A call that began and left no result is never run again: the model is told."""
    for call in list(talk.history.unanswered.values()):
        if call.id in talk.history.started:
            talk.log("tool_result", **call.facts(), status="unknown", content=UNKNOWN)
        elif everything:
            talk.log("tool_result", **call.facts(), status="skipped", content="Not run.")
