"""A project: harness.yaml, the places that it names, and the runs found there."""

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
    file: Path  # need not exist: every key is optional
    config: Config

    @classmethod
    def find(cls, named: str | os.PathLike[str] | None, near: Path | None = None) -> "Project":
        """The named config, else the one here, else the one above the task, as under cron."""
        if named:
            file = Path(named).absolute()
        else:
            folders = [Path.cwd(), *(near.parents if near else ())]
            present = (f / CONFIG_NAME for f in folders if (f / CONFIG_NAME).is_file())
            file = next(present, Path.cwd() / CONFIG_NAME)
            misnamed = [f / "harness.yml" for f in folders if (f / "harness.yml").is_file()]
            if misnamed and not file.is_file():
                raise InputError(f"{misnamed[0]}: rename it {CONFIG_NAME}, or pass --config")
        text = read_text(file) if named or file.is_file() else ""
        return cls(file.parent.resolve() / file.name, parse(Config, text, named or file))

    def path(self, name: str) -> Path:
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
        """What steers the harness or records its work, and so is beyond every tool's reach."""
        logging = self.config.logging
        names = [self.file.name, "policies", "tools", self.config.reports.output_dir]
        names += filter(None, (logging.tool_calls, logging.llm_calls))
        return [self.logs, self.memory, *map(self.path, names)]

    def new_run(self) -> Path:
        folder = self.logs / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3]
        folder = folder.with_name(folder.name + uuid.uuid4().hex[:4])
        folder.mkdir(parents=True)
        return folder

    def runs(self) -> list[Path]:
        """Oldest first."""
        return sorted(journal.parent for journal in self.logs.glob(f"*/{FILE_NAME}"))

    def run(self, wanted: str | None) -> Path:
        """By id, by a part of one or by folder. The latest if none is named."""
        if wanted and (Path(wanted) / FILE_NAME).is_file():
            return Path(wanted).resolve()
        found = [run for run in self.runs() if (wanted or "") in run.name]
        if not found:
            raise InputError(f"no run {f'{wanted!r} ' if wanted else ''}in {self.logs}")
        if wanted and len(found) > 1:
            raise InputError(f"'{wanted}' fits {len(found)} runs; give more of the id")
        return found[-1]
