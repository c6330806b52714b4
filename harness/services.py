"""A run owns the journal, budget, policy and workspace. Its conversations can only narrow them."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.approval import Approver
from harness.budget import Budget
from harness.errors import Halt, ToolError
from harness.history import Call, History
from harness.logger import Event, Journal
from harness.models import retry as recovery
from harness.models.base import Model, Setup
from harness.models.prompts import MAX_FILES_LOOKED_AT, SYSTEM_PROMPT
from harness.runner import Conversation, Result
from harness.system.processes import Finished, Processes
from harness.system.workspace import Workspace
from harness.tools import Tool
from harness.util.deadline import Clock, Deadline

if TYPE_CHECKING:
    from harness.app.prepare import Plan


class Run:
    def __init__(self, plan: Plan, folder: Path, journal: Journal, clock: Clock, yes: bool) -> None:
        self.plan, self.folder, self.journal, self.id = plan, folder, journal, folder.name
        self.tools, self.policy, self.secrets = plan.tools, plan.policy, plan.secrets
        limits = plan.config.budget
        self.budget = Budget(limits, journal)
        late = Halt("budget", f"max_wall_seconds = {limits.max_wall_seconds or 0:g} is spent")
        self.deadline = Deadline(clock, limits.max_wall_seconds, late)
        self.approver = Approver(journal, clock, yes)
        self.processes = Processes(self.id, plan.secrets, plan.sandbox)
        self.histories: dict[str, History] = defaultdict(History)
        self.models: dict[str, Model] = {}
        self._loaded: set[Model] = set()
        self._loading = threading.Lock()
        self._warnings: set[str] = set()
        journal.listeners += [self.budget.apply, self.approver.apply, self._update_histories]

    def _update_histories(self, event: Event) -> None:
        if "conversation" in event:
            self.histories[event["conversation"]].apply(event)
        elif event["type"] == "run_resumed":
            for history in self.histories.values():
                history.apply(event)

    def conversation(
        self,
        name: str,
        *,
        system: str = SYSTEM_PROMPT,
        model: str | dict[str, Any] | None = None,
        tools: Iterable[str] | None = None,
        workspace: Workspace | None = None,
        deadline: Deadline | None = None,
        fresh: bool = False,
    ) -> Conversation:
        """Open a conversation, with its messages if the journal has any. `fresh` starts anew."""
        wanted = self.plan.allowed if tools is None else set(tools)
        names = [tool for tool in self.plan.allowed if tool in wanted]
        place, chosen = workspace or self.plan.workspace, self.model(model)
        with self.journal.lock:
            if fresh:
                name += f"#{sum(known.startswith(f'{name}#') for known in self.histories) + 1}"
            history = self.histories[name]
            talk = Conversation(
                self, name, chosen, names, place, history, deadline or self.deadline
            )
            first_time = {} if history.messages else {"system": system}
            narrowed = {} if place == self.plan.workspace else {"workspace": asdict(place)}
            talk.log("conversation", **chosen.facts(), tools=names, **narrowed, **first_time)
        recovery.close_open_calls(talk)
        return talk

    def model(self, spec: str | dict[str, Any] | None = None) -> Model:
        """`provider/name`, or keys of the config's `model` section. Raises InputError."""
        with self.journal.lock:
            if str(spec) not in self.models:
                self.models[str(spec)] = self.plan.other_model(spec) if spec else self.plan.model
            return self.models[str(spec)]

    def load(self, model: Model) -> None:
        """Importing a client or downloading weights is set-up, and not charged as wall time."""
        with self._loading:
            if model not in self._loaded:
                self.plan.need(model.problem())
                planned = model.label
                with self.deadline.clock.paused():
                    model.load(Setup(self.progress, self.warn, self._run_for_setup))
                if model.label != planned:
                    self.journal.write("model_replaced", planned=planned, model=model.label)
                self._loaded.add(model)

    def _run_for_setup(self, argv: list[str], meanwhile: Callable[[], None]) -> Finished:
        return self.processes.run(argv, self.folder, self.deadline, meanwhile=meanwhile)

    def progress(self, text: str) -> None:
        self.journal.write("progress", text=text)

    def call(self, talk: Conversation, name: str, arguments: dict[str, Any]) -> Result:
        """A call that code makes. It takes the same way as a model's."""
        with self.journal.lock:
            call = Call(f"code-{len(self.journal.events)}", name, arguments, by_code=True)
            talk.log("code_call", id=call.id, tool=name, arguments=arguments, tools=talk.tools)
        return talk.admit(call) or talk.execute(call)

    def tool_for(self, call: Call, offered: Collection[str]) -> Tool:
        tool = self.tools.get(call.name)
        configured = self.plan.configured_tools
        if tool is None and (self.policy.blocks(call.name) or call.name in configured):
            tool = Tool(call.name, "", {})  # for the gate to refuse, by its true reason
        if tool is None or (tool.driver_only and not call.by_code):
            raise ToolError(f"there is no tool '{call.name}'; you have: {', '.join(offered)}")
        if call.broken:
            raise ToolError(call.broken)
        return tool

    def visible_files(self, tools: Collection[str], workspace: Workspace) -> list[str] | None:
        """File names that a model may be told of. None if it may not look without approval."""
        lookers = [name for name in ("list_files", "read_file") if name in tools]
        if not lookers or self.policy.blocks("list_files"):
            return None
        if self.policy.decide(self.tools[lookers[0]], {}, lookers, workspace).action != "allow":
            return None
        files = self.policy.visible_files("list_files", workspace.root, workspace)
        return [workspace.name(file) for file in islice(files, MAX_FILES_LOOKED_AT)]

    def alternatives(self, call: Call, offered: Collection[str]) -> str:
        """What a model whose call was refused can do instead."""
        if call.name not in offered:
            return f"; the tools that you have are: {', '.join(offered) or 'none'}"
        return ""

    def is_read_only(self, name: str) -> bool:
        return name in self.tools and self.tools[name].read_only

    def workspace_at(self, root: Path, editable: Iterable[str] | None = None) -> Workspace:
        """The same protections around another root. The run's scratch folder is exempt."""
        place, root = self.plan.workspace, root.resolve()
        if root.is_relative_to(self.folder / "scratch"):
            around = [path for path in place.protected if not root.is_relative_to(path)]
            place = replace(place, protected=tuple(around))
        return replace(place, root=root, editable=None if editable is None else tuple(editable))

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.journal.write("warning", text=text)
