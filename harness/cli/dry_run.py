"""`run --dry-run`: print the plan."""

import sys

from harness.app.prepare import Plan
from harness.cli import flags
from harness.cli.main import without_a_run
from harness.policy import describe
from harness.tools import Tool
from harness.util.text import one_line, printable


def show(plan: Plan, as_json: bool) -> int:
    task, configured = plan.task, plan.configured_tools
    auto = " (chosen by `provider: auto`)" * (plan.config.model.provider.lower() == "auto")
    named = [name for _, name in task.allowed or []]
    tools = [*configured, *named, *(name for _, name in task.blocked if "_" in name)]
    servers = [f"{name}__*" for name in plan.config.mcp if task.allowed is None]
    limits = plan.config.budget.model_dump().items()
    parts = {
        "Program" if plan.is_program else "Task": [str(plan.file)],
        "Model": [plan.model.label + auto],
        "Workspace": [str(plan.workspace.root)],
        "Sandbox": [plan.sandbox.mode + (": not available" if plan.sandbox.problem else "")],
        "Tools": [f"{name}: {_rights(plan, name)}" for name in dict.fromkeys(tools + servers)]
        or ["none"],
        "Budget": [f"{key}: {'unlimited' if n is None else f'{n:.10g}'}" for key, n in limits],
        "Done means": [f"{c.text}  [{c.method}]" for c in plan.criteria] or ["nothing is checked"],
        "Asked of the model, not enforced": task.not_enforced(configured),
    }
    if task.driver:
        described = flags.of(plan.tools[task.driver.text]).items()
        parts["Flags"] = [f"{flag}: {schema.get('description', '')}" for flag, schema in described]
        parts[f"Driver {task.driver.text}"] = plan.driver_notes
    parts, warnings = plan.secrets.clean(parts), plan.secrets.clean(plan.warnings)
    for warning in warnings:
        print(f"warning: {one_line(warning, 600)}", file=sys.stderr)
    text = "\n".join(
        f"{title}: {lines[0]}" if len(lines) == 1 else "\n  ".join([f"{title}:", *lines])
        for title, lines in parts.items()
        if lines
    )
    print(without_a_run("dry_run", text) if as_json else printable(text))
    return 0


def _rights(plan: Plan, name: str) -> str:
    """The real gate's answer to a call that no path or command rule covers."""
    task, settings = plan.task, plan.configured_tools.get(name)
    tool = plan.tools.get(name) or Tool(name, "", {}, read_only=not plan.server_of(name))
    allowed = [*plan.allowed, *([task.driver.text] if task.driver else [])]
    if plan.server_of(name) and (task.allowed is None or name in [n for _, n in task.allowed]):
        tool, allowed = Tool(name, "", {}, risk=(settings and settings.risk) or "high"), [name]
    if tool.driver_only and not (task.driver and task.driver.text == name):
        return "blocked (only a task's Driver can call it)"
    action, reason = plan.policy.decide(tool, {}, allowed, plan.workspace)
    if action == "deny":
        return f"blocked ({reason.removeprefix('blocked ')})"
    rules = [describe(rule) for _, rule in plan.policy.rules_for(name) if rule.path or rule.command]
    return f"{action} ({reason})" + "".join(f"; rule `{rule}`" for rule in rules)
