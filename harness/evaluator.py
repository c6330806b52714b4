"""Is the task done? Code checks what it can. A fresh, read-only conversation judges the rest."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from harness.approval import BY_NOBODY
from harness.errors import InputError, ToolError
from harness.events import Event, is_program, latest_header, of_type
from harness.files import tree
from harness.files.build_caches import seen_as_changed
from harness.formats.command_line import programs_needed
from harness.formats.criteria import WORD_LIMITS, Criterion, count_words, missing_program
from harness.globs import matches
from harness.models import prompts
from harness.models.structured import ask_for
from harness.runs import judges
from harness.runs.services import Services
from harness.sandbox.processes import Finished
from harness.text import NOT_UTF8, clip, decode_text
from harness.workspace import Workspace

MAX_CHECKED_BYTES = 50_000_000
SHARE_OF_WALL_LIMIT = 0.2  # for one command, so that it can hang at each of the model's tries
SECONDS_WITHOUT_WALL_LIMIT = 3_600
MAX_NAMED = 10
JUDGES_CHANGED = "the check passes only because the run changed {}; --may-change would allow that"
Check = dict[str, Any]  # criterion, met, by and evidence
Finding = tuple[bool, str]  # whether a criterion is met, and the evidence


def evaluate(services: Services, answer: str) -> list[Check]:
    """Check every item of "Done means", and write the results to the journal."""
    findings: dict[Criterion, Finding] = {}
    to_judge = []
    for criterion in services.plan.criteria:
        if criterion.kind == "judged":
            to_judge.append(criterion)
        elif criterion.kind == "passes":
            findings[criterion] = _check_command(services, criterion)
        elif criterion.kind == "written":
            findings[criterion] = _check_written(services, criterion.subject)
        else:
            findings[criterion] = check_file(services.plan.workspace, criterion)
    if to_judge:
        findings.update(zip(to_judge, _judge(services, to_judge, answer), strict=True))

    checks = []
    for criterion in services.plan.criteria:
        met, evidence = findings[criterion]
        by = "model-judged" if criterion.kind == "judged" else "code"
        checks.append({"criterion": criterion.text, "met": met, "by": by, "evidence": evidence})
    return services.journal.write("checks", checks=checks)["checks"]


def outcome_of(checks: list[Check], stuck: bool) -> str:
    """A model that was stopped never said that it was done, so only real checks can say so."""
    all_met = all(check["met"] for check in checks)
    if stuck and not (checks and all_met):
        return "stuck"
    return "done" if all_met else "not_done"


def could_change_nothing(events: list[Event]) -> bool:
    """Since the user last spoke, was a change denied for want of a person, and none made?"""
    read_only = {tool["name"] for tool in latest_header(events)["tools"] if tool["read_only"]}
    starts_again = is_program(events)  # at each resume
    denied = changed = False
    running: set[str] = set()  # What changes while no call runs is the work of a check.
    for event in events:
        match event["type"]:
            case "conversation" if event["conversation"] == "driver":
                return False  # A driver says itself how it went. Its work may lie on a branch.
            case "turn" if "by_user" in event:
                denied = changed = False
            case "run_resumed" if starts_again:
                denied = False
            case "approval" if event["answer"] == BY_NOBODY:
                denied |= event["subject"] not in read_only
            case "tool_started":
                running.add(event["id"])
            case "tool_result":
                running.discard(event["id"])
            case "file_change" | "folder_change" | "file_written" if running:
                changed = True
            case "cli_turn_ended" if event["changed"]:
                changed = True
    return denied and not changed


def require_programs(services: Services) -> None:
    """Raise InputError if a check needs a program that its shell does not find."""
    for criterion in services.plan.criteria:
        programs = programs_needed(criterion.subject) if criterion.kind == "passes" else []
        if not programs:
            continue
        look = "; ".join(f"command -v {name} >/dev/null || echo {name}" for name in programs)
        missing = _run(services, look, {}, is_ours=True).output.split()
        for program in programs:
            if program in missing:
                raise _cannot_be_checked(criterion, program)


def _check_command(services: Services, criterion: Criterion) -> Finding:
    command, env = criterion.subject, services.plan.variables_for(criterion)
    services.progress(f"checking: {criterion.text if criterion.variables else command}")
    workspace = services.plan.workspace
    changes = of_type(services.journal.events, "file_change")
    rewritten = {change["path"] for change in changes if change["before"]}
    with services.watching(workspace), seen_as_changed(workspace, rewritten):
        finished = _run(services, command, env)
    if program := missing_program(command, finished.code, finished.output):
        raise _cannot_be_checked(criterion, program)
    ending = finished.ending
    if finished.code is None:
        ending += f" after {_time_limit(services):g} s; it hangs, or max_wall_seconds is low"
    if finished.code == 0 and (failure := _failure_with_the_old_judges(services, command, env)):
        return False, failure
    return finished.code == 0, f"{ending}\n{clip(finished.output, 2_000)}".strip()


def judges_that_bind(services: Services, command: str) -> list[str]:
    """The files that judge for a command, of those in the workspace now."""
    workspace = services.plan.workspace
    return _binding(services, judges.among(map(workspace.name, workspace.walk()), command))


def _binding(services: Services, names: Iterable[str]) -> list[str]:
    globs = [f"{glob}/**" for glob in services.policy.may_change()]  # It matches a file too.
    approved = judges.approved_in(services.journal.events)
    return [name for name in names if name not in approved and not matches(name, globs)]


def _failure_with_the_old_judges(services: Services, command: str, env: dict[str, str]) -> str:
    """If the run changed files that judge, check again in a copy that has them as they were."""
    workspace = services.plan.workspace
    existed = {}
    for path, first in services.changes.so_far().items():
        if path.is_relative_to(workspace.root):
            existed[workspace.name(path)] = first is not None
    changed = _binding(services, judges.among(existed, command))
    if not changed:
        return ""
    old = [name for name in changed if existed[name]]
    new = [name for name in changed if not existed[name]]
    present = map(workspace.name, workspace.walk())
    had_tests = any(judges.is_test(name) and existed.get(name, True) for name in (*old, *present))

    failure = ""
    for names in judges.trials(command, old, new, had_tests):
        shown = ", ".join(names[:MAX_NAMED]) + (" and more" if len(names) > MAX_NAMED else "")
        services.progress(f"checking again, without the run's changes to {shown}")
        try:
            finished = _run_in_a_copy(services, command, env, names)
        except ToolError as error:
            finished = Finished(1, str(error))
        if finished.code == 0:
            return ""
        verdict = JUDGES_CHANGED.format(shown)
        failure = f"{verdict}\n{prompts.PUT_BACK.format(shown)}\n{clip(finished.output, 1_500)}"
    return failure


def _run_in_a_copy(
    services: Services, command: str, env: dict[str, str], put_back: list[str]
) -> Finished:
    workspace = services.plan.workspace
    folder = services.folder / "scratch" / "check"
    tree.remove(folder)
    try:
        paths = [workspace.root / name for name in put_back]
        services.changes.copy_workspace(folder, paths, services.plan.sandbox.mounts)
        copy = replace(services.workspace_at(folder), original=workspace.original or workspace.root)
        seconds = _time_limit(services)
        # A person who approved the check outside any sandbox has just done so for this too.
        return services.processes.shell(
            command, copy, services.deadline, seconds, by_model=False, env=env, is_granted=True
        )
    finally:
        tree.remove(folder)


def reason_of(checks: list[Check]) -> str:
    """Name the changed judges in the outcome, with the flag that would allow that."""
    verdicts = [check["evidence"].partition("\n")[0] for check in checks if not check["met"]]
    start = JUDGES_CHANGED.partition("{")[0]
    return "; ".join(dict.fromkeys(text for text in verdicts if text.startswith(start)))


def _run(services: Services, command: str, env: dict[str, str], is_ours: bool = False) -> Finished:
    workspace, seconds = services.plan.workspace, _time_limit(services)
    return services.processes.shell(
        command, workspace, services.deadline, seconds, by_model=False, env=env, is_granted=is_ours
    )


def _time_limit(services: Services) -> float:
    wall_limit = services.plan.config.budget.max_wall_seconds
    return wall_limit * SHARE_OF_WALL_LIMIT if wall_limit else SECONDS_WITHOUT_WALL_LIMIT


def _cannot_be_checked(criterion: Criterion, program: str) -> InputError:
    """No edit by the model can mend this, so it is not sent to try."""
    return InputError(f"{criterion.text}: {program} is not on the PATH; install it")


def _check_written(services: Services, name: str) -> Finding:
    """Did this run write the file, and is that what it holds now? An older file does not count."""
    met, evidence = check_file(services.plan.workspace, Criterion(name, "exists", name))
    if not met:
        return False, evidence
    file = services.plan.workspace.resolve(name)
    if services.changes.has_written(file):
        return True, f"this run wrote {name}"
    return False, f"{name} is there, but what it holds was not written by this run"


def check_file(workspace: Workspace, criterion: Criterion) -> Finding:
    name = criterion.subject
    try:
        file = workspace.resolve(name)
        if not file.exists():
            return False, f"{name} does not exist"
        if not file.is_file():
            return criterion.kind == "exists", f"{name} is there, but is not a file"
        size = file.stat().st_size
        if criterion.kind == "exists":
            return True, f"{name} has {size} bytes"
        if size > MAX_CHECKED_BYTES:
            return False, f"{name} has {size:,} bytes; the limit is {MAX_CHECKED_BYTES:,}"
        text = decode_text(file.read_bytes())
    except (ToolError, OSError) as error:
        return False, str(error)
    if text is None:
        return False, f"{name} {NOT_UTF8}"
    if criterion.kind == "contains":
        if criterion.value in text:
            return True, f"{name} contains the text"
        return False, f"{name} does not contain the text"
    words = count_words(text)
    is_within = WORD_LIMITS[criterion.kind]  # under, at most or at least
    return is_within(words, int(criterion.value)), f"{name} has {words} words"


def _judge(services: Services, criteria: list[Criterion], answer: str) -> list[Finding]:
    """Ask a model that has seen none of the work being done. An unreadable verdict is unmet."""
    judge = services.open_conversation(
        "evaluator", system=prompts.JUDGE, tools=services.read_only_tools(), fresh=True
    )
    question, schema = prompts.judging(
        services.plan.task.text, answer, criteria, services.journal.events, judge.allowed_tools
    )
    try:
        verdicts = ask_for(judge, question, schema)
    except ValueError as error:
        return [(False, f"the evaluator gave no verdict: {error}")] * len(criteria)
    return [(verdicts[key]["met"], verdicts[key]["evidence"]) for key in schema["required"]]
