"""What a batch is made of. An item is one task, with one input, on one model, for one time."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from harness.errors import InputError
from harness.evaluator import Evaluator
from harness.runs.options import Options
from harness.runs.project import ITEM_SEPARATOR

MAX_ITEMS = 1_000_000


@dataclass(frozen=True)
class Spec:
    """What was asked for. The journal holds it, so that `resume` can ask for the same."""

    tasks: list[str]  # as they were typed, from the folder in which the batch started
    models: list[str] = field(default_factory=list)  # none means each task's own
    repeats: int = 1
    jobs: int | None = None
    max_cost: float | None = None
    scheduler: str | None = None
    apply: bool = False
    settings: list[str] = field(default_factory=list)  # each as KEY=VALUE
    workspace: str | None = None
    inputs: str | None = None  # the file, which is read only once
    params: dict[str, str] = field(default_factory=dict)  # for every item
    checks: list[str] = field(default_factory=list)
    attempts: int = Evaluator.attempts

    def options(self, task: str, model: str | None) -> Options:
        return Options(
            task,
            model=model,
            workspace=self.workspace,
            checks=tuple(self.checks),
            is_guest=self.workspace is not None,
            settings=tuple(self.settings),
        )


class Item(NamedTuple):
    number: int  # from 1
    task: str
    row: int  # the index of its input
    model: str | None
    repeat: int  # from 1


def check_size(spec: Spec, row_count: int) -> None:
    count = spec.repeats * len(spec.tasks) * row_count * (len(spec.models) or 1)
    if count > MAX_ITEMS:
        raise InputError(
            f"the batch would have {count:,} items, and the limit is {MAX_ITEMS:,};"
            " give fewer --repeats, or split the inputs"
        )


def items_of(spec: Spec, row_count: int) -> list[Item]:
    """The model varies fastest, so a batch that ends early has compared them on like inputs."""
    models: list[str | None] = [*spec.models] or [None]
    combinations = product(range(spec.repeats), spec.tasks, range(row_count), models)
    items = []
    for number, (repeat, task, row, model) in enumerate(combinations, 1):
        items.append(Item(number, task, row, model, repeat + 1))
    return items


def run_id(batch_id: str, number: int) -> str:
    return f"{batch_id}{ITEM_SEPARATOR}{number:04}"
