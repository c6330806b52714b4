"""The object that a program's `main` receives."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import Halt, InputError
from harness.models.prompts import system_prompt
from harness.models.structured import ask_for
from harness.runner import Conversation
from harness.services import Run
from harness.system.workspace import Workspace
from harness.util.deadline import in_background
from harness.util.inputs import suggest

SELF = "main"


class Auto:
    def __init__(self, run: Run) -> None:
        self._run, self.run_dir = run, run.folder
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
        run, wanted = self._run, None if tools is None else list(tools)
        known = [*run.plan.configured_tools, *run.tools]
        if unknown := [tool for tool in wanted or [] if tool not in known]:
            raise InputError(
                f"agent '{name}': no tool '{unknown[0]}'; {suggest(unknown[0], known)}"
            )
        run.plan.need(run.model(model).problem())
        place = None if cwd is None else self._boundary(name, os.fspath(cwd))
        allowed = [tool for tool in run.plan.allowed if wanted is None or tool in wanted]
        files = run.visible_files(allowed, place or run.plan.workspace)
        system = system_prompt(files, run.plan.memories, offer_memory=False)
        talk = run.conversation(name, system=system, model=model, tools=wanted, workspace=place)
        self._agents[name] = talk, asyncio.Lock()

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
            talk = replace(lasting, deadline=self._run.deadline.within(None))
            cancel = talk.deadline.end
            turn = in_background(lambda: self._turn(talk, str(instruction), schema, timeout))
            try:
                return await asyncio.wrap_future(turn)
            except asyncio.CancelledError:
                cancel(Halt("error", "the program cancelled this turn"))
                wait([turn], timeout=1)
                raise
            except Halt as halt:
                self._run.deadline.end(halt)  # whatever the program catches, the run is over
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

    def _turn(self, talk: Conversation, text: str, schema: Any, timeout: float | None) -> Any:
        if schema is not None:
            return ask_for(talk, text, schema, timeout)
        answer = talk.ask(text, timeout)
        if talk.history.stuck:
            raise RuntimeError(f"the agent '{talk.name}' was stopped: it only repeated itself")
        return answer

    def _boundary(self, name: str, cwd: str) -> Workspace:
        """A relative folder is looked for in the workspace, and then where the program started."""
        run, home = self._run, self._run.plan.workspace
        folder = (home.root / home.unprefixed(os.path.expanduser(cwd))).resolve()
        if not folder.is_dir() and Path(cwd).is_dir():
            folder = Path(cwd).resolve()
        if folder.is_relative_to(home.root):
            home.resolve(folder, write=True).mkdir(parents=True, exist_ok=True)
        elif not folder.is_dir():
            raise InputError(f"agent '{name}': its cwd {folder} is not a folder")
        else:
            about = f"the agent '{name}' would work outside the workspace"
            if objection := run.approver.objection_to(f"folder {folder}", about, lambda: about):
                raise PermissionError(f"{about}, in {folder}: {objection}")
        return run.workspace_at(folder)
