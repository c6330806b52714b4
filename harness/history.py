"""The state of one conversation, folded from its events: its messages, and what is still open."""

import json

from harness.files.secrets import MARK
from harness.logger import Event
from harness.models.transcript import Transcript
from harness.repeats import count_repeats
from harness.tools import Call

ONE_AT_A_TIME = "[Only your first call ran. Not run: {}. Make one call at a time.]"
NOT_AS_MADE = "the run was interrupted, and a secret in this call was not kept; make the call again"


class History:
    def __init__(self) -> None:
        self.transcript = Transcript()  # the messages, and the part of them that is sent
        self.turns = 0
        self.second_chances = 0  # turns since the user last spoke
        self.answer: str | None = None  # None while a turn is under way
        self.stuck = False
        self.needs_call = False  # words will not do, so the next request demands a tool call
        self.failures: list[Event] = []  # the requests that failed since the last reply
        self.unusable_replies = 0  # since the last good reply
        self.refused_fields: set[str] = set()  # the server rejects requests that hold these
        self.call_ids: set[str] = set()
        self._calls: list[Call] = []  # of the latest reply
        self._dropped_calls: list[str] = []  # of that reply, if parallel calls are off
        self._started: set[str] = set()
        self._results: dict[str, str] = {}
        self._rounds: list[int] = []  # a hash of each reply's calls and results, in this turn

    def open_calls(self) -> list[Call]:
        """The calls that the model has proposed and that have no result yet."""
        return [call for call in self._calls if call.id not in self._results]

    def has_started(self, call: Call) -> bool:
        return call.id in self._started

    def repeats(self) -> int:
        """How often in a row the same calls, or cycle of calls, have had the same results."""
        return count_repeats(self._rounds)

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "conversation":
                self.transcript.open(event.get("system", ""), event["model"])
            case "turn":
                self._begin_turn(event)
            case "nudge":
                self.transcript.add_correction(event["text"], event.get("apart", False))
                self.needs_call |= event.get("require_call", False)
            case "model_reply" if event["message"]:
                self._add_reply(event)
            case "model_reply":  # An unusable reply stays out of the messages.
                self.unusable_replies += 1
                self.failures = []
            case "model_error":
                self.failures.append(event)
            case "field_refused":
                self.refused_fields.add(event["field"])
            case "compaction":
                self.transcript.compact(event["start"], event["clip"], event.get("stub", 0))
            case "tool_started" if not event.get("repeatable"):  # A repeatable one may run again.
                self._started.add(event["id"])
            case "tool_result" if event["id"] in self.call_ids:  # Any other call was made by code.
                self._add_result(event)
            case "stuck":
                self.answer = ""
                self.stuck = True
            case "run_resumed":  # Attempts start afresh.
                self.failures, self.unusable_replies = [], 0
                self._refuse_redacted_calls()

    def _begin_turn(self, event: Event) -> None:
        self.transcript.add_instruction(event["text"])
        self.second_chances += 1
        if self.turns == 0 or "by_user" in event:
            self.second_chances = 0
        self.turns += 1
        self.answer = None
        self.stuck = False
        self.needs_call = event.get("require_call", False)
        self.failures, self.unusable_replies = [], 0
        self._rounds = []

    def _refuse_redacted_calls(self) -> None:
        """A call runs as it was made or not at all, and the journal holds no key that was in it."""
        for call in self.open_calls():
            if MARK in json.dumps(call.arguments):
                call.broken = call.broken or NOT_AS_MADE

    def _add_reply(self, event: Event) -> None:
        """A reply with calls opens them. A reply without any is the turn's answer."""
        message = event["message"]
        self.transcript.add_reply(message, event["input_tokens"])
        self.needs_call = False
        self.failures, self.unusable_replies = [], 0
        self._calls, self._results = [], {}
        self._dropped_calls = event.get("not_run", [])
        for call in message.get("tool_calls", []):
            id, function = call["id"], call["function"]
            arguments = json.loads(function["arguments"])
            why_unreadable = event["broken"].get(id)  # Such a call is refused as invalid.
            self._calls.append(Call(id, function["name"], arguments, why_unreadable))
            self.call_ids.add(id)
        if not self._calls:
            self.answer = message["content"]

    def _add_result(self, event: Event) -> None:
        """Results join the messages together and in the calls' order, as providers demand."""
        label = "" if event["status"] == "ok" else f"Error ({event['status']}): "
        self._results[event["id"]] = label + event["content"]
        if len(self._results) < len(self._calls):
            return
        self._rounds.append(self.transcript.add_results(self._results))
        if self._dropped_calls:
            self.transcript.add_correction(ONE_AT_A_TIME.format(", ".join(self._dropped_calls)))


def last_seen(events: list[Event], conversation: str, path: str) -> str | None:
    """The fingerprint of a file as a conversation knows it, or None if it knows nothing of it.

    The run's own changes count as seen, unless they began from a version that was not.
    """
    seen = None
    for event in events:
        if event["type"] == "tool_result" and event["conversation"] == conversation:
            seen = event.get("seen", {}).get(path, seen)
        elif event["type"] == "file_change" and event["path"] == path:
            is_surely_ours = event.get("seen") != "after_crash"
            if is_surely_ours and seen in (None, event["before"]):
                seen = event["after"]
    return seen
