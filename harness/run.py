"""A run: what all of its conversations share. They can narrow its rights, and never widen them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from harness.approval import Approver, Message, Person
from harness.budget import Budget, Limits
from harness.deadline import Deadline
from harness.errors import Halt
from harness.events import Event
from harness.history import History
from harness.logger import Journal
from harness.policy import Policy
from harness.tools import Call, Tool, Verdict
from harness.workspace import Workspace


class Run:
    def __init__(
        self,
        journal: Journal,
        tools: Iterable[Tool],
        policy: Policy,
        limits: Limits,
        person: Person,
    ) -> None:
        self.journal = journal
        self.tools = {tool.name: tool for tool in tools}
        self.unloaded_tools: set[str] = set()  # known by name, so the gate can say why it refuses
        self.policy = policy
        self.budget = Budget(limits, journal)
        late = Halt("budget", f"max_wall_seconds = {limits.max_wall_seconds or 0:g} is spent")
        self.deadline = Deadline(journal.clock, limits.max_wall_seconds, late)
        self.approver = Approver(person, journal, policy.waits_for_approvals())
        self.histories: dict[str, History] = defaultdict(History)
        # All state follows from the events. So it is the same after a resume as it was before.
        journal.folds = [self.budget.apply, self.approver.apply, self._apply_to_histories]

    def _apply_to_histories(self, event: Event) -> None:
        if "conversation" in event:
            self.histories[event["conversation"]].apply(event)
        elif event["type"] == "run_resumed":
            for history in self.histories.values():
                history.apply(event)

    def offered(self, allowed: Iterable[str]) -> list[str]:
        """Those of a conversation's tools that its model is shown."""
        return [name for name in allowed if not self.tools[name].driver_only]

    def is_read_only(self, name: str) -> bool:
        return name in self.tools and self.tools[name].read_only

    # The loop reaches the world through these four. A subclass can do more in each.

    def messages_for(self, conversation: str) -> list[Message]:
        """What the user has said that the model has not heard. Only `main` listens."""
        if conversation != "main":
            return []
        return [message for message in self.approver.unheard() if not message.answers]

    def context_for(self, conversation: Any, call: Call) -> object:
        """What a tool gets as its `context`."""
        return conversation

    def special_approval(self, call: Call) -> Verdict | None:
        """A person's verdict on a call that needs more than the policy can allow, if it does."""
        return None

    def around(self, tool: Tool, workspace: Workspace) -> AbstractContextManager[None]:
        """This is entered while a tool runs. After a power cut, the journal must show its start."""
        if not tool.read_only:
            self.journal.sync()
        return nullcontext()
