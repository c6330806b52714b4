"""Connect to one MCP server, list its tools, call them, and let it go."""

import asyncio
import logging
import re
from concurrent.futures import Future, wait
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import IO, Any

from harness.deadline import in_background
from harness.errors import InputError, ToolError
from harness.extras.mcp import schemas
from harness.extras.mcp.results import text_of
from harness.extras.mcp.transports import Http, Stdio
from harness.formats.config import ToolConfig
from harness.formats.schemas import with_paths
from harness.formats.tool_files import LoadedTool
from harness.runs.services import Services

MAX_PAGES = 100
MAX_NAME_CHARS = 64  # Providers refuse longer names.
START_SECONDS = 60.0  # A start gets at least this, since a server may have to download itself.
_SERVER_NAME = re.compile(r"[\w-]+", re.ASCII)
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)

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
        self._settings = services.plan.config.mcp[name]
        self._transport: Http | Stdio
        if self._settings.url:
            self._transport = Http(services, name)
        else:
            self._transport = Stdio(services, name, stderr)
        self._listed: Future[list[Any]] = Future()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()  # Now a failing event loop cannot cancel it.

    def start(self) -> list[LoadedTool]:
        """Connect and return the server's tools. Raises InputError if it fails or never answers."""
        self._serving = in_background(lambda: asyncio.run(self._serve_until_stopped()))
        listed_or_ended: list[Future[Any]] = [self._listed, self._serving]
        seconds = max(START_SECONDS, self._settings.timeout_seconds)
        self._services.deadline.run(lambda: wait(listed_or_ended, seconds, "FIRST_COMPLETED"))
        if self._listed.done():
            return [self._as_tool(listed) for listed in self._listed.result()]
        if self._serving.done():
            reason = self._reason_for(_innermost(self._serving.exception()))
        else:
            reason = f"no answer in {seconds:g} s"
        raise InputError(self._explain(f"{self._transport.start_failed}: {reason}"))

    def stop(self) -> None:
        self._stopped.set_result(None)
        if self._listed.done():
            wait([self._serving], self._transport.stop_seconds)

    async def _serve_until_stopped(self) -> None:
        """Let `stop` end the connection at any point, even while the server has yet to answer."""
        import anyio

        self._loop = asyncio.get_running_loop()
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._connect)
            await asyncio.wrap_future(self._stopped)
            self._tasks.cancel_scope.cancel()

    async def _connect(self) -> None:
        """Begin the first session, and publish the list of tools."""
        from mcp import ConnectionClosedError

        try:
            await self._begin_session("auto")
        except ConnectionClosedError:
            if self._settings.url:
                raise
            # Old servers, such as those on Python SDK 1.6, die when asked for their versions.
            await self._begin_session("legacy")
        self._listed.set_result(await self._list_tools())

    async def _begin_session(self, mode: str) -> None:
        """The SDK wants one task to open and close a session, so each gets a task to hold it."""
        import anyio
        from mcp import Client

        async def hold(task_status: Any) -> None:
            # The model reads a result as text, so one that misses its own schema is still of use.
            client = Client(self._transport.open(), mode=mode, validate_tool_results=False)
            async with client as self._client:
                task_status.started()
                await anyio.sleep_forever()

        try:
            await self._tasks.start(hold)
        except ExceptionGroup as errors:
            error = _innermost(errors) or errors
            raise error from error.__cause__

    async def _list_tools(self) -> list[Any]:
        """Read every page.

        An empty cursor is a cursor, but some servers end their list with one. Asked for that
        page, they refuse or repeat themselves.
        """
        from mcp import ConnectionClosedError, MCPError

        tools: list[Any] = []
        pages_seen = []
        cursor = None
        for _ in range(MAX_PAGES):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and not isinstance(error, ConnectionClosedError):
                    return tools
                raise
            names = [tool.name for tool in page.tools]
            if cursor == "" and names in pages_seen:
                return tools
            pages_seen.append(names)
            tools += page.tools
            cursor = page.next_cursor
            if cursor is None:
                return tools
        raise InputError(f"its list of tools is longer than {MAX_PAGES} pages")

    def _as_tool(self, listed: Any) -> LoadedTool:
        """Wrap a listed tool. The server's own claims, such as read-only, are not trusted."""
        name = _NOT_IN_A_NAME.sub("_", f"{self._name}__{listed.name}")[:MAX_NAME_CHARS]
        settings = self._services.plan.configured_tools.get(name) or ToolConfig()
        description = settings.description or listed.description or name
        parameters = with_paths(name, schemas.usable(listed.input_schema), settings.paths)
        module = SimpleNamespace(execute=partial(self._call, listed.name))
        risk = settings.risk or "high"
        return LoadedTool(name, description, parameters, module.execute, risk=risk, module=module)

    def _call(self, tool: str, /, **arguments: Any) -> str:
        from mcp import ConnectionClosedError, MCPError, RequestTimeoutError

        if self._serving.done():
            raise ToolError(self._explain(self._transport.lost))
        seconds = self._settings.timeout_seconds
        call = self._send(tool, arguments, seconds)
        try:
            result = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except (RequestTimeoutError, TimeoutError):
            raise ToolError(f"no answer in {seconds:g} s; the call may still take effect") from None
        except ConnectionClosedError:
            raise ToolError(self._explain(self._transport.lost)) from None
        except MCPError as error:
            raise ToolError(self._reason_for(error)) from None
        if result.is_error:
            raise ToolError(text_of(result))
        return text_of(result)

    async def _send(self, tool: str, arguments: dict[str, Any], seconds: float) -> Any:
        """A server that has forgotten the session has not run the call, so it is sent again."""
        from mcp import SessionNotFoundError

        try:
            return await self._client.call_tool(tool, arguments, read_timeout_seconds=seconds)
        except SessionNotFoundError:
            await asyncio.wait_for(self._begin_session("auto"), seconds)
        return await self._client.call_tool(tool, arguments, read_timeout_seconds=seconds)

    def _reason_for(self, error: BaseException | None) -> str:
        """Put an error into words, with the HTTP status behind it if there is one."""
        from mcp import ConnectionClosedError

        if isinstance(error, ConnectionClosedError) and self._settings.url:
            return f"it cannot be reached ({error.__cause__ or error})"
        refusal = self._transport.refusal()
        if refusal:
            return f"{error} ({refusal})"
        return str(error)

    def _explain(self, what_happened: str) -> str:
        """Say what happened to the server, and add what its transport knows."""
        message = f"the MCP server '{self._name}' {what_happened}\n{self._transport.details()}"
        return str(self._services.secrets.redact(message.strip()))


def _innermost(error: BaseException | None) -> BaseException | None:
    """Unwrap an error from the groups that the SDK's tasks put around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
