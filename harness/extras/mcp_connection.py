"""Start one MCP server, list its tools, call them, and stop it."""

import asyncio
import json
import logging
import os
import re
from concurrent.futures import Future, wait
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import IO, Any

from harness.config import ToolConfig
from harness.errors import InputError, ToolError
from harness.services import Services
from harness.tools import Tool
from harness.util.deadline import in_background

MAX_PAGES = 100
MAX_NAME_CHARS = 64  # Providers refuse longer names.
START_SECONDS = 60.0  # A start gets at least this, since a server may have to download itself.
STOP_SECONDS = 3  # A server that takes longer to stop is ended like any other child.
STDERR_BYTES_READ = 10_000
STDERR_CHARS_SHOWN = 600
_SERVER_NAME = re.compile(r"[\w-]+", re.ASCII)
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}")  # This matches `${NAME}`.

# Without a handler, the SDK prints a traceback for each stray line on a server's stdout.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """The connection to one server. The SDK is async only, so it gets an event loop in a thread."""

    def __init__(self, services: Services, name: str, stderr: IO[str]) -> None:
        # Other characters would be replaced in its tools' names, and then no block would match.
        if not _SERVER_NAME.fullmatch(name):
            raise InputError(f"mcp.{name}: name a server with letters, digits, _ and - only")
        if not find_spec("mcp"):
            raise InputError("`mcp:` in the config needs the `mcp` extra: pip install '.[mcp]'")
        with services.deadline.clock.paused():  # The run is not charged for this slow import.
            import mcp  # noqa: F401
        self._services = services
        self._name = name
        self._stderr = stderr
        self._settings = services.plan.config.mcp[name]
        self._listed: Future[list[Any]] = Future()
        self._stopped: Future[None] = Future()

    def start(self) -> list[Tool]:
        """Start the server and return its tools. Raises InputError if it fails or never answers."""
        self._serving = in_background(lambda: asyncio.run(self._serve()))
        listed_or_ended: list[Future[Any]] = [self._listed, self._serving]
        seconds = max(START_SECONDS, self._settings.timeout_seconds)
        self._services.deadline.run(lambda: wait(listed_or_ended, seconds, "FIRST_COMPLETED"))
        if self._listed.done():
            return [self._as_tool(listed) for listed in self._listed.result()]
        if not self._serving.done():
            raise InputError(self._explain(f"did not start: no answer in {seconds:g} s"))
        error = self._serving.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise InputError(self._explain(f"did not start: {error}"))

    def stop(self) -> None:
        self._stopped.set_result(None)
        if self._listed.done():
            wait([self._serving], STOP_SECONDS)

    async def _serve(self) -> None:
        """Connect, publish the list of tools, and keep the connection open until `stop`."""
        from mcp import Client, StdioServerParameters, stdio_client

        process = StdioServerParameters(
            command=self._settings.command,
            args=self._settings.args,
            env=self._environment(),
            cwd=self._services.plan.project.file.parent,
            encoding_error_handler="replace",
        )
        async with Client(stdio_client(process, errlog=self._stderr)) as client:  # type: ignore[arg-type]
            self._client = client
            self._loop = asyncio.get_running_loop()
            self._listed.set_result(await self._list_tools())
            await asyncio.wrap_future(self._stopped)

    async def _list_tools(self) -> list[Any]:
        tools = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            cursor = page.next_cursor
            if not cursor:
                return tools
        raise InputError(f"its list of tools is longer than {MAX_PAGES} pages")

    def _environment(self) -> dict[str, str]:
        """Add the config's `env` to that of any child. Only `${NAME}` there hands over a key."""
        env = self._services.processes.environment()
        for name, value in self._settings.env.items():
            env[name] = _VARIABLE.sub(self._value_of, value)
        return env

    def _value_of(self, variable: re.Match[str]) -> str:
        value = self._services.secrets.get(variable[1])
        if value is None:
            raise InputError(f"{variable[1]} is set neither in .env nor in the environment")
        return value

    def _as_tool(self, listed: Any) -> Tool:
        """Wrap a listed tool. The server's own claims, such as read-only, are not trusted."""
        name = _NOT_IN_A_NAME.sub("_", f"{self._name}__{listed.name}")[:MAX_NAME_CHARS]
        settings = self._services.plan.configured_tools.get(name) or ToolConfig()
        description = settings.description or listed.description or name
        module = SimpleNamespace(execute=partial(self._call, listed.name))
        risk = settings.risk or "high"
        return Tool(name, description, listed.input_schema, risk=risk, module=module)

    def _call(self, tool: str, /, **arguments: Any) -> str:
        from mcp import ConnectionClosedError, MCPError, RequestTimeoutError

        if self._serving.done():
            raise ToolError(self._explain("has ended"))
        seconds = self._settings.timeout_seconds
        call = self._client.call_tool(tool, arguments, read_timeout_seconds=seconds)
        try:
            result = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except RequestTimeoutError:
            raise ToolError(f"no answer in {seconds:g} s; the call may still take effect") from None
        except ConnectionClosedError:
            raise ToolError(self._explain("has ended")) from None
        except MCPError as error:
            raise ToolError(str(error)) from None
        if result.is_error:
            raise ToolError(_text_of(result))
        return _text_of(result)

    def _explain(self, what_happened: str) -> str:
        """Say what happened to the server, and add the end of its stderr."""
        size = os.fstat(self._stderr.fileno()).st_size
        self._stderr.seek(max(0, size - STDERR_BYTES_READ))
        # Redact API keys before truncating, or a key cut in half would escape.
        stderr = self._services.secrets.redact(self._stderr.read(STDERR_BYTES_READ))
        ending = stderr[-STDERR_CHARS_SHOWN:]
        return f"the MCP server '{self._name}' {what_happened}\n{ending}".strip()


def _text_of(result: Any) -> str:
    """Turn a tool's result into text. A block without text, such as an image, becomes a note."""
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    texts = []
    for block in result.content:
        content = getattr(block, "resource", block)
        if hasattr(content, "text"):
            texts.append(content.text)
        else:
            uri = getattr(content, "uri", "left out")
            texts.append(f"[{block.type} {uri}]")
    return "\n".join(texts)
