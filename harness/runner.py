"""The loop: the model proposes, this code decides, and each decision is written down first.

What happens next follows from the history alone, and the history follows from the journal. So
`resume` needs no loop of its own: it reads the journal back, and this code carries on from there.

Two names come from other files. `services` holds what the whole run shares: the journal, budget,
policy and tools. `Halt` ends the run when its budget or time is spent, or it is stopped. It is no
ordinary Exception, so no tool can swallow it.
"""

from dataclasses import dataclass
from typing import Any

from harness import evaluator
from harness.deadline import Deadline, run_in_parallel
from harness.errors import Halt, ModelError, ModelFailure, ToolError, describe_error
from harness.history import History
from harness.logger import Event
from harness.models import compaction, prompts, retry
from harness.models.base import Model, Request
from harness.models.replies import clean_reply
from harness.runs.context import Context
from harness.runs.services import Services
from harness.text import clip
from harness.tools import MAX_RESULT_CHARS, SHELL, Call, Result, Verdict
from harness.workspace import Workspace

MAX_SECOND_CHANCES = 3
WARN_AT_REPEATS = 3
STOP_AT_REPEATS = 5


def run_until_done(conversation: "Conversation", task: str, require_call: bool) -> str:
    """Let the model work until it answers, and let the checks decide. Returns the outcome."""
    history = conversation.history
    if history.turns == 0:  # A resumed run has begun its turn already.
        conversation.begin_turn(task, require_call)
    while True:
        answer = conversation.finish_turn()
        checks = evaluator.evaluate(conversation.services, answer)
        outcome = evaluator.outcome_of(checks, history.stuck)
        if outcome != "not_done" or history.second_chances >= MAX_SECOND_CHANCES:
            return outcome
        feedback = prompts.feedback(checks, conversation.services.plan.task, conversation.model)
        conversation.begin_turn(feedback, require_call=True)


