"""Two ways into the loop: a task that the model drives, and a task that a tool drives."""

from dataclasses import replace
from typing import NamedTuple

from harness import approval, evaluator, memory
from harness.errors import InputError, ModelFailure
from harness.logger import of_type
from harness.models import prompts
from harness.runner import carry_out
from harness.services import Run

STUCK = "the checks decided, since the model never gave an answer"


class Ending(NamedTuple):
    outcome: str
    answer: str = ""
    reason: str = ""
    exit_code: int | None = None


def by_model(run: Run) -> Ending:
    files = run.visible_files(run.plan.allowed, run.plan.workspace)
    agent = run.conversation("main", system=prompts.system_prompt(files, run.plan.memories))
    outcome = carry_out(agent, run.plan.task.prompt())
    answer = agent.history.answer or ""
    _offer_memories(run, answer)
    return Ending(outcome, answer, STUCK if agent.history.stuck else "")


def by_tool(run: Run, name: str) -> Ending:
    earlier = [e for e in of_type(run.journal.events, "tool_started") if e["tool"] == name]
    if earlier and not (run.tools[name].driver_only or run.tools[name].read_only):
        # Such a tool has not promised that it can go on where it stopped.
        results = of_type(run.journal.events, "tool_result")
        result = next((e for e in results if e["id"] == earlier[0]["id"]), {"status": "unknown"})
        if result["status"] != "ok":
            return Ending("not_done", reason=f"{name} ran before, ending as {result['status']}")
        answer = result["content"]
    else:
        caller = run.conversation("driver")
        caller = replace(caller, tools=[*caller.tools, name])
        status, answer, error = run.call(caller, name, run.plan.driver_arguments)
        if isinstance(error, InputError | ModelFailure):
            raise error
        if status != "ok":
            return Ending("not_done", reason=f"{name}: {answer}")
    return Ending(evaluator.outcome_of(evaluator.evaluate(run, answer), stuck=False), answer)


def _offer_memories(run: Run, answer: str) -> None:
    """`--yes` does not count here: a note would steer every later run."""
    handled = {event["note"] for event in of_type(run.journal.events, "memory")}
    for note in memory.proposed_in(answer):
        if note not in handled and note not in run.plan.memories:
            with run.deadline.clock.paused():
                attended = approval.has_terminal() and not run.approver.yes
                saved = attended and approval.ask(f"Remember: {note}\n[y]es, [n]o:") == "yes"
            run.journal.write("memory", note=note, saved=saved)
            if saved:
                memory.remember(run.plan.project.memory, note)
