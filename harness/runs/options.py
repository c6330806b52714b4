"""What a caller asks for, on the command line or from Python. `prepare` makes a plan of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.events import Event
from harness.models.base import Model
from harness.runs.project import FileName, was_trusted


@dataclass(frozen=True)
class Origin:
    """Where a run began. It goes on there, whatever the current folder or its config is by then."""

    config: Path  # It need not exist.
    is_trusted: bool
    workspace: Path | None = None

    @classmethod
    def of_run(cls, header: Event) -> "Origin":
        # A batch's tasks may each have a workspace of their own.
        workspace = None if "batch" in header else Path(header["workspace"]["root"])
        return cls(Path(header["config_file"]), was_trusted(header), workspace)


@dataclass(frozen=True)
class Options:
    file: FileName | None = None  # a task or a program
    prompt: str | None = None  # a task's text, in place of a file
    config: FileName | None = None
    model: str | Model | None = None
    workspace: FileName | None = None
    checks: tuple[str, ...] = ()  # more items of "Done means"
    driver: str | None = None  # in place of the task's own
    max_cost: float | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    tools: tuple[Callable[..., Any], ...] = ()  # functions, besides the project's tools
    is_guest: bool = False  # whether, without a config, the run keeps its files out of sight
    settings: tuple[str, ...] = ()  # each as KEY=VALUE
    origin: Origin | None = None  # of a run that goes on
    own_config: str | None = None  # the text of the user's, on a machine that is not theirs

    @classmethod
    def of_run(cls, header: Event) -> "Options":
        """What a recorded run was asked for."""
        prompt = header.get("prompt")
        return cls(
            file=None if prompt else header["file"],
            prompt=prompt,
            model=header["model_flag"],
            workspace=header.get("workspace_flag"),
            checks=tuple(header.get("check_flags", ())),
            driver=header.get("driver_flag"),
            max_cost=header.get("max_cost_flag"),
            params=header.get("params", {}),
            is_guest=header.get("is_guest", False),
            settings=tuple(header.get("settings", ())),
            origin=Origin.of_run(header),
        )
