"""What a model is told beside its task: AGENTS.md and skills. They grant nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from harness.errors import InputError, ToolError
from harness.events import Event
from harness.files import git
from harness.formats.inputs import read_text, suggest
from harness.formats.skill_file import FILE_NAME, Skill, read_skill, skill_files
from harness.models import prompts
from harness.models.adapter import RealAdapter, Reminders
from harness.models.transcript import Transcript
from harness.runs import trust
from harness.runs.plan import Plan
from harness.runs.services import Conversation, Services
from harness.tools import Call
from harness.workspace import Workspace

INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")  # A folder's first counts.
MAX_INSTRUCTION_BYTES = 32_768
MAX_FILE_BYTES = 50_000_000
SKILL_FOLDERS = (".agents/skills", ".claude/skills")
SKILL_TOOL = "read_skill"
MAX_SHARE_OF_ROOM = 0.9  # Nothing is shown again that would fill the context further than this.
_IMPORT = re.compile(r"^@(\S+)[ \t]*$", re.MULTILINE)


# Before the run


def with_skills(plan: Plan) -> Plan:
    """Add the skills that the task names, and the tool that reads them."""
    has_no_file = plan.prompt is not None and not plan.task.driver
    skills = tuple(_chosen_skills(plan) if has_no_file else _named_skills(plan))
    if not skills:
        return plan
    config = plan.config.model_copy(update={"tools": {SKILL_TOOL: None} | plan.configured_tools})
    return replace(plan, skills=skills, config=config)


def _skills_in(roots: list[Path]) -> dict[str, Path]:
    places = [root / folder for root in roots for folder in SKILL_FOLDERS]
    return skill_files([*places, Path.home() / SKILL_FOLDERS[0]])


def _named_skills(plan: Plan) -> Iterator[Skill]:
    for name in dict.fromkeys(plan.task.settings.skills):
        files = _skills_in([plan.project.file.parent, plan.workspace.root])
        if name not in files:
            place = plan.project.path(SKILL_FOLDERS[0])
            raise InputError(f"skills: no '{name}/{FILE_NAME}' in {place}; {suggest(name, files)}")
        yield read_skill(files[name])


def _chosen_skills(plan: Plan) -> Iterator[Skill]:
    """A run with `-p` can name none, so it gets the user's own and those of a trusted folder."""
    roots = [plan.project.file.parent] if plan.project.is_trusted else []
    if trust.answer_for(plan.workspace.root):
        roots.append(plan.workspace.root)
    room = _room_in_the_prompt(plan)
    for name, file in _skills_in(roots).items():
        try:
            skill = read_skill(file)
            room -= len(skill.description.encode())
            if room < 0:
                raise InputError("the model's context has no room for more")
            yield skill
        except InputError as problem:
            plan.warnings.append(f"the skill {name} is not offered: {problem}")


def with_guidance(plan: Plan) -> Plan:
    """Add the instructions from the git root down, and drop skills that could not be read."""
    if plan.skills and SKILL_TOOL not in plan.allowed:
        plan.warnings.append(f"skills are not offered, because {SKILL_TOOL} is blocked")
        plan = replace(plan, skills=())
    folders = [plan.workspace.root, *_folders_above(plan.workspace)]
    return replace(plan, instructions=_instructions(plan, folders))


def _folders_above(workspace: Workspace) -> list[Path]:
    """Those up to the top of the workspace's repository, the nearest first."""
    home = workspace.original or workspace.root
    top = git.top_of(home) or home
    return [folder for folder in home.parents if folder.is_relative_to(top)]


def _room_in_the_prompt(plan: Plan) -> int:
    """One byte for each token of the context leaves about three quarters of that for the work."""
    return min(MAX_INSTRUCTION_BYTES, plan.model.context_tokens)


def _instructions(plan: Plan, folders: list[Path]) -> dict[str, str]:
    """The text of each folder's file by its name. The first folder gets room first, and is last."""
    workspace, room = plan.workspace, _room_in_the_prompt(plan)
    found: dict[str, str] = {}
    seen: set[Path] = set()
    for folder in folders:
        is_inside = folder.is_relative_to(workspace.root)
        start = workspace.root if is_inside else workspace.original or workspace.root
        for file in filter(os.path.isfile, (folder / name for name in INSTRUCTION_FILES)):
            name, text = os.path.relpath(file, start), _with_imports(plan, file, seen)
            data = plan.secrets.redact(text).encode()
            if len(data) > room:
                plan.warnings.append(f"only the first {room:,} bytes of {name} are in the prompt")
                data = data[:room] + os.fsencode(f"\n[cut here; the rest is in {name}]")
            if data:
                found[name] = data.decode(errors="ignore")
                room = max(0, room - len(data))
                break
    return dict(reversed(found.items()))


