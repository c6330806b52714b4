"""Read and check all that a run needs, before it spends anything. `--dry-run` stops after this."""

import os
import shutil
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness import memory, models, tools
from harness.config import Config, ModelConfig, PolicyFile, ToolConfig, parse
from harness.errors import InputError, ToolError
from harness.extras.programs.source import check_program
from harness.models.base import Model
from harness.parsing.criteria import Criterion, parse_criterion
from harness.policy import Policy
from harness.system import sandbox
from harness.system.processes import failure_of
from harness.system.project import DEFAULT_POLICY, Project
from harness.system.sandbox import Sandbox
from harness.system.workspace import CREDENTIALS, Workspace
from harness.task import Task, parse_task
from harness.tools import Tool
from harness.util.inputs import nearest, read_text, suggest
from harness.util.secrets import Secrets

DEFAULT_TOOLS = (
    *("read_file", "write_file", "edit_file", "list_files", "search_files"),
    *("run_shell", "web_search", "summarize"),
)
TYPO_LIKENESS = 0.82  # `wirte_file` is a typo; `send_file` is a tool that does not exist here
Arguments = dict[str, Any]


@dataclass
class Plan:
    file: Path
    source: str
    project: Project
    config: Config  # the project's, with the front matter and --model worked in
    task: Task  # an empty one for a program
    secrets: Secrets
    policy: Policy
    workspace: Workspace
    model: Model
    sandbox: Sandbox = field(default_factory=Sandbox)
    tools: dict[str, Tool] = field(default_factory=dict)
    allowed: list[str] = field(default_factory=list)  # loaded, allowed by the task, not blocked
    criteria: list[Criterion] = field(default_factory=list)
    memories: list[str] = field(default_factory=list)
    model_flag: str | None = None
    driver_arguments: Arguments = field(default_factory=dict)
    driver_notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False

    @property
    def is_program(self) -> bool:
        return self.file.suffix == ".py"

    @property
    def configured_tools(self) -> dict[str, ToolConfig | None]:
        return self.config.tools or {}

    def other_model(self, spec: str | dict[str, Any]) -> Model:
        """`provider/name`, or keys of the `model` section, over this run's model settings."""
        config = self.model.config.switched_to(_model_config(spec))
        return models.create(config, self.secrets, self.config.budget)

    def need(self, problem: str | None) -> None:
        """Something that this machine lacks stops a real run, and only warns a dry one."""
        if problem and not self.dry_run:
            raise InputError(problem)
        self.warnings += [problem] if problem else []

    def server_of(self, tool: str) -> str | None:
        return next((name for name in self.config.mcp if tool.startswith(f"{name}__")), None)


def prepare(
    file: str | os.PathLike[str],
    config_file: str | os.PathLike[str] | None = None,
    model_flag: str | None = None,
    driver_arguments: Callable[[Tool | None], Arguments] = lambda driver: {},
    dry_run: bool = False,
) -> Plan:
    source, path = read_text(Path(file)), Path(file).resolve()
    if path.suffix == ".py":
        check_program(source, file)
    task = Task() if path.suffix == ".py" else parse_task(source, file)
    project = Project.find(config_file, near=path)
    config = _resolved_config(project.config, task, model_flag)
    secrets = Secrets(project.file.with_name(".env"))
    layers = _policy_layers(project, task, path)
    workspace = _workspace(project, task, path, layers)
    model = models.create(config.model, secrets, config.budget)

    policy = Policy(layers, workspace)
    plan = Plan(path, source, project, config, task, secrets, policy, workspace, model)
    plan.model_flag, plan.dry_run = model_flag, dry_run
    plan.memories = memory.recall(project.memory, config.memory.max_entries)
    plan.criteria = _criteria(plan)
    _load_tools(plan)
    _warn_of_tools_in_prose(plan)
    _check_rules(plan)
    plan.sandbox = _sandbox(plan)
    driver = plan.tools[task.driver.text] if task.driver else None
    plan.driver_arguments = driver_arguments(driver)
    if driver:
        _check_driver(plan, driver)
    elif not plan.is_program:  # a driver or a program may bring models of its own
        plan.need(model.problem())
    return plan


