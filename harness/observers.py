"""Hand events to observers in order, from whichever thread has time, without holding others up."""

import threading
from collections import deque
from collections.abc import Callable

from harness.events import Event


class Observers:
    def __init__(self) -> None:
        self._observers: list[Callable[[Event], None]] = []
        self._waiting: deque[Event] = deque()
        self._delivering = threading.Lock()

    def add(self, observer: Callable[[Event], None]) -> None:
        self._observers.append(observer)

    def queue(self, event: Event) -> None:
        self._waiting.append(event)

    def deliver(self, wait: bool = False) -> None:
        """Pass on the queued events. If another thread is doing that, leave these to it too.

        With `wait`, return only once every event has been seen.
        """
        while self._delivering.acquire(blocking=wait):
            try:
                while self._waiting:
                    event = self._waiting.popleft()
                    for observer in self._observers:
                        observer(event)
            finally:
                self._delivering.release()
            if not self._waiting:  # One may have come in just before the release.
                return
