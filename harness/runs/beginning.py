"""The start of a run or a resume: clear up after a crash, and write down all that is in force."""

import os
from dataclasses import asdict
from typing import Any

from harness.errors import InputError
from harness.events import Event, latest_header, of_type
from harness.files import writing
from harness.formats.task_file import parse_task
from harness.models import prompts
from harness.runs import aftermath, inbox, past_runs
from harness.runs.plan import Plan
from harness.runs.services import Services
from harness.version import __version__


def begin(services: Services) -> None:
    plan, journal = services.plan, services.journal
    past = list(journal.events)
    if past:
        services.processes.end_leftovers()
    services.processes.remove_placeholders(plan.workspace)
    if past and _task_was_edited(plan, past):
        task = prompts.task_prompt(plan.core_task(), plan.model)
        inbox.leave(services.folder, plan.secrets.redact(f"{prompts.TASK_EDITED}\n\n{task}"))
        plan.warnings.append("the task was edited since the run began; the model is told of that")
    journal.begin(**_header(services))
    writing.sync_folder(services.folder)
    aftermath.record_unseen_changes(services.folder, past, journal, plan.secrets)
    for other in past_runs.still_running(plan, services.folder):
        plan.warnings.append(f"the run {other} of this task is still running in this workspace")
    for warning in plan.warnings:
        services.warn(warning)


def _task_was_edited(plan: Plan, past: list[Event]) -> bool:
    """Has what the model was told changed? The front matter and the tools are not part of that."""
    has_begun = any(turn["conversation"] == "main" for turn in of_type(past, "turn"))
    if plan.is_program or plan.prompt or not has_begun:
        return False
    try:
        old = parse_task(latest_header(past)["source"], plan.file)
        new = parse_task(plan.secrets.redact(plan.source), plan.file)
    except InputError:
        return True
    return (old.text, old.cannot_do, old.criteria) != (new.text, new.cannot_do, new.criteria)


def _header(services: Services) -> dict[str, Any]:
    """The first event's fields, which are enough to replay the run without any of its files."""
    plan = services.plan
    given = {**plan.flags, "driver_arguments": dict(plan.driver_arguments)}
    policy = {}
    for source, layer in plan.layers.items():
        policy[source] = layer.model_dump(exclude={"file"}, exclude_none=True)
    return {
        "version": __version__,
        "run": services.id,
        "file": plan.file,
        "source": plan.source,
        "cwd": os.getcwd(),
        "config_file": plan.project.file,
        "is_trusted": plan.project.is_trusted,
        "report": plan.project.report(services.id),
        "model": plan.model.label,
        "chosen_by_auto": plan.config.model.provider.lower() == "auto",
        **given,
        **services.exact(given),
        "config": plan.config.model_dump(exclude={"mcp": {"__all__": {"env", "headers"}}}),
        "policy": policy,
        "workspace": asdict(plan.workspace),
        "sandbox": asdict(plan.sandbox),
        "tools": [tool.for_journal() for tool in plan.tools.values()],
        "criteria": plan.task.criteria,
        "not_enforced": plan.task.not_enforced(plan.configured_tools),
    }