def _model_config(spec: str | dict[str, Any]) -> ModelConfig:
    try:
        return ModelConfig.model_validate(spec)
    except ValidationError as error:
        raise InputError(f"model {spec!r}: {error.errors()[0]['msg']}") from None


def _resolved_config(config: Config, task: Task, model_flag: str | None) -> Config:
    model = config.model.switched_to(task.settings.model)
    resolved = {
        "model": model.switched_to(_model_config(model_flag)) if model_flag else model,
        "budget": config.budget.overridden_by(task.settings.budget),
        "tools": dict.fromkeys(DEFAULT_TOOLS) if config.tools is None else config.tools,
    }
    return config.model_copy(update=resolved)


def _policy_layers(project: Project, task: Task, file: Path) -> dict[str, PolicyFile]:
    """The most specific first."""
    own = project.config.policy
    shared = own.file or (DEFAULT_POLICY if project.path(DEFAULT_POLICY).exists() else None)
    layers = {f'"Cannot do" of {file.name}': PolicyFile(block=[n.text for n in task.blocked])}
    if task.settings.policy:
        layers[task.settings.policy] = read_policy(project.path(task.settings.policy))
    layers[project.file.name] = own
    if shared:
        layers[shared] = read_policy(project.path(shared))
    return layers


def read_policy(file: Path) -> PolicyFile:
    return parse(PolicyFile, read_text(file), file)


def _workspace(
    project: Project, task: Task, file: Path, layers: dict[str, PolicyFile]
) -> Workspace:
    named = [task.settings.workspace, *(layer.workspace_root for layer in layers.values())]
    root = project.path(next(filter(None, named), "workspace"))
    policies = filter(None, (task.settings.policy, project.config.policy.file))
    code = [tools.PACKAGE, tools.SHIPPED, Path(sys.prefix).resolve(), project.path("agent.py")]
    protected = [*project.own_files(), *map(project.path, policies), file]
    protected += [path for path in code if path.exists() and not root.is_relative_to(path)]
    if clash := next((path for path in protected if root.is_relative_to(path)), None):
        raise InputError(f"the workspace {root} lies in {clash}, which no tool may change")
    if root.exists() and not root.is_dir():
        raise InputError(f"the workspace {root} is not a folder")
    hidden = [project.path(".env"), *(project.path(f"~/{name}") for name in CREDENTIALS)]
    return Workspace(root, tuple(protected), tuple(hidden))


def _criteria(plan: Plan) -> list[Criterion]:
    criteria = [parse_criterion(text) for text in plan.task.criteria]
    for criterion in criteria:
        try:
            if criterion.kind not in ("judged", "passes"):
                plan.workspace.resolve(criterion.subject)
        except ToolError as error:
            raise InputError(f'{plan.file}: "Done means": {error}') from None
    return criteria


def _load_tools(plan: Plan) -> None:
    """Only what this run can use is imported."""
    task, configured = plan.task, plan.configured_tools
    found = tools.discover(plan.project.path("tools"))
    for line, name in [*(task.allowed or []), *filter(None, [task.driver])]:
        if name not in configured and not plan.server_of(name):
            unlisted = f"list it under `tools:` in {plan.project.file.name}"
            hint = unlisted if name in found else suggest(name, configured)
            raise InputError(f"{plan.file}:{line}: unknown tool '{name}'; {hint}")
    check_policy_names(plan, {*found, *configured})

    wanted = list(configured) if task.allowed is None else [name for _, name in task.allowed]
    for name in dict.fromkeys([*wanted, *([task.driver.text] if task.driver else [])]):
        if name not in found and not plan.server_of(name):
            hint = suggest(name, found)
            raise InputError(f"{plan.project.file}: tools.{name}: no file defines it; {hint}")
        if name in found and not plan.policy.blocks(name):
            plan.tools[name] = tools.load(name, found[name], configured.get(name))
    plan.allowed = [
        name
        for name, tool in plan.tools.items()
        if name in wanted and not plan.policy.blocks(name, tool.read_only)
    ]
    if task.driver and task.driver.text not in plan.tools:
        source = plan.policy.blocks(task.driver.text) or "being an MCP tool"
        raise InputError(f"{plan.file}:{task.driver.number}: the driver is blocked by {source}")


