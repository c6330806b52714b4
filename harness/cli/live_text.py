"""The replies that are being written, as lines that are safe to show."""

import threading
import unicodedata
from collections.abc import Collection

from harness.budget import Usage
from harness.events import Event
from harness.files.secrets import Secrets
from harness.models.reply_text import answer_so_far
from harness.text import one_line, printable


class LiveText:
    """A reply is shown only while its request is in flight, so a broken one leaves no trace."""

    def __init__(self, secrets: Secrets, used: Usage) -> None:
        self._secrets = secrets
        self._used = used
        self._replies: dict[int, tuple[str, str]] = {}  # conversation and text, by request
        self._lock = threading.Lock()

    def add(self, request: Event, piece: str) -> None:
        with self._lock:
            _, text = self._replies.get(request["request"], ("", ""))
            self._replies[request["request"]] = (request["conversation"], text + piece)

    def lines(self, columns: int, rows: int) -> list[str]:
        """A lone reply gets all the rows. Of several, each gets one, with its newest words."""
        with self._lock:
            for number in list(self._replies):
                if number not in self._used.in_flight:
                    del self._replies[number]
            replies = list(self._replies.values())

        lines = []
        for conversation, text in replies[:rows]:
            text = self._safe(text)
            if not text:
                continue
            label = "" if conversation == "main" else f"[{one_line(conversation, 30)}] "
            if len(replies) == 1:
                return _last_rows(label + text, columns, rows)
            lines.append(label + _last_rows(one_line(text, len(text)), columns - len(label), 1)[0])
        return lines

    def _safe(self, text: str) -> str:
        """Work on all the text so far, since a key or a tag may be split between two pieces."""
        answer = _without_key_begun(answer_so_far(text), self._secrets.keys)
        return printable(self._secrets.redact(answer).strip())


def _without_key_begun(text: str, keys: Collection[str]) -> str:
    """Hold back an ending that the next piece could turn into a key."""
    while True:
        longest = 0
        for key in keys:
            for length in range(1, len(key)):
                if text.endswith(key[:length]):
                    longest = max(longest, length)
        if not longest:
            return text
        text = text[:-longest]  # That may have been the tail of a whole key, so look again.


def _last_rows(text: str, columns: int, rows: int) -> list[str]:
    """Wrap as a terminal would, where a Chinese character takes two columns."""
    wrapped = []
    for line in text.expandtabs(4).split("\n")[-rows:]:
        row, width = "", 0
        for character in line:
            needed = 2 if unicodedata.east_asian_width(character) in "WF" else 1
            if width + needed > columns:
                wrapped.append(row)
                row, width = "", 0
            row += character
            width += needed
        wrapped.append(row)
    return wrapped[-rows:]