def _with_imports(plan: Plan, file: Path, seen: set[Path]) -> str:
    """A file's text, in which a line `@name` is that file's text. No file comes twice."""
    real = Path(os.path.realpath(file))
    if real in seen:
        return ""
    seen.add(real)
    try:
        _check_that_it_may_be_read(plan, file, real)
        text = read_text(real, MAX_FILE_BYTES)
    except (ToolError, InputError) as problem:
        plan.warnings.append(f"{file.name} is not in the prompt: {problem}")
        return ""

    def imported(line: re.Match[str]) -> str:
        other = real.parent / os.path.expanduser(line[1])
        if os.path.isfile(other):
            return _with_imports(plan, other, seen)
        if other.suffix == ".md":  # Any other such line may be code, like `@dataclass`.
            plan.warnings.append(f"{file.name} names {line[1]}, which is not there")
        return line[0]

    return _IMPORT.sub(imported, text).strip()


def _check_that_it_may_be_read(plan: Plan, file: Path, real: Path) -> None:
    """Raises ToolError. Of all that lies outside the workspace, only instructions are read."""
    scope = plan.workspace
    if real.name in INSTRUCTION_FILES and real.parent in _folders_above(scope):
        scope = replace(scope, root=real.parent)
    if plan.policy.withholds("read_file", scope.resolve(real), scope):
        raise ToolError("a rule keeps it from read_file")
    if file.name not in INSTRUCTION_FILES:
        tool, arguments = plan.tools.get("read_file"), {"path": str(real)}
        if not tool or plan.policy.decide(tool, arguments, plan.allowed, scope).action != "allow":
            raise ToolError("the model may not read it without approval")


# During the run


def open_guided(services: Services, system: str) -> Conversation:
    """Open the main conversation. If it has begun already, it gets today's guidance."""
    plan = services.plan
    guidance = prompts.guidance(plan.instructions, plan.skills)
    conversation = services.open_conversation("main", system=system + guidance)
    recorded = conversation.history.messages[0]["content"]
    current = plan.secrets.redact(prompts.without_guidance(recorded) + guidance)
    if current != recorded:
        conversation.record("system_prompt", text=current)
    assert isinstance(conversation.adapter, RealAdapter)
    conversation.adapter.reminders = _Guidance(conversation, services)
    return conversation


class _Guidance(Reminders):
    """Shows a subfolder's instructions once the model works there.

    Those, and the skills that the model has read, are shown again when a compaction takes them.
    """

    def __init__(self, conversation: Conversation, services: Services) -> None:
        super().__init__()
        self._conversation = conversation.name
        self._history = cast(Transcript, conversation.history)
        self._record = conversation.record
        self._services = services
        self._events_seen = 0
        self._folders = {services.plan.workspace.root}
        self._skill_calls: set[str] = set()

    def show_new(self) -> None:
        events = self._services.journal.events[self._events_seen :]
        self._events_seen += len(events)
        for event in events:
            if event.get("conversation") == self._conversation:
                self._take_in(event)

    def _take_in(self, event: Event) -> None:
        if event["type"] == "tool_result" and event["id"] in self._skill_calls:
            if event["status"] == "ok":
                self.texts[event["content"]] = f"the skill {event['about']}"
        elif event["type"] == "code_call":
            self._note_call(Call(event["id"], event["tool"], event["arguments"]))
        elif event["type"] == "model_reply" and event["message"]:
            for proposed in event["message"].get("tool_calls", []):
                self._note_call(Call.proposed(proposed["id"], **proposed["function"]))

    def _note_call(self, call: Call) -> None:
        if call.name == SKILL_TOOL and call.arguments.get("file") in (None, "", FILE_NAME):
            self._skill_calls.add(call.id)
        tool, workspace = self._services.tools.get(call.name), self._services.plan.workspace
        for path in tool.paths_in(call.arguments) if tool else []:
            with suppress(ToolError):
                file = workspace.resolve(path)
                for folder in [*reversed(file.parents), file]:
                    if folder.is_relative_to(workspace.root) and folder not in self._folders:
                        self._enter(folder)

    def _enter(self, folder: Path) -> None:
        plan = self._services.plan
        self._folders.add(folder)
        for name, text in _instructions(plan, [folder]).items():
            told = plan.secrets.redact(prompts.guidance({name: text}, []).strip())
            self.texts[told] = name
            if not _is_among(told, self._history.messages):  # It may be from before a resume.
                self._record("nudge", text=told, about=name)
        for warning in plan.warnings:
            self._services.warn(warning)

    def show_again(self, room: int) -> None:
        for text, about in self.texts.items():
            fits = self._history.size() + len(text.encode()) <= room * MAX_SHARE_OF_ROOM
            if fits and not _is_among(text, self._history.view()):
                self._record("nudge", text=f"{prompts.STILL_APPLIES}\n{text}", about=about)


def _is_among(text: str, messages: list[dict[str, Any]]) -> bool:
    return any(text in (message.get("content") or "") for message in messages)
