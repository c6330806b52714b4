"""What all parts of one loop share: its settings, its repository and the decisions so far.

Any number of experiments may be measured at once. Only the one that has the turn may be reviewed
and kept, so the incumbent cannot change between its last check and the move of the branch.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.deadline import POLL_SECONDS
from harness.runs.context import Context

from .records import Record, last_keep, read_records
from .repository import Repository
from .settings import Settings


class Overtaken(Exception):
    """Another candidate was kept, so this one must be applied to that and measured again."""


class Study:
    def __init__(
        self, context: Context, settings: Settings, repository: Repository, output: Path
    ) -> None:
        self.context = context
        self.settings = settings
        self.repository = repository
        self.output = output  # the timestamped folder
        # These are in the order of their decisions. The loop replaces the whole list.
        self.records = read_records(context)
        self.command_to_take = ""  # the keeps into the source
        self.under_way: dict[int, str] = {}  # each number's hypothesis, once it has one
        self.lost_workers: Counter[int] = Counter()  # by the experiment's number
        self.negotiating = threading.Lock()  # so that a goal gets one contract
        self._turn = threading.Lock()
        self._whose_turn: int | None = None

    @property
    def baseline(self) -> Record:
        return self.records[0]

    @property
    def best(self) -> Record:
        return last_keep(self.records)

    def recall(self, kind: str, compute: Callable[[], dict[str, Any]], **key: str) -> Any:
        """Return the journal's note with this key, so that a resumed run need not pay again.

        If there is none, `compute` gives its other fields.
        """
        for note in self.context.logged(kind):
            if key.items() <= note.items():
                return note
        note = key | compute()
        self.context.log(kind, **note)
        return note

    def begin(self) -> int:
        """Give out the lowest free number. A `resume` or a lost worker may have left a gap."""
        taken = {record.number for record in self.records} | self.under_way.keys()
        number = next(number for number in itertools.count(1) if number not in taken)
        self.under_way[number] = ""
        return number

    def end(self, number: int) -> None:
        del self.under_way[number]
        self.pass_turn(number)

    def check_incumbent(self, commit: str) -> None:
        """Raise Overtaken unless this commit is still the best."""
        if self.best.commit != commit:
            raise Overtaken

    def take_turn(self, number: int) -> None:
        while not self._turn.acquire(timeout=POLL_SECONDS):
            self.context.deadline.check()
        self._whose_turn = number

    def pass_turn(self, number: int) -> None:
        """This does nothing unless that experiment has the turn."""
        if self._whose_turn == number:
            self._whose_turn = None
            self._turn.release()
