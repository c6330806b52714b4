"""The loop: the model proposes, this code decides, and each decision is written down first.

What happens next follows from the history alone, and the history follows from the journal. So
resuming needs no loop of its own: logger.py reads the journal back, and this code carries on.

`Halt` ends the run when its budget or time is spent, or it is stopped. It is no ordinary
Exception, so no tool can swallow it.
"""

from dataclasses import dataclass
from typing import Any, Self

from harness.deadline import Deadline, run_in_parallel
from harness.errors import Ending, Halt, ModelError, ModelFailure, ToolError, describe_error
from harness.evaluator import Evaluator, outcome_of
from harness.events import Event
from harness.history import History
from harness.model import Adapter, Model, Request
from harness.run import Run
from harness.text import clip
from harness.tools import Arguments, Call, Result, Tool, Verdict
from harness.workspace import Workspace

MAX_RESULT_CHARS = 20_000
WARN_AT_REPEATS = 3
STOP_AT_REPEATS = 5
REPEAT_WARNING = (
    "You keep repeating the same calls with the same results. Change course, or answer."
)
UNKNOWN = Result(
    "unknown", "This call was interrupted and its outcome is unknown. Check before you repeat it."
)
SKIPPED = Result("skipped", "Not run.")


def run_until_done(
    conversation: "Conversation", prompt: str, evaluator: Evaluator, require_call: bool = False
) -> Ending:
    """Let the model work until it answers, and let the checks decide."""
    history = conversation.history
    if history.turns == 0:  # A resumed run has begun its turn already.
        conversation.begin_turn(prompt, require_call)
    while True:
        checks = evaluator.evaluate(conversation.finish_turn())
        outcome = outcome_of(checks, history.stuck)
        may_try_again = outcome == "not_done" and history.second_chances + 1 < evaluator.attempts
        if not may_try_again or not (feedback := evaluator.feedback(checks)):
            return Ending(outcome, history.answer or "")
        conversation.begin_turn(feedback, require_call=evaluator.needs_a_call(checks))


