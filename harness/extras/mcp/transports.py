"""The two ways to reach a server: a program's standard streams, or streamable HTTP."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import McpServer
from harness.runs.services import Services

STDERR_BYTES_READ = 10_000
STDERR_CHARS_SHOWN = 600
CONNECT_SECONDS = 30
_VARIABLE = re.compile(r"\$\{(?P<name>[^\W\d]\w*)(?::-(?P<default>[^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Stdio:
    """A server that the run starts as a child process."""

    start_failed = "did not start"
    lost = "has ended"
    stop_seconds = 3  # A server that takes longer to stop is ended like any other child.

    def __init__(self, services: Services, name: str, stderr: IO[str]) -> None:
        settings = services.plan.config.mcp[name]
        secrets = services.secrets
        self._secrets = secrets
        self._stderr = stderr
        self._folder = services.plan.project.folder_of_server(name)
        self._command = expand(settings.command or "", secrets, f"mcp.{name}.command")
        self._args = [expand(word, secrets, f"mcp.{name}.args") for word in settings.args]
        # A child's environment holds no keys, so only `${NAME}` in the config hands one over.
        self._env = services.processes.environment()
        for variable, value in settings.env.items():
            self._env[variable] = expand(value, secrets, f"mcp.{name}.env.{variable}")

    def open(self) -> Any:
        from mcp import StdioServerParameters, stdio_client

        self._stderr.seek(0)
        self._stderr.truncate()  # What an earlier attempt printed would mislead.
        process = StdioServerParameters(
            command=self._command,
            args=self._args,
            env=self._env,
            cwd=self._folder,
            encoding_error_handler="replace",
        )
        return stdio_client(process, errlog=self._stderr)  # type: ignore[arg-type]

    def refusal(self) -> str | None:
        """A pipe refuses nothing: each error comes from the server itself."""
        return None

    def details(self) -> str:
        """The end of the server's stderr."""
        size = os.fstat(self._stderr.fileno()).st_size
        self._stderr.seek(max(0, size - STDERR_BYTES_READ))
        # Redact API keys before truncating, or a key cut in half would escape.
        stderr: str = self._secrets.redact(self._stderr.read(STDERR_BYTES_READ))
        return stderr[-STDERR_CHARS_SHOWN:]


class Http:
    """A server that already runs, at a URL."""

    start_failed = "cannot be used"
    lost = "cannot be reached; the call may still have taken effect"
    stop_seconds = 1  # All that is left to do is to say goodbye.

    def __init__(self, services: Services, name: str) -> None:
        settings = services.plan.config.mcp[name]
        self._name = name
        self._url_as_written = settings.url or ""  # Messages show this, as a variable may be a key.
        self._url = expand(self._url_as_written, services.secrets, f"mcp.{name}.url")
        if not _is_web_address(self._url):
            raise InputError(f"mcp.{name}.url: expected an http:// or https:// address")
        self._headers = {}
        for header, written in settings.headers.items():
            place = f"mcp.{name}.headers"
            if not _HEADER_NAME.fullmatch(header):
                raise InputError(f"{place}: write each header as `Name: value`")
            value = expand(written, services.secrets, f"{place}.{header}").strip()
            # The HTTP library would refuse it too, but with an error that quotes the value.
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"{place}.{header}: the value must be one line of ASCII")
            self._headers[header] = value
        self._last_answer: Any = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        http = httpx2.AsyncClient(
            headers=self._headers,
            timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),  # Each call has its own limit.
            event_hooks={"response": [self._note_answer]},
        )
        transport = streamable_http_client(
            self._url, http_client=http, keep_open_on_network_error=True
        )
        async with http, transport as streams:
            yield streams

    async def _note_answer(self, response: Any) -> None:
        """Keep the answer to the latest message, since the SDK's errors leave its status out."""
        if response.request.method == "POST":
            self._last_answer = response

    def refusal(self) -> str | None:
        """Describe the latest answer, if it was an HTTP error."""
        answer = self._last_answer
        if answer is None or not answer.is_error:
            return None
        status = f"HTTP {answer.status_code} {answer.reason_phrase}".strip()
        if answer.status_code in (401, 403):
            return f"{status}; check mcp.{self._name}.headers"
        return status

    def details(self) -> str:
        return f"its url is {self._url_as_written}"


def expand(text: str, secrets: Secrets, place: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. The error for an unset one names `place`."""

    def value_of(variable: re.Match[str]) -> str:
        name = variable["name"]
        value = secrets.get(name) or variable["default"]
        if value is None:
            raise InputError(f"{place}: {name} is set neither in .env nor in the environment")
        return value

    return _VARIABLE.sub(value_of, text)


def keep_headers_secret(settings: McpServer, secrets: Secrets) -> None:
    """Have each header's value redacted from now on, whatever its variable is called.

    Its parts are redacted too, because a server may quote a token without the `Bearer` before it.
    """
    for written in settings.headers.values():
        for variable in _VARIABLE.finditer(written):
            if value := secrets.get(variable["name"]):
                secrets.add(value)
        with suppress(InputError):  # An unset variable matters only if the server is needed.
            value = expand(written, secrets, "headers").strip()
            secrets.add(value)
            secrets.add(value.rpartition(" ")[2])


def _is_web_address(text: str) -> bool:
    import httpx2

    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
