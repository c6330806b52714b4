"""One deadline for all that can take long: requests, back-off, tools and child processes.

Python cannot interrupt a blocked call. So slow work runs in a thread, and we stop waiting for it.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from harness.errors import Halt

POLL_SECONDS = 0.05
WORKER = "harness-worker"
T = TypeVar("T")
R = TypeVar("R")


class Clock:
    """Counts the seconds that a run is charged for. It can be paused, as for an approval."""

    def __init__(self, already_spent: float = 0.0) -> None:
        self._zero = time.monotonic() - already_spent
        self._stopped_at = 0.0
        self._pauses = 0
        self._lock = threading.Lock()
        self.unfinished: set[Future[Any]] = set()  # the work that its deadlines have started

    def elapsed(self) -> float:
        with self._lock:
            if self._pauses:
                return self._stopped_at - self._zero
            return time.monotonic() - self._zero

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock for a block. Pauses may overlap, and the last to end restarts it."""
        with self._lock:
            if not self._pauses:
                self._stopped_at = time.monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._zero += time.monotonic() - self._stopped_at


class Deadline:
    """A time on the clock after which `check` raises `late`. It can also be ended early."""

    def __init__(
        self, clock: Clock, ends_at: float | None, late: Halt, outer: "Deadline | None" = None
    ) -> None:
        self.clock = clock
        self.late = late
        self._outer = outer
        self._ends_at = math.inf if ends_at is None else ends_at
        self._ended: Halt | None = None

    def within(self, seconds: float | None) -> "Deadline":
        """Make a nearer deadline, for one turn. It also ends when this one does."""
        ends_at = None if seconds is None else self.clock.elapsed() + seconds
        return Deadline(self.clock, ends_at, Halt("error", f"timed out after {seconds} s"), self)

    def follow(self, outer: "Deadline") -> None:
        """Also end when another deadline does, which may count on another clock."""
        self._outer = outer

    def end(self, halt: Halt) -> None:
        """Make every later `check` raise `halt`. The first reason that is given stands."""
        if self._ended is None:
            self._ended = halt

    def check(self) -> None:
        if self._outer:
            self._outer.check()
        if self._ended:
            raise self._ended
        if self.clock.elapsed() >= self._ends_at:
            raise self.late

    def sleep(self, seconds: float) -> None:
        wait_until(self.check, seconds)  # `check` is never true. It raises, or the time passes.

    def run(self, work: Callable[[], R], meanwhile: Callable[[], None] = lambda: None) -> R:
        """Return the result of `work`, unless the deadline comes first."""
        self.check()
        future = in_background(work)
        self.clock.unfinished.add(future)
        future.add_done_callback(self.clock.unfinished.discard)
        while not wait([future], POLL_SECONDS).done:
            meanwhile()
            self.check()
        return future.result()


def wait_until(condition: Callable[[], object], seconds: float = math.inf) -> bool:
    """Look again and again, and return whether the condition came true in time."""
    give_up_at = time.monotonic() + seconds
    while not condition():
        if (left := give_up_at - time.monotonic()) <= 0:
            return False
        time.sleep(min(left, POLL_SECONDS))
    return True


def in_background(work: Callable[[], R]) -> "Future[R]":
    """Start `work` in a daemon thread, which unlike a pool's cannot keep Python from exiting."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=settle, name=WORKER, daemon=True).start()
    return future


def run_in_parallel(work: Callable[[T], R], items: Sequence[T], at_once: int = 16) -> list[R]:
    """Call `work` on each item in threads, and return the results in the order of the items.

    After a failure nothing new starts. What has started may finish, since it is paid for.
    """
    if len(items) == 1:
        return [work(items[0])]
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}

    def work_through_queue() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException:
                waiting.clear()
                raise

    workers = [in_background(work_through_queue) for _ in range(min(at_once, len(items)))]
    wait(workers)
    for worker in workers:
        worker.result()  # This raises the worker's error, if it had one.
    return [results[index] for index in range(len(items))]


def let_workers_finish(clock: Clock, seconds: float | None) -> None:
    """Give one run's threads a moment to run their `finally` blocks, after its deadline."""
    wait(clock.unfinished.copy(), seconds)