def check_policy_names(plan: Plan, known: Collection[str]) -> None:
    """A misspelt name would leave the real tool unguarded."""
    lines = {name: f"{plan.file}:{line}" for line, name in plan.task.blocked}
    for source, layer in plan.policy.layers.items():
        for name in [*layer.block, *layer.require_approval, *(rule.tool for rule in layer.rules)]:
            server = plan.server_of(name)
            is_wildcard = name == "*" and name not in (*layer.block, *layer.require_approval)
            if name in known or is_wildcard:
                continue
            if server and server not in map(plan.server_of, plan.tools):
                continue  # a server's tools are checked once it has listed them
            where = lines.get(name, source)
            several = set(name) & set("*, ")
            meant = not several and nearest(name.replace("-", "_"), known, TYPO_LIKENESS)
            if meant or several:
                hint = f"did you mean '{meant}'?" if meant else "give one whole name for each entry"
                raise InputError(f"{where}: no tool '{name}'; {hint}")
            if name not in layer.block:
                plan.warnings.append(f"{source}: there is no tool '{name}'")


def _warn_of_tools_in_prose(plan: Plan) -> None:
    """`Never use run_shell` looks like a block, and is only a request."""
    configured = plan.configured_tools
    for prose in plan.task.not_enforced(configured):
        if named := [name for name in configured if "_" in name and name in prose]:
            plan.warnings.append(
                f"not enforced: {prose} (to block {named[0]}, start with its name)"
            )


def _check_rules(plan: Plan) -> None:
    """A `path` rule for run_shell would look like a guard and never match."""
    for name, tool in plan.tools.items():
        schema = str(tool.parameters).lower()
        for source, rule in plan.policy.rules_for(name):
            for condition in ("path", "command"):
                if rule.tool == name and getattr(rule, condition) and condition not in schema:
                    raise InputError(f"{source}: {name} has no `{condition}` for a rule to match")


def _sandbox(plan: Plan) -> Sandbox:
    """The strictest mode that any layer sets, with all that any layer grants."""
    layers = plan.policy.layers.values()
    asked = {layer.sandbox for layer in layers}
    mode = next((mode for mode in ("required", "auto", "off") if mode in asked), "auto")
    program, problem = shutil.which("bwrap") or "", None
    if mode != "off":
        trial = [*sandbox.base_command(program), "/bin/sh", "-c", ":"]
        problem = failure_of(trial) if program else "it is not installed"
    if problem and mode == "required":
        plan.need(f"policy.sandbox is required, but bubblewrap does not work here: {problem}")
    elif problem and "run_shell" in plan.tools:
        plan.warnings.append(
            f"NO SANDBOX: the model's commands can do all that you can. Bubblewrap: {problem}"
        )
    return Sandbox(
        mode,
        program,
        problem,
        network=any(layer.network for layer in layers),
        writable=tuple(plan.project.path(name) for layer in layers for name in layer.writable),
        pass_env=tuple(name for layer in layers for name in layer.pass_env),
    )


def _check_driver(plan: Plan, driver: Tool) -> None:
    try:
        arguments = driver.validate(plan.driver_arguments)
        if hasattr(driver.module, "check"):
            plan.driver_notes = list(driver.module.check(plan, **arguments))
    except ToolError as error:
        raise InputError(str(error)) from None
