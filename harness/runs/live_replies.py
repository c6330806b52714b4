"""The replies that are being written, as text that is safe to show."""

import threading

from harness.events import Event
from harness.models.reply_text import answer_so_far
from harness.runs.services import Services
from harness.sandbox.capture import OutputFilter


class LiveReplies:
    """With one of these, a run streams. A reply counts only while its request is in flight."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._replies: dict[int, tuple[str, str]] = {}  # conversation and text, by request
        self._lock = threading.Lock()
        services.show_text = self._add

    def _add(self, request: Event, piece: str) -> None:
        with self._lock:
            _, text = self._replies.get(request["request"], ("", ""))
            self._replies[request["request"]] = (request["conversation"], text + piece)

    def so_far(self) -> list[tuple[str, str]]:
        """Each reply's conversation and text. A key or a tag may be split between two pieces."""
        with self._lock:
            for number in list(self._replies):
                if number not in self._services.budget.used.in_flight:
                    del self._replies[number]
            replies = list(self._replies.values())
        shown = []
        for conversation, text in replies:
            if safe := OutputFilter(self._services.secrets).feed(answer_so_far(text)).strip():
                shown.append((conversation, safe))
        return shown
