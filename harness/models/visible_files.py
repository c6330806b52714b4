"""The files that a model may learn of: in a listing, in its system prompt, or in an error."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness.deadline import Deadline
from harness.errors import ToolError
from harness.files.ignore import GitIgnore
from harness.models.prompts import MAX_NAMES_SHOWN
from harness.policy import Policy
from harness.tools import Tool
from harness.workspace import NOT_WALKED, Entry, Workspace, is_folder, is_walked, walk


@dataclass(frozen=True)
class VisibleFiles:
    policy: Policy
    tools: dict[str, Tool]  # those of the model's conversation
    workspace: Workspace
    deadline: Deadline

    def below(self, top: Path, tool: str = "list_files", asked: bool = True) -> Iterator[Path]:
        """The files at or below `top` that both `tool` and read_file may look at.

        A folder whose files git ignores is shown only if the model `asked` for it by name.
        """
        guarded = [name for name in (tool, "read_file") if self.policy.has_path_rules(name)]
        for file, is_link in self._not_ignored(top, asked):
            self.deadline.check()
            try:
                real = self.workspace.resolve(file) if is_link else file
            except ToolError:
                continue
            if not any(self.policy.withholds(name, real, self.workspace) for name in guarded):
                yield file

    def _not_ignored(self, top: Path, asked: bool) -> Iterator[tuple[Path, bool]]:
        """Each file, and whether it may be a link."""
        if not top.is_dir():
            yield top, True
            return
        ignore = GitIgnore(self.workspace.root)
        top_name = self.workspace.name(top)
        prefix = "" if top_name == "." else f"{top_name}/"
        shows_all = asked and bool(prefix) and ignore.ignores_all_in(top_name)

        def is_wanted(name: str, entry: Entry) -> bool:
            if self.workspace.hides(prefix + name) or not is_walked(name, entry):
                return False
            return shows_all or not ignore.ignores(prefix + name, is_folder(entry))

        for _, entry in walk(top, is_wanted):
            if not is_folder(entry):
                yield Path(entry), entry.is_symlink()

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
        ignore = GitIgnore(self.workspace.root)
        for entry in sorted(self.workspace.root.iterdir()):
            if entry.name in NOT_WALKED or entry.is_symlink():
                continue
            is_ignored = ignore.ignores(entry.name, entry.is_dir())
            if not is_ignored and any(self.below(entry, asked=False)):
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
