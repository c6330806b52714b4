"""A run from its first event to its report, however it ends."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from harness import logger
from harness.approval import BY_NOBODY, Person
from harness.deadline import Clock, Deadline, let_workers_finish
from harness.errors import (
    DISK_FAULTS,
    EXIT_CODES,
    Ending,
    Halt,
    InputError,
    describe_error,
    ending_of_work,
    why_not_written,
)
from harness.events import Event, encode, latest_header, of_type
from harness.files import tree, writing
from harness.formats.task_file import parse_task
from harness.logger import Journal, drop_torn_line
from harness.models import prompts
from harness.models.small import turns
from harness.runs import confine, inbox, liveness, modes, output, past_runs, report
from harness.runs.checks import could_change_nothing
from harness.runs.context import Context
from harness.runs.inbox import Inbox
from harness.runs.plan import Plan
from harness.runs.recorded import record_unseen_changes
from harness.runs.services import Services
from harness.sandbox.confinement import remove_placeholders
from harness.version import __version__

LAST_LOOK_SECONDS = 0.5
MAX_TOUCHED_NAMES = 200
UNHEARD = "the run ended before the model heard your message; it will on `resume`"


@contextmanager
def open_run(
    plan: Plan, person: Person, folder: Path | None = None, resume: bool = False
) -> Iterator[Services]:
    """Take the run's lock and build its services. To resume, fold the old events into them."""
    confine.check_commands_can_run(plan, person)
    plan.workspace.root.mkdir(parents=True, exist_ok=True)
    plan.project.make_folders(plan.workspace.root)
    folder = folder or plan.project.new_run()
    # The inbox closes last, so whoever waits for it finds that the run has ended.
    with closing(Inbox(folder, person)) as with_inbox, liveness.owning(folder):
        liveness.stop_request(folder).unlink(missing_ok=True)
        path = folder / logger.FILE_NAME
        past = plan.project.events(folder) if resume else []
        if resume and drop_torn_line(path):
            plan.warnings.append("the journal's last line was cut short, and is dropped")
        clock = Clock(past[-1]["elapsed"] if past else 0)
        journal = Journal(path, plan.secrets.redact, clock)
        services = Services(plan, folder, journal, with_inbox, Context)
        journal.restore(past)
        plan.secrets.note_marks_in(past)
        _subscribe_flat_logs(services)
        try:
            yield services
        finally:
            journal.close()


class Supervisor:
    """Takes a run from its first event to its report. A batch overrides the first three methods."""

    # How long the work may go on to tidy up after the run's end. None waits until it has.
    unwind_seconds: float | None = 0.3

    def begin(self, services: Services) -> None:
        _begin(services)

    def work(self, services: Services) -> Ending:
        return modes.work(services)

    def write_report(self, services: Services) -> None:
        report.write(services.journal.events)

    def supervise(self, services: Services) -> list[Event]:
        """Do the work, end all that it started, and write the report. Returns the run's events."""
        journal = services.journal
        try:
            self.begin(services)
            stamps = tree.scan_workspace(services.plan.workspace)
            ending = _watch(services, lambda: self.work(services))
            _wind_up(services, self.unwind_seconds)
            _record_last_changes(services, stamps)
            services.approver.person.hold_messages(True)
            if services.messages_for("main") and not services.plan.task.driver:  # It reads its own.
                services.warn(UNHEARD)
            ending = _noting_denials(services, ending)
            is_full = ending.outcome == "error" and "disk is full" in ending.reason
            journal.finish(ending, **({"disk_fault": True} if is_full else {}))
            self.write_report(services)
        except (Halt, OSError) as fault:
            _end_unrecorded(services, fault)
        journal.deliver(wait=True)
        return journal.events


