"""Find the mistakes in a plan that would look like a limit and not be one."""

from collections.abc import Collection

from harness.errors import InputError, ToolError
from harness.parsing import policy_names
from harness.plan import Plan
from harness.util.inputs import suggest


def criteria(plan: Plan) -> None:
    """Refuse a criterion about a file that no check may look at."""
    for criterion in plan.criteria:
        if criterion.kind in ("judged", "passes"):
            continue
        try:
            plan.workspace.resolve(criterion.subject)
        except ToolError as error:
            raise InputError(f'{plan.file}: "Done means": {error}') from None


def tool_names(plan: Plan, needed: list[str], defined: Collection[str]) -> None:
    """Check each tool name in the task, the policies and the config against the tool files."""
    task, config, configured = plan.task, plan.config, plan.configured_tools
    named = list(task.allowed or [])
    if task.driver:
        named.append(task.driver)
    for line, name in named:
        if name in configured or config.server_of(name):
            continue
        hint = suggest(name, configured)
        if name in defined:
            hint = f"list it under `tools:` in {plan.project.file.name}"
        raise InputError(f"{plan.file}:{line}: unknown tool '{name}'; {hint}")

    known = {*defined, *configured}
    plan.warnings.extend(
        policy_names.check_names(plan.policy.layers, known, config.mcp, plan.places_of_blocks())
    )
    for name in needed:
        if name not in defined and not config.server_of(name):
            hint = suggest(name, defined)
            raise InputError(f"{plan.project.file}: tools.{name}: no file defines it; {hint}")


def prose_and_rules(plan: Plan) -> None:
    # "Never use run_shell" looks like a block, and is only a request.
    for prose in plan.task.not_enforced(plan.configured_tools):
        for name in plan.configured_tools:
            if "_" in name and name in prose:
                plan.warnings.append(
                    f"not enforced: {prose} (to block {name}, start with its name)"
                )
                break

    # A `path` rule for run_shell looks like a guard, and would never match.
    for name, tool in plan.tools.items():
        schema = str(tool.parameters).lower()
        for source, rule in plan.policy.rules_for(name):
            for condition in ("path", "command"):
                if rule.tool == name and getattr(rule, condition) and condition not in schema:
                    raise InputError(f"{source}: {name} has no `{condition}` for a rule to match")
