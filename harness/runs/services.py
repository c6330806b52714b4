"""The core's run, with what the whole harness adds: models, the sandbox, undo and a plan."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from harness import runner
from harness.approval import Message, Person
from harness.budget import Limits
from harness.deadline import Deadline
from harness.events import Event
from harness.files import other_runs
from harness.files.changes import Changes
from harness.files.secrets import REDACTED
from harness.formats.config import ModelSpec
from harness.formats.tool_files import LoadedTool
from harness.logger import Journal
from harness.models import prompts
from harness.models.adapter import RealAdapter
from harness.models.base import Model, Setup
from harness.models.small.adapter import SmallAdapter
from harness.models.transcript import Transcript
from harness.models.visible_files import VisibleFiles
from harness.run import Run
from harness.runs.output import line_stream
from harness.runs.plan import Plan
from harness.sandbox import hints
from harness.sandbox.processes import Processes
from harness.sandbox.settings import CURES
from harness.sandbox.shell import Shell
from harness.tools import Call, Tool, Verdict
from harness.workspace import Workspace

SHELL = "run_shell"
WRITES_THE_MARK = (
    f"{REDACTED} stands for a secret that was hidden from you, and this call would put the mark in"
    " its place, so it did not run; change only the text around the mark, as edit_file can"
)


class Conversation(runner.Conversation):
    """The core's conversation, as a tool gets it."""

    adapter: RealAdapter

    @property
    def model(self) -> Model:
        return self.adapter.model

    @property
    def history(self) -> Transcript:
        return self.adapter.history


@runtime_checkable
class RunsOwnTools(Protocol):
    """A model that is an agent itself. Its rights are settled beforehand, for each conversation."""

    def bound_to(
        self, services: "Services", name: str, tools: list[str], workspace: Workspace
    ) -> Model: ...


