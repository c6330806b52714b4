"""The tools of MCP servers join the registry as `server__tool`, behind the same gate."""

import asyncio
import json
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import IO, Any

from harness.config import ToolConfig
from harness.deadline import in_background
from harness.errors import InputError, ToolError
from harness.inputs import suggest
from harness.plan import check_policy_names
from harness.run import Run
from harness.text import clip
from harness.tools import Tool

MAX_PAGES = 100


@contextmanager
def connected(run: Run) -> Iterator[None]:
    """Start the servers whose tools the task may use, for as long as the block lasts."""
    plan = run.plan
    named = None if plan.task.allowed is None else [name for _, name in plan.task.allowed]
    needed = [
        name for name in plan.config.mcp if named is None or name in map(plan.server_of, named)
    ]
    with ExitStack() as stack:
        found: dict[str, Tool] = {}
        for name in needed:
            server = _Server(run, name, stack.enter_context(tempfile.TemporaryFile("w+")))
            stack.callback(server.stop)
            found |= {tool.name: tool for tool in server.start() if tool.name not in plan.tools}
        for name in filter(plan.server_of, [*(named or [])]):
            if name not in found and name not in plan.tools:
                raise InputError(f"{plan.file}: unknown tool '{name}'; {suggest(name, found)}")
        plan.tools.update(found)
        check_policy_names(plan, {*plan.tools, *(plan.config.tools or {})})
        allowed = [name for name in found if named is None or name in named]
        plan.allowed += [name for name in allowed if not plan.policy.blocks(name, read_only=False)]
        run.journal.write("tools_added", tools=[tool.facts() for tool in found.values()])
        yield


class _Server:
    """The SDK is async only, so each server has an event loop in a thread of its own."""

    def __init__(self, run: Run, name: str, stderr: IO[str]) -> None:
        self._run, self._name, self._stderr = run, name, stderr
        self._settings = run.plan.config.mcp[name]
        self._listed: Future[list[Any]] = Future()
        self._stopped: Future[None] = Future()

    def start(self) -> list[Tool]:
        if not find_spec("mcp"):
            raise InputError("`mcp:` in the config needs the `mcp` extra: pip install '.[mcp]'")
        with self._run.deadline.clock.paused():
            import mcp  # noqa: F401
        self._serving = in_background(lambda: asyncio.run(self._serve()))
        either: list[Future[Any]] = [self._listed, self._serving]
        self._run.deadline.run(
            lambda: wait(either, self._settings.timeout_seconds, "FIRST_COMPLETED")
        )
        if self._listed.done():
            return [self._as_tool(listed) for listed in self._listed.result()]
        error = self._serving.exception() if self._serving.done() else TimeoutError("no answer")
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self._stderr.seek(0)
        said = clip(self._run.secrets.clean(self._stderr.read(1_000_000)), 600)
        raise InputError(f"the MCP server '{self._name}' did not start: {error}\n{said}".strip())

    def stop(self) -> None:
        self._stopped.set_result(None)
        if self._listed.done():
            wait([self._serving], timeout=3)  # after that it is ended like any child

    async def _serve(self) -> None:
        from mcp import Client, StdioServerParameters, stdio_client

        def value_of(reference: re.Match[str]) -> str:
            if (value := self._run.secrets.get(reference[1])) is None:
                raise InputError(f"{reference[1]} is set neither in .env nor in the environment")
            return value

        own = {k: re.sub(r"\$\{(\w+)\}", value_of, v) for k, v in self._settings.env.items()}
        process = StdioServerParameters(
            command=self._settings.command,
            args=self._settings.args,
            env=self._run.processes.environment() | own,
            cwd=self._run.plan.project.file.parent,
            encoding_error_handler="replace",
        )
        async with Client(stdio_client(process, errlog=self._stderr)) as client:  # type: ignore[arg-type]
            self._client, self._loop = client, asyncio.get_running_loop()
            listed, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed += page.tools
                if (cursor := page.next_cursor) is None:
                    break
            else:
                raise InputError(f"its list of tools is longer than {MAX_PAGES} pages")
            self._listed.set_result(listed)
            await asyncio.wrap_future(self._stopped)

    def _as_tool(self, listed: Any) -> Tool:
        """What a server claims about its tool, such as being read-only, counts for nothing."""
        name = re.sub(r"[^\w-]", "_", f"{self._name}__{listed.name}", flags=re.ASCII)[:64]
        settings = (self._run.plan.config.tools or {}).get(name) or ToolConfig()
        description = settings.description or listed.description or name
        module = SimpleNamespace(execute=partial(self._call, listed.name))
        return Tool(
            name, description, listed.input_schema, False, settings.risk or "high", False, module
        )

    def _call(self, tool: str, /, **arguments: Any) -> str:
        if self._serving.done():
            raise ToolError(f"the MCP server '{self._name}' has ended")
        seconds = self._settings.timeout_seconds
        call = self._client.call_tool(tool, arguments, read_timeout_seconds=seconds)
        result = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        texts = [
            getattr(getattr(block, "resource", block), "text", None) or f"[{block.type} left out]"
            for block in result.content
        ]
        text = "\n".join(texts) or json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text
