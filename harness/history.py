"""A conversation's messages, built from journal events, and the part of them that a model sees."""

import json
from dataclasses import dataclass
from typing import Any

from harness.logger import Event
from harness.util.text import clip, one_line

Message = dict[str, Any]
STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}
HIDDEN_PROMPT_TOKENS = 400  # providers wrap tool schemas in a prompt of their own
SMALLEST_CONTEXT = 512
LONGEST_CYCLE = 6
SHORTEST_CLIP = 500
GAP = {"role": "user", "content": "[Earlier steps were dropped to save space. Their work stands.]"}
NO_ANSWER = {"role": "assistant", "content": "[This turn ended without an answer.]"}
ONE_AT_A_TIME = "[Only your first call ran. Not run: {}. Make one call at a time.]"


@dataclass
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    broken: str | None = None  # why its arguments could not be read
    by_code: bool = False  # made by a tool or a "Driver" section, not by a model

    def facts(self) -> dict[str, Any]:
        """For events. A model's arguments are in its reply already, so a glimpse will do."""
        values = (self.arguments.get(key) for key in ("command", "query", "path", *self.arguments))
        about = next((value for value in values if value is not None), "")
        return {"id": self.id, "tool": self.name, "about": one_line(str(about), 120)}


def size_of(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.unanswered: dict[str, Call] = {}
        self.started: set[str] = set()
        self.call_ids: set[str] = set()
        self.answer: str | None = None  # None while a turn is under way
        self.stuck = False
        self.turns = 0
        self.failures = self.unusable = 0  # errors and bad replies since the last good reply
        self.looks_truncated = False
        self._last_prompt = (0, 0)  # its tokens as the provider counted them, and its bytes
        self._sizes: list[int] = []
        self._pinned: list[int] = []  # the system prompt, the task, and the newest turn's text
        self._start = 0  # before this, only pinned messages are sent
        self._results: dict[str, Message | None] = {}
        self._rounds: list[int] = []
        self._refused_fields: set[str] = set()
        self._model = ""
        self._wants_call = False
        self._not_run: list[str] = []  # the calls that were dropped from the latest reply

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "conversation":
                self._open(event)
            case "turn":
                if self.messages[-1]["role"] == "tool":
                    self._add(NO_ANSWER)
                self._pinned[2:] = []
                self._pinned.append(len(self.messages))
                self._add({"role": "user", "content": event["text"]})
                self.answer, self.stuck, self._rounds = None, False, []
                self.failures = self.unusable = 0
                self.turns += 1
                self._wants_call = event.get("require_call", False)
            case "nudge":
                self._append_to_last(event["text"])
                self._wants_call |= event.get("require_call", False)
            case "model_reply" if event["message"]:
                self._add_reply(event)
            case "model_reply":
                self.unusable += 1
            case "model_error":
                self.failures += 1
            case "tool_started":
                self.started.add(event["id"])
            case "tool_result" if event["id"] in self.unanswered:
                self._add_result(event)
            case "stuck":
                self.answer, self.stuck = "", True
            case "compaction":
                self._compact(event["start"], event["clip"])
            case "field_refused":
                self._refused_fields.add(event["field"])
            case "run_resumed":
                self.failures = self.unusable = self._start = 0

    def _open(self, event: Event) -> None:
        if not self.messages:
            self._pinned = [0]
            self._add({"role": "system", "content": event["system"]})
        if event["model"] != self._model:  # reasoning goes back only to the model that made it
            self.messages = [{k: m[k] for k in m if k in STANDARD_FIELDS} for m in self.messages]
        self._model, self._last_prompt = event["model"], (0, 0)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self._sizes.append(size_of(message))

    def _append_to_last(self, text: str) -> None:
        """A correction joins the last message, since some servers insist that roles alternate."""
        last = self.messages[-1]
        if not last["content"].endswith(text):
            self.messages[-1] = {**last, "content": f"{last['content']}\n\n{text}"}
            self._sizes[-1] = size_of(self.messages[-1])

    @property
    def must_call(self) -> bool:
        return self._wants_call and "tool_choice" not in self._refused_fields

    def _add_reply(self, event: Event) -> None:
        self._wants_call, self._not_run = False, event.get("not_run", [])
        counted = event["input_tokens"] or 0
        self.looks_truncated = counted == self._last_prompt[0] >= SMALLEST_CONTEXT
        self._last_prompt, self.failures, self.unusable = (counted, self.size()), 0, 0
        self._add(event["message"])
        for call in event["message"].get("tool_calls", []):
            id, function = call["id"], call["function"]
            arguments = json.loads(function["arguments"])
            self.unanswered[id] = Call(id, function["name"], arguments, event["broken"].get(id))
        self._results = dict.fromkeys(self.unanswered)
        self.call_ids.update(self.unanswered)
        if not self.unanswered:
            self.answer = event["message"]["content"]

    def _add_result(self, event: Event) -> None:
        """Results enter together and in the calls' order, so a pair cannot come apart."""
        label = "" if event["status"] == "ok" else f"Error ({event['status']}): "
        result = {"role": "tool", "tool_call_id": event["id"], "content": label + event["content"]}
        self._results[event["id"]] = result
        del self.unanswered[event["id"]]
        if not self.unanswered:
            calls, results = (
                self.messages[-1]["tool_calls"],
                [*filter(None, self._results.values())],
            )
            asked = [sorted(call["function"].items()) for call in calls]
            self._rounds.append(hash(str((asked, [result["content"] for result in results]))))
            for result in results:
                self._add(result)
            if self._not_run:
                self._append_to_last(ONE_AT_A_TIME.format(", ".join(self._not_run)))

    def repeats(self) -> int:
        """How often the latest round, or cycle of rounds, has come up unchanged in a row."""
        rounds, most = self._rounds, 0
        for length in range(1, min(LONGEST_CYCLE, len(rounds)) + 1):
            times = 1
            while rounds[-(times + 1) * length : -times * length] == rounds[-length:]:
                times += 1
            most = max(most, times)
        return most

    def _sent(self, start: int) -> list[int]:
        return [*(i for i in self._pinned if i < start), *range(start, len(self.messages))]

    def view(self) -> list[Message]:
        assert not self.unanswered, "every call needs its result before the next request"
        sent = [self.messages[i] for i in self._sent(self._start)]
        if self._start:
            sent.insert(sum(i < self._start for i in self._pinned), GAP)
        view: list[Message] = []
        for message in sent:
            message = {k: message[k] for k in message if k not in self._refused_fields}
            if message["role"] == "user" == view[-1]["role"] if view else False:
                view[-1]["content"] += f"\n\n{message['content']}"
            else:
                view.append(message)
        return view

    def size(self, start: int | None = None) -> int:
        start = self._start if start is None else start
        return sum(self._sizes[i] for i in self._sent(start)) + bool(start) * size_of(GAP)

    def prompt_tokens_at_most(self, tools: list[Message]) -> int:
        """A token is at least one byte. What the provider has counted once needs no such bound."""
        counted, size_then = self._last_prompt
        if counted:
            return counted + self.size() - size_then
        return self.size() + (size_of(tools) + HIDDEN_PROMPT_TOKENS if tools else 0)

    def plan_compaction(self, room: int, goal: int) -> dict[str, Any] | None:
        """How to get to `goal` bytes by dropping old rounds, and under `room` at any price."""
        start, size, end = self._start, self.size(), len(self.messages)
        newest = max(i for i, m in enumerate(self.messages) if m["role"] == "assistant" or not i)
        for index in range(start, max(newest, self._pinned[-1])):
            if index not in self._pinned:
                size -= self._sizes[index]
                if self.messages[index + 1]["role"] != "tool":
                    start = index + 1
                    if size <= goal:
                        break
        results = [self._sizes[i] for i in range(start, end) if self.messages[i]["role"] == "tool"]
        rest = self.size(start) - sum(results)
        share = max(SHORTEST_CLIP, (room - rest) // max(1, len(results)) - 100)
        if rest + sum(min(size, share) for size in results) > room:
            if self.size(start) - self.size(end) > 4 * SHORTEST_CLIP:
                return {"start": end, "clip": None}  # even the newest round is too large
        elif self.size(start) > room:
            return {"start": start, "clip": share}
        return {"start": start, "clip": None} if start > self._start else None

    def _compact(self, start: int, limit: int | None) -> None:
        self._start, self._last_prompt = start, (0, 0)
        for index, message in enumerate(self.messages[start:], start):
            if limit and message["role"] == "tool" and self._sizes[index] > limit:
                characters = len(message["content"]) * limit // self._sizes[index]
                self.messages[index] = {**message, "content": clip(message["content"], characters)}
                self._sizes[index] = size_of(self.messages[index])
