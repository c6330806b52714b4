"""The tools of MCP servers join the registry as `server__tool`, behind the same gate."""

import asyncio
import json
import logging
import os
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
from harness.errors import InputError, ToolError
from harness.parsing import policy_names
from harness.parsing.tool_files import discover
from harness.services import Plan, Services
from harness.tools import Tool
from harness.util.deadline import in_background
from harness.util.inputs import suggest

MAX_PAGES = 100
MAX_NAME_CHARS = 64  # providers refuse longer names
START_SECONDS = 60.0  # at least; a server may have to download itself first
STOP_SECONDS = 3  # after that it is ended like any child
# Otherwise the SDK prints a traceback for each stray line on a server's stdout.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@contextmanager
def connected(services: Services) -> Iterator[tuple[list[Tool], list[str]]]:
    """Start the servers whose tools the task may use, for as long as the block lasts.

    Yields their tools, and the names of those that the task and the policy allow.
    """
    plan = services.plan
    named = None if plan.task.allowed is None else [name for _, name in plan.task.allowed]
    needed = [n for n in plan.config.mcp if named is None or n in map(plan.config.server_of, named)]
    with ExitStack() as stack:
        found: dict[str, Tool] = {}
        for name in needed:
            stderr = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            server = _Server(services, name, stderr)
            stack.callback(server.stop)
            for tool in server.start():
                taken = tool.name in found or tool.name in plan.tools
                if problem := "its name is taken" if taken else _schema_problem(tool.parameters):
                    services.warn(f"the MCP tool '{tool.name}' is left out: {problem}")
                else:
                    found[tool.name] = tool
        for warning in [*_check_names(plan, needed, found), *_blocks_that_miss(plan, found)]:
            services.warn(warning)
        wanted = [name for name in found if named is None or name in named]
        allowed = [name for name in wanted if not plan.policy.blocks(name, read_only=False)]
        yield list(found.values()), allowed


def _check_names(plan: Plan, started: list[str], found: dict[str, Tool]) -> list[str]:
    """Check the names that the plan had to take on trust, and return any warnings."""
    places = {name: f"{plan.project.file}: tools.{name}" for name in plan.configured_tools}
    places |= {name: f"{plan.file}:{line}" for line, name in plan.task.allowed or []}
    loaded = [*plan.tools, *found]
    own = discover(plan.project.path("tools"))
    for name, place in places.items():
        if plan.config.server_of(name) in started and name not in loaded and name not in own:
            raise InputError(f"{place}: unknown tool '{name}'; {suggest(name, loaded)}")
    unstarted = [server for server in plan.config.mcp if server not in started]
    known = {*loaded, *places, *own}
    return policy_names.check_names(plan.policy.layers, known, unstarted, plan.places_of_blocks())


def _blocks_that_miss(plan: Plan, found: dict[str, Tool]) -> Iterator[str]:
    """Whoever blocks `write_file` may not know that a server brings another."""
    for name in found:
        bare = name.removeprefix(f"{plan.config.server_of(name)}__")
        if (source := plan.policy.blocks(bare)) and not plan.policy.blocks(name):
            yield f"{source} blocks '{bare}', which does not cover '{name}'"


def _schema_problem(schema: dict[str, Any]) -> str | None:
    """The gate validates with it, so it must be sound, and refer to nothing on the web."""
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        return f"its parameters are not JSON Schema: {error.message}"
    outside = re.search(r'"\$(?:ref|dynamicRef)": "([^#"][^"]*)"', json.dumps(schema))
    return f"its parameters refer to {outside[1]}" if outside else None


