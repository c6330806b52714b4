"""How each item stands and what the batch has spent, folded from the batch's own journal."""

from collections import Counter, defaultdict
from typing import Any

from harness.events import Event


class Ledger:
    def __init__(self, events: list[Event]) -> None:
        self.running: dict[int, Event] = {}  # the start of each attempt that has not ended
        self.results: dict[int, Event] = {}  # the end of each item's latest attempt
        self.lost: Counter[int] = Counter()  # attempts whose worker was lost, by item
        self.lost_usd = 0.0  # the most that those may have cost
        self.tally: Counter[str] = Counter()  # items that are done, and that have failed
        self.known_usd = 0.0
        self.committed_usd = 0.0  # all that is spent, or that running items may still spend
        self._committed: dict[int, float] = defaultdict(float)
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        number = event.get("item", 0)
        match event["type"]:
            case "item_started":
                self.running[number] = event
                self._commit(number, event["allowance"] or self.spent_on(number))
            case "item_ended":
                self.running.pop(number, None)
                self._count(self.results.get(number), -1)
                self._count(event, 1)
                self.results[number] = event
                self._commit(number, event["at_most_usd"])
            case "item_lost":
                # Nobody knows what it spent, so all that it was allowed stays counted.
                del self.running[number]
                if event["began"]:
                    self.lost[number] += 1
                    unknown = self._committed[number] - self.spent_on(number)
                    self.lost_usd += unknown
                    self.committed_usd += unknown
                self._commit(number, self.spent_on(number))

    def spent_on(self, number: int) -> float:
        return self.results[number]["at_most_usd"] if number in self.results else 0.0

    def usage(self) -> dict[str, Any]:
        """The items' usage added up. One unknown cost makes the sum unknown."""
        usages = [result["usage"] for result in self.results.values()]
        totals = {}
        for key in ("llm_calls", "tool_calls", "tokens", "cost_usd"):
            values = [usage[key] for usage in usages]
            totals[key] = None if None in values else sum(values)
        return totals

    def is_over(self, number: int) -> bool:
        return number in self.results and self.results[number]["held_up_by"] is None

    def _commit(self, number: int, dollars: float) -> None:
        self.committed_usd += dollars - self._committed[number]
        self._committed[number] = dollars

    def _count(self, result: Event | None, sign: int) -> None:
        if result is None:
            return
        self.known_usd += sign * (result["usage"]["cost_usd"] or 0)
        if result["outcome"] == "done":
            self.tally["done"] += sign
        elif result["held_up_by"] in (None, "service", "refusal", "set-up"):
            self.tally["failed"] += sign
