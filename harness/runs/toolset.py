"""Load the tools that a run can use: the shipped ones, the project's, and a caller's functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.formats import tool_files
from harness.formats.config import ToolConfig
from harness.formats.functions import as_module
from harness.formats.tool_files import LoadedTool
from harness.runs import validate
from harness.runs.plan import Plan
from harness.runs.project import Project
from harness.workspace import Workspace


def with_tools(plan: Plan, functions: Sequence[Callable[..., Any]]) -> Plan:
    """Import the tools that this run can use, and no others."""
    task, configured = plan.task, plan.configured_tools
    files = tool_files.discover(own_tools(plan.project, plan.workspace))
    modules = {module.NAME: module for module in map(as_module, functions)}
    if len(modules) < len(functions):
        raise InputError("tools: two of the functions have the same name")
    wanted = list(configured)
    if task.allowed is not None:
        wanted = [item.text for item in task.allowed]
        if plan.skills:
            wanted.append("read_skill")
    needed = [*wanted, task.driver.text] if task.driver else wanted
    validate.tool_names(plan, needed, [*files, *modules])

    tools = {}
    for name in dict.fromkeys(needed):
        settings = configured.get(name) or ToolConfig()
        if plan.policy.blocks(name):
            continue
        if name in modules:
            tools[name] = LoadedTool.of(name, modules[name], settings, "tools")
        elif name in files:
            tools[name] = LoadedTool.load(name, files[name], settings)
    if task.driver and task.driver.text not in tools:
        source = plan.policy.blocks(task.driver.text) or "being an MCP tool"
        raise InputError(f"{plan.file}:{task.driver.number}: the driver is blocked by {source}")
    allowed = []
    for name, tool in tools.items():
        if name in wanted and not plan.policy.blocks(name, tool.read_only):
            allowed.append(name)
        needs = getattr(tool.module, "NEEDS", None)
        if needs and not plan.secrets.get(needs):
            tools[name] = replace(tool, driver_only=True)
            if task.allowed is not None:
                plan.warnings.append(f"{name} is not offered to the model; put {needs} in .env")
    return replace(plan, tools=tools, allowed=tuple(allowed))


def own_tools(project: Project, workspace: Workspace | None = None) -> Path:
    """Without a config, a `tools/` in the workspace is a repository's own, and is not loaded."""
    folder = project.path("tools")
    in_workspace = workspace and folder.is_relative_to(workspace.root)
    if not project.is_trusted or project.is_guest or (in_workspace and not project.has_config):
        return tool_files.SHIPPED
    return folder
