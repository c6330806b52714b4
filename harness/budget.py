"""The budget. A call's worst case is reserved before it is sent, so a cap is never passed."""

import math
import threading
from dataclasses import dataclass, field
from typing import Any

from harness.config import Limits, Price
from harness.errors import Halt
from harness.logger import Event, Journal
from harness.util.deadline import POLL_SECONDS, Deadline

SMALLEST_REPLY = 16  # tokens; less is not worth a call


@dataclass
class Usage:
    """What the journal says was spent."""

    llm_calls: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0  # replies whose cost is unknown, which is not zero
    # Requests whose true usage nobody told us. They count at their worst case.
    reserved: dict[int, Event] = field(default_factory=dict)
    _not_begun: set[str] = field(default_factory=set)  # a resumed run counts these calls again

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "tool_call":
                self.tool_calls += 1
                self._not_begun.add(event["id"])
            case "tool_started" | "tool_result":
                self._not_begun.discard(event["id"])
            case "run_resumed":
                self.tool_calls -= len(self._not_begun)
                self._not_begun.clear()
            case "model_request":
                self.llm_calls += 1
                self.reserved[event["request"]] = event
            case "model_reply":
                self.tokens += event["tokens"] or 0
                self.cost_usd += event["cost_usd"] or 0
                self.unpriced += event["cost_usd"] is None
                if event["tokens"] is not None:
                    del self.reserved[event["request"]]
            case "model_error" if not event["may_be_billed"]:
                del self.reserved[event["request"]]

    def worst_case(self, name: str) -> float:
        return getattr(self, name) + sum(event[name] or 0 for event in self.reserved.values())

    def as_json(self) -> dict[str, Any]:
        unknown = self.unpriced or any(e["cost_usd"] is None for e in self.reserved.values())
        cost = None if unknown else round(self.cost_usd, 8)
        counts = {"llm_calls": self.llm_calls, "tool_calls": self.tool_calls}
        return {**counts, "tokens": self.tokens, "cost_usd": cost}

    @classmethod
    def of(cls, events: list[Event]) -> "Usage":
        usage = cls()
        for event in events:
            usage.apply(event)
        return usage


class Budget:
    """Promises only what it can see: the provider's own count, at the price that we know."""

    def __init__(self, limits: Limits, journal: Journal) -> None:
        self.limits, self.used, self._journal = limits, Usage(), journal
        self._settled = threading.Condition(journal.lock)
        self._in_flight: set[int] = set()
        self._warned: set[str] = set()
        self._lost_count = False

    def apply(self, event: Event) -> None:
        self.used.apply(event)
        if event["type"] == "model_request":
            self._in_flight.add(event["request"])
        elif event["type"] in ("model_reply", "model_error"):
            self._in_flight.discard(event["request"])
            self._lost_count |= event.get("cost_usd", 0) is None
            with self._settled:
                self._settled.notify_all()
        elif event["type"] == "run_resumed":
            self._in_flight.clear()
            self._lost_count = False

    def left(self, limit: str, deadline: Deadline) -> float:
        """How much of a limit remains. Warns once, at the configured share."""
        if (allowed := getattr(self.limits, limit)) is None:
            return math.inf
        spent = {
            "max_llm_calls": self.used.llm_calls,
            "max_tool_calls": self.used.tool_calls,
            "max_wall_seconds": deadline.clock.elapsed(),
            "max_total_tokens": self.used.tokens,
            "max_cost_usd": self.used.cost_usd,
        }[limit]
        if spent >= allowed * self.limits.warn_at_percentage / 100 and limit not in self._warned:
            self._warned.add(limit)
            self._journal.write("warning", text=f"budget: {spent:g} of {limit} = {allowed:g} used")
        name = {"max_total_tokens": "tokens", "max_cost_usd": "cost_usd"}.get(limit)
        return allowed - (self.used.worst_case(name) if name else spent)

    def check(self, counter: str, deadline: Deadline) -> None:
        """Before every call of either kind. `counter` names the limit that this call uses up."""
        deadline.check()
        if self.left(counter, deadline) <= 0:
            raise self.spent(counter)
        self.left("max_wall_seconds", deadline)
        # Only a provider that ignores `max_tokens` can bring this about.
        if self.used.tokens > (self.limits.max_total_tokens or math.inf):
            raise self.spent("max_total_tokens")
        if self.used.cost_usd > (self.limits.max_cost_usd or math.inf):
            raise self.spent("max_cost_usd")

    def reserve(
        self, conversation: str, prompt: int, wanted: int, price: Price | None, deadline: Deadline
    ) -> Event:
        """Announce a model call of at most `prompt` tokens in. Its reply is shrunk to fit."""
        with self._settled:
            while True:
                self.check("max_llm_calls", deadline)
                room, limit = self._room_for_reply(prompt, price, deadline)
                if room >= wanted or not self._in_flight:
                    break
                self._settled.wait(POLL_SECONDS)  # calls in flight will give some back
            if room < min(wanted, SMALLEST_REPLY):
                raise self.spent(limit, f"cannot cover a call of up to {prompt:,} tokens in")
            allowance = int(min(wanted, room))
            return self._journal.write(
                "model_request",
                conversation=conversation,
                request=self.used.llm_calls + 1,
                max_tokens=allowance,
                shrunk_by=limit if allowance < wanted else None,
                tokens=prompt + allowance,
                cost_usd=price.of(prompt, allowance) if price else None,
            )

    def _room_for_reply(
        self, prompt: int, price: Price | None, deadline: Deadline
    ) -> tuple[float, str]:
        by_tokens = self.left("max_total_tokens", deadline) - prompt
        by_cost = math.inf
        if self.limits.max_cost_usd is not None:
            if price is None or self._lost_count:
                raise self.spent("max_cost_usd", "cannot be kept: a reply's cost is unknown")
            dollars = self.left("max_cost_usd", deadline) - price.of(prompt, 0)
            if dollars < 0 or price.output_per_million:
                by_cost = dollars / (price.of(0, 1) or 1)
        return min((by_tokens, "max_total_tokens"), (by_cost, "max_cost_usd"))

    def spent(self, limit: str, how: str = "is spent") -> Halt:
        return Halt("budget", f"{limit} = {getattr(self.limits, limit):.10g} {how}")
