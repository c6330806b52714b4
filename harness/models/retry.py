"""What may help after a failed request. These functions only decide; the loop acts on it."""

import random
import re
from typing import Any

from harness.errors import ModelError
from harness.events import Event
from harness.model import Remedy, Request
from harness.models import compaction, prompts
from harness.models.base import Model
from harness.models.faults import GARBLED_CALL, says
from harness.models.target import STANDARD_FIELDS
from harness.models.transcript import Transcript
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
NEARLY_FULL = 2 / 3  # of the room; at two bytes a token, that is all of it
_NAMED_LIMIT = re.compile(r"(?:Limit|maximum context length is) (\d{4,})(?:, Requested| tokens)")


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
    if says(GARBLED_CALL, error.text):
        return Remedy(wait=FIRST_WAIT_SECONDS)
    if error.kind == "too_long":
        return Remedy(change=_smaller(request, error.text, history))
    if change := _plainer(request, error.text):
        return Remedy(change=change)
    # Servers have no common wording for an overflow, so near the limit any refusal may be one.
    if history.size() > NEARLY_FULL * compaction.room_for(history, request.tools, model):
        return Remedy(change=_smaller(request, error.text, history))
    return Remedy()


def _smaller(request: Request, complaint: str, history: Transcript) -> Event | None:
    """Ask for a shorter reply if that is what breaks the server's limit, and else cut history."""
    named = _NAMED_LIMIT.search(complaint)
    limit = int(named[1]) if named else None
    if compaction.reply_tokens(request.max_tokens, limit) < request.max_tokens:
        return {"type": "limit_named", "limit": limit}
    cut = compaction.halved(history)
    return {"type": "compaction", "limit": limit, **cut} if cut else None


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


def _plainer(request: Request, complaint: str) -> Event | None:
    """Drop the optional field that the server names or, failing that, a wish it may not know."""
    wishes = []
    if request.reply_schema:
        wishes.append("response_format")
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
            return {"type": "field_refused", "field": field}
    if says(r"thinking\W+block|signature", complaint) and extras - {"stream_options"}:
        return {"type": "thinking_refused"}  # That is the thinking so far. Later thinking holds.
    return {"type": "field_refused", "field": wishes[0]} if wishes else None


def reason_to_give_up(reply: Event, history: Transcript) -> str | None:
    """Why the model is not asked again after this unusable reply, if it is not."""
    if reply["problem"] == "refused":  # To ask again would cost the same, and end the same.
        said = reply["raw"].get("refusal") or f"its reply ended with `{reply['finish']}`"
        return f"the model or the provider's content filter refused: {one_line(str(said), 300)}"
    if history.unusable_replies < MAX_UNUSABLE_REPLIES:
        return None
    reason = f"{MAX_UNUSABLE_REPLIES} times in a row {PROBLEMS[reply['problem']]}"
    if reply.get("overflowed"):
        return f"{MAX_UNUSABLE_REPLIES} times in a row the reply was cut off by a full context"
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
