"""Encode a request as JSON without encoding its whole history again at each step."""

import json
from typing import Any

from harness.history import Message


class RequestJson:
    """Remembers the messages of the last request. The next one usually begins with the same."""

    def __init__(self) -> None:
        # One pair, so that parallel conversations can only replace it whole.
        self._remembered: tuple[list[Message], bytes] = ([], b"")

    def encode(self, body: dict[str, Any]) -> bytes:
        if "messages" not in body:
            return _as_json(body)
        *earlier, last = body["messages"]  # The last one may still get a correction or a mark.
        known, encoded = self._remembered
        if earlier[: len(known)] != known:
            known, encoded = [], b""
        encoded += b"".join(_as_json(message) + b", " for message in earlier[len(known) :])
        self._remembered = (earlier, encoded)

        settings = {name: value for name, value in body.items() if name != "messages"}
        opening = _as_json(settings).removesuffix(b"}")
        return b"".join([opening, b', "messages": [', encoded, _as_json(last), b"]}"])


def _as_json(value: object) -> bytes:
    return json.dumps(value).encode()
