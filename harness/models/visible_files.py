"""The files that a model may learn of: in a listing, in its system prompt, or in an error."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness.errors import ToolError
from harness.models.prompts import MAX_NAMES_SHOWN
from harness.policy import Policy
from harness.system.workspace import Workspace
from harness.tools import Tool
from harness.util.deadline import Deadline


@dataclass(frozen=True)
class VisibleFiles:
    policy: Policy
    tools: dict[str, Tool]  # those of the model's conversation
    workspace: Workspace
    deadline: Deadline

    def below(self, top: Path, tool: str = "list_files") -> Iterator[Path]:
        """The files at or below `top` that both `tool` and read_file may look at."""
        files = self.workspace.walk(top) if top.is_dir() else [top]
        for file in files:
            self.deadline.check()
            try:
                real = self.workspace.resolve(file)
            except ToolError:
                continue
            if self.policy.withholds(tool, real, self.workspace):
                continue
            if not self.policy.withholds("read_file", real, self.workspace):
                yield file

    def names(self, top: Path, limit: int) -> list[str]:
        """Names that the harness may offer unasked. There are none if the model may not look."""
        if not self._may_look():
            return []
        return [self.workspace.name(file) for file in islice(self.below(top), limit)]

    def overview(self) -> list[str] | None:
        """Names for the system prompt: every file if there are few, and else the top level."""
        if not self._may_look():
            return None
        too_many = MAX_NAMES_SHOWN + 1
        names = self.names(self.workspace.root, too_many)
        if len(names) < too_many:
            return names
        names = []
        for entry in self.workspace.top_level():
            if any(self.below(entry)):
                names.append(f"{entry.name}/" if entry.is_dir() else entry.name)
            if len(names) == too_many:
                break
        return names

    def _may_look(self) -> bool:
        """Could the model list or read files by itself, without anybody's approval?"""
        tool = self.tools.get("list_files") or self.tools.get("read_file")
        if tool is None or self.policy.blocks("list_files"):
            return False
        return self.policy.decide(tool, {}, self.tools, self.workspace).action == "allow"
