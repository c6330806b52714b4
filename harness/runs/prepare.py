"""Read and check all that a run needs, before it spends anything. `--dry-run` stops after this."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness import memory
from harness.errors import InputError, ToolError
from harness.files.secrets import Secrets
from harness.formats import markdown, params, settings, tool_files
from harness.formats.config import (
    BudgetConfig,
    Config,
    ModelConfig,
    ModelSpec,
    ToolConfig,
    policy_of,
)
from harness.formats.criteria import parse_criterion
from harness.formats.inputs import read_text
from harness.formats.task_file import TaskFile, check_program, parse_task
from harness.formats.tool_files import LoadedTool
from harness.models.base import Model
from harness.runs import confine, rights, targets, trust, validate
from harness.runs.backends import check_caps, create_model
from harness.runs.guidance import with_guidance, with_skills
from harness.runs.options import Options
from harness.runs.plan import Plan
from harness.runs.project import (
    DEFAULT_POLICY,
    GUEST_PATHS,
    USUAL_PATHS,
    Project,
)
from harness.runs.toolset import own_tools, with_tools
from harness.tools import Arguments
from harness.workspace import Workspace

DEFAULT_TOOLS = (
    *("read_file", "write_file", "edit_file", "list_files", "search_files"),
    *("run_shell", "web_search", "summarize"),
)
PROMPT_NAME = "(prompt)"  # stands where a task's file name would
MAX_MEMORY_BYTES = 10_000_000


def prepare(
    options: Options,
    environment: Mapping[str, str],
    driver_arguments: Callable[[LoadedTool | None], Arguments] = lambda driver: {},
    dry_run: bool = False,
) -> Plan:
    """Make the plan for a task or a program. Raises InputError for all that is wrong with it."""
    plan = with_params(_prepare_unfilled(options, environment, dry_run), options.params)
    return _ready_to_start(plan, driver_arguments)


def prepare_shared(options: Options, environment: Mapping[str, str], dry_run: bool = False) -> Plan:
    """Make a plan for many runs, each of which fills in its own parameters."""
    return _ready_to_start(_prepare_unfilled(options, environment, dry_run), lambda driver: {})


def _prepare_unfilled(options: Options, environment: Mapping[str, str], dry_run: bool) -> Plan:
    project, path, source, task = _read(options)
    project.refuse_links(GUEST_PATHS if project.is_guest else USUAL_PATHS)
    config = _resolved_config(project.config, task, options, is_program=path.suffix == ".py")
    given = settings.as_config(options.settings, config)
    config = _with_settings(config, given, options.max_cost)
    project = replace(project, config=config)
    secrets = project.secrets(environment)
    layers = rights.policy_layers(project, task, path, given.policy)
    workspace = rights.workspace_for(project, task, path, layers, options, environment)
    secrets.spare([Path.cwd(), project.file, project.file.parent, path, workspace.root])
    secrets.spare([*workspace.protected, *workspace.hidden, project.report("any").parent])
    if isinstance(options.model, Model):
        model = options.model
        check_caps(model, config.budget)
        config = config.model_copy(update={"model": model.config})
    else:
        model = create_model(config.model, secrets, config.budget)

    plan = Plan(
        file=path,
        source=source,
        project=project,
        config=config,
        task=task,
        secrets=secrets,
        policy=policy_of(layers, workspace),
        layers=layers,
        workspace=workspace,
        model=model,
        other_model=partial(_other_model, model.config, secrets, config),
        criteria=tuple(map(parse_criterion, task.criteria)),
        memories=_memories(project),
        prompt=options.prompt,
        flags=_flags(options, project, workspace),
        dry_run=dry_run,
    )
    plan = replace(plan, targets=targets.names_in(plan, task.settings.params or options.params))
    plan = targets.hiding(plan, targets.files_of(plan))
    plan.warnings.extend(_left_out(plan))
    validate.hints(plan)
    plan = with_guidance(with_tools(with_skills(plan), options.tools))
    validate.prose(plan)
    validate.rules(plan.policy, plan.tools)
    return replace(plan, sandbox=confine.sandbox_for(plan))


def with_params(plan: Plan, given: Mapping[str, str]) -> Plan:
    """Fill in the parameters. A task that declares none keeps any `{{text}}` as it is."""
    declared = plan.task.settings.params
    if plan.is_program or (plan.prompt is not None and given):  # These have no front matter.
        declared = dict.fromkeys(given)
    values = params.resolve(declared or {}, given, plan.file.name)
    plan = replace(plan, params=values, flags={**plan.flags, "params": dict(given)})
    if declared is not None:
        try:
            text = params.fill(plan.task.text, values)
            cannot_do = [params.fill(item, values) for item in plan.task.cannot_do]
            criteria = []
            for each in plan.criteria:
                filled = params.fill_criterion(each, values, plan.workspace.root)
                criteria.append(replace(filled, masked=targets.masked(each, values, plan.targets)))
        except InputError as error:
            raise InputError(f"{plan.file.name}: {error}") from None
        task = replace(plan.task, text=text, cannot_do=cannot_do)
        plan = replace(plan, task=task, criteria=tuple(criteria))
    validate.criteria(plan)
    return plan


def _ready_to_start(plan: Plan, driver_arguments: Callable[[LoadedTool | None], Arguments]) -> Plan:
    if plan.task.driver:
        driver = plan.tools[plan.task.driver.text]
        return _with_driver(replace(plan, driver_arguments=driver_arguments(driver)), driver)
    driver_arguments(None)  # Without a driver, any further flag is an error.
    if not plan.is_program:  # A driver or a program may bring models of its own.
        problem = plan.model.problem()
        if problem and (unread := _unread_keys(plan.project)):
            problem += f"; {unread}"
        plan.need(problem)
    return plan


def driver_of(options: Options) -> LoadedTool | None:
    """The task's driver, if it has one that can be found."""
    project, _, _, task = _read(options)
    if not task.driver:
        return None
    file = tool_files.discover(own_tools(project)).get(task.driver.text)
    return LoadedTool.load(task.driver.text, file, ToolConfig()) if file else None


