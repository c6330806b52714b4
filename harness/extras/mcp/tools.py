"""The tools of MCP servers join the registry as `server__tool`, behind the same gate."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.errors import InputError
from harness.extras.mcp.connection import Connection
from harness.extras.mcp.transports import keep_headers_secret
from harness.formats.inputs import suggest
from harness.formats.schemas import problem_with
from harness.formats.tool_files import LoadedTool, discover
from harness.runs import validate
from harness.runs.plan import Plan
from harness.runs.services import Services

MAX_TOOLS = 128
PROVIDERS_WITH_MAX_TOOLS = ("openai", "azure", "groq")


@contextmanager
def connected(services: Services) -> Iterator[tuple[list[LoadedTool], list[str]]]:
    """Connect to the servers whose tools the task may use, for as long as the block lasts.

    Yields their tools, and the names of those that the task and the policy allow.
    """
    plan = services.plan
    for settings in plan.config.mcp.values():
        keep_headers_secret(settings, plan.secrets)
    servers = _servers_needed(plan)
    with ExitStack() as stack:
        tools: dict[str, LoadedTool] = {}
        for server in servers:
            stderr = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            connection = Connection(services, server, stderr)
            stack.callback(connection.stop)
            for tool in connection.start():
                problem = _reason_to_leave_out(tool, plan, tools)
                if problem:
                    services.warn(f"the MCP tool '{tool.name}' is left out: {problem}")
                else:
                    tools[tool.name] = tool
        for warning in _check_names(plan, servers, tools):
            services.warn(warning)
        for warning in _blocks_that_miss(plan, tools):
            services.warn(warning)
        allowed = [name for name in tools if _is_allowed(plan, name)]
        _check_count(services, allowed)
        yield list(tools.values()), allowed


def _servers_needed(plan: Plan) -> list[str]:
    """A task with "Allowed tools" needs only the servers of those tools. Any other needs all."""
    if plan.task.allowed is None:
        return list(plan.config.mcp)
    named = {plan.config.server_of(item.text) for item in plan.task.allowed}
    return [server for server in plan.config.mcp if server in named]


def _is_allowed(plan: Plan, tool: str) -> bool:
    if plan.policy.blocks(tool, read_only=False):
        return False
    if plan.task.allowed is None:
        return True
    return any(item.text == tool for item in plan.task.allowed)


def _check_count(services: Services, from_servers: list[str]) -> None:
    """Stop a run whose provider would refuse so many tools, and warn any other.

    A program or a driver is only warned, since each of its conversations may take fewer.
    """
    plan = services.plan
    count = len(services.offered(plan.allowed)) + len(from_servers)
    if count <= MAX_TOOLS:
        return
    message = (
        f"the task has {count} tools, {len(from_servers)} of them from MCP servers, and some "
        f'providers take at most {MAX_TOOLS}; list those that it needs under "Allowed tools", '
        "or name others in `policy.block`"
    )
    offers_all = not plan.is_program and not plan.task.driver
    model = plan.model.config
    if offers_all and model.provider in PROVIDERS_WITH_MAX_TOOLS and not model.api_base:
        raise InputError(message)
    services.warn(message)


def _check_names(plan: Plan, started: list[str], tools: dict[str, LoadedTool]) -> list[str]:
    """Check the names that the plan had to take on trust, and return any warnings."""
    locations = {name: f"{plan.project.file}: tools.{name}" for name in plan.configured_tools}
    for line, name in plan.task.allowed or []:
        locations[name] = f"{plan.file}:{line}"
    loaded = [*plan.tools, *tools]
    project_tools = discover(plan.project.path("tools"))
    for name, location in locations.items():
        exists = name in loaded or name in project_tools
        if plan.config.server_of(name) in started and not exists:
            raise InputError(f"{location}: unknown tool '{name}'; {suggest(name, loaded)}")
    unstarted = [server for server in plan.config.mcp if server not in started]
    known = {*loaded, *locations, *project_tools}
    return validate.policy_names(plan.policy.layers, known, unstarted, plan.places_of_blocks())


def _blocks_that_miss(plan: Plan, tools: dict[str, LoadedTool]) -> Iterator[str]:
    """Warn of a server's tool whose namesake is blocked.

    Whoever blocks `write_file` may not know that a server brings `files__write_file`.
    """
    for name in tools:
        bare_name = name.removeprefix(f"{plan.config.server_of(name)}__")
        source = plan.policy.blocks(bare_name)
        if source and not plan.policy.blocks(name):
            yield f"{source} blocks '{bare_name}', which does not cover '{name}'"


def _reason_to_leave_out(tool: LoadedTool, plan: Plan, tools: dict[str, LoadedTool]) -> str | None:
    if tool.name in tools or tool.name in plan.tools:
        return "its name is taken"
    problem = problem_with(tool.parameters)
    return problem and f"its schema {problem}"
