"""What a tool reaches through its `context` parameter."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import changes
from harness.errors import ToolError
from harness.util.inputs import NOT_UTF8

if TYPE_CHECKING:
    from harness.history import Call
    from harness.logger import Event
    from harness.runner import Conversation
    from harness.system.processes import Finished
    from harness.system.workspace import Workspace

MAX_READ_BYTES = 50_000_000


class Context:
    def __init__(self, talk: Conversation, call: Call) -> None:
        # A copy, so that a tool which outlives its turn still has that turn's deadline.
        self._talk, self._call = replace(talk), call
        self.run = talk.run
        self.deadline = talk.deadline
        self.workspace = talk.workspace.root
        self.goal = talk.run.plan.task.text

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        return self._talk.workspace.resolve(path, write)

    def name(self, path: str | Path) -> str:
        """A path as the model should see it: from the workspace."""
        return self._talk.workspace.name(self.resolve(path))

    def read(self, path: str | Path) -> str:
        """A file's text exactly, with its line endings and any byte order mark."""
        file, name = self.resolve(path), self.name(path)
        if not file.exists():
            raise ToolError(self._missing(name))
        if not file.is_file():
            raise ToolError(f"{name} is not a file. {self._files_like(name)}".strip())
        if (size := file.stat().st_size) > MAX_READ_BYTES:
            raise ToolError(f"{name} has {size:,} bytes; the limit is {MAX_READ_BYTES:,}")
        if (text := changes.as_text(file.read_bytes())) is None:
            raise ToolError(f"{name} {NOT_UTF8}: {size} bytes")
        return text

    def write(self, path: str | Path, content: str | bytes) -> None:
        """Atomic, shown in the report, and undone by `undo`."""
        self.deadline.check()
        data = content.encode() if isinstance(content, str) else content
        changes.write(self.run, self.resolve(path, write=True), self.name(path), data)

    def files(self, path: str | Path = ".") -> Iterator[Path]:
        """The files at or below `path` that this tool, and `read_file`, may look at."""
        top, place = self.resolve(path), self._talk.workspace
        if not top.exists():
            raise ToolError(self._missing(self.name(top)))
        for file in self.run.policy.visible_files(self._call.name, top, place):
            self.deadline.check()
            yield file

    def may_read(self, path: str | Path) -> bool:
        """Could the caller read this file with read_file, without anybody's approval?"""
        if "read_file" not in self._talk.tools:
            return False
        tool, talk = self.run.tools["read_file"], self._talk
        decision = self.run.policy.decide(tool, {"path": str(path)}, talk.tools, talk.workspace)
        return decision.action == "allow"

    def diff(self, path: str | Path, content: str) -> str:
        """What `write` would change, for a preview."""
        old = changes.contents(self.resolve(path))
        return changes.describe(self.name(path), old, content.encode())

    def redact(self, value: Any) -> Any:
        """A text, list or dict with every known key replaced by a mark."""
        return self.run.secrets.clean(value)

    def _missing(self, name: str) -> str:
        """Say that a file does not exist, and what would work instead."""
        parts = [f"{name} does not exist.", self._files_like(name)]
        if "write_file" in self._talk.tools:
            parts.append("If it is a file that you are to make, write_file creates it.")
        return " ".join(filter(None, parts))

    def _files_like(self, name: str) -> str:
        files = self.run.visible_files(self._talk.tools, self._talk.workspace) or []
        inside = [file for file in files if file.startswith(f"{name}/")]
        if inside:
            return f"It is a folder that holds: {', '.join(inside[:10])}"
        same_name = [file for file in files if Path(file).name.lower() == Path(name).name.lower()]
        close = same_name or difflib.get_close_matches(name, files, cutoff=0.85)
        return f"Did you mean {' or '.join(close[:3])}?" if close else ""

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Call another tool, through the budget and the gate."""
        result = self.run.call(self._talk, tool, arguments)
        if result.status != "ok":
            raise ToolError(f"{tool}: {result.content}")
        return result.content

    def conversation(
        self,
        name: str,
        *,
        system: str,
        model: str | dict[str, Any] | None = None,
        tools: Iterable[str] | None = (),
        workspace: Workspace | None = None,
    ) -> Conversation:
        """A fresh conversation, with those of `tools` that the caller has. None means all."""
        return self.run.conversation(
            name,
            system=system,
            model=model,
            tools=[tool for tool in self._talk.offered() if tools is None or tool in tools],
            workspace=workspace or self._talk.workspace,
            deadline=self.deadline,
            fresh=True,
        )

    def shell(self, command: str, timeout: float) -> Finished:
        """Run a model's command in the workspace, inside the sandbox if there is one."""
        place = self._talk.workspace
        return self.run.processes.shell(command, place, self.deadline, timeout, by_model=True)

    def secret(self, name: str) -> str | None:
        """A value from the environment or from `.env`."""
        return self.run.secrets.get(name)

    def log(self, kind: str, /, **fields: Any) -> None:
        """Write a note to the journal. `logged` finds it again, also after a resume."""
        self.run.journal.write("note", kind=kind, data=fields)

    def logged(self, kind: str) -> list[Event]:
        events = list(self.run.journal.events)
        return [e["data"] for e in events if e["type"] == "note" and e["kind"] == kind]

    def progress(self, text: str) -> None:
        self.run.journal.write("progress", text=text)

    def report(self, title: str, markdown: str) -> None:
        """Add a section to the run's report. The last one of each title is shown."""
        self.run.journal.write("section", title=title, markdown=markdown)