def _read(options: Options) -> tuple[Project, Path, str, TaskFile]:
    """Find the project, and return it with the task's path, its source and its parts."""
    if options.file is None:
        project = _project(options)
        path, source = project.file.with_name(PROMPT_NAME), options.prompt or ""
        # The text may be pasted from anywhere, so nothing in it can set a command or a right.
        task = TaskFile(text=source)
    else:
        source, path = read_text(Path(options.file)), Path(options.file).resolve()
        if path.suffix == ".py":
            check_program(source, options.file)
            if options.checks or options.driver:
                raise InputError(
                    "--check is for tasks, as is --driver; a program decides by itself"
                )
            task = TaskFile()
        else:
            task = parse_task(source, options.file)
        project = _project(options)
    task.criteria += options.checks
    if options.driver:
        task.driver = markdown.Item(0, options.driver)
    return project, path, source, task


def _project(options: Options) -> Project:
    origin = options.origin
    if options.config or not origin:
        is_program = str(options.file).endswith(".py")  # It works in the current folder.
        return Project.for_task(options.config, options.file, options.is_guest or is_program)
    is_trusted = origin.is_trusted or bool(trust.answer_for(origin.config.parent))
    return Project.load(origin.config, is_trusted, options.is_guest, options.own_config)


def _recalls(project: Project) -> bool:
    """In a folder that is not trusted, only a memory file that the user named is read."""
    return project.is_trusted or project.config.memory.file not in (*USUAL_PATHS, *GUEST_PATHS)


def _memories(project: Project) -> tuple[str, ...]:
    if not _recalls(project):
        return ()
    return tuple(memory.recall(project.memory, project.config.memory.max_entries, _notes_in))


