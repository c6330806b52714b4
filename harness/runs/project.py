"""A project: harness.yaml, the paths that it names, and the runs found there.

A folder grants nothing until the user chooses it. `Project.for_task` and `Project.find` decide
that, and every other file goes by `is_trusted`.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

from harness import logger
from harness.errors import InputError
from harness.events import Event, decode, latest_header
from harness.files.secrets import Secrets
from harness.formats.config import Config, S, parse
from harness.formats.inputs import read_text
from harness.logger import FILE_NAME
from harness.runs import trust
from harness.runs.relocation import relocated
from harness.sandbox.environment import own_folder

FileName = str | os.PathLike[str]
CONFIG_NAME = "harness.yaml"
DEFAULT_POLICY = "policies/default.yaml"
ITEM_SEPARATOR = "."  # An item's id is its batch's, this dot, and its number.
# In a folder that is no project, such as any repository, a one-line run keeps all its files here.
GUEST_FOLDER = ".agent-harness"
GUEST_CONFIG = f"""
logging: {{dir: {GUEST_FOLDER}/logs}}
reports: {{output_dir: {GUEST_FOLDER}/reports}}
memory: {{file: {GUEST_FOLDER}/memory.md}}
"""
PATH_SECTIONS = ("policy", "memory", "reports", "logging")
PATH_KEYS = {"file", "readable", "writable", "output_dir", "dir", "tool_calls", "llm_calls"}
USUAL_PATHS = ("logs", "reports", "memory.md")
GUEST_PATHS = tuple(f"{GUEST_FOLDER}/{name}" for name in ("logs", "reports", "memory.md"))


class NotChosen(InputError):
    """The current folder has settings, and the user has not said whether they may apply."""

    def __init__(self, file: str, folder: Path) -> None:
        self.folder = folder
        once = f", or pass --config {file} for this once" if file == CONFIG_NAME else ""
        super().__init__(
            f"{folder} has its own {file}, and you have not said that you trust it. If you do, run"
            f" `agent-harness trust`{once}. To work here without its settings, run"
            " `agent-harness trust --revoke`, or start in another folder and pass -C"
        )


@dataclass(frozen=True)
class Project:
    file: Path  # It need not exist, since every key is optional.
    config: Config  # the project's own over the user's own
    is_guest: bool = False
    is_trusted: bool = False  # whether its config, policies, tools, .env and memory apply
    has_config: bool = False  # whether `file` is there, and applies
    own: Config = field(default_factory=Config)  # the user's

    @classmethod
    def for_task(
        cls, named: FileName | None, task: FileName | None, guest: bool = False
    ) -> "Project":
        """The project of a new run: the one named, a chosen current folder, or the task's own."""
        if named:
            return cls._named(named)
        here = Path.cwd()
        around_task = []
        if task:
            around_task = list(Path(task).resolve().parents)
        # A project's tasks/ may be a link to somewhere else.
        holds_task = task and here in (*around_task, *Path(os.path.abspath(task)).parents)
        answer = True if holds_task else trust.answer_for(here)
        chosen = [here, *around_task] if answer else around_task
        for folder in chosen:
            if (folder / CONFIG_NAME).is_file():
                return cls.load(folder / CONFIG_NAME, is_trusted=True)
        for name in (CONFIG_NAME, DEFAULT_POLICY):
            if answer is None and (here / name).is_file():
                raise NotChosen(name, here)
        for folder in chosen if answer is False else [here, *chosen]:
            if (folder / "harness.yml").is_file():
                raise InputError(f"{folder}/harness.yml: rename it {CONFIG_NAME}, or pass --config")
        return cls.load(here / CONFIG_NAME, bool(answer), guest)

    @classmethod
    def find(cls, named: FileName | None) -> "Project":
        """The project whose runs a command is about: the nearest with runs, from here upward."""
        if named:
            return cls._named(named)
        here = cls._in(Path.cwd())
        if here.file.is_file() or here.runs():
            return here
        for folder in Path.cwd().parents:
            with suppress(InputError, OSError):
                if (above := cls._in(folder)).runs():
                    return above
        return here

    @classmethod
    def _in(cls, folder: Path) -> "Project":
        """To have run a project's task is to have chosen it."""
        file = folder / CONFIG_NAME
        return cls.load(file, trust.answer_for(file.parent) or cls._was_chosen_for_a_run(file))

    @classmethod
    def load(
        cls, file: Path, is_trusted: bool, guest: bool = False, own_text: str | None = None
    ) -> "Project":
        """Read the configs that apply. Without one of its own, a `guest` keeps out of sight."""
        has_config = is_trusted and file.is_file()
        guest = guest and not has_config
        own = own_config(own_text)
        theirs = read_config(file) if has_config else Config()
        config = parse(Config, GUEST_CONFIG if guest else "", file).below(own).below(theirs)
        config = config.model_copy(update={"policy": theirs.policy})
        return cls(file.parent.resolve() / file.name, config, guest, is_trusted, has_config, own)

    @classmethod
    def _named(cls, named: FileName) -> "Project":
        read_config(Path(named))  # One that was named must be there.
        return cls.load(Path(named).absolute(), is_trusted=True)

    @classmethod
    def _was_chosen_for_a_run(cls, file: Path) -> bool:
        """Of the config, only the place of the logs is used here, and only to look into them."""
        project = cls.load(file, is_trusted=False)
        with suppress(InputError):
            logging = project.config.logging.overridden_by(read_config(file).logging)
            project = replace(project, config=Config(logging=logging))
        for folder in project._own_among(project._all_runs()[::-1]):
            with suppress(InputError, OSError, KeyError):
                header = first_event(folder)
                home = file.parent
                is_from_here = folder.is_relative_to(home) or _home_in(header) == home
                if is_from_here and was_trusted(header):
                    return True
        return False

    def secrets(self, environment: Mapping[str, str]) -> Secrets:
        """The environment, over the project's `.env`, over the user's own."""
        files = [own_folder() / ".env"]
        if self.is_trusted:
            files.append(self.file.with_name(".env"))
        return Secrets(environment, *files)

    def folder_of_server(self, name: str) -> Path:
        """Where an MCP server starts. In a stranger's folder, `python -m` would run their code."""
        is_users = self.own.mcp.get(name) == self.config.mcp[name]
        return own_folder() if is_users or not self.is_trusted else self.file.parent

    def refuse_links(self, names: Iterable[str]) -> None:
        """A stranger's link could lead a run's work or records to any of the user's files."""
        for name in [] if self.is_trusted else names:
            is_relative = not name.startswith(("/", "~"))
            if is_relative and str(self.path(name)) != os.path.abspath(self.file.parent / name):
                raise InputError(
                    f"{self.file.parent / name} leads through a link; remove the link, or run"
                    " `agent-harness trust` if this folder is yours"
                )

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
        """List what steers the harness or records its work. No tool may change these.

        Without a config, `tools/` and `policies/` may well be a repository's own.
        """
        names = [self.file.name, self.config.reports.output_dir]
        names += ["policies", "tools"] if self.has_config else [DEFAULT_POLICY]
        for flat_log in (self.config.logging.tool_calls, self.config.logging.llm_calls):
            if flat_log:
                names.append(flat_log)
        if self.is_guest or self.path(GUEST_FOLDER).exists():
            names.append(GUEST_FOLDER)
        return [self.logs, self.memory] + [self.path(name) for name in names]

    def private_files(self) -> list[Path]:
        """List what no tool may even read: keys, the record of trust, and files saved for undo."""
        files = [self.path(".env"), own_folder(), (own_folder() / ".env").resolve(), self.logs]
        if self.path(f"{GUEST_FOLDER}/logs").exists():
            files.append(self.path(f"{GUEST_FOLDER}/logs"))
        return list(dict.fromkeys(files))

    def make_folders(self, workspace: Path) -> None:
        """Create the folders for logs and reports. One in the workspace hides itself from git."""
        folders = [self.logs, self.report("any").parent]
        if self.is_guest:
            folders.insert(0, self.path(GUEST_FOLDER))
        for folder in folders:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                if folder.is_relative_to(workspace) or folder.name == GUEST_FOLDER:
                    (folder / ".gitignore").write_text("*\n")

    def new_run(self) -> Path:
        """Create a run's folder. Its name is the time, to the millisecond, and a random ending."""
        timestamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3]
        folder = self.logs / (timestamp + uuid.uuid4().hex[:4])
        folder.mkdir(parents=True)
        trust.note_run(folder.name)
        return folder

    def runs(self, items: bool = False) -> list[Path]:
        """List the folders of all runs and batches, oldest first, or those of batches' items."""
        found = self._all_runs(items)
        return found if self.is_trusted else list(self._own_among(found))

    def _own_among(self, runs: list[Path]) -> Iterator[Path]:
        """The runs that the user started. A journal is obeyed, so a stranger's must not count.

        A run that is not on record is the user's if it began in this folder and was not cloned.
        """
        noted = trust.noted_runs()
        for folder in runs:
            is_own = folder.name.partition(ITEM_SEPARATOR)[0] in noted
            with suppress(InputError, OSError, KeyError, TypeError):
                if not is_own and _home_in(first_event(folder)) == self.file.parent:
                    is_own = not trust.came_with_a_clone(folder)
            if is_own:
                yield folder

    def note_on_other_runs(self) -> str:
        """What to add to a message that a run was not found."""
        has_others = self.file.is_file() or len(self._all_runs()) > len(self.runs())
        if self.is_trusted or not has_others:
            return ""
        return "; runs that came with this folder count only after `agent-harness trust`"

    def _all_runs(self, items: bool = False) -> list[Path]:
        found: set[Path] = set()
        for logs in (self.logs, self.path(f"{GUEST_FOLDER}/logs")):
            for name in os.listdir(logs) if logs.is_dir() else []:
                if (ITEM_SEPARATOR in name) == items and os.path.isfile(
                    f"{logs}/{name}/{FILE_NAME}"
                ):
                    found.add(logs / name)
        return sorted(found, key=attrgetter("name"))

    def run(self, wanted: str | None) -> Path:
        """Find a run by its id, a part of its id, or its folder. The default is the latest."""
        if not wanted:
            runs = self.runs()
            if not runs:
                raise InputError(f"no run in {self.logs}{self.note_on_other_runs()}")
            return runs[-1]
        if (Path(wanted) / FILE_NAME).is_file():
            return Path(wanted).resolve()
        found = [run for run in self.runs() if wanted in run.name]
        found = found or [run for run in self.runs(items=True) if run.name.endswith(wanted)]
        if not found:
            raise InputError(f"no run {wanted!r} in {self.logs}{self.note_on_other_runs()}")
        if len(found) > 1:
            raise InputError(f"'{wanted}' fits {len(found)} runs; give more of the id")
        return found[0]

    def events(self, folder: Path, calls_too: bool = False) -> list[Event]:
        """Read a run's journal, with its paths as they are today."""
        events = logger.read(folder / FILE_NAME)
        return relocated(events, self.home_of(folder, latest_header(events)), calls_too)

    def own_run(self, wanted: str | None) -> Path:
        """Find a run to act on. Logs may be shared with a project in another folder."""
        folder = self.run(wanted)
        header = latest_header(logger.read(folder / FILE_NAME))
        if "item_of" in header:
            raise InputError(f"{folder.name} is an item; give its batch, {header['item_of']}")
        home = self.home_of(folder, header)
        if home != self.file.parent and not Path(wanted or "", FILE_NAME).is_file():
            raise InputError(f"the run {folder.name} belongs to {home}; give the command there")
        return folder

    def home_of(self, folder: Path, header: Event) -> Path:
        """The folder of the project that a run belongs to today."""
        home, old_home = self.file.parent, _home_in(header)
        if folder.parent in (self.logs, self.path(f"{GUEST_FOLDER}/logs")):
            is_shared = not folder.is_relative_to(home) and old_home.exists()
            return old_home if is_shared else home
        # The run was named by its folder. If its logs lie in its project, that is above them.
        logs = Path(header["config"]["logging"]["dir"]).parts
        if folder.parent.parts[1:][-len(logs) :] == logs:
            return folder.parents[len(logs)]
        return old_home


