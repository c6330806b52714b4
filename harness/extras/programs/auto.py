"""The object that a program's `main` receives."""

import asyncio
import copy
import os
from collections.abc import Iterable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from harness.deadline import in_background
from harness.errors import Halt, InputError
from harness.formats.inputs import suggest
from harness.models.prompts import system_prompt
from harness.models.structured import JSON_SCHEMA, adapter_for, ask_for, conform, is_python_type
from harness.runs.services import Conversation, Services
from harness.workspace import Workspace

MAIN_AGENT = "main"  # This is the agent that `remind` talks to.


class Auto:
    """Gives a program its agents. Each is a conversation that lasts for the whole run."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.run_dir = services.folder
        self.params = dict(services.plan.params)
        self._agents: dict[str, tuple[Conversation, asyncio.Lock]] = {}
        self._turns: list[Future[Any]] = []

    def agent(
        self,
        name: str,
        cwd: str | os.PathLike[str] | None = None,
        model: str | dict[str, Any] | None = None,
        tools: Iterable[str] | None = None,
    ) -> None:
        """Declare an agent. The first declaration of a name stands."""
        if name in self._agents:
            return
        services = self._services
        wanted = None
        if tools is not None:
            wanted = list(tools)
            self._check_tools(name, wanted)
        services.plan.need(services.model(model).problem())
        workspace = None
        if cwd is not None:
            workspace = self._workspace_for(name, os.fspath(cwd))
        allowed = services.narrowed_to(wanted)
        files = services.visible_files(allowed, workspace or services.plan.workspace)
        system = system_prompt(files.overview(), services.plan.memories, offer_memory=False)
        conversation = services.open_conversation(
            name, system=system, model=model, tools=wanted, workspace=workspace
        )
        self._agents[name] = conversation, asyncio.Lock()

    async def remind(
        self, instruction: str, schema: Any = None, timeout: float | None = None
    ) -> Any:
        """Take a turn in the program's own lasting conversation."""
        return await self.task(instruction, MAIN_AGENT, schema, timeout)

    async def task(
        self, instruction: str, to: str, schema: Any = None, timeout: float | None = None
    ) -> Any:
        """Take a turn in the conversation of the agent `to`. Turns to one agent wait in line."""
        self.agent(to)
        original, lock = self._agents[to]
        async with lock:
            # The copy shares the history but has its own deadline, so this turn alone can be ended.
            conversation = copy.copy(original)
            deadline = self._services.deadline.within(None)
            conversation.deadline = deadline
            turn = in_background(
                lambda: self._turn(conversation, str(instruction), schema, timeout)
            )
            self._turns = [*filter(Future.running, self._turns), turn]
            try:
                return await asyncio.wrap_future(turn)
            except asyncio.CancelledError:
                deadline.end(Halt("error", "the program cancelled this turn"))
                wait([turn], timeout=1)
                raise
            except Halt as halt:
                if halt.outcome in ("budget", "waiting"):
                    # Other agents' requests are paid for, so they may finish and be recorded.
                    await asyncio.to_thread(wait, self._turns)
                self._services.deadline.end(halt)  # The run is over, whatever the program catches.
                raise

    async def __call__(
        self, instruction: str, schema: Any = None, schema_strict: bool = True
    ) -> Any:
        """Take a turn in the older style, where a program is `main(step)` and calls `step`."""
        try:
            return await self.remind(instruction, schema)
        except ValueError:
            if schema_strict or not isinstance(schema, dict):
                raise
            return dict.fromkeys(schema)

    def cleanup(self) -> None:
        """Programs may call this. There is nothing to do: the run cleans up when it ends."""

    def _turn(
        self, conversation: Conversation, text: str, schema: Any, timeout: float | None
    ) -> Any:
        if is_python_type(schema):
            adapter = adapter_for(schema)
            shape = {"$schema": JSON_SCHEMA} | adapter.json_schema()
            return ask_for(conversation, text, shape, timeout, lambda value: conform(value, schema))
        if schema is not None:
            return ask_for(conversation, text, schema, timeout)
        answer = conversation.ask(text, timeout)
        if conversation.history.stuck:
            raise RuntimeError(
                f"the agent '{conversation.name}' was stopped: it only repeated itself"
            )
        return answer

    def _check_tools(self, agent: str, tools: list[str]) -> None:
        known = [*self._services.plan.configured_tools, *self._services.tools]
        for tool in tools:
            if tool not in known:
                raise InputError(f"agent '{agent}': no tool '{tool}'; {suggest(tool, known)}")

    def _workspace_for(self, name: str, cwd: str) -> Workspace:
        """Turn an agent's `cwd` into its workspace. One outside the run's needs approval.

        A relative folder is looked for in the run's workspace, and then in the current folder.
        """
        services = self._services
        workspace = services.plan.workspace
        folder = (workspace.root / workspace.unprefixed(os.path.expanduser(cwd))).resolve()
        if not folder.is_dir() and Path(cwd).is_dir():
            folder = Path(cwd).resolve()
        if folder.is_relative_to(workspace.root):
            workspace.resolve(folder, write=True).mkdir(parents=True, exist_ok=True)
        elif not folder.is_dir():
            raise InputError(f"agent '{name}': its cwd {folder} is not a folder")
        else:
            about = f"the agent '{name}' would work outside the workspace"
            verdict = services.approver.ask(f"folder {folder}", about, lambda: about)
            if not verdict.allowed:
                raise PermissionError(f"{about}, in {folder}: {verdict.reason}")
        return services.workspace_at(folder)
