"""Find the mistakes in a plan that would look like a limit and not be one."""

import re
from collections.abc import Collection, Mapping

from harness.errors import InputError, ToolError
from harness.evaluator import WORD_LIMITS
from harness.formats import tool_files
from harness.formats.criteria import needs_a_run, parse_criterion
from harness.formats.inputs import nearest, suggest
from harness.formats.schemas import declares_a_path
from harness.policy import Layer, Policy
from harness.runs.plan import Plan
from harness.task import OF_A_FILE
from harness.tools import Tool

TYPO_LIKENESS = 0.82  # `wirte_file` is a typo; `send_file` is a tool that does not exist here
_SECTION_HEADING = re.compile(r"(?im)^[#* ]*(Allowed tools|Cannot do|Done means)[*: ]*$")


def criteria(plan: Plan) -> None:
    """Refuse a criterion about a file that no check may look at."""
    for criterion in plan.criteria:
        if criterion.kind not in OF_A_FILE:
            continue
        if criterion.kind in WORD_LIMITS and not criterion.value.isdecimal():
            raise InputError(f"{plan.file}: {criterion.value} is not declared under `params`")
        try:
            plan.workspace.resolve(criterion.subject)
        except ToolError as error:
            raise InputError(f'{plan.file}: "Done means": {error}') from None


def hints(plan: Plan) -> None:
    """Refuse a command that looks like a check and would never run. Warn of other such lines."""
    for criterion in plan.criteria:
        if criterion.kind == "judged" and needs_a_run(criterion.text):
            raise InputError(
                f'a model cannot run anything, so it cannot judge "{criterion.text}"; write a'
                " command as in '`make test` passes', or a whole sentence about what can be read"
            )
    for item in plan.task.stray_criteria:
        where = f"{plan.file.name}:{item.number}"
        problem = f'{where}: not checked, as it is not under "Done means": {item.text}'
        if parse_criterion(item.text).kind == "passes":
            raise InputError(f"{problem}; move it there, or say it in other words")
        plan.warnings.append(problem)
    if plan.prompt and (heading := _SECTION_HEADING.search(plan.prompt)):
        plan.warnings.append(
            f'"{heading[1]}" enforces nothing in the text of -p; use --check, or a task file'
        )


def tool_names(plan: Plan, needed: list[str], defined: Collection[str]) -> None:
    """Check each tool name in the task, the policies and the config against the tool files."""
    task, config, configured = plan.task, plan.config, plan.configured_tools
    named = list(task.allowed or [])
    if task.driver and task.driver.text not in tool_files.discover(tool_files.SHIPPED):
        named.append(task.driver)
    for line, name in named:
        if name in configured or config.server_of(name):
            continue
        hint = suggest(name, [*configured, *defined])
        if name in defined:
            hint = f"list it under `tools:` in {plan.project.file.name}"
        raise InputError(f"{plan.file}:{line}: unknown tool '{name}'; {hint}")

    known = {*defined, *configured}
    plan.warnings.extend(
        policy_names(plan.policy.layers, known, config.mcp, plan.places_of_blocks())
    )
    for name in needed:
        if name not in defined and not config.server_of(name):
            hint = suggest(name, defined)
            raise InputError(f"{plan.project.file}: tools.{name}: no file defines it; {hint}")


def policy_names(
    layers: Mapping[str, Layer],
    known: Collection[str],
    unstarted_servers: Collection[str] = (),
    places: dict[str, str] | None = None,
) -> list[str]:
    """Raise InputError for a near miss, and return a warning for any other unknown name.

    A misspelt name would leave the real tool unguarded. An MCP server's tools can be checked only
    once it has started. `places` says where a name stands, if that is known better than its layer.
    """
    prefixes = tuple(f"{server}__" for server in unstarted_servers)
    warnings = []
    for source, layer in layers.items():
        in_rules = [rule.tool for rule in layer.rules if rule.tool != "*"]
        for name in [*layer.block, *layer.require_approval, *in_rules]:
            if name in known or name.startswith(prefixes):
                continue
            where = (places or {}).get(name, source)
            if set(name) & set("*, "):
                raise InputError(f"{where}: no tool '{name}'; give one whole name for each entry")
            meant = nearest(name.replace("-", "_"), known, TYPO_LIKENESS)
            if meant:
                raise InputError(f"{where}: no tool '{name}'; did you mean '{meant}'?")
            if name not in layer.block:  # To block a tool that does not exist is only cautious.
                warnings.append(f"{source}: there is no tool '{name}'")
    return warnings


def prose(plan: Plan) -> None:
    # "Never use run_shell" looks like a block, and is only a request.
    for prose in plan.task.not_enforced(plan.configured_tools):
        for name in plan.configured_tools:
            if "_" in name and name in prose:
                plan.warnings.append(
                    f"not enforced: {prose} (to block {name}, start with its name)"
                )
                break


def rules(policy: Policy, tools: Mapping[str, Tool]) -> None:
    """A `path` rule for run_shell looks like a guard, and would never match."""
    for name, tool in tools.items():
        for source, rule in policy.rules_for(name):
            if rule.tool != name:
                continue
            if rule.path and not declares_a_path(tool.parameters):
                raise InputError(
                    f"{source}: {name} has no `path` for a rule to match; if an argument of it"
                    f" holds one, name that in the config, as tools.{name}.paths: [argument]"
                )
            if rule.command and "command" not in tool.parameters.get("properties", {}):
                raise InputError(f"{source}: {name} has no `command` for a rule to match")
