"""The loop. The model proposes; this code decides, and writes each decision down first.

What happens next follows from the history alone, and the history from the journal.
So a resumed or replayed run goes through this same code.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from harness import evaluator
from harness.context import Context
from harness.errors import Halt, InputError, ToolError
from harness.history import Call, History
from harness.models import retry as recovery
from harness.models.base import Model, Request
from harness.models.replies import clean_reply
from harness.system.workspace import Workspace
from harness.tools import MAX_RESULT_CHARS, as_text, map_paths
from harness.util.deadline import Deadline, side_by_side
from harness.util.text import clip

if TYPE_CHECKING:
    from harness.services import Run

MAX_SECOND_CHANCES = 3
WARN_AT_REPEATS = 3
STOP_AT_REPEATS = 5
REPEAT_WARNING = (
    "You keep repeating the same calls with the same results. Change course, or answer."
)


def carry_out(agent: Conversation, task: str) -> str:
    """The model works until it answers, and then the checks decide. Returns the outcome."""
    if not agent.history.turns:
        agent.begin_turn(task)
    while True:
        answer = agent.finish_turn()
        checks = evaluator.evaluate(agent.run, answer)
        outcome = evaluator.outcome_of(checks, agent.history.stuck)
        if outcome != "not_done" or agent.history.turns > MAX_SECOND_CHANCES:
            return outcome
        agent.begin_turn(evaluator.feedback(checks, agent.run.plan.task.text), require_call=True)


class Result(NamedTuple):
    status: str  # ok, error, invalid, refused or denied
    content: str
    error: BaseException | None = None


@dataclass
class Conversation:
    """A model with its own messages and rights. All of a run's conversations share its budget."""

    run: Run
    name: str
    model: Model
    tools: list[str]
    workspace: Workspace
    history: History
    deadline: Deadline

    def finish_turn(self) -> str:
        while self.history.answer is None:
            self.step()
        return self.history.answer

    def step(self) -> None:
        if self.history.unanswered:
            admitted = [call for call in self.next_calls() if self.admit(call) is None]
            side_by_side(self.execute, admitted)
        elif (repeats := self.history.repeats()) >= STOP_AT_REPEATS:
            self.log("stuck")
        else:
            if repeats == WARN_AT_REPEATS:
                self.nudge(REPEAT_WARNING)
            self.think()

    def think(self) -> None:
        """The one way to call a model: fit the context, reserve the budget, ask, record."""
        tools = [self.run.tools[name].schema() for name in self.offered()]
        recovery.fit_context(self, tools)
        prompt, model = self.history.prompt_tokens_at_most(tools), self.model
        reserved = self.run.budget.reserve(
            self.name, prompt, model.max_tokens, model.price, self.deadline
        )
        request = Request(
            self.history.view(),
            tools,
            reserved["max_tokens"],
            self,
            self.history.must_call,
            not model.parallel_tool_calls
            and "parallel_tool_calls" not in self.history._refused_fields,
        )
        try:
            reply = self.deadline.run(lambda: model.complete(request))
        except BaseException as error:
            return recovery.after_error(self, reserved, error)
        cleaned = clean_reply(
            reply, self.history.call_ids, self.offered(), model.parallel_tool_calls
        )
        event = self.log("model_reply", request=reserved["request"], **cleaned)
        recovery.after_reply(self, reserved, event)

    def admit(self, call: Call) -> Result | None:
        """Budget, validation, gate, approval. Returns None if the call may run, else why not."""
        self.run.budget.check("max_tool_calls", self.deadline)
        try:
            tool = self.run.tool_for(call, self.offered())
            call.arguments = tool.validate(call.arguments)
        except ToolError as error:
            self.log("tool_call", **call.facts(), action="invalid", reason=str(error))
            return self.record(call, Result("invalid", str(error)))
        action, reason = self.run.policy.decide(tool, call.arguments, self.tools, self.workspace)
        self.log("tool_call", **call.facts(), action=action, reason=reason)
        if action == "deny":
            return self.record(
                call, Result("refused", reason + self.run.alternatives(call, self.offered()))
            )
        if action == "ask" and (no := self.run.approver.objection(self, tool, call)):
            return self.record(call, Result("denied", no))
        return None

    def execute(self, call: Call) -> Result:
        """Run an admitted call. Whatever it raises or returns, the model gets text."""
        tool, context = self.run.tools[call.name], Context(self, call)
        self.log("tool_started", id=call.id, tool=call.name)
        try:
            arguments = self.resolved(call)
            text = context.deadline.run(lambda: as_text(tool.invoke("execute", arguments, context)))
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, ToolError | InputError) else f"{type(error).__name__}: "
            return self.record(call, Result("error", f"{kind}{error}", error))
        return self.record(call, Result("ok", text))

    def record(self, call: Call, result: Result) -> Result:
        # Keys go before the cut, which could otherwise leave half of one.
        text = clip(self.run.secrets.clean(result.content), MAX_RESULT_CHARS)
        self.log("tool_result", **call.facts(), status=result.status, content=text)
        return result

    def next_calls(self) -> list[Call]:
        """Read-only calls in a row run side by side, budget allowing. Others run alone."""
        calls = list(self.history.unanswered.values())
        reads = itertools.takewhile(lambda call: self.run.is_read_only(call.name), calls)
        affordable = self.run.budget.left("max_tool_calls", self.deadline)
        return calls[: max(1, int(min(len(list(reads)), affordable)))]

    def resolved(self, call: Call) -> dict[str, Any]:
        """Tools get the absolute paths that the gate judged, so a plain `open(path)` is right."""
        return map_paths(call.arguments, lambda path: str(self.workspace.resolve(path)))

    def offered(self) -> list[str]:
        return [name for name in self.tools if not self.run.tools[name].driver_only]

    def ask(self, text: str, timeout: float | None = None) -> str:
        """One whole turn: the model works until it answers. Raises TimeoutError when late."""
        outer = self.deadline
        self.deadline = turn = outer.within(timeout)
        try:
            self.begin_turn(text)
            return self.finish_turn()
        except Halt as halt:
            if halt is turn.late:
                raise TimeoutError(f"{self.name}: {halt}") from None
            raise
        finally:
            self.deadline = outer

    def begin_turn(self, text: str, require_call: bool = False) -> None:
        recovery.close_open_calls(self, everything=True)
        self.log("turn", text=text, require_call=require_call)

    def nudge(self, text: str, require_call: bool = False) -> None:
        self.log("nudge", text=text, require_call=require_call)

    def log(self, type: str, **fields: Any) -> dict[str, Any]:
        return self.run.journal.write(type, conversation=self.name, **fields)
