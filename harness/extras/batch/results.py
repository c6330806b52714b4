"""A batch's results, for `--json`, the report and the CSV. They come from its journal."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.events import Event, latest_header, of_type
from harness.extras.batch.ledger import Ledger
from harness.extras.batch.spec import Spec, items_of, run_id
from harness.extras.batch.statistics import Trials, rate_and_interval

INPUTS = "inputs.json"  # in the batch's folder
FIRST, FINAL = "first_", ""  # what is counted, as the start of a key such as `first_rate`
NOTHING_USED = {"llm_calls": 0, "tool_calls": 0, "tokens": 0, "cost_usd": 0.0}
NOT_RUN = {
    "outcome": "not_run",
    "answer": "",
    "reason": "",
    "held_up_by": "interruption",
    "usage": NOTHING_USED,
    "seconds": 0,
    "unmet": [],
    "second_chances": 0,
    "held_before": False,
    "worker": "",
}
Record = dict[str, Any]  # an item, with how its latest attempt ended


class Results:
    def __init__(self, folder: Path, events: list[Event]) -> None:
        self.folder = folder
        self.header = latest_header(events)
        self.spec = Spec(**self.header["batch"])
        self.ledger = Ledger(events)
        self.rows = json.loads((folder / INPUTS).read_text())["rows"]
        self._labels = {}
        for event in of_type(events, "batch_models"):
            self._labels = {(task, model): label for task, model, label in event["labels"]}
        self._params = {}
        for event in of_type(events, "batch_tasks"):
            self._params = {each["task"]: each["params"] for each in event["tasks"]}
        self.by_model: dict[str, list[Record]] = defaultdict(list)
        self.records = list(self._records())
        for record in self.records:
            self.by_model[record["model"]].append(record)

    def _records(self) -> Iterator[Record]:
        for item in items_of(self.spec, len(self.rows)):
            result = self.ledger.results.get(item.number)
            yield {
                **NOT_RUN,
                **(result or {}),
                "item": item.number,
                "task": item.task,
                "row": item.row,
                "input": self.rows[item.row],
                "model": self._labels.get((item.task, item.model), item.model or ""),
                "repeat": item.repeat,
                "run": run_id(self.folder.name, item.number) if result else None,
                "lost_workers": self.ledger.lost[item.number],
            }

    def trials(self, model: str, when: str = FINAL) -> dict[tuple[str | None, ...], Trials]:
        """Whether each repeat was done, by input. An item with no result of its own is left out."""
        by_input = defaultdict(list)
        for record in self.by_model[model]:
            if record["held_up_by"] is None:
                is_in_time = when == FINAL or record["second_chances"] == 0
                by_input[self.input_of(record)].append(record["outcome"] == "done" and is_in_time)
        return by_input

    def input_of(self, record: Record) -> tuple[str | None, ...]:
        """The task and the values that it takes. Two rows that agree in those are one input."""
        names = self._params.get(record["task"], [])
        return (record["task"], *map(record["input"].get, names))

    def of_model(self, model: str) -> dict[str, Any]:
        summary: dict[str, Any] = {"model": model}
        for when in (FINAL, FIRST):
            inputs = list(self.trials(model, when).values())
            rate, low, high = rate_and_interval(inputs) if inputs else (None, None, None)
            summary |= {f"{when}done": sum(map(sum, inputs)), "total": sum(map(len, inputs))}
            summary |= {f"{when}rate": rate, f"{when}low": low, f"{when}high": high}
        costs = [record["usage"]["cost_usd"] for record in self.by_model[model]]
        return summary | {"cost_usd": None if None in costs else round(sum(costs), 8)}

    def as_json(self) -> dict[str, Any]:
        keys = ["task", "input", "model", "repeat", "run", "usage"]
        keys += ["outcome", "answer", "reason", "unmet", "second_chances"]
        return {
            "batch": self.folder.name,
            "report": self.header["report"],
            "items": [{key: record[key] for key in keys} for record in self.records],
            "models": [self.of_model(model) for model in self.by_model],
        }