def read_config(file: Path) -> Config:
    return parse(Config, read_text(file), file)


def own_config(text: str | None = None) -> Config:
    """The user's own config. Its paths start at its own folder, so they are made absolute."""
    file = own_folder() / CONFIG_NAME
    config = parse(Config, own_config_text() if text is None else text, file)
    sections = {name: from_own_folder(getattr(config, name)) for name in PATH_SECTIONS}
    return config.model_copy(update=sections)


def own_config_text() -> str:
    file = own_folder() / CONFIG_NAME
    if file.is_file():
        return read_text(file)
    if file.with_suffix(".yml").is_file():
        raise InputError(f"{file.with_suffix('.yml')}: rename it {CONFIG_NAME}")
    return ""


def from_own_folder(section: S) -> S:
    """The section with the paths that it sets made absolute."""

    def absolute(name: str) -> str:
        return str(own_folder() / os.path.expanduser(name))

    update: dict[str, object] = {}
    for key in section.model_fields_set & PATH_KEYS:
        value = getattr(section, key)
        update[key] = list(map(absolute, value)) if isinstance(value, list) else absolute(value)
    return section.model_copy(update=update)


def first_event(run: Path) -> Event:
    with (run / FILE_NAME).open("rb") as journal:
        return decode(journal.readline(), run.name)


def was_trusted(header: Event) -> bool:
    """Did the project's files apply to this run?

    If a journal does not say, only a guest's did not.
    """
    return bool(header.get("is_trusted", not header.get("is_guest")))


def _home_in(header: Event) -> Path:
    return Path(header["config_file"]).parent