def _notes_in(file: Path) -> list[str]:
    return [item.text for item in markdown.items(read_text(file, MAX_MEMORY_BYTES))]


def _left_out(plan: Plan) -> list[str]:
    """Warn of the files of an untrusted folder that the user may expect to apply."""
    project = plan.project
    if project.is_trusted:
        return []
    names = [project.file.name, DEFAULT_POLICY]
    if not _recalls(project):
        names.append(project.config.memory.file)
    warnings = []
    if found := [name for name in names if project.path(name).is_file()]:
        warnings.append(f"not used, as this folder is not trusted: {', '.join(found)}; see `trust`")
    found_no_key = plan.config.model.provider == "auto" and plan.model.config.provider == "local"
    if found_no_key and (unread := _unread_keys(project)):
        warnings.append(f"no key is set, so the local model answers; {unread}")
    return warnings


def _unread_keys(project: Project) -> str:
    if project.is_trusted or not project.path(".env").is_file():
        return ""
    return "this folder's .env is not read, and `agent-harness trust` would use it"


def _flags(options: Options, project: Project, workspace: Workspace) -> dict[str, Any]:
    return {
        "prompt": options.prompt,
        "model_flag": None if isinstance(options.model, Model) else options.model,
        "workspace_flag": workspace.root if options.workspace else None,
        "check_flags": options.checks,
        "driver_flag": options.driver,
        "max_cost_flag": options.max_cost,
        "function_tools": [getattr(function, "__name__", "") for function in options.tools],
        "is_guest": project.is_guest,
        "settings": options.settings,
    }


def _model_config(spec: ModelSpec) -> ModelConfig:
    try:
        return ModelConfig.model_validate(spec)
    except ValidationError as error:
        raise InputError(f"model {spec!r}: {error.errors()[0]['msg']}") from None


def _other_model(own: ModelConfig, secrets: Secrets, config: Config, spec: ModelSpec) -> Model:
    return create_model(own.switched_to(_model_config(spec)), secrets, config.budget)


def _resolved_config(config: Config, task: TaskFile, options: Options, is_program: bool) -> Config:
    """Lay the task's front matter, and then `--model`, over the project's config."""
    model = config.model.switched_to(task.settings.model)
    if options.model and not isinstance(options.model, Model):
        model = model.switched_to(_model_config(options.model))
    budget = config.budget.overridden_by(task.settings.budget)

    tools = config.tools
    if tools is None:
        tools = dict.fromkeys(DEFAULT_TOOLS)
        if not is_program and not task.driver:  # Those are meant to run without anybody.
            tools["ask_user"] = None
    tools = {getattr(function, "__name__", ""): None for function in options.tools} | tools
    return config.model_copy(update={"model": model, "budget": budget, "tools": tools})


def _with_settings(config: Config, given: Config, max_cost: float | None) -> Config:
    """Lay `--set`, and then `--max-cost`, over all else."""
    config = config.below(given)
    if given.policy.file:
        policy = config.policy.model_copy(update={"file": given.policy.file})
        config = config.model_copy(update={"policy": policy})
    if max_cost is not None:
        config = config.below(Config(budget=BudgetConfig(max_cost_usd=max_cost)))
    return config


def _with_driver(plan: Plan, driver: LoadedTool) -> Plan:
    """Check the driver's arguments, and let its own hooks look at the plan."""
    try:
        arguments = driver.validate(dict(plan.driver_arguments))
        edits_only_copies = getattr(driver.module, "edits_only_copies", None)
        if edits_only_copies and edits_only_copies(plan, **arguments):
            layers = {name: layer for name, layer in plan.layers.items() if name != rights.DEFAULT}
            plan = replace(plan, layers=layers, policy=policy_of(layers, plan.workspace))
        if not hasattr(driver.module, "check"):
            return plan
        return replace(plan, driver_notes=tuple(driver.module.check(plan, **arguments) or ()))
    except ToolError as error:
        raise InputError(str(error)) from None
