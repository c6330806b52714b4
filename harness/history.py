"""The state of one conversation, folded from its events: its messages, and what is still open."""

import json
import re
from typing import Any

from harness.events import Event
from harness.tools import Call

Message = dict[str, Any]  # in OpenAI's chat format
LONGEST_CYCLE = 6


class History:
    def __init__(self) -> None:
        # Journals refer to messages by their index here, so none is ever removed or merged.
        self.messages: list[Message] = []
        self.turns = 0
        self.second_chances = 0  # turns since the user last spoke
        self.answer: str | None = None  # None while a turn is under way
        self.stuck = False
        self.call_ids: set[str] = set()
        self._calls: list[Call] = []  # of the latest reply
        self._started: set[str] = set()
        self._results: dict[str, str] = {}
        self._rounds: list[int] = []  # a hash of each reply's calls and results, in this turn

    def open_calls(self) -> list[Call]:
        """The calls that the model has proposed and that have no result yet."""
        return [call for call in self._calls if call.id not in self._results]

    def has_started(self, call: Call) -> bool:
        return call.id in self._started

    def repeats(self) -> int:
        """How often in a row the same calls, or cycle of calls, have had the same results.

        For rounds A B B B that is 3, and for A B A B it is 2.
        """
        most = 0
        for length in range(1, min(LONGEST_CYCLE, len(self._rounds)) + 1):
            cycle = self._rounds[-length:]
            times = 1
            while self._rounds[-(times + 1) * length : -times * length] == cycle:
                times += 1
            most = max(most, times)
        return most

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "conversation" if not self.messages:
                self.add({"role": "system", "content": event.get("system", "")})
            case "turn":
                self._begin_turn(event)
            case "nudge" if self.messages[-1].get("content") != event["text"]:
                self.add({"role": "user", "content": event["text"]})
            case "model_reply" if event["message"]:  # An unusable reply stays out of the messages.
                self._add_reply(event)
            case "tool_started" if not event.get("repeatable"):  # A repeatable one may run again.
                self._started.add(event["id"])
            case "tool_result" if event["id"] in self.call_ids:  # Any other call was made by code.
                self._add_result(event)
            case "stuck":
                self.answer = ""
                self.stuck = True

    def add(self, message: Message) -> None:
        self.messages.append(message)

    def _begin_turn(self, event: Event) -> None:
        self.add({"role": "user", "content": event["text"]})
        self.second_chances += 1
        if self.turns == 0 or "by_user" in event:
            self.second_chances = 0
        self.turns += 1
        self.answer = None
        self.stuck = False
        self._rounds = []

    def _add_reply(self, event: Event) -> None:
        """A reply with calls opens them. A reply without any is the turn's answer."""
        message = event["message"]
        self.add(message)
        self._calls, self._results, self._started = [], {}, set()
        for proposed in message.get("tool_calls", []):
            call = Call.proposed(proposed["id"], **proposed["function"])
            call.broken = event["broken"].get(call.id, call.broken)
            self._calls.append(call)
            self.call_ids.add(call.id)
        if not self._calls:
            self.answer = message["content"]

    def _add_result(self, event: Event) -> None:
        """Results join the messages together and in the calls' order, as providers demand."""
        label = "" if event["status"] == "ok" else f"Error ({event['status']}): "
        self._results[event["id"]] = label + event["content"]
        if self.open_calls():
            return
        round = []
        for proposed in self.messages[-1]["tool_calls"]:
            content = self._results[proposed["id"]]
            self.add({"role": "tool", "tool_call_id": proposed["id"], "content": content})
            # Other arguments are no change of course if they meet the very same error.
            is_error = content.startswith(("Error (error)", "Error (invalid)"))
            round.append([None if is_error else proposed["function"], content])
        self._rounds.append(hash(json.dumps(round)))
        if any(self.has_started(call) and _sleeps(call) for call in self._calls):
            self._rounds = []


def _sleeps(call: Call) -> bool:
    """A model that sleeps between its calls is polling, and expects the same result for a while."""
    return re.search(r"\bsleep[ (]", str(call.arguments.get("command"))) is not None