class Services(Run):
    # Set by the command line: how a model's settings reach the environment.
    export_settings: Callable[[Mapping[str, str]], None] | None = None
    # Set by the console at a terminal. It gets a request's event, and each piece of its reply.
    show_text: Callable[[Event, str], None] | None = None
    # Set for a caller in Python: the `print` that a program gets.
    program_print: Callable[..., None] | None = None

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        journal: Journal,
        person: Person,
        make_context: Callable[["Services", Conversation, Call], object],
    ) -> None:
        limits = Limits(**plan.config.budget.model_dump())
        super().__init__(journal, plan.tools.values(), plan.policy, limits, person)
        self.unloaded_tools = set(plan.configured_tools)
        if SHELL in self.tools and plan.sandbox.way:
            told = f"{self.tools[SHELL].description} {hints.for_a_model(plan.sandbox.network)}"
            self.tools[SHELL] = replace(self.tools[SHELL], description=told)
        self.histories = defaultdict(Transcript)
        self.plan = plan
        self.folder = folder
        self.id = folder.name
        self.secrets = plan.secrets
        self.allowed_tools = list(plan.allowed)
        self._make_context = make_context
        self.processes = Processes(other_runs.identity(folder), plan.secrets, plan.sandbox)
        # What a rule keeps from read_file is hidden from commands too.
        withholds = partial(plan.policy.withholds, "read_file")
        self.shell = Shell(
            self.processes,
            plan.secrets,
            plan.sandbox,
            withholds if plan.policy.has_path_rules("read_file") else None,
            self._refusal_to_grant,
        )
        writable = plan.sandbox.writable if plan.sandbox.way else (Path("/"),)
        self.changes = Changes(folder, journal, plan.secrets, plan.workspace, writable)
        # What programs and tools print goes through the journal, like all else that is shown.
        self.output = line_stream(lambda text: journal.write("output", text=text))
        self.models: dict[str, Model] = {}
        self.borrowed: set[Model] = set()  # loaded by somebody else, who also closes them
        self.clean_ups: list[Callable[[], None]] = []  # what tools want done as the run ends
        self._loaded: set[Model] = set()
        self._loading = threading.Lock()
        self._warnings: set[str] = set()

    def warn(self, text: str) -> None:
        """Show a warning on the console and in the report, once however often it comes up."""
        if text not in self._warnings:
            self._warnings.add(text)
            self.journal.write("warning", text=text)

    def progress(self, text: str) -> None:
        self.journal.write("progress", text=text)

    # Where the loop reaches the world

    def messages_for(self, conversation: str) -> list[Message]:
        return [] if self.plan.is_program else super().messages_for(conversation)

    def context_for(self, conversation: Conversation, call: Call) -> object:
        return self._make_context(self, conversation, call)

    def special_approval(self, call: Call) -> Verdict | None:
        """Only a person can let a command out of the sandbox."""
        needed = self.plan.sandbox.grant_needed(call.arguments.get("network") is True)
        if call.name != SHELL or not needed:
            return None
        scope = "" if self.approver.person.approves_all else call.scope()
        refusal = self._refusal_to_grant(needed, str(call.arguments.get("command")), scope)
        call.is_granted = not refusal
        return Verdict("denied", refusal) if refusal else Verdict("allowed")

    def _refusal_to_grant(self, needed: str, command: str, scope: str = "") -> str | None:
        subject = f"A command {needed}"
        verdict = self.approver.ask(
            subject, command, lambda: f"$ {command}", needs_person=True, scope=scope
        )
        if verdict.allowed:
            return None
        return f"it would run {needed}: {verdict.reason}; {CURES[needed]}"

    def around(self, tool: Tool, workspace: Workspace) -> AbstractContextManager[None]:
        """Watch the workspace for `undo`, unless the tool's context records all that it does."""
        # A driver may run all night, while the user works. Its commands are watched one by one.
        module = getattr(tool, "module", None)
        is_recorded = tool.driver_only or getattr(module, "ONLY_THROUGH_CONTEXT", False) is True
        if tool.read_only or is_recorded:
            return super().around(tool, workspace)
        return self.watching(workspace)

    # Conversations

    def open_conversation(
        self,
        name: str,
        *,
        system: str = prompts.SYSTEM_PROMPT,
        model: ModelSpec | None = None,
        tools: Iterable[str] | None = None,
        workspace: Workspace | None = None,
        deadline: Deadline | None = None,
        fresh: bool = False,
    ) -> Conversation:
        """Open the conversation `name`. Unless it is `fresh`, it has its earlier messages."""
        allowed = self.narrowed_to(tools)
        workspace = workspace or self.plan.workspace
        chosen = self.model(model)
        with self.journal.transaction():
            if fresh:
                earlier = [known for known in self.histories if known.startswith(f"{name}#")]
                name = f"{name}#{len(earlier) + 1}"
            fields = {**chosen.for_journal(), "tools": allowed}
            if workspace != self.plan.workspace:
                fields["workspace"] = asdict(workspace)
            if not self.histories[name].messages:
                fields["system"] = system
            self.journal.write("conversation", conversation=name, **fields)
        if isinstance(chosen, RunsOwnTools):
            chosen = chosen.bound_to(self, name, allowed, workspace)
        adapter = self.adapter_for(name, chosen)
        return Conversation(self, name, adapter, allowed, workspace, deadline or self.deadline)

    def adapter_for(self, conversation: str, model: Model) -> RealAdapter:
        history = self.histories[conversation]
        assert isinstance(history, Transcript)
        adapter = SmallAdapter if model.is_small else RealAdapter
        return adapter(model, history, conversation, self)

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
            with self.deadline.clock.paused():
                model.load(Setup(self.progress, self.warn, self.export_settings))
            self._loaded.add(model)

    # Tools

    def add_tools(self, tools: list[LoadedTool], allowed: list[str]) -> None:
        """Add tools that are known only once the run has begun, such as an MCP server's."""
        self.tools.update({tool.name: tool for tool in tools})
        self.allowed_tools += allowed
        self.journal.write("tools_added", tools=[tool.for_journal() for tool in tools])

    def narrowed_to(self, wanted: Iterable[str] | None) -> list[str]:
        """Those of the wanted tools that the run allows. None wants them all."""
        names = set(self.allowed_tools if wanted is None else wanted)
        return [name for name in self.allowed_tools if name in names]

    def read_only_tools(self) -> list[str]:
        """The tools for a judge, who may look at everything, and must not ask the user."""
        names = [name for name in self.allowed_tools if self.is_read_only(name)]
        return [name for name in names if name != "ask_user"]

    def problem_with(self, tool: str, arguments: str) -> str | None:
        """Why a call must not run, if it would write the mark that stands for a key."""
        if self.secrets.has_redacted and REDACTED in arguments and not self.is_read_only(tool):
            return WRITES_THE_MARK
        return None

    # Files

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
