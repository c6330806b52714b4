"""What all conversations of a run share: the journal, budget, policy, tools and models.

A conversation can narrow the run's tools and workspace, and can never widen them.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from harness.approval import Approver, Message, Person
from harness.budget import Budget
from harness.deadline import Clock, Deadline
from harness.errors import Halt, ToolError
from harness.files.changes import Changes
from harness.formats.config import ModelSpec
from harness.history import History
from harness.logger import Event, Journal
from harness.models.base import Model, Setup
from harness.models.unredacted import Unredacted
from harness.models.visible_files import VisibleFiles
from harness.runs import liveness
from harness.runs.output import line_stream
from harness.runs.plan import Plan
from harness.sandbox import hints
from harness.sandbox.processes import Finished, Processes
from harness.tools import SHELL, Call, Result, Tool
from harness.workspace import Workspace


class Conversation(Protocol):
    """What tools and the evaluator may use of runner.py's class, which they cannot import."""

    services: "Services"
    name: str
    model: Model
    allowed_tools: list[str]
    workspace: Workspace
    history: History
    deadline: Deadline

    def ask(self, text: str, timeout: float | None = None) -> str: ...

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Result: ...

    def record(self, type: str, **fields: Any) -> Event: ...


@runtime_checkable
class RunsOwnTools(Protocol):
    """A model that is an agent itself. Its rights are settled beforehand, for each conversation."""

    def bound_to(
        self, services: "Services", name: str, tools: list[str], workspace: Workspace
    ) -> Model: ...


