"""Decide what to leave out when a conversation outgrows its model's context.

Old results go first, since they are most of the bytes, and the calls and the model's own words
still tell the story. Only if that is not enough are whole steps dropped.
"""

from typing import Any

from harness.errors import ModelFailure
from harness.model import size_of
from harness.models.base import Model
from harness.models.transcript import Transcript, stub_of

BYTES_PER_TOKEN = 3  # cautious for English, about right for code and Chinese
SHORTEST_RESULT = 500  # bytes; a result is never cut below this
DROPPING_INPUT = (
    "{} counts the same prompt size while the prompt grows, so it may be dropping input;"
    " set model.context_tokens to its real context size"
)
# The fields of a `compaction` event: the `start` of what is still sent, the index before which each
# result is a `stub`, and the bytes to `clip` each later result to, or None.
Cut = dict[str, Any]


def needed_to_fit(transcript: Transcript, tools: list[dict[str, Any]], model: Model) -> Cut | None:
    """Return the cut that the next request needs, if any. Raises ModelFailure if none can help.

    It aims at half of the room, so that the prompt's prefix, which providers cache, then stays put.
    """
    if transcript.overflowed:
        return halved(transcript)
    room = room_for(transcript, tools, model)
    if transcript.size() <= room:
        return None
    tokens = _context_tokens(transcript, model)
    cut = plan(transcript, room, goal=room // 2)
    # Our estimate is cautious, so allow it some slack before giving up.
    size = transcript.after(**cut).size() if cut else transcript.size()
    if size + size_of(tools) > tokens * (BYTES_PER_TOKEN + 1):
        limit = "the server's limit" if tokens < model.context_tokens else "model.context_tokens"
        raise ModelFailure(f"the task and tools alone do not fit {limit} = {tokens}")
    return cut


def room_for(transcript: Transcript, tools: list[dict[str, Any]], model: Model) -> int:
    """The bytes of messages that fit beside the tools and a reply."""
    tokens = _context_tokens(transcript, model)
    for_reply = min(reply_tokens(model.max_tokens, transcript.token_limit), tokens // 2)
    return (tokens - for_reply) * BYTES_PER_TOKEN - size_of(tools)


def reply_tokens(wanted: int, limit: int | None) -> int:
    """A server counts the longest reply against its limit, so that gets a quarter at most."""
    return min(wanted, limit // 4) if limit else wanted


def _context_tokens(transcript: Transcript, model: Model) -> int:
    return min(model.context_tokens, transcript.token_limit or model.context_tokens)


def halved(transcript: Transcript) -> Cut | None:
    """The cut for a request that has proved too long, if anything can go."""
    half = transcript.size() // 2
    return plan(transcript, room=half, goal=half)


def plan(transcript: Transcript, room: int, goal: int) -> Cut | None:
    """Get near `goal` bytes with stubs or else by dropping, and under `room` at any price."""
    stub = _end_of_stubs(transcript, goal)
    stubbed = transcript.after(transcript.start, stub=stub)
    cut = None
    # Stubs that free little would have to be followed by more at once, and spoil the cache again.
    if stubbed.size() > (goal + room) // 2:
        cut = _drop_or_clip(stubbed, room, goal)
    if stubbed.size() == transcript.size():  # Without any stub, thinking may still have gone.
        return cut
    return {"start": transcript.start, "clip": None, **(cut or {}), "stub": stub}


def _end_of_stubs(transcript: Transcript, goal: int) -> int:
    """Go from the oldest result on, and spare the newest round. Returns 0 if none would shrink."""
    end, size = 0, transcript.size()
    for index in range(transcript.start, _newest_round(transcript)):
        message = transcript.messages[index]
        if size > goal and message["role"] == "tool":
            saved = transcript.sizes[index] - size_of(stub_of(message))
            if saved:
                end, size = index + 1, size - saved
    return end


def _newest_round(transcript: Transcript) -> int:
    """The index of the model's last reply or, if that came later, of the last instruction."""
    newest = transcript.pinned[-1]
    for index in range(newest, len(transcript.messages)):
        if transcript.messages[index]["role"] == "assistant":
            newest = index
    return newest


def _drop_or_clip(transcript: Transcript, room: int, goal: int) -> Cut | None:
    start = _start_after_dropping(transcript, goal)
    end = len(transcript.messages)
    size = transcript.after(start).size()
    sizes = zip(transcript.messages[start:], transcript.sizes[start:], strict=True)
    results = [each for message, each in sizes if message["role"] == "tool"]
    share = max(SHORTEST_RESULT, (room - size + sum(results)) // max(1, len(results)) - 100)

    if transcript.after(start, share).size() > room:
        # Even the newest round is too large. Drop it too, if that gains anything.
        if size - transcript.after(end).size() > 4 * SHORTEST_RESULT:
            return {"start": end, "clip": None}
    elif size > room:
        return {"start": start, "clip": share}
    if start > transcript.start:
        return {"start": start, "clip": None}
    return None


def _start_after_dropping(transcript: Transcript, goal: int) -> int:
    """Drop the oldest messages, but not the newest round, and no call without its results."""
    messages = transcript.messages
    start, size = transcript.start, transcript.size()
    for index in range(transcript.start, _newest_round(transcript)):
        if index in transcript.pinned:
            continue
        size -= transcript.sizes[index]
        if messages[index + 1]["role"] != "tool":
            start = index + 1
            if size <= goal:
                break
    return start