@dataclass
class Conversation:
    """A model with its own messages and rights. A turn runs from one instruction to its answer."""

    run: Run
    name: str
    adapter: Adapter
    allowed_tools: list[str]
    workspace: Workspace
    deadline: Deadline

    @classmethod
    def open(cls, run: Run, model: Model, system: str, name: str = "main") -> Self:
        """A conversation with all of the run's tools, and the plain adapter."""
        adapter = Adapter(model, run.histories[name])
        conversation = cls(run, name, adapter, list(run.tools), run.policy.workspace, run.deadline)
        conversation.record("conversation", model=model.label, system=system, tools=list(run.tools))
        return conversation

    @property
    def history(self) -> History:
        return self.adapter.history

    def record(self, type: str, **fields: Any) -> Event:
        """Write an event to the journal. Nothing else ever changes the history or the budget."""
        return self.run.journal.write(type, conversation=self.name, **fields)

    # A turn

    def ask(self, text: str, timeout: float | None = None) -> str:
        """One whole turn, for tools and programs. Raises TimeoutError if it takes too long."""
        outer = self.deadline
        self.deadline = outer.within(timeout)
        try:
            self.begin_turn(text)
            return self.finish_turn()
        except Halt as halt:
            if halt is self.deadline.late:  # It is this turn's time that is up, not the run's.
                raise TimeoutError(f"{self.name}: {halt}") from None
            raise
        finally:
            self.deadline = outer

    def begin_turn(self, text: str, require_call: bool = False) -> None:
        """`require_call` is a wish, which an adapter may pass on to its provider."""
        self.drop_open_calls()
        self.record("turn", text=text, require_call=require_call)

    def finish_turn(self) -> str:
        self.pick_up()
        self.listen()
        while self.history.answer is None:
            self.step()
            self.listen()
        return self.adapter.answer()

    def step(self) -> None:
        """Run the calls that the model has proposed or, if there are none, ask it what is next."""
        if self.history.open_calls():
            self.run_calls()
            return
        repeats = self.history.repeats()
        if repeats >= STOP_AT_REPEATS:
            self.record("stuck")  # This ends the turn, with an empty answer.
            return
        if repeats == WARN_AT_REPEATS:
            self.record("nudge", text=REPEAT_WARNING)
        self.call_model()

    def listen(self) -> None:
        """Pass on what the user has said meanwhile, but never between a call and its result."""
        if not self.history.open_calls():
            for message in self.run.messages_for(self.name):
                self.record("turn", text=message.text, by_user=message.id)

    def pick_up(self) -> None:
        """Settle the calls that an interruption left open. The others go through the gate as usual.

        A call that started may or may not have had its effect, so it is never run again. And if the
        user has spoken since, other than to answer a question, that overtakes them all.
        """
        if self.run.messages_for(self.name) and not self.run.approver.has_an_answer_waiting():
            self.drop_open_calls()
        for call in self.history.open_calls():
            if self.history.has_started(call):
                self.record_result(call, UNKNOWN)

    def drop_open_calls(self) -> None:
        for call in self.history.open_calls():
            self.record_result(call, UNKNOWN if self.history.has_started(call) else SKIPPED)

    # The one way to call a model

    def call_model(self) -> None:
        """Ask until there is a usable reply. Raises ModelFailure if nothing more can help."""
        model, budget = self.adapter.model, self.run.budget
        tools = [self.run.tools[name].schema() for name in self.run.offered(self.allowed_tools)]
        while True:
            # Reserve the worst case first. If the budget cannot cover it, the run ends here.
            prompt_tokens = self.adapter.prepare(tools)
            reservation = budget.reserve(
                self.name, prompt_tokens, model.max_tokens, model.price, self.deadline
            )
            request = self.adapter.request(tools, reservation["max_tokens"], self.deadline)
            try:
                reply = self.send(request, reservation)
            except ModelError as error:
                self.recover(error, request, reservation)
                continue
            if reply["problem"] is None:
                return
            if reply["problem"] == "cut" and reservation["shrunk_by"]:
                raise budget.spent(reservation["shrunk_by"], "left too little for a whole reply")
            if correction := self.adapter.correction_for(reply):
                self.record("nudge", **correction)

    def send(self, request: Request, reservation: Event) -> Event:
        """Make one attempt, within the deadline, and record the reply."""
        adapter, number = self.adapter, reservation["request"]

        def on_text(text: str) -> None:
            adapter.show(reservation, text)

        try:
            reply = self.deadline.run(lambda: adapter.model.complete(request, on_text))
        except ModelError:
            raise
        except BaseException as error:  # Time is up, most likely. The provider may still bill us.
            self.record("model_error", request=number, error=str(error), may_be_billed=True)
            raise
        return self.record("model_reply", request=number, **adapter.read(reply, request))

    def recover(self, error: ModelError, request: Request, reservation: Event) -> None:
        """Record a failed attempt, and then wait, change the request, or give up."""
        remedy = self.adapter.remedy_for(error, request)
        event = self.record(
            "model_error",
            request=reservation["request"],
            retry_in=remedy.wait,
            **error.for_journal(),
        )
        if remedy.wait:
            self.deadline.sleep(remedy.wait)
        elif remedy.change:
            self.record(**remedy.change)
        else:
            raise ModelFailure(f"{self.adapter.model.label}: {event['error']}")

    # The one way to call a tool

    def run_calls(self) -> None:
        """Gate and run the next open call, or several side by side if they only read."""
        admitted = []
        for call in self.next_calls():
            verdict = self.admit(call)
            if verdict.allowed:
                admitted.append(call)
            else:
                self.record_result(call, Result(verdict.status, verdict.reason))
        run_in_parallel(self.execute, admitted)

    def next_calls(self) -> list[Call]:
        """The leading read-only calls, as far as the budget goes, or else the first call alone."""
        calls = self.history.open_calls()
        affordable = self.run.budget.left("max_tool_calls")
        reading: list[Call] = []
        for call in calls:
            if not self.run.is_read_only(call.name) or len(reading) >= affordable:
                break
            reading.append(call)
        return reading or calls[:1]

    def call_tool(self, name: str, arguments: Arguments, broken: str | None = None) -> Result:
        """Make a call from code, such as another tool. It passes the same guards as a model's."""
        with self.run.journal.transaction():
            call = Call(f"code-{len(self.run.journal.events)}", name, arguments, broken, True)
            fields = {"tool": name, "arguments": arguments, "broken": broken}
            self.record("code_call", id=call.id, tools=self.allowed_tools, **fields)
        verdict = self.admit(call)
        if verdict.allowed:
            return self.execute(call)
        return self.record_result(call, Result(verdict.status, verdict.reason))

    def admit(self, call: Call) -> Verdict:
        """Decide whether a call may run: budget, validation, gate and approval, in that order.

        A guard that looks only at the call belongs in `Policy.decide`. One that counts belongs in
        the budget, whose state is folded from the journal and so outlasts a resume.
        """
        run = self.run
        run.budget.check("max_tool_calls", self.deadline)
        try:
            tool = self.tool_for(call)
            call.arguments = tool.validate(self.adapter.arguments_of(call))
        except ToolError as error:
            self.record("tool_call", **call.for_journal(), action="invalid", reason=str(error))
            return Verdict("invalid", str(error))

        decision = run.policy.decide(tool, call.arguments, self.allowed_tools, self.workspace)
        self.record("tool_call", **call.for_journal(), **decision._asdict())
        if decision.action == "deny":
            return Verdict("refused", self.with_advice(decision.reason, call))
        if verdict := run.special_approval(call):
            return verdict
        if decision.action == "ask":
            context = run.context_for(self, call)
            return run.approver.ask(
                tool.name,
                call.about(),
                lambda: tool.preview(call, self.workspace, context),
                scope=call.scope(),
            )
        return Verdict("allowed")

    def tool_for(self, call: Call) -> Tool:
        """Raises ToolError if there is no such tool, or the call's arguments were unreadable."""
        run = self.run
        tool = run.tools.get(call.name)
        if tool is None and (call.name in run.unloaded_tools or run.policy.blocks(call.name)):
            tool = Tool(call.name, "", {"additionalProperties": True})  # The gate will refuse it.
        if tool is None or (tool.driver_only and not call.by_code):
            offered = ", ".join(run.offered(self.allowed_tools))
            raise ToolError(f"there is no tool '{call.name}'; you have: {offered}")
        if call.broken:
            raise ToolError(call.broken)
        return tool

    def with_advice(self, reason: str, call: Call) -> str:
        """The gate's reason for a refusal, with what the model can do instead."""
        offered = self.run.offered(self.allowed_tools)
        if call.name not in offered:
            return f"{reason}; the tools that you have are: {', '.join(offered) or 'none'}"
        if reason.startswith("rule "):
            return f"{reason}; it stays refused, so use another path or command, or say so"
        return reason

    def execute(self, call: Call) -> Result:
        """Run an admitted call. Whatever the tool returns or raises, the model gets text."""
        tool = self.run.tools[call.name]
        context = self.run.context_for(self, call)
        self.record("tool_started", id=call.id, tool=call.name, repeatable=tool.is_repeatable)
        try:
            with self.run.around(tool, self.workspace):
                text = self.deadline.run(lambda: tool.execute(call, self.workspace, context))
        except (Exception, SystemExit) as error:
            return self.record_result(call, Result("error", describe_error(error), error))
        return self.record_result(call, Result("ok", text))

    def record_result(self, call: Call, result: Result) -> Result:
        # Redact API keys before truncating, or a key cut in half would escape.
        text = clip(self.run.journal.redact(result.content), MAX_RESULT_CHARS)
        fields = {**call.for_journal(), **call.notes}
        self.record("tool_result", **fields, status=result.status, content=text)
        return result
