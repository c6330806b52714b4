"""`run --dry-run`: print the plan."""

import shlex
import sys

from harness.cli import flags
from harness.cli.main import json_without_a_run
from harness.formats.config import ToolConfig
from harness.formats.criteria import method_of
from harness.runs import confine
from harness.runs.plan import Plan
from harness.runs.project import CONFIG_NAME
from harness.sandbox.environment import own_folder
from harness.text import one_line, printable
from harness.tools import Tool


def show(plan: Plan, as_json: bool) -> int:
    for warning in plan.secrets.redact(plan.warnings):
        print(f"warning: {one_line(warning, 600)}", file=sys.stderr)
    paragraphs = []
    for title, lines in plan.secrets.redact(_sections(plan)).items():
        if len(lines) == 1:
            paragraphs.append(f"{title}: {lines[0]}")
        elif lines:
            paragraphs.append("\n  ".join([f"{title}:", *lines]))
    text = "\n".join(paragraphs)
    print(json_without_a_run("dry_run", text) if as_json else printable(text))
    return 0


def _sections(plan: Plan) -> dict[str, list[str]]:
    model = plan.model.label
    if plan.config.model.provider.lower() == "auto":
        model += " (chosen by `provider: auto`)"
    tools = [f"{name}: {_rights(plan, name)}" for name in _tool_names(plan)]
    criteria = [f"{criterion.text}  [{method_of(criterion)}]" for criterion in plan.criteria]
    sections = {
        "Program" if plan.is_program else "Task": [one_line(plan.prompt or str(plan.file), 400)],
        "Model": [model],
        "Settings": _settings(plan),
        "Requests go to": _destinations(plan),
        "Workspace": [str(plan.workspace.root)],
        "Sandbox": confine.grants(plan),
        "Tools": tools or ["none"],
        "Instructions": _instructions(plan),
        "Skills": [f"{skill.name}: {one_line(skill.description)}" for skill in plan.skills],
        "Budget": _limits(plan),
        "Done means": criteria or ["nothing is checked"],
        "Hidden from the model": list(plan.targets),
        "Asked of the model, not enforced": plan.task.not_enforced(plan.configured_tools),
    }
    if plan.task.driver:
        driver = plan.tools[plan.task.driver.text]
        sections["Flags"] = [
            f"{flag}: {schema.get('description', '')}" for flag, schema in flags.of(driver).items()
        ]
        sections[f"Driver {driver.name}"] = list(plan.driver_notes)
    return sections


def _settings(plan: Plan) -> list[str]:
    """What is in force, from the weakest to the strongest, and the memory that is in the prompt."""
    project = plan.project
    files = [own_folder() / CONFIG_NAME, own_folder() / ".env"]
    if project.is_trusted:
        files += [project.file, project.file.with_name(".env")]
    lines = [str(file) for file in files if file.is_file()]
    lines += [f"--set {setting}" for setting in plan.flags.get("settings", ())]
    if plan.memories:
        lines.append(f"{project.memory}, with {len(plan.memories)} notes for the prompt")
    if not project.is_trusted:
        lines.append(f"none from {project.file.parent}, which is not trusted")
    return lines


def _destinations(plan: Plan) -> list[str]:
    lines = [f"{plan.model.server} (the model)"]
    for name in plan.allowed:
        if address := getattr(plan.tools[name].module, "dry_run_address", None):
            lines.append(f"{address(plan.secrets.get)} (the tool {name})")
    for name, server in plan.config.mcp.items():
        place = server.url or f"the command {shlex.join([str(server.command), *server.args])}"
        given = ", ".join([*server.env, *server.headers])
        lines.append(f"{place} (the MCP server {name}{given and ', which gets '}{given})")
    return lines


def _instructions(plan: Plan) -> list[str]:
    lines = []
    for name, text in plan.instructions.items():
        lines.append(f"{name}, {len(text.encode()):,} bytes: {one_line(text, 80)}")
    return lines


def _limits(plan: Plan) -> list[str]:
    lines = []
    for key, limit in plan.config.budget.model_dump().items():
        lines.append(f"{key}: unlimited" if limit is None else f"{key}: {limit:.10g}")
    return lines


def _tool_names(plan: Plan) -> list[str]:
    """Every tool that the config or the task names. A server's are not known until it starts."""
    names = list(plan.configured_tools)
    names += [item.text for item in plan.task.allowed or []]
    names += [item.text for item in plan.task.blocked if "_" in item.text]
    if plan.task.allowed is None:
        names += [f"{server}__*" for server in plan.config.mcp]
    return list(dict.fromkeys(names))


def _rights(plan: Plan, name: str) -> str:
    """The real gate's answer to a call that no path or command rule covers."""
    task = plan.task
    is_driver = task.driver is not None and task.driver.text == name
    if plan.config.server_of(name):
        settings = plan.configured_tools.get(name) or ToolConfig()
        tool = Tool(name, "", {}, risk=settings.risk or "high")
        is_allowed = task.allowed is None or any(item.text == name for item in task.allowed)
    else:
        tool = plan.tools.get(name) or Tool(name, "", {}, read_only=True)
        is_allowed = is_driver or name in plan.allowed
    needs = getattr(getattr(tool, "module", None), "NEEDS", None)
    if tool.driver_only and not is_driver and not needs:
        return "blocked (only a task's Driver can call it)"

    action, reason = plan.policy.decide(tool, {}, [name] if is_allowed else [], plan.workspace)
    if action == "deny":
        return f"blocked ({reason.removeprefix('blocked ')})"
    text = f"{action} ({reason})"
    if needs and tool.driver_only:
        text += f", but not offered without {needs}"
    for _, rule in plan.policy.rules_for(name):
        if rule.path or rule.command:
            text += f"; rule `{rule}`"
    return text
