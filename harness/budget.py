"""The budget. A model call's worst case is reserved before it is sent, so no cap is ever passed."""

import math
from dataclasses import dataclass, field
from typing import Any

from harness.deadline import POLL_SECONDS, Deadline
from harness.errors import Halt
from harness.events import Event
from harness.logger import Journal

SMALLEST_REPLY = 16  # tokens; less is not worth a call


@dataclass(frozen=True)
class Limits:
    """None lifts a limit."""

    max_llm_calls: int | None = 100  # each request that may have been billed
    max_tool_calls: int | None = 200  # refused calls count too
    max_wall_seconds: float | None = 1800
    max_total_tokens: int | None = None
    max_cost_usd: float | None = None
    warn_at_percentage: float = 80


@dataclass(frozen=True)
class Price:
    input_per_million: float  # dollars
    output_per_million: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        cost = input_tokens * self.input_per_million + output_tokens * self.output_per_million
        return cost / 1e6

    def output_tokens_for(self, dollars: float) -> float:
        """Return how many tokens of output that much money buys."""
        if self.output_per_million:
            return dollars / self.of(0, 1)
        return math.inf if dollars >= 0 else 0


FREE = Price(0, 0)


@dataclass
class Usage:
    """What was spent, folded from the journal's events. So a resumed run carries its spend over."""

    requests: int = 0  # every attempt, which gives each its number
    llm_calls: int = 0  # those that may have been billed
    tool_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0  # replies whose cost is unknown, which is not the same as zero
    # Requests whose true usage nobody has told us, by number. They count at their worst case.
    reserved: dict[int, Event] = field(default_factory=dict)
    in_flight: set[int] = field(default_factory=set)
    _not_started: set[str] = field(default_factory=set)

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "tool_call":
                self.tool_calls += 1
                self._not_started.add(event["id"])
            # A repeatable call that runs again after a crash still counts as one.
            case "tool_started" | "tool_result" if not event.get("repeatable"):
                self._not_started.discard(event["id"])
            case "model_request":
                self.requests += 1
                self.llm_calls += 1
                self.reserved[event["request"]] = event
                self.in_flight.add(event["request"])
            case "model_reply":
                self.in_flight.discard(event["request"])
                self.cost_usd += event["cost_usd"] or 0
                if event["cost_usd"] is None:
                    self.unpriced += 1
                if event["tokens"] is not None:
                    self.tokens += event["tokens"]
                    del self.reserved[event["request"]]
            case "model_error":
                self.in_flight.discard(event["request"])
                if not event["may_be_billed"]:
                    del self.reserved[event["request"]]
                    if "kind" in event:  # The first release wrote none, and its totals stand.
                        self.llm_calls -= 1
            case "run_resumed":  # Calls that never started pass the gate again, and count then.
                self.tool_calls -= len(self._not_started)
                self._not_started.clear()
                self.in_flight.clear()

    def known_cost(self) -> float | None:
        if self.unpriced or any(event["cost_usd"] is None for event in self.reserved.values()):
            return None
        return round(self.cost_usd, 8)

    def totals(self) -> dict[str, Any]:
        counts = {"llm_calls": self.llm_calls, "tool_calls": self.tool_calls, "tokens": self.tokens}
        return {**counts, "cost_usd": self.known_cost()}


class Budget:
    """Promises only what it can see: the provider's own count, at the price that we know."""

    def __init__(self, limits: Limits, journal: Journal) -> None:
        self.limits = limits
        self.used = Usage()
        self._journal = journal
        self._warned: set[str] = set()
        # A reply of unknown cost ends a run that has a dollar cap. `resume` accepts the past ones.
        self._unpriced_before_resume = 0

    def apply(self, event: Event) -> None:
        self.used.apply(event)
        if event["type"] == "run_resumed":
            self._unpriced_before_resume = self.used.unpriced

    def check(self, limit: str, deadline: Deadline) -> None:
        """End the run unless there is time left, and one more call under `limit`."""
        deadline.check()
        self._warn_if_near(limit, self._used(limit))
        if self.left(limit) <= 0:
            raise self.spent(limit)
        self._warn_if_near("max_wall_seconds", deadline.clock.elapsed())
        for cap in ("max_total_tokens", "max_cost_usd"):
            self._warn_if_near(cap, self._used(cap))
            # Only a provider that ignores `max_tokens` can have passed one of these.
            if self._used(cap) > self._allowed(cap):
                raise self.spent(cap)

    def reserve(
        self, conversation: str, prompt: int, wanted: int, price: Price | None, deadline: Deadline
    ) -> Event:
        """Announce a model call of at most `prompt` tokens in and `wanted` tokens out.

        If that does not fit, wait for the calls in flight, which will give some back. Then shrink
        the reply to what is left. If that is too little, end the run.
        """
        while True:
            with self._journal.transaction():
                self.check("max_llm_calls", deadline)
                room, limit = self._room_for_reply(prompt, price)
                if room >= wanted or not self.used.in_flight:
                    if room < min(wanted, SMALLEST_REPLY):
                        raise self.spent(
                            limit, f"cannot cover a call of up to {prompt:,} tokens in"
                        )
                    allowance = int(min(wanted, room))
                    return self._journal.write(
                        "model_request",
                        conversation=conversation,
                        request=self.used.requests + 1,
                        max_tokens=allowance,
                        shrunk_by=limit if allowance < wanted else None,
                        tokens=prompt + allowance,
                        cost_usd=price.of(prompt, allowance) if price else None,
                    )
            deadline.sleep(POLL_SECONDS)

    def left(self, limit: str) -> float:
        """How much of a limit remains, with every open reservation at its worst case."""
        used = self._used(limit)
        for reservation in self.used.reserved.values():
            if limit == "max_total_tokens":
                used += reservation["tokens"]
            elif limit == "max_cost_usd":
                used += reservation["cost_usd"] or 0
        return self._allowed(limit) - used

    def spent(self, limit: str, how: str = "is spent") -> Halt:
        """The exception that ends the run because of this limit."""
        return Halt("budget", f"{limit} = {self._allowed(limit):.10g} {how}")

    def _room_for_reply(self, prompt: int, price: Price | None) -> tuple[float, str]:
        """Return how many tokens a reply may have, and the limit that says so."""
        by_tokens = (self.left("max_total_tokens") - prompt, "max_total_tokens")
        if self.limits.max_cost_usd is None:
            return by_tokens
        if price is None or self.used.unpriced > self._unpriced_before_resume:
            raise self.spent("max_cost_usd", "cannot be kept: a reply's cost is unknown")
        dollars = self.left("max_cost_usd") - price.of(prompt, 0)
        return min(by_tokens, (price.output_tokens_for(dollars), "max_cost_usd"))

    def _allowed(self, limit: str) -> float:
        allowed: float | None = getattr(self.limits, limit)
        return math.inf if allowed is None else allowed

    def _used(self, limit: str) -> float:
        return {
            "max_llm_calls": self.used.llm_calls,
            "max_tool_calls": self.used.tool_calls,
            "max_total_tokens": self.used.tokens,
            "max_cost_usd": self.used.cost_usd,
        }[limit]

    def _warn_if_near(self, limit: str, used: float) -> None:
        allowed = self._allowed(limit)
        threshold = allowed * self.limits.warn_at_percentage / 100
        if used >= threshold and limit not in self._warned:
            self._warned.add(limit)
            self._journal.write("warning", text=f"budget: {used:g} of {limit} = {allowed:g} used")
