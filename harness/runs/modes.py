"""The three ways into the loop: a task that the model drives, one that a tool drives, a program."""

from contextlib import ExitStack
from datetime import date

from harness import memory
from harness.approval import Question
from harness.errors import Ending, InputError, ModelFailure
from harness.evaluator import outcome_of
from harness.events import of_type
from harness.models import prompts
from harness.models.small import turns
from harness.runner import run_until_done
from harness.runs import past_runs, validate
from harness.runs.briefing import Briefing
from harness.runs.guidance import open_guided
from harness.runs.services import Services

STUCK = "the checks decided, since the model never gave an answer"


def work(services: Services) -> Ending:
    """Do the plan's work. The extras are imported only by a run that uses them."""
    plan = services.plan
    with ExitStack() as stack:
        if plan.config.mcp:
            from harness.extras import mcp

            services.add_tools(*stack.enter_context(mcp.connected(services)))
            validate.rules(services.policy, services.tools)
        outputs = [each.subject for each in plan.criteria if each.kind == "written"]
        services.changes.expect(map(plan.workspace.resolve, outputs))
        checks = Briefing(services)
        checks.require_programs()
        if not services.histories:  # No work has begun, even if this is a resume.
            checks.note_what_holds()
        if plan.is_program:
            from harness.extras.programs.execute import by_program

            return by_program(services, services.program_print)
        if plan.task.driver:
            return _by_tool(services, checks, plan.task.driver.text)
        return _by_model(services, checks)


def _by_model(services: Services, checks: Briefing) -> Ending:
    plan = services.plan
    names = services.visible_files(services.allowed_tools, plan.workspace).overview()
    offer_memory = turns.should_offer_memory(plan.task.text, plan.model)
    parts = [prompts.system_prompt(names, plan.memories, offer_memory)]
    parts.append(prompts.occasion(date.today(), past_runs.last_done(plan, services.folder)))
    system = "\n".join(parts)
    conversation = open_guided(services, system)
    task = checks.first_prompt(conversation)
    needs_a_look = turns.needs_a_look(system, task, plan.model)
    while True:
        ending = run_until_done(conversation, task, checks, require_call=needs_a_look)
        services.approver.person.hold_messages(True)
        if not services.messages_for("main"):  # One may have come in during the checks.
            break
        services.approver.person.hold_messages(False)
    if ending.outcome == "not_done":
        checks.give_up()
    _offer_memories(services, ending.answer)
    reason = STUCK if conversation.history.stuck else ""
    return ending._replace(reason=checks.changed_judges() or reason)


def _by_tool(services: Services, checks: Briefing, name: str) -> Ending:
    """Call the task's driver, unless it ran before and has not promised that it can go on."""
    tool = services.tools[name]
    earlier = _earlier_result(services, name)
    if earlier and not (tool.driver_only or tool.read_only):
        status, answer = earlier
        if status != "ok":
            return Ending("not_done", reason=f"{name} ran before, ending as {status}")
    else:
        caller = services.open_conversation("driver")
        caller.allowed_tools = [*caller.allowed_tools, name]
        status, answer, error = caller.call_tool(name, dict(services.plan.driver_arguments))
        if isinstance(error, InputError | ModelFailure):
            raise error
        if status != "ok":
            return Ending("not_done", reason=f"{name}: {answer}")
    outcome = outcome_of(checks.evaluate(answer), stuck=False)
    return Ending(outcome, answer, checks.changed_judges())


def _earlier_result(services: Services, tool: str) -> tuple[str, str] | None:
    """The status and text of the tool's first call, if one started before this resume."""
    events = services.journal.events
    started = [event for event in of_type(events, "tool_started") if event["tool"] == tool]
    if not started:
        return None
    for result in of_type(events, "tool_result"):
        if result["id"] == started[0]["id"]:
            return result["status"], result["content"]
    return "unknown", ""


def _offer_memories(services: Services, answer: str) -> None:
    """Save each proposed note to which a person says yes. `--yes` is another answer than that."""
    handled = {event["note"] for event in of_type(services.journal.events, "memory")}
    for note in memory.proposed_in(answer):
        if note in handled or note in services.plan.memories:
            continue
        saved = services.approver.put(Question(f"Remember: {note}\nSave it?")).choice == "yes"
        services.journal.write("memory", note=note, saved=saved)
        if saved:
            services.journal.sync()
            memory.remember(services.plan.project.memory, note)
