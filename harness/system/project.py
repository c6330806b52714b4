"""A project: harness.yaml, the paths that it names, and the runs found there."""

import os
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.config import Config, parse
from harness.errors import InputError
from harness.logger import FILE_NAME
from harness.util.inputs import read_text

CONFIG_NAME = "harness.yaml"
DEFAULT_POLICY = "policies/default.yaml"


@dataclass(frozen=True)
class Project:
    file: Path  # It need not exist, since every key is optional.
    config: Config

    @classmethod
    def find(cls, named: str | os.PathLike[str] | None, near: Path | None = None) -> "Project":
        """Load the named config or, if none is named, the nearest one."""
        file = Path(named).absolute() if named else _nearest_config(near)
        text = ""
        if named or file.is_file():
            text = read_text(file)
        return cls(file.parent.resolve() / file.name, parse(Config, text, named or file))

    def path(self, name: str) -> Path:
        """Resolve a path from the config, which is relative to the config's own folder."""
        return Path(os.path.realpath(self.file.parent / os.path.expanduser(name)))

    @property
    def logs(self) -> Path:
        return self.path(self.config.logging.dir)

    @property
    def memory(self) -> Path:
        return self.path(self.config.memory.file)

    def report(self, run_id: str) -> Path:
        return self.path(self.config.reports.output_dir) / f"{run_id}.md"

    def own_files(self) -> list[Path]:
        """List what steers the harness or records its work. No tool may change these."""
        names = [self.file.name, "policies", "tools", self.config.reports.output_dir]
        for flat_log in (self.config.logging.tool_calls, self.config.logging.llm_calls):
            if flat_log:
                names.append(flat_log)
        return [self.logs, self.memory] + [self.path(name) for name in names]

    def new_run(self) -> Path:
        """Create a run's folder. Its name is the time, to the millisecond, and a random ending."""
        timestamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3]
        folder = self.logs / (timestamp + uuid.uuid4().hex[:4])
        folder.mkdir(parents=True)
        return folder

    def runs(self) -> list[Path]:
        """List the folders of all runs, oldest first."""
        return sorted(journal.parent for journal in self.logs.glob(f"*/{FILE_NAME}"))

    def run(self, wanted: str | None) -> Path:
        """Find a run by its id, a part of its id, or its folder. The default is the latest."""
        if not wanted:
            runs = self.runs()
            if not runs:
                raise InputError(f"no run in {self.logs}")
            return runs[-1]
        if (Path(wanted) / FILE_NAME).is_file():
            return Path(wanted).resolve()
        found = [run for run in self.runs() if wanted in run.name]
        if not found:
            raise InputError(f"no run {wanted!r} in {self.logs}")
        if len(found) > 1:
            raise InputError(f"'{wanted}' fits {len(found)} runs; give more of the id")
        return found[0]


def _nearest_config(task_file: Path | None) -> Path:
    """Look in the current folder, and then above the task, since cron starts somewhere else."""
    folders = [Path.cwd()]
    if task_file:
        folders.extend(task_file.parents)
    for folder in folders:
        if (folder / CONFIG_NAME).is_file():
            return folder / CONFIG_NAME
    for folder in folders:
        misnamed = folder / "harness.yml"
        if misnamed.is_file():
            raise InputError(f"{misnamed}: rename it {CONFIG_NAME}, or pass --config")
    return Path.cwd() / CONFIG_NAME
