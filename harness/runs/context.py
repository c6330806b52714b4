"""What a tool reaches through its `context` parameter. docs/extending.md lists the members."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from harness.approval import BY_NOBODY
from harness.errors import InputError, ToolError
from harness.events import Event, of_type
from harness.files import advice, archive, tree
from harness.files.record import diff_of
from harness.files.version import Version
from harness.files.writing import missing_folders
from harness.formats.config import ModelSpec
from harness.formats.inputs import read_text
from harness.globs import expand_braces, matches
from harness.models.visible_files import VisibleFiles
from harness.runs.journals import leftovers_of
from harness.runs.services import Conversation, RunsOwnTools, Services
from harness.sandbox.processes import Finished
from harness.text import NOT_UTF8, decode_text
from harness.tools import Call
from harness.workspace import Workspace

MAX_READ_BYTES = 50_000_000
MAX_NAMES_COMPARED = 20_000


class Context:
    def __init__(self, services: Services, caller: Conversation, call: Call) -> None:
        # Copy the caller, so that a tool which outlives its turn still has that turn's deadline.
        self._caller = copy.copy(caller)
        self._call = call
        self._read: dict[Path, str] = {}  # the fingerprint of each file as this call last saw it
        self._services = services
        self.deadline = caller.deadline
        self.workspace = caller.workspace.root
        self.goal = services.plan.task.text
        self.plan = services.plan
        self.run_id = services.id
        self.run_folder = services.folder

    def child(self) -> "Context":
        """A context whose deadline can be ended alone. That stops only what was started with it."""
        child = copy.copy(self)
        child.deadline = self.deadline.within(None)
        return child

    # Files

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        """The absolute path, with links followed. Raises ToolError if it is off limits."""
        return self._caller.workspace.resolve(path, write)

    def name(self, path: str | Path) -> str:
        """A path as the model should see it, which is from the workspace."""
        return self._caller.workspace.name(self.resolve(path))

    def read(self, path: str | Path) -> str:
        """A file's text exactly, with its line endings and any byte order mark."""
        file, name = self.resolve(path), self.name(path)
        if not file.exists():
            raise self._missing(name)
        if not file.is_file():
            inside = self._visible().names(file, MAX_NAMES_COMPARED) if file.is_dir() else []
            raise ToolError(advice.not_a_file(name, inside))
        size = file.stat().st_size
        if size > MAX_READ_BYTES:
            raise ToolError(f"{name} has {size:,} bytes; the limit is {MAX_READ_BYTES:,}")
        data = file.read_bytes()
        self._read[file] = Version.of(data).fingerprint
        text = decode_text(data)
        if text is None:
            raise ToolError(f"{name} {NOT_UTF8}: {size} bytes")
        return text

    def write(self, path: str | Path, content: str | bytes) -> None:
        """Write a file atomically, so that the report shows it and `undo` takes it back.

        If this call has read the file, and somebody has changed it since, the write is refused.
        """
        self.deadline.check()
        data = content.encode() if isinstance(content, str) else content
        file = self.resolve(path, write=True)
        is_informed = not self.has_changed_unseen(file)
        self._services.changes.write(file, self.name(path), data, self._read.pop(file, None))
        if is_informed:
            self._call.notes.setdefault("seen", {})[str(file)] = Version.of(data).fingerprint

    def mark_as_seen(self, path: str | Path) -> None:
        """Note that the model is shown the file as this call has read it."""
        file = self.resolve(path)
        self._call.notes.setdefault("seen", {})[str(file)] = self._read[file]

    def has_changed_unseen(self, path: str | Path) -> bool:
        """Has this call read a file that somebody else has changed since the model last saw it?"""
        file = self.resolve(path)
        if file not in self._read:
            return False
        events = list(self._services.journal.events)
        seen = _last_seen(events, self._caller.name, self.redact(file))
        return seen not in (None, self._read[file])

    def workspace_at(self, root: Path, editable: Iterable[str] | None = None) -> Workspace:
        """The run's protections around another folder. Only `editable` globs may change."""
        return self._services.workspace_at(root, editable)

    def read_in(self, workspace: Workspace, name: str) -> str:
        """The text of a small file in a workspace from `workspace_at`, if no rule withholds it."""
        file = workspace.resolve(name)
        if self._services.policy.withholds("read_file", file, workspace):
            raise ToolError(f"a rule keeps {name} from being read")
        if not file.is_file():
            raise ToolError(f"there is no file {name}")
        try:
            return read_text(file)
        except InputError as error:
            raise ToolError(str(error)) from None

    def write_in(
        self, workspace: Workspace, name: str, content: bytes | None, mode: int | None = None
    ) -> None:
        """Like `write`, in a workspace from `workspace_at`. None deletes the file."""
        self.deadline.check()
        file = workspace.resolve(workspace.root / name, write=True)
        self._services.changes.write(file, name, content, mode=mode)

    def copy_in(self, workspace: Workspace, names: Iterable[str], folder: Path) -> None:
        """Make these names in a workspace what they are in `folder`: all of them, or none."""
        self.deadline.check()
        wanted, sources, real = {}, {}, tree.RealFolders(folder)
        for name in names:
            new = Version.at(folder / name) if real.stamp_at(folder / name) else None
            wanted[workspace.resolve(workspace.root / name, write=True)] = new
            if new:
                sources[new.fingerprint] = folder / name
        self._services.changes.apply(wanted, sources.__getitem__, workspace.name)

    def diff(self, path: str | Path, content: str) -> str:
        """What `write` would change, for a preview."""
        file = self.resolve(path)
        return diff_of(self.name(path), file if file.is_file() else b"", content.encode())

    def effect_of(self, path: str | Path, content: str) -> str:
        """For a tool's result, what `write` would do: the changed lines, and any broken syntax."""
        file, old = self.resolve(path), ""
        if file.is_file() and self.may_read(path):
            old = decode_text(file.read_bytes()) or ""
        return advice.effect_of(self.name(path), self.redact(old), self.redact(content))

    def files(self, path: str | Path = ".", glob: str = "") -> Iterator[Path]:
        """The files at or below `path` that this tool, and `read_file`, may look at.

        Files that git ignores are left out, unless `path` itself is ignored. A `glob` without a
        slash is about a file's own name. Any other starts at `path` or at the top.
        """
        top = self.resolve(path)
        if not top.exists():
            raise self._missing(self.name(top))
        globs, starts = expand_braces(glob), (f"{self.workspace}/", f"{top}/")
        for file in self._visible().below(top, self._call.name):
            spellings = [file.name, *map(str(file).removeprefix, starts)]
            if not glob or any(matches(spelling, globs) for spelling in spellings):
                yield file

    def may_read(self, path: str | Path) -> bool:
        """Could the caller read this file with `read_file`, without anybody's approval?"""
        allowed = self._caller.allowed_tools
        if "read_file" not in allowed:
            return False
        tool, arguments = self._services.tools["read_file"], {"path": str(path)}
        decision = self._services.policy.decide(tool, arguments, allowed, self._caller.workspace)
        return decision.action == "allow"

    def _visible(self) -> VisibleFiles:
        return self._services.visible_files(self._caller.allowed_tools, self._caller.workspace)

    def _missing(self, name: str) -> ToolError:
        # In a large workspace, the files near the missing one are the ones to compare first.
        nearest = (missing_folders(self.workspace / name) or [self.workspace / name])[0].parent
        others = []
        for folder in dict.fromkeys([nearest, self.workspace]):
            if folder.is_relative_to(self.workspace):
                others += self._visible().names(folder, MAX_NAMES_COMPARED)
        can_write = "write_file" in self._caller.allowed_tools
        return ToolError(advice.missing_file(name, others, can_write))

    # Tools, models and commands

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Call another tool, through the budget and the gate."""
        problem = self._services.problem_with(tool, str(arguments))
        result = self._caller.call_tool(tool, arguments, problem)
        if result.status != "ok":
            raise ToolError(f"{tool}: {result.content}")
        return result.content

    def conversation(
        self,
        name: str,
        *,
        system: str,
        model: ModelSpec | None = None,
        tools: Iterable[str] | None = (),
        workspace: Workspace | None = None,
    ) -> Conversation:
        """A fresh conversation, with those of `tools` that the caller has. None means all."""
        granted = self._services.offered(self._caller.allowed_tools)
        if tools is not None:
            wanted = set(tools)
            granted = [tool for tool in granted if tool in wanted]
        return self._services.open_conversation(
            name,
            system=system,
            model=model,
            tools=granted,
            workspace=workspace or self._caller.workspace,
            deadline=self.deadline,
            fresh=True,
        )

    def shell(self, command: str, timeout: float, network: bool = False) -> Finished:
        """Run a model's command in the workspace, in the sandbox. A person may grant `network`."""
        workspace = self._caller.workspace
        with self._services.watching(workspace):
            return self._services.shell.run(
                command,
                workspace,
                self.deadline,
                timeout,
                by_model=True,
                network=network,
                is_granted=self._call.is_granted,
            )

    def shell_in(
        self,
        workspace: Workspace,
        command: str,
        timeout: float | None,
        stderr_apart: bool = False,
        **options: Any,
    ) -> Finished:
        """Run a command that the user wrote. In the sandbox, it also sees the paths it names."""
        options["stderr_apart"] = stderr_apart
        with self._services.watching(workspace):
            return self._services.shell.run(
                command, workspace, self.deadline, timeout, by_model=False, **options
            )

    def execute(self, argv: Sequence[str], cwd: Path, **options: Any) -> Finished:
        """Run a program of the tool's own, such as git: with no shell, no sandbox and no keys.

        Its output is exact, since the tool may write it to a file or take paths from it.
        """
        return self._services.processes.run(argv, cwd, self.deadline, redact=False, **options)

    def read_only_tools(self) -> list[str]:
        return self._services.read_only_tools()

    def runs_own_tools(self, model: ModelSpec | None = None) -> bool:
        """Is this model an agent CLI, whose steps the gate does not see?"""
        return isinstance(self._services.model(model), RunsOwnTools)

    # People and money

    def approvals(self) -> Literal["granted", "asked", "denied"]:
        """What becomes of a call that needs approval: with `--yes`, a terminal, or neither."""
        approver = self._services.approver
        if approver.person.approves_all:
            return "granted"
        return "asked" if approver.person.is_present or approver.waits else "denied"

    def ask(self, question: str) -> str:
        """Get the user's answer. With nobody at a terminal, the run ends as waiting for it."""
        for event in of_type(self._services.journal.events, "answer"):
            asked = (event["conversation"], event["id"], event["question"])
            if asked == (self._caller.name, self._call.id, self.redact(question)):
                return str(event["text"])  # It was given just before a crash.
        answer = self._services.approver.ask_openly(question)
        fields = {"question": question, "text": answer.text, "by_user": answer.message}
        self._caller.record("answer", id=self._call.id, **fields)
        return answer.text

    def messages(self) -> list[str]:
        """All that the user has told the run with `say`, but for answers to its questions."""
        return [each.text for each in self._services.approver.person.messages() if not each.answers]

    def approve(self, subject: str, text: str) -> None:
        """Get approval for a step of the tool's own. Raises ToolError if it is denied."""
        verdict = self._services.approver.ask(subject, text, lambda: text)
        if not verdict.allowed:
            raise ToolError(f"{subject}: {verdict.reason}")

    def unapproved(self) -> list[str]:
        """The subject of each approval that was denied so far because nobody could be asked."""
        approvals = of_type(self._services.journal.events, "approval")
        return [event["subject"] for event in approvals if event["answer"] == BY_NOBODY]

    def usage(self) -> dict[str, Any]:
        """What the run has spent, as in the `usage` of `--json`."""
        with self._services.journal.transaction():
            return self._services.budget.used.totals()

    # Keys

    def secret(self, name: str) -> str | None:
        """A value from the environment or from `.env`."""
        return self._services.secrets.get(name)

    def redact(self, value: Any) -> Any:
        """A text, list or dict with every known key replaced by a mark."""
        return self._services.secrets.redact(value)

    def holds_key(self, data: bytes) -> bool:
        """Is one of the user's keys in these bytes? Ask before they go to another machine."""
        return archive.holds_key(data, self._services.secrets)

    # Things outside the run, such as a rented machine

    def at_end(self, clean_up: Callable[[], None]) -> None:
        """Have the run wait for this as it ends. After a stop, it does not wait for a tool."""
        self._services.clean_ups.append(clean_up)

    def note_leftover(self, name: str, advice: str | None) -> None:
        """Record a thing before it is made, for `status` to show after a crash. None clears it."""
        self._services.journal.write("leftover", name=name, advice=advice)
        self._services.journal.sync()

    def leftovers(self) -> dict[str, str]:
        return leftovers_of(list(self._services.journal.events))

    # The journal

    def log(self, kind: str, /, **fields: Any) -> None:
        """Write a note to the journal. `logged` finds it again, also after a resume."""
        self._services.journal.write("note", kind=kind, data=fields, **self._services.exact(fields))

    def logged(self, kind: str) -> list[Event]:
        notes = []
        store = self._services.changes.store
        for event in list(self._services.journal.events):
            if event["type"] == "note" and event["kind"] == kind:
                notes.append(store.load_value(event.get("exact"), event["data"]))
        return notes

    def progress(self, text: str) -> None:
        """Show a line on the console."""
        self._services.progress(text)

    def count(self, title: str, done: int, total: int) -> None:
        """Say how far a long job has come. It is a bar at a terminal, and a few lines in a log."""
        self._services.journal.write("count", title=title, done=done, total=total)

    def warn(self, text: str) -> None:
        """Show a warning on the console and in the report, once."""
        self._services.warn(text)

    def report(self, title: str, markdown: str) -> None:
        """Add a section to the run's report. The last one of each title is shown."""
        self._services.journal.write("section", title=title, markdown=markdown)


def _last_seen(events: list[Event], conversation: str, path: str) -> str | None:
    """The fingerprint of a file as a conversation knows it, or None if it knows nothing of it.

    The run's own changes count as seen, unless they began from a version that was not.
    """
    seen = None
    for event in events:
        if event["type"] == "tool_result" and event["conversation"] == conversation:
            seen = event.get("seen", {}).get(path, seen)
        elif event["type"] == "file_change" and event["path"] == path:
            is_surely_ours = event.get("seen") != "after_crash"
            if is_surely_ours and seen in (None, event["before"]):
                seen = event["after"]
    return seen
