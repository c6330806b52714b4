"""A worker on another machine. A job goes there as one script, and comes back as what that prints.

So all that a back end has to provide is a `Machine`. job.sh is the other half of this file. What
the command wrote and read there is repeated in the checkout here, so that every guard sees it.
"""

import base64
import io
import json
import os
import re
import shlex
import tarfile
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from harness.errors import InputError, WorkerLost
from harness.sandbox import redirect
from harness.sandbox.processes import MAX_OUTPUT_CHARS
from harness.text import clip, one_line
from harness.workspace import is_secret_name

from .. import hidden
from ..git import EXCLUDES, make_repository, names_in, run_git
from ..study import Study
from .jobs import Executor, Job, Result, read_ending, timed

REPORT_LINE = re.compile(r"^([a-z]+) ([A-Za-z0-9+/=]*)$", re.MULTILINE)
COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
NOT_BROUGHT = b"The job changed this file, and it was not brought back.\n"


class Machine(Protocol):
    place: str
    home: str  # a folder for our files, as a word of the shell
    data: str  # the folders in which the linked data may lie there, as words of the shell
    keeps_files: bool  # from one job to the next

    def run_script(self, script: str, seconds: float) -> str:
        """Run it with bash and return what it prints. `seconds` is the limit of its command."""


class RemoteExecutor(Executor):
    def __init__(self, study: Study, machine: Machine, worker: int) -> None:
        self.place = machine.place
        self._study = study
        self._machine = machine
        self._env = study.settings.parallel.env_of(worker)
        self._bundles = Bundles(study)
        self._last_commit: str | None = None
        self._sent: dict[Path, list[str]] = {}  # the files of each folder that the machine holds
        self._linked_changes: list[str] = []

    def run(self, job: Job) -> Result:
        names = self._sent.get(job.folder) or self._names_to_send(job.folder)
        watched = [name for name in names if not hidden.was_read(job.folder / name)]
        commit, bundle = "", b""
        if job.folder not in self._sent:
            commit, bundle = self._bundles.pack(job.folder, names, self._last_commit)
        report = self._report_of(self._script(job, commit, bundle, watched), job.limit)
        if commit and self._machine.keeps_files:
            self._sent[job.folder] = names
            self._last_commit = commit

        output, errors = self._text(report["output"]), self._text(report["errors"])
        job.append_to_log(output + errors)
        result = read_ending(clip(output, MAX_OUTPUT_CHARS), clip(errors, MAX_OUTPUT_CHARS))
        _repeat_writes(job.folder, _names(report["written"]), report["files"])
        _repeat_reads(job.folder, watched, set(_names(report["unread"])))
        self._linked_changes += [name.removeprefix("./") for name in _names(report["linked"])]
        return result

    def forget(self, folder: Path) -> None:
        self._sent.pop(folder, None)

    def linked_changes(self) -> list[str]:
        names = self._linked_changes
        self._linked_changes = []
        return names

    def _names_to_send(self, folder: Path) -> list[str]:
        """A machine that keeps no files must not get our stand-in for one that it wrote before."""
        names = []
        for name in self._bundles.names(folder):
            file = folder / name
            may_be_stand_in = not file.is_symlink() and file.stat().st_size == len(NOT_BROUGHT)
            if not may_be_stand_in or file.read_bytes() != NOT_BROUGHT:
                names.append(name)
        return names

    def _script(self, job: Job, commit: str, bundle: bytes, watched: list[str]) -> str:
        variables = [f"{name}={value}" for name, value in (self._env | job.env).items()]
        if self._study.context.holds_key(os.fsencode(" ".join([job.command, *variables]))):
            raise InputError(
                "a command or `parallel.env` holds one of your keys, so it is not sent"
            )
        texts = {
            "folder_name": job.folder.name,
            "commit": commit,
            "bundle": base64.b64encode(bundle).decode(),
            "command": timed(job.command, job.limit),
            "role": job.role,
            "import_hook": redirect.IMPORT_HOOK.read_text(),
            "source_json": json.dumps(str(self._study.settings.source)),
            "watched": base64.b64encode(os.fsencode("\0".join(watched))).decode(),
        }
        lists = {
            "variables": variables,
            "links": self._study.settings.links,
            "feedback": self._study.settings.feedback_files,
            "results": job.results,
            "excludes": EXCLUDES,
        }
        lines = [f"home={self._machine.home}", f"data=({self._machine.data})"]
        lines += [f"{name}={shlex.quote(text)}" for name, text in texts.items()]
        lines += [f"{name}=({shlex.join(words)})" for name, words in lists.items()]
        return "\n".join([*lines, Path(__file__).with_name("job.sh").read_text()])

    def _report_of(self, script: str, seconds: float) -> dict[str, bytes]:
        printed = self._machine.run_script(script, seconds)
        report = {}
        for name, value in REPORT_LINE.findall(printed):
            with suppress(ValueError):  # The line is some program's message.
                report[name] = base64.b64decode(value)
        if "problem" in report:
            raise InputError(f"{self.place}: {self._text(report['problem']).strip()}")
        if "end" not in report:
            messages = self._study.context.redact(REPORT_LINE.sub("", printed))
            raise WorkerLost(f"the job did not run to its end: {one_line(messages, 400)}")
        return report

    def _text(self, printed: bytes) -> str:
        return str(self._study.context.redact(COLOUR.sub("", printed.decode(errors="replace"))))


