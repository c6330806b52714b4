"""What the experiments under way share: the decisions so far, their ideas, and the turn to keep.

Any number may be measured at once. Only the one that has the turn may be reviewed and kept, so the
incumbent cannot change between its last check and the move of the branch.
"""

import itertools
import threading
from collections import Counter

from harness.deadline import POLL_SECONDS, Deadline

from .records import Record, last_keep


class Overtaken(Exception):
    """Another candidate was kept, so this one must be applied to that and measured again."""


class Study:
    def __init__(self, records: list[Record]) -> None:
        self.records = records  # in the order of their decisions; the loop replaces the whole list
        self.under_way: dict[int, str] = {}  # each number's hypothesis, once it has one
        self.lost_workers: Counter[int] = Counter()  # by the experiment's number
        self.negotiating = threading.Lock()  # so that a goal gets one contract
        self._turn = threading.Lock()
        self._whose_turn: int | None = None

    def begin(self) -> int:
        """Give out the lowest free number. A `resume` or a lost worker may have left a gap."""
        taken = {record.number for record in self.records} | self.under_way.keys()
        number = next(number for number in itertools.count(1) if number not in taken)
        self.under_way[number] = ""
        return number

    def end(self, number: int) -> None:
        del self.under_way[number]
        self.pass_turn(number)

    def others(self, number: int) -> dict[int, str]:
        others = self.under_way.copy()
        del others[number]
        return others

    def check_incumbent(self, commit: str) -> None:
        """Raise Overtaken unless this commit is still the best."""
        if last_keep(self.records).commit != commit:
            raise Overtaken

    def take_turn(self, number: int, deadline: Deadline) -> None:
        while not self._turn.acquire(timeout=POLL_SECONDS):
            deadline.check()
        self._whose_turn = number

    def pass_turn(self, number: int) -> None:
        """This does nothing unless that experiment has the turn."""
        if self._whose_turn == number:
            self._whose_turn = None
            self._turn.release()