@dataclass
class Conversation:
    """A model with its own messages and rights. A turn runs from one instruction to its answer."""

    services: Services
    name: str
    model: Model
    allowed_tools: list[str]
    workspace: Workspace
    history: History
    deadline: Deadline

    def record(self, type: str, **fields: Any) -> Event:
        """Write an event to the journal. Nothing else ever changes the history or the budget."""
        return self.services.journal.write(type, conversation=self.name, **fields)

    # A turn

    def begin_turn(self, text: str, require_call: bool = False) -> None:
        self.drop_open_calls()
        self.record("turn", text=text, require_call=require_call)

    def drop_open_calls(self) -> None:
        """Close the calls of a turn that was cut short. A new instruction has overtaken them."""
        for call in self.history.open_calls():
            started = self.history.has_started(call)
            self.record_result(call, prompts.UNKNOWN if started else prompts.SKIPPED)

    def finish_turn(self) -> str:
        # The user may have spoken since an interruption. An answer is for an open call, though.
        has_spoken = self.services.messages_for(self.name)
        if has_spoken and not self.services.approver.unheard()[-1].answers:
            self.drop_open_calls()
        # After a crash, a call that started may or may not have had its effect. It is never run
        # again: the model is told. A call that never started goes through the gate as usual.
        for call in self.history.open_calls():
            if self.history.has_started(call):
                self.record_result(call, prompts.UNKNOWN)
        self.listen()
        while self.history.answer is None:
            self.step()
            self.listen()
        return self.services.unredacted.answer(self.name, self.history.answer)

    def listen(self) -> None:
        """Pass on what the user has said meanwhile, but never between a call and its result."""
        if not self.history.open_calls():
            for message in self.services.messages_for(self.name):
                self.record("turn", text=message.text, by_user=message.id)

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
            self.record("nudge", text=prompts.REPEAT_WARNING)
        self.call_model()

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

    # The one way to call a model

    def call_model(self) -> None:
        """Ask until there is a usable reply. Raises ModelFailure if nothing more can help."""
        self.services.load(self.model)
        tools = self.services.schemas_of(self.allowed_tools)
        while True:
            # Shorten or drop old steps if the messages have outgrown the model's context.
            if cut := compaction.needed_to_fit(self.history.transcript, tools, self.model):
                self.record("compaction", **cut)
            # Reserve the worst case first. If the budget cannot cover it, the run ends here.
            prompt_tokens = self.history.transcript.tokens_at_most(tools)
            reservation = self.services.budget.reserve(
                self.name, prompt_tokens, self.model.max_tokens, self.model.price, self.deadline
            )
            watched = self.services.show_text is not None  # If so, the reply is streamed.
            request = Request.of(
                self.history, tools, reservation, self.model, self.deadline, watched
            )
            try:
                reply = self.send(request, reservation)
            except ModelError as error:
                self.recover(error, request, reservation)
                continue
            if reply["problem"] is None:  # It is not empty, cut off, refused, or a call as text.
                return
            self.correct(reply, reservation)

    def send(self, request: Request, reservation: Event) -> Event:
        """Make one attempt, within the deadline, and record the reply."""
        number = reservation["request"]

        def on_text(text: str) -> None:  # This is only for show. The journal gets the whole reply.
            if self.services.show_text:
                self.services.show_text(reservation, text)

        try:
            reply = self.deadline.run(lambda: self.model.complete(request, on_text))
        except ModelError:
            raise
        except BaseException as error:  # Time is up, most likely. The provider may still bill us.
            self.record("model_error", request=number, error=str(error), may_be_billed=True)
            raise
        fields = clean_reply(reply, request, self.history.call_ids, self.model.parallel_tool_calls)
        self.services.unredacted.keep(self.name, fields)  # The journal will not hold any key.
        event = self.record("model_reply", request=number, **fields)
        if self.history.transcript.looks_truncated:
            self.services.warn(compaction.DROPPING_INPUT.format(self.model.label))
        return event

    def recover(self, error: ModelError, request: Request, reservation: Event) -> None:
        """Record a failed attempt, and then wait, change the request, or give up.

        A 429, a 5xx, silence or a lost connection is waited out, for up to `retry_seconds`. A
        refused request loses an optional field that the server does not know or, if it is too
        long, half of its size. A bad key is fatal at once.
        """
        events = self.services.journal.events
        remedy = retry.remedy_for(error, request, self.history, self.model, events)
        number = reservation["request"]
        event = self.record(
            "model_error", request=number, retry_in=remedy.wait, **error.for_journal()
        )
        if remedy.wait:
            self.deadline.sleep(remedy.wait)
        elif remedy.drop_field:
            self.record("field_refused", field=remedy.drop_field)
        elif remedy.cut:
            self.record("compaction", **remedy.cut)
        else:
            raise ModelFailure(f"{self.model.label}: {event['error']}")

    def correct(self, reply: Event, reservation: Event) -> None:
        """Tell the model why its reply was unusable. Give up at a refusal, or at three in a row."""
        if reply["problem"] == "cut" and reservation["shrunk_by"]:
            limit = reservation["shrunk_by"]
            raise self.services.budget.spent(limit, "left too little for a whole reply")
        reason = retry.reason_to_give_up(reply, self.history)
        if reason:
            raise ModelFailure(f"{self.model.label}: {reason}")
        nudge = retry.nudge_for(reply["problem"], self.history)
        if nudge:
            self.record("nudge", **nudge)

    # The one way to call a tool

    def run_calls(self) -> None:
        """Gate and run the next open call, or several side by side if they only read."""
        admitted = []
        for call in self.services.next_batch(self.history.open_calls()):
            verdict = self.admit(call)
            if verdict.allowed:
                admitted.append(call)
            else:
                self.record_result(call, Result(verdict.status, verdict.reason))
        run_in_parallel(self.execute, admitted)

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Result:
        """Make a call from code, such as another tool. It passes the same guards as a model's."""
        call = self.services.announce_call(self, name, arguments)
        verdict = self.admit(call)
        if verdict.allowed:
            return self.execute(call)
        return self.record_result(call, Result(verdict.status, verdict.reason))

    def admit(self, call: Call) -> Verdict:
        """Decide whether a call may run: budget, validation, gate and approval, in that order."""
        services = self.services
        services.budget.check("max_tool_calls", self.deadline)
        try:  # The tool must exist, and its arguments must be readable JSON that fits its schema.
            tool = services.find_tool(call, self.allowed_tools)
            call.arguments = tool.validate(services.unredacted.arguments(self.name, call))
        except ToolError as error:
            self.record("tool_call", **call.for_journal(), action="invalid", reason=str(error))
            return Verdict("invalid", str(error))

        decision = services.policy.decide(tool, call.arguments, self.allowed_tools, self.workspace)
        self.record("tool_call", **call.for_journal(), **decision._asdict())
        if decision.action == "deny":
            offered = services.offered(self.allowed_tools)
            return Verdict("refused", prompts.refusal(decision.reason, call.name, offered))
        needed = services.plan.sandbox.grant_needed(call.arguments.get("network") is True)
        if call.name == SHELL and needed:  # Only a person can let a command out of the sandbox.
            refusal = services.approver.refusal_to_grant(needed, str(call.arguments.get("command")))
            call.is_granted = not refusal
            return Verdict("denied", refusal) if refusal else Verdict("allowed")
        if decision.action == "ask":
            context = Context(self, call)
            return services.approver.ask(
                tool.name, call.about(), lambda: tool.preview(call, self.workspace, context)
            )
        return Verdict("allowed")

    def execute(self, call: Call) -> Result:
        """Run an admitted call. Whatever the tool returns or raises, the model gets text."""
        tool = self.services.tools[call.name]
        context = Context(self, call)
        self.record("tool_started", id=call.id, tool=call.name, repeatable=tool.is_repeatable)
        try:
            with self.services.effects_of(tool, self.workspace):  # for the report and for `undo`
                text = self.deadline.run(lambda: tool.execute(call, self.workspace, context))
        except (Exception, SystemExit) as error:
            return self.record_result(call, Result("error", describe_error(error), error))
        return self.record_result(call, Result("ok", text))

    def record_result(self, call: Call, result: Result) -> Result:
        # Redact API keys before truncating, or a key cut in half would escape.
        text = clip(self.services.secrets.redact(result.content), MAX_RESULT_CHARS)
        seen = {"seen": call.seen} if call.seen else {}
        self.record("tool_result", **call.for_journal(), status=result.status, content=text, **seen)
        return result
