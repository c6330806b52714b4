"""Plain HTTP to a model's server: post JSON, and read the objects that come back."""

import json
import ssl
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx

from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.models import faults
from harness.models.reply_size import limited
from harness.models.request_json import RequestJson
from harness.text import one_line

CONNECT_SECONDS = 10
NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class Connection:
    """One client for all of a model's conversations. It obeys the environment's proxy settings."""

    def __init__(self, server: str, headers: Mapping[str, str], secrets: Secrets) -> None:
        self._server = server
        self._secrets = secrets
        self._json = RequestJson()
        try:
            self._client = httpx.Client(
                headers={"Content-Type": "application/json", **headers},
                verify=_trusted_certificates(secrets.child_env()),
                follow_redirects=True,
                limits=httpx.Limits(max_connections=None),
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise InputError(f"the proxy or certificate settings cannot be used: {error}") from None

    def close(self) -> None:
        self._client.close()

    def post(self, url: str, body: dict[str, Any], silence: float) -> Iterator[dict[str, Any]]:
        """Yield the reply's one object or, from a stream, each as it arrives. Raises ModelError."""
        content = self._json.encode(body)
        timeout = httpx.Timeout(silence, connect=min(silence, CONNECT_SECONDS))
        try:
            with self._client.stream("POST", url, content=content, timeout=timeout) as response:
                if not response.is_success:
                    text = b"".join(_bytes_of(response)).decode(errors="replace")
                    raise self._complaint(response.status_code, text, response.headers)
                for data in _payloads(response):
                    yield self._parse(data)
        except NEVER_CONNECTED as error:
            raise faults.unreachable(self._server, str(error)) from None
        except httpx.TimeoutException:
            raise faults.broken_off(f"{self._server} was silent for {silence:g} s") from None
        except (httpx.InvalidURL, httpx.TooManyRedirects, UnicodeError) as error:
            raise ModelError(f"cannot use the address {self._server}: {error}") from None
        except httpx.HTTPError as error:
            raise faults.broken_off(f"lost the connection to {self._server}: {error}") from None

    def _parse(self, data: bytes) -> dict[str, Any]:
        """Read one object. It may hold an error, although the status was 200."""
        text = data.decode(errors="replace")
        parsed = _json_object(text)
        if parsed is None:
            error = faults.broken_off(f"{self._server} sent no JSON object: {self._shown(text)}")
            error.unreachable = text.lstrip().startswith("<")  # A web page is no model's reply.
            raise error
        problem = _error_in(parsed)
        if problem:
            code = problem.get("code") if isinstance(problem, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 500
            error = self._complaint(status, json.dumps({"error": problem}), {})
            error.may_be_billed = True
            raise error
        return parsed

    def _complaint(self, status: int, body: str, headers: Mapping[str, str]) -> ModelError:
        problem = (_json_object(body.strip().strip("[]")) or {}).get("error")  # Gemini's is a list.
        text = body
        if isinstance(problem, str):
            text = problem
        elif isinstance(problem, dict) and problem.get("message"):
            text = str(problem["message"])
            if isinstance(problem.get("code"), str):
                text = f"{problem['code']}: {text}"
        return faults.from_reply(status, self._shown(text), headers, body)

    def _shown(self, text: str) -> str:
        # Redact API keys before truncating, or a key cut in half would escape.
        return one_line(self._secrets.redact(text), 600)


def _trusted_certificates(environment: Mapping[str, str]) -> ssl.SSLContext:
    """httpx reads SSL_CERT_FILE and SSL_CERT_DIR. The other two names are litellm's."""
    verify = environment.get("SSL_VERIFY", "")
    if verify and Path(verify).is_file():
        context = ssl.create_default_context(cafile=verify)
    else:
        context = httpx.create_ssl_context(verify=verify.lower() != "false")
    if environment.get("SSL_CERTIFICATE"):
        context.load_cert_chain(environment["SSL_CERTIFICATE"])
    return context


def _payloads(response: httpx.Response) -> Iterable[bytes]:
    """The reply's own type decides, since some servers answer a stream request in one piece."""
    content_type = response.headers.get("content-type", "")
    if "event-stream" in content_type:
        return _events(_lines(_bytes_of(response)))
    if "ndjson" in content_type:
        return filter(None, _lines(_bytes_of(response)))
    return [b"".join(_bytes_of(response))]


def _bytes_of(response: httpx.Response) -> Iterator[bytes]:
    return limited(response.iter_bytes(), response.headers.get("content-type", ""))


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Split bytes and not text, which would also split at a U+2028 inside a JSON string."""
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            yield line.rstrip(b"\r")
    yield unfinished
    yield b""  # This ends a last event that lacks its blank line.


def _events(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event. Comments and other fields are passed over."""
    data: list[bytes] = []
    for line in lines:
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:").strip())
        elif not line:
            if data == [b"[DONE]"]:
                return
            if any(data):
                yield b"\n".join(data)
            data = []


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _error_in(parsed: dict[str, Any]) -> Any:
    """Most servers put it at the top, OpenRouter also into the choice, and Groq into its own."""
    places = [parsed, parsed.get("x_groq")]
    if isinstance(parsed.get("choices"), list):
        places += parsed["choices"]
    for place in places:
        if isinstance(place, dict) and place.get("error"):
            return place["error"]
    return None
