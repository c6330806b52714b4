"""The object that a program's `main` receives."""

import asyncio
import copy
import os
from collections.abc import Iterable
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from harness.errors import Halt, InputError
from harness.models.prompts import system_prompt
from harness.models.structured import ask_for
from harness.services import Conversation, Services
from harness.system.workspace import Workspace
from harness.util.deadline import in_background
from harness.util.inputs import suggest

SELF = "main"


class Auto:
    def __init__(self, services: Services) -> None:
        self._services, self.run_dir = services, services.folder
        self._agents: dict[str, tuple[Conversation, asyncio.Lock]] = {}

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
        services, wanted = self._services, None if tools is None else list(tools)
        known = [*services.plan.configured_tools, *services.tools]
        if unknown := [tool for tool in wanted or [] if tool not in known]:
            raise InputError(
                f"agent '{name}': no tool '{unknown[0]}'; {suggest(unknown[0], known)}"
            )
        services.plan.need(services.model(model).problem())
        workspace = None if cwd is None else self._boundary(name, os.fspath(cwd))
        names = services.overview(
            services.narrowed_to(wanted), workspace or services.plan.workspace
        )
        system = system_prompt(names, services.plan.memories, offer_memory=False)
        conversation = services.open_conversation(
            name, system=system, model=model, tools=wanted, workspace=workspace
        )
        self._agents[name] = conversation, asyncio.Lock()

    async def remind(
        self, instruction: str, schema: Any = None, timeout: float | None = None
    ) -> Any:
        """A turn in the program's own lasting conversation."""
        return await self.task(instruction, SELF, schema, timeout)

    async def task(
        self, instruction: str, to: str, schema: Any = None, timeout: float | None = None
    ) -> Any:
        """A turn in the conversation of the agent `to`. Turns to one agent wait in line."""
        self.agent(to)
        lasting, queue = self._agents[to]
        async with queue:
            conversation = copy.copy(
                lasting
            )  # The copy has a deadline of its own, to cancel it by.
            conversation.deadline = self._services.deadline.within(None)
            cancel = conversation.deadline.end
            turn = in_background(
                lambda: self._turn(conversation, str(instruction), schema, timeout)
            )
            try:
                return await asyncio.wrap_future(turn)
            except asyncio.CancelledError:
                cancel(Halt("error", "the program cancelled this turn"))
                wait([turn], timeout=1)
                raise
            except Halt as halt:
                self._services.deadline.end(halt)  # whatever the program catches, the run is over
                raise

    async def __call__(
        self, instruction: str, schema: Any = None, schema_strict: bool = True
    ) -> Any:
        """The older style, `main(step)`."""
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
        if schema is not None:
            return ask_for(conversation, text, schema, timeout)
        answer = conversation.ask(text, timeout)
        if conversation.history.stuck:
            raise RuntimeError(
                f"the agent '{conversation.name}' was stopped: it only repeated itself"
            )
        return answer

    def _boundary(self, name: str, cwd: str) -> Workspace:
        """A relative folder is looked for in the workspace, and then where the program started."""
        services, home = self._services, self._services.plan.workspace
        folder = (home.root / home.unprefixed(os.path.expanduser(cwd))).resolve()
        if not folder.is_dir() and Path(cwd).is_dir():
            folder = Path(cwd).resolve()
        if folder.is_relative_to(home.root):
            home.resolve(folder, write=True).mkdir(parents=True, exist_ok=True)
        elif not folder.is_dir():
            raise InputError(f"agent '{name}': its cwd {folder} is not a folder")
        else:
            about = f"the agent '{name}' would work outside the workspace"
            verdict = services.approver.ask(f"folder {folder}", about, lambda: about)
            if not verdict.allowed:
                raise PermissionError(f"{about}, in {folder}: {verdict.reason}")
        return services.workspace_at(folder)