def _begin(services: Services) -> None:
    plan, journal = services.plan, services.journal
    past = list(journal.events)
    if past:
        services.processes.end_leftovers()
    remove_placeholders(plan.workspace)
    if past and _task_was_edited(plan, past):
        task = turns.task_prompt(plan.core_task(), plan.model)
        inbox.leave(services.folder, plan.secrets.redact(f"{prompts.TASK_EDITED}\n\n{task}"))
        plan.warnings.append("the task was edited since the run began; the model is told of that")
    journal.begin(**_header(services))
    writing.sync_folder(services.folder)
    record_unseen_changes(services.folder, past, journal, plan.secrets)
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
        "driver": plan.task.driver and plan.task.driver.text,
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


def _end_unrecorded(services: Services, fault: Halt | OSError) -> None:
    """The disk takes no more. The caller still learns how the run ended, and `resume` can go on."""
    journal = services.journal
    if isinstance(fault, OSError) and fault.errno not in DISK_FAULTS:
        raise fault
    reason = str(fault)
    if isinstance(fault, OSError):
        reason = f"the run's files cannot be written: {why_not_written(fault)}"
    if not journal.events:
        raise OSError(errno.ENOSPC, reason)
    with suppress(Halt):
        _wind_up(services, Supervisor.unwind_seconds)
    ending = Ending("error", reason=reason, exit_code=EXIT_CODES["error"])
    journal.tell("run_finished", **ending._asdict(), disk_fault=True)


def _watch(services: Services, work: Callable[[], Ending]) -> Ending:
    """Do the work in another thread. This one only watches, so nothing can keep it from ending."""
    stop_request = liveness.stop_request(services.folder)

    def stay_in_touch() -> None:
        services.changes.beat()
        if stop_request.exists():
            services.deadline.end(Halt("interrupted", "stopped on request"))

    return ending_of_work(lambda: services.deadline.run(work, meanwhile=stay_in_touch))


def _wind_up(services: Services, unwind_seconds: float | None) -> None:
    services.deadline.end(Halt("interrupted", "the run has ended"))
    let_workers_finish(services.deadline.clock, unwind_seconds)
    for model in list(services.models.values()):
        if model not in services.borrowed:
            model.close()
    services.processes.end_all()
    while services.clean_ups:
        try:
            services.clean_ups.pop()()
        except Exception as error:
            services.warn(f"a tool could not clean up: {describe_error(error)}")
    output.finish(services.output)


def _record_last_changes(services: Services, stamps: tree.Stamps) -> None:
    """Record what a command that was cut short did, and name all else that changed by any means."""
    late = Halt("error", "late")
    grace = Deadline(Clock(), LAST_LOOK_SECONDS, late)
    try:
        services.changes.finish(grace.check)
    except Halt as halt:
        if halt is not late:
            raise
        services.warn("the last command changed many files; `status` completes the list of them")

    workspace = services.plan.workspace
    touched = []
    for name in tree.written(stamps, tree.scan_workspace(workspace)):
        if not workspace.protects(workspace.root / name):
            touched.append(name)
    if touched:
        names = touched[:MAX_TOUCHED_NAMES]
        services.journal.write("files_touched", names=names, count=len(touched))


def _noting_denials(services: Services, ending: Ending) -> Ending:
    events = services.journal.events
    answers = [event["answer"] for event in of_type(events, "approval")]
    note = "calls were denied for want of a terminal to ask at; --yes would allow them"
    if ending.outcome == "done" and could_change_nothing(events):
        return ending._replace(outcome="not_done", reason=f"nothing was changed, since {note}")
    if BY_NOBODY not in answers or services.approver.person.approves_all:
        return ending
    return ending._replace(reason=f"{ending.reason}; {note}" if ending.reason else note)


def _subscribe_flat_logs(services: Services) -> None:
    """Copy tool and model events to the files that all runs share, if the config names any."""
    settings = services.plan.config.logging
    for prefix, name in [("tool_", settings.tool_calls), ("model_", settings.llm_calls)]:
        if name:
            path = services.plan.project.path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            services.journal.subscribe(partial(_append, path, prefix, services.id))


def _append(path: Path, prefix: str, run_id: str, event: Event) -> None:
    if event["type"].startswith(prefix):
        with path.open("ab", buffering=0) as file:
            file.write(encode({"run": run_id, **event}))