class _Server:
    """The SDK is async only, so each server has an event loop in a thread of its own."""

    def __init__(self, services: Services, name: str, stderr: IO[str]) -> None:
        if not re.fullmatch(r"[\w-]+", name, flags=re.ASCII):  # or no block would match its tools
            raise InputError(f"mcp.{name}: name a server with letters, digits, _ and - only")
        if not find_spec("mcp"):
            raise InputError("`mcp:` in the config needs the `mcp` extra: pip install '.[mcp]'")
        with services.deadline.clock.paused():  # a slow import is set-up, as a model's is
            import mcp  # noqa: F401
        self._services, self._name, self._stderr = services, name, stderr
        self._settings = services.plan.config.mcp[name]
        self._listed: Future[list[Any]] = Future()
        self._stopped: Future[None] = Future()

    def start(self) -> list[Tool]:
        self._serving = in_background(lambda: asyncio.run(self._serve()))
        either: list[Future[Any]] = [self._listed, self._serving]
        seconds = max(START_SECONDS, self._settings.timeout_seconds)
        self._services.deadline.run(lambda: wait(either, seconds, "FIRST_COMPLETED"))
        if self._listed.done():
            return [self._as_tool(listed) for listed in self._listed.result()]
        error = self._serving.exception() if self._serving.done() else f"no answer in {seconds:g} s"
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise InputError(self._with_last_words(f"did not start: {error}"))

    def stop(self) -> None:
        self._stopped.set_result(None)
        if self._listed.done():
            wait([self._serving], STOP_SECONDS)

    async def _serve(self) -> None:
        from mcp import Client, StdioServerParameters, stdio_client

        process = StdioServerParameters(
            command=self._settings.command,
            args=self._settings.args,
            env=self._environment(),
            cwd=self._services.plan.project.file.parent,
            encoding_error_handler="replace",
        )
        async with Client(stdio_client(process, errlog=self._stderr)) as client:  # type: ignore[arg-type]
            self._client, self._loop = client, asyncio.get_running_loop()
            listed, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed += page.tools
                if not (cursor := page.next_cursor):
                    break
            else:
                raise InputError(f"its list of tools is longer than {MAX_PAGES} pages")
            self._listed.set_result(listed)
            await asyncio.wrap_future(self._stopped)

    def _environment(self) -> dict[str, str]:
        """That of any child, so without keys. `${NAME}` in the config hands one over."""

        def value_of(reference: re.Match[str]) -> str:
            if (value := self._services.secrets.get(reference[1])) is None:
                raise InputError(f"{reference[1]} is set neither in .env nor in the environment")
            return value

        own = {k: re.sub(r"\$\{(\w+)\}", value_of, v) for k, v in self._settings.env.items()}
        return self._services.processes.environment() | own

    def _as_tool(self, listed: Any) -> Tool:
        """What a server claims about its tool, such as being read-only, counts for nothing."""
        name = re.sub(r"[^\w-]", "_", f"{self._name}__{listed.name}", flags=re.ASCII)
        name = name[:MAX_NAME_CHARS]
        settings = self._services.plan.configured_tools.get(name) or ToolConfig()
        description = settings.description or listed.description or name
        module = SimpleNamespace(execute=partial(self._call, listed.name))
        risk = settings.risk or "high"
        return Tool(name, description, listed.input_schema, risk=risk, module=module)

    def _call(self, tool: str, /, **arguments: Any) -> str:
        from mcp import ConnectionClosedError, MCPError, RequestTimeoutError

        if self._serving.done():
            raise ToolError(self._with_last_words("has ended"))
        seconds = self._settings.timeout_seconds
        call = self._client.call_tool(tool, arguments, read_timeout_seconds=seconds)
        try:
            result = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except RequestTimeoutError:
            raise ToolError(f"no answer in {seconds:g} s; the call may still take effect") from None
        except ConnectionClosedError:
            raise ToolError(self._with_last_words("has ended")) from None
        except MCPError as error:
            raise ToolError(str(error)) from None
        if result.is_error:
            raise ToolError(_text_of(result))
        return _text_of(result)

    def _with_last_words(self, what_happened: str) -> str:
        """The end of its stderr. Keys go before the cut, which could leave half of one."""
        self._stderr.seek(max(0, os.fstat(self._stderr.fileno()).st_size - 10_000))
        said = self._services.secrets.redact(self._stderr.read(10_000))[-600:]
        return f"the MCP server '{self._name}' {what_happened}\n{said}".strip()


def _text_of(result: Any) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    texts = []
    for block in result.content:
        inner = getattr(block, "resource", block)
        texts.append(getattr(inner, "text", f"[{block.type} {getattr(inner, 'uri', 'left out')}]"))
    return "\n".join(texts)