class Services:
    # Set by app/: how to open a conversation, and how a model's settings reach the environment.
    open_conversation: Callable[..., Conversation]
    export_settings: Callable[[Mapping[str, str]], None] | None = None
    # Set by the console at a terminal. It gets a request's event, and each piece of its reply.
    show_text: Callable[[Event, str], None] | None = None

    def __init__(
        self, plan: Plan, folder: Path, journal: Journal, clock: Clock, person: Person
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.id = folder.name
        self.journal = journal
        self.policy = plan.policy
        self.secrets = plan.secrets
        self.tools = dict(plan.tools)  # MCP servers add theirs once they have started
        self.allowed_tools = list(plan.allowed)
        self.budget = Budget(plan.config.budget, journal)
        seconds = plan.config.budget.max_wall_seconds
        late = Halt("budget", f"max_wall_seconds = {seconds or 0:g} is spent")
        self.deadline = Deadline(clock, seconds, late)
        self.approver = Approver(person, journal, plan.secrets, clock)
        self.approver.waits = plan.policy.waits_for_approvals()
        self.processes = Processes(
            liveness.identity(folder),
            plan.secrets,
            plan.sandbox,
            plan.policy.hidden_from_reading(),
            self.approver.refusal_to_grant,
        )
        self.unredacted = Unredacted(plan.secrets, self.is_read_only)
        writable = plan.sandbox.writable if plan.sandbox.way else (Path("/"),)
        self.changes = Changes(folder, journal, plan.secrets, plan.workspace, writable)
        # What programs and tools print goes through the journal, like all else that is shown.
        self.output = line_stream(lambda text: journal.write("output", text=text))
        self.histories: dict[str, History] = defaultdict(History)
        self.models: dict[str, Model] = {}
        self.borrowed: set[Model] = set()  # loaded by somebody else, who also closes them
        self.clean_ups: list[Callable[[], None]] = []  # what tools want done as the run ends
        self._loaded: set[Model] = set()
        self._loading = threading.Lock()
        self._warnings: set[str] = set()
        journal.folds = [self.budget.apply, self.approver.apply, self._apply_to_histories]

    def _apply_to_histories(self, event: Event) -> None:
        if "conversation" in event:
            self.histories[event["conversation"]].apply(event)
        elif event["type"] == "run_resumed":
            for history in self.histories.values():
                history.apply(event)

    def warn(self, text: str) -> None:
        """Show a warning on the console and in the report, once however often it comes up."""
        if text not in self._warnings:
            self._warnings.add(text)
            self.journal.write("warning", text=text)

    def progress(self, text: str) -> None:
        self.journal.write("progress", text=text)

    def messages_for(self, conversation: str) -> list[Message]:
        """What the user has said that the model has not heard. Only a task's own model listens."""
        if conversation != "main" or self.plan.is_program:
            return []
        return [message for message in self.approver.unheard() if not message.answers]

    # Models

    def model(self, spec: ModelSpec | None = None) -> Model:
        """The run's model, or the one that `spec` names. Each is made only once."""
        with self.journal.transaction():
            if str(spec) not in self.models:
                self.models[str(spec)] = self.plan.other_model(spec) if spec else self.plan.model
            return self.models[str(spec)]

    def load(self, model: Model) -> None:
        """Import a model's client or get its weights. That is not charged to the wall limit."""
        with self._loading:
            if model in self._loaded or model in self.borrowed:
                return
            self.plan.need(model.problem())
            planned = model.label
            with self.deadline.clock.paused():
                model.load(Setup(self.progress, self.warn, self._run_helper, self.export_settings))
            if model.label != planned:
                self.journal.write("model_replaced", planned=planned, model=model.label)
            self._loaded.add(model)

    def _run_helper(self, argv: list[str], meanwhile: Callable[[], None]) -> Finished:
        return self.processes.run(argv, self.folder, self.deadline, meanwhile=meanwhile)

    # Tools

    def add_tools(self, tools: list[Tool], allowed: list[str]) -> None:
        """Add tools that are known only once the run has begun, such as an MCP server's."""
        self.tools.update({tool.name: tool for tool in tools})
        self.allowed_tools += allowed
        self.journal.write("tools_added", tools=[tool.for_journal() for tool in tools])

    def narrowed_to(self, wanted: Iterable[str] | None) -> list[str]:
        """Those of the wanted tools that the run allows. None wants them all."""
        if wanted is None:
            return list(self.allowed_tools)
        wanted = set(wanted)
        return [name for name in self.allowed_tools if name in wanted]

    def offered(self, allowed: Iterable[str]) -> list[str]:
        """Those of a conversation's tools that its model is shown."""
        return [name for name in allowed if not self.tools[name].driver_only]

    def schemas_of(self, allowed: Iterable[str]) -> list[dict[str, Any]]:
        schemas = []
        for name in self.offered(allowed):
            tool = self.tools[name]
            function = {"name": name, "description": tool.description}
            if name == SHELL and self.plan.sandbox.way:
                function["description"] += f" {hints.for_a_model(self.plan.sandbox.network)}"
            schemas.append(
                {"type": "function", "function": function | {"parameters": tool.shown_parameters}}
            )
        return schemas

    def is_read_only(self, name: str) -> bool:
        return name in self.tools and self.tools[name].read_only

    def read_only_tools(self) -> list[str]:
        """The tools for a judge, who may look at everything, and must not ask the user."""
        names = [name for name in self.allowed_tools if self.is_read_only(name)]
        return [name for name in names if name != "ask_user"]

    def find_tool(self, call: Call, allowed: Collection[str]) -> Tool:
        """The tool for a call. Raises ToolError if there is none, or the call is unreadable."""
        tool = self.tools.get(call.name)
        is_known = self.policy.blocks(call.name) or call.name in self.plan.configured_tools
        if tool is None and is_known:
            tool = Tool(call.name, "", {})  # It was not loaded. Let the gate give the true reason.
        if tool is None or (tool.driver_only and not call.by_code):
            offered = ", ".join(self.offered(allowed))
            raise ToolError(f"there is no tool '{call.name}'; you have: {offered}")
        if call.broken:
            raise ToolError(call.broken)
        return tool

    def next_batch(self, calls: list[Call]) -> list[Call]:
        """The leading read-only calls, as far as the budget goes, or else the first call alone."""
        affordable = self.budget.left("max_tool_calls")
        batch: list[Call] = []
        for call in calls:
            if not self.is_read_only(call.name) or len(batch) >= affordable:
                break
            batch.append(call)
        return batch or calls[:1]

    def announce_call(self, caller: Conversation, name: str, arguments: dict[str, Any]) -> Call:
        """Record a call that code makes. A model's calls are in its reply already."""
        with self.journal.transaction():
            id = f"code-{len(self.journal.events)}"
            broken = self.unredacted.problem_with(name, str(arguments))
            fields = {"tool": name, "arguments": arguments, "broken": broken}
            caller.record("code_call", id=id, tools=caller.allowed_tools, **fields)
        return Call(id, name, arguments, broken, by_code=True)

    # Files

    def effects_of(self, tool: Tool, workspace: Workspace) -> AbstractContextManager[None]:
        """Before a call that may change something, sync the journal and look at the workspace."""
        if tool.read_only:
            return nullcontext()
        # A driver may run all night, while the user works. Its commands are watched one by one.
        if tool.driver_only or getattr(tool.module, "ONLY_THROUGH_CONTEXT", False) is True:
            self.journal.sync()
            return nullcontext()
        return self.watching(workspace)

    def watching(self, workspace: Workspace) -> AbstractContextManager[None]:
        return self.changes.watching(workspace, self.deadline.check)

    def exact(self, value: Any) -> dict[str, str]:
        """For a value that the run will read back: if the journal will redact it, keep a copy."""
        text = json.dumps(value, ensure_ascii=False, default=str)
        if self.secrets.redact(text) == text:
            return {}
        return {"exact": self.changes.store.save_value(value)}

    def visible_files(self, allowed: Collection[str], workspace: Workspace) -> VisibleFiles:
        """The files that a conversation with these tools may learn of."""
        tools = {name: self.tools[name] for name in allowed}
        return VisibleFiles(self.policy, tools, workspace, self.deadline)

    def workspace_at(self, root: Path, editable: Iterable[str] | None = None) -> Workspace:
        """The run's protections around another root. Its own scratch folder is exempt from them."""
        workspace = self.plan.workspace
        root = root.resolve()
        protected, hidden = workspace.protected, workspace.hidden
        if root.is_relative_to(self.folder / "scratch"):
            protected = tuple(path for path in protected if not root.is_relative_to(path))
            hidden = tuple(path for path in hidden if not root.is_relative_to(path))
        globs = None if editable is None else tuple(editable)
        return replace(workspace, root=root, protected=protected, hidden=hidden, editable=globs)
