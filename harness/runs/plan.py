"""The plan: what a run may do and with what, as plain data that is frozen before it starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import Config, ModelSpec, PolicyFile, ToolConfig
from harness.formats.skill_file import Skill
from harness.formats.task_file import TaskFile
from harness.formats.tool_files import LoadedTool
from harness.models.base import Model
from harness.policy import Policy
from harness.runs.project import Project
from harness.sandbox.settings import Sandbox
from harness.task import Criterion, Task
from harness.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    """All that a run needs, read and checked before it spends anything. prepare.py makes it."""

    file: Path
    source: str
    project: Project
    config: Config  # the project's, with the front matter and the flags worked in
    task: TaskFile  # an empty one for a program
    secrets: Secrets
    policy: Policy
    workspace: Workspace
    model: Model
    other_model: Callable[[ModelSpec], Model]  # over this run's settings; raises InputError
    layers: Mapping[str, PolicyFile] = field(default_factory=dict)  # that the policy is made of
    sandbox: Sandbox = field(default_factory=Sandbox)
    tools: Mapping[str, LoadedTool] = field(default_factory=dict)
    allowed: tuple[str, ...] = ()  # loaded, allowed by the task, and not blocked
    criteria: tuple[Criterion, ...] = ()
    memories: tuple[str, ...] = ()
    instructions: Mapping[str, str] = field(default_factory=dict)  # of each AGENTS.md, by its name
    skills: tuple[Skill, ...] = ()
    params: Mapping[str, str] = field(default_factory=dict)
    targets: tuple[str, ...] = ()  # the parameters that the model must not learn
    attempts: int | None = None  # the answers that the model may give, if not the usual number
    prompt: str | None = None  # the task's text, if it has no file
    flags: Mapping[str, Any] = field(default_factory=dict)  # what `resume` must ask for again
    driver_arguments: Mapping[str, Any] = field(default_factory=dict)
    driver_notes: tuple[str, ...] = ()
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)  # a driver's `check` may add to these

    @property
    def is_program(self) -> bool:
        return self.file.suffix == ".py"

    @property
    def configured_tools(self) -> dict[str, ToolConfig | None]:
        return self.config.tools or {}

    def core_task(self) -> Task:
        return Task(self.task.text, self.criteria, self.task.cannot_do)

    def variables_for(self, criterion: Criterion) -> dict[str, str]:
        """What a criterion's command finds in its environment, besides the usual."""
        return {"HARNESS_TASK_DIR": str(self.file.parent), **dict(criterion.variables)}

    def places_of_blocks(self) -> dict[str, str]:
        """Where the task blocks each tool, as `file:line`, for errors."""
        return {name: f"{self.file}:{line}" for line, name in self.task.blocked}

    def need(self, problem: str | None) -> None:
        """Name something that this machine lacks. It stops a real run, and warns a dry one."""
        if not problem:
            return
        if not self.dry_run:
            raise InputError(problem)
        self.warnings.append(problem)