def _names(listing: bytes) -> list[str]:
    return names_in(os.fsdecode(listing))


def _repeat_writes(folder: Path, written: list[str], files: bytes) -> None:
    contents = dict.fromkeys(written, NOT_BROUGHT)
    try:
        with tarfile.open(fileobj=io.BytesIO(files)) as archive:
            for member in archive:
                stream = archive.extractfile(member) if member.isfile() else None
                if stream:
                    contents[member.name] = stream.read()
    except (tarfile.TarError, EOFError) as error:
        raise WorkerLost(f"the job's files arrived damaged: {error}") from None

    folder = folder.resolve()
    for name, content in contents.items():
        file = folder / name
        # Take no name that leads out of the checkout, as one below linked data would.
        if not file.parent.resolve().is_relative_to(folder) or ".git" in Path(name).parts:
            continue
        if file.is_symlink():
            file.unlink()
        if not file.is_dir() and not any(parent.is_file() for parent in file.parents):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def _repeat_reads(folder: Path, watched: list[str], unread: set[str]) -> None:
    """Set each access time outright, because packing the files has read them here."""
    for name in watched:
        file = folder / name
        read_at = 0 if name in unread else time.time_ns()
        with suppress(OSError):
            os.utime(file, ns=(read_at, file.stat().st_mtime_ns))


class Bundles:
    """Packs checkouts as git bundles, for a machine that shares no disk with this one.

    The commits are made afresh in a repository of their own. So the user's history, which may hold
    anything, never travels.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._home = Path(tempfile.mkdtemp(dir=study.repository.unseen))
        make_repository(study.context, self._home)
        self._git = partial(run_git, study.context, self._home)

    def names(self, folder: Path) -> list[str]:
        """List the files that travel: all but linked data and `.env` files."""
        self._git(folder, "read-tree", "--empty")
        names = []
        for name in names_in(self._git(folder, "ls-files", "-z", "--others")):
            is_repository = name.endswith("/")
            if not (is_repository or name in self._study.settings.links or is_secret_name(name)):
                names.append(name)
        return names

    def pack(self, folder: Path, names: list[str], known: str | None) -> tuple[str, bytes]:
        """Return a commit of these files, and a bundle for a machine that has the commit `known`.

        Raises InputError if a file holds one of the user's keys.
        """
        for name in names:
            file = folder / name
            if not file.is_symlink() and self._study.context.holds_key(file.read_bytes()):
                raise InputError(f"{name} holds one of your keys, so it is not sent to a worker")
        self._git(folder, "read-tree", "--empty")
        listing = "".join(f"{name}\0" for name in names)
        self._git(folder, "update-index", "--add", "-z", "--stdin", stdin=listing)

        tree = self._git(folder, "write-tree")
        parents = ["-p", known] if known else []
        commit = self._git(folder, "commit-tree", "--no-gpg-sign", *parents, "-m", "A job", tree)
        self._git(folder, "update-ref", "refs/heads/job", commit)
        bundle = self._home / "job.bundle"
        self._git(folder, "bundle", "create", str(bundle), f"{known}..job" if known else "job")
        return commit, bundle.read_bytes()
