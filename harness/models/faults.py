"""Unwrap a server's complaint, and decide what kind of failure it is. Both clients ask here."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from harness.errors import ErrorKind, ModelError
from harness.text import one_line

# The model's call was too garbled for the server to pass on. Another try may go better.
GARBLED_CALL = "tool_use_failed|(error parsing|failed to parse) tool call"
# No wait helps with these, although they come with a 429 or a 500.
PERMANENT = (
    "insufficient_quota|exceeded your current quota|enforced_spend_limit_reached"
    "|Missing credentials|CERTIFICATE_VERIFY_FAILED|requires more system memory|requires --jinja"
)
TOO_LONG = (
    r"context.?(length|window|size|limit)|too many (input )?tokens|token limit|inputs. tokens"
    r"|(prompt|input|request|message|conversation|content\W+string)s?( is| are)? too (long|large)"
    r"|maximum (number of tokens|prompt length)|reduce the length"
)
ACCOUNT = "credit|balance|billing|payment|quota|usage limit|api.?key"
CONTENT = "content.?(filter|policy|management|exists risk)|safety|moderation|flagged|usage polic"
ANY, REFUSED = range(600), (400, 422)
# The first row that has the status and matches the complaint decides. With none, it is fatal.
KINDS: list[tuple[range | tuple[int, ...], str, ErrorKind]] = [
    (ANY, GARBLED_CALL, "bad_request"),
    (ANY, "request too large|context_length_exceeded|context size has been exceeded", "too_long"),
    ((429,), r"\A(?!.*PerDay).*PerMinute", "retryable"),  # Gemini words it like a spent quota.
    (ANY, PERMANENT, "fatal"),
    ((501, 505), "", "fatal"),
    ((408, 409, 429, *range(500, 600)), "", "retryable"),
    ((413,), "", "too_long"),
    (REFUSED, TOO_LONG, "too_long"),
    (REFUSED, f"{ACCOUNT}|{CONTENT}", "fatal"),
    (REFUSED, "", "bad_request"),
    ((404,), "tool_choice|requested parameters", "bad_request"),  # OpenRouter finds no provider.
]
# An error inside a 200 may have only its type to stand for a status.
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}
GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway may have gone on working.
NEVER_CONNECTED = {"ConnectError", "ConnectTimeout", "ProxyError"}  # httpx's classes
MAX_CAUSES = 12
Redact = Callable[[str], str]


def says(pattern: str, complaint: str) -> bool:
    return bool(re.search(pattern, complaint, re.IGNORECASE | re.DOTALL))


def from_status(status: int, body: str, headers: Mapping[str, str], redact: Redact) -> ModelError:
    """The error for a response that is a complaint."""
    kinds = (kind for statuses, words, kind in KINDS if status in statuses and says(words, body))
    kind: ErrorKind = next(kinds, "fatal")
    if kind == "retryable" and headers.get("x-should-retry") == "false":
        kind = "fatal"
    return ModelError(
        # Redact API keys before truncating, or a key cut in half would escape.
        f"{one_line(redact(_reason_in(body)), 600)} (status {status})",
        kind,
        status,
        retry_after=_wait_asked_for(headers, body),
        may_be_billed=status in GATEWAY_TIMEOUTS or says(GARBLED_CALL, body),
    )


def from_object(sent: dict[str, Any], redact: Redact) -> ModelError | None:
    """The error that an object holds although the status was 200, if it holds one."""
    problem = _error_in(sent)
    if not problem:
        return None
    status = 500
    if isinstance(problem, dict):
        status = STATUS_OF_TYPE.get(str(problem.get("type")), status)
        if problem.get("code") in range(400, 600):
            status = problem["code"]
    return from_status(status, json.dumps({"error": problem}), {}, redact)


def from_transport(cause: BaseException, server: str) -> ModelError | None:
    """The error for a connection that failed, however deeply a client has wrapped that."""
    for _ in range(MAX_CAUSES):
        classes = {each.__name__ for each in type(cause).__mro__}
        if isinstance(cause, ModelError):
            return cause
        if classes & NEVER_CONNECTED:  # So nothing can have been billed.
            kind: ErrorKind = "fatal" if says(PERMANENT, str(cause)) else "retryable"
            return ModelError(f"cannot reach {server}: {cause}", kind, unreachable=True)
        if "TimeoutException" in classes:
            return silent(server)
        if classes & {"NetworkError", "RemoteProtocolError", "DecodingError"}:
            return broken_off(f"lost the connection to {server}: {cause}")
        cause = cause.__cause__ or cause.__context__ or cause
    return None


def broken_off(cause: str) -> ModelError:
    """The request was sent, and no whole reply came back."""
    return ModelError(cause, "retryable", may_be_billed=True)


def silent(server: str) -> ModelError:
    return broken_off(f"{server} was silent for longer than model.timeout_seconds allows")


def is_about_the_content(status: int | None, text: str) -> bool:
    """Was a fatal refusal due to what this request said, so that another may well succeed?"""
    return says(CONTENT, text) or (status in REFUSED and not says(ACCOUNT, text))


def json_object(text: str) -> dict[str, Any] | None:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _error_in(sent: dict[str, Any]) -> Any:
    """Most servers put it at the top, OpenRouter also into the choice, and some into their own."""
    places = [sent, sent.get("x_groq"), sent.get("response")]
    if isinstance(sent.get("choices"), list):
        places += sent["choices"]
    for place in places:
        if isinstance(place, dict) and place.get("error"):
            return place["error"]
    return None


def _reason_in(body: str) -> str:
    """The server's own words. OpenRouter wraps those of the provider behind it."""
    sent = json_object(body.strip().strip("[]")) or {}  # Gemini's is in a list.
    problem = _error_in(sent) or sent
    if isinstance(problem, str):
        return problem
    if not isinstance(problem, dict) or not problem.get("message"):
        return body
    reason = str(problem["message"])
    if isinstance(problem.get("code"), str):
        reason = f"{problem['code']}: {reason}"
    metadata = problem.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        reason += f": {_reason_in(str(metadata['raw']))}"
    return reason


def _wait_asked_for(headers: Mapping[str, str], body: str) -> float | None:
    """Servers name it in milliseconds, in seconds, as a date, or in the body."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    delay = re.search(r"retryDelay\W+([\d.]+)s", body)
    return float(delay[1]) if delay else None
