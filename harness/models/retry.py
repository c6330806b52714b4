"""What may help after a failed request. These functions only decide; the loop acts on it."""

import random
import re
from typing import Any

from harness.errors import ModelError
from harness.events import Event
from harness.model import Remedy, Request
from harness.models import compaction, prompts
from harness.models.base import Model
from harness.models.faults import GARBLED_CALL
from harness.models.transcript import STANDARD_FIELDS, Transcript
from harness.text import one_line

MAX_REFUSED_REQUESTS = 5  # in a row, each changed after the last
MAX_UNUSABLE_REPLIES = 3  # in a row
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30
SECONDS_TO_COME_UP = 3  # for a server that has never answered, whose address is likely wrong
PROBLEMS = {
    "empty": "the reply was empty",
    "thought": "the reply held only thinking, and no answer",
    "cut": "the reply was cut off at the output limit (model.max_tokens)",
    "text_call": "the model wrote a tool call as text; does it support tool calls?",
    "bad_call": "the provider could not read the model's tool call",
    "unfinished": "the provider ended the reply early",
}
BAD_CALL = "Your tool call was malformed, so nothing ran. Make it again."
GO_ON = "Your reply was empty. Go on with the task or, if it is done, give your answer."
# A complaint about one of these is not about the size of the request.
_NO_OVERFLOW = re.compile(
    r"schema|param|unsupported|not support|unknown|unrecognized|not found|not exist|signature"
    r"|(invalid|not a valid) (model|value|type|tool|function|role)|temperature|\btools\b",
    re.I,
)
_SIGNED_THINKING = re.compile(r"thinking\W+block|signature", re.I)


def remedy_for(
    error: ModelError, request: Request, history: Transcript, model: Model, events: list[Event]
) -> Remedy:
    """A 429, a 5xx, silence or a lost connection is waited out, for up to `retry_seconds`.

    A refused request loses an optional field that the server does not know or, if it is too long,
    half of its size. A bad key is fatal at once.
    """
    if error.kind == "retryable":
        patience = model.config.retry_seconds
        if error.unreachable and not _has_answered(model.server, events):
            patience = min(patience, SECONDS_TO_COME_UP)
        return Remedy(wait=_wait(error, history, patience, request.deadline.clock.elapsed()))

    refusals = [failure for failure in history.failures if failure.get("kind") != "retryable"]
    if error.kind == "fatal" or len(refusals) + 1 >= MAX_REFUSED_REQUESTS:
        return Remedy()
    if error.kind == "bad_request":
        if GARBLED_CALL.search(error.text):
            return Remedy(wait=FIRST_WAIT_SECONDS)
        field = _field_to_drop(request, error.text)
        if field:
            return Remedy(change={"type": "field_refused", "field": field})
        if _NO_OVERFLOW.search(error.text):
            return Remedy()
    # Servers have no common wording for an overflow, so a refusal that names no cause may be one.
    half = history.size() // 2
    cut = compaction.plan(history, room=half, goal=half)
    return Remedy(change={"type": "compaction", **cut}) if cut else Remedy()


def _wait(error: ModelError, history: Transcript, patience: float, now: float) -> float | None:
    """The seconds until the next attempt, or None once the fault has outlasted our patience.

    The wait is jittered, so that parallel conversations do not all come back at once.
    """
    failing_since = history.failures[0]["elapsed"] if history.failures else now
    left = round(patience - (now - failing_since), 2)
    if left <= 0:
        return None
    doublings = min(len(history.failures), 20)
    backoff = min(FIRST_WAIT_SECONDS * 2**doublings, LONGEST_WAIT_SECONDS)
    wait = max(backoff * random.uniform(0.75, 1), error.retry_after or 0)
    return min(round(wait, 2), left)


def _has_answered(server: str, events: list[Event]) -> bool:
    """Has any conversation of this run had a sign of life from that server?"""
    server_of = {}
    for event in events:
        if event["type"] == "conversation":
            server_of[event["conversation"]] = event.get("server")
        was_reached = event["type"] == "model_error" and event.get("unreachable") is False
        is_sign_of_life = event["type"] == "model_reply" or was_reached
        if is_sign_of_life and server_of[event["conversation"]] == server:
            return True
    return False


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
    if request.stream and request.ask_for_usage:
        extras.add("stream_options")
    for field in [*sorted(extras, key=len, reverse=True), *wishes]:
        if field in complaint:
            return field
    if _SIGNED_THINKING.search(complaint):  # It is signed for a prompt that has since changed.
        for field in ("thinking_blocks", "reasoning_details"):
            if field in extras:
                return field
    return wishes[0] if wishes else None


def reason_to_give_up(reply: Event, history: Transcript) -> str | None:
    """Why the model is not asked again after this unusable reply, if it is not."""
    if reply["problem"] == "refused":  # To ask again would cost the same, and end the same.
        said = reply["raw"].get("refusal") or f"its reply ended with `{reply['finish']}`"
        return f"the model or the provider's content filter refused: {one_line(str(said), 300)}"
    if history.unusable_replies < MAX_UNUSABLE_REPLIES:
        return None
    reason = f"{MAX_UNUSABLE_REPLIES} times in a row {PROBLEMS[reply['problem']]}"
    if reply["problem"] == "unfinished":
        reason += f", with `{reply['finish']}`"
    return reason


def nudge_for(problem: str, history: Transcript) -> dict[str, Any] | None:
    """The fields of the `nudge` event that answers an unusable reply, if words can help."""
    if problem == "cut" and history.needs_call:
        # A server that demands a call lets no reply end without one, however long it talks.
        return {"text": f"{prompts.CORRECTIONS[problem]} {prompts.CALL_ONLY}"}
    if problem in prompts.CORRECTIONS:
        return {"text": prompts.CORRECTIONS[problem], "require_call": problem == "text_call"}
    if problem == "bad_call":
        return {"text": BAD_CALL}
    if problem == "empty" and history.view()[-1]["role"] == "tool":
        # The model takes its turn to be over, and only a new message from the user changes that.
        return {"text": GO_ON, "apart": True}
    return None
