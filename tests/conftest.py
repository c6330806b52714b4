import json
import os
import pty
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from scripted import Server

from harness import logger
from harness.cli import terminal
from harness.cli.main import dispatch
from harness.deadline import Clock, Deadline
from harness.events import of_type
from harness.models import retry
from harness.runs import trust

ROOT = Path(__file__).resolve().parent.parent
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"  # It can do no job, but tests can afford it.
KEY = "sk-made-up-0123456789abcdefghij"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    """A user's project in a temporary folder, whose model is the scripted server."""

    def __init__(self, root, server, capsys):
        self.root, self.workspace, self.server = root, root / "workspace", server
        self._capsys, self._children, self._config = capsys, [], {}
        self.workspace.mkdir(parents=True)
        self.write(".env", f"OPENAI_API_KEY={KEY}\n")
        self.configure(model={"provider": "openai", "name": "scripted", "api_base": server.url})
        self.configure(model={"retry_seconds": 5})  # or a test of an outage would last ten minutes
        self.configure(policy={"require_approval": []})
        self.task()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def configure(self, **sections):
        """Adds keys to the sections of harness.yaml."""
        for name, keys in sections.items():
            self._config.setdefault(name, {}).update(keys)
        self.write("harness.yaml", yaml.safe_dump(self._config, sort_keys=False))

    def task(self, text="Do the job.", **sections):
        """`allowed_tools=["x"]` becomes a section with a list."""
        lists = [
            f"# {name.replace('_', ' ')}\n" + "".join(f"- {item}\n" for item in items)
            for name, items in sections.items()
        ]
        self.write("task.md", "\n".join([f"# Task\n{text}\n", *lists]))

    def cli(self, *words):
        """The real command line, in this process so that litellm is imported only once."""
        self._capsys.readouterr()
        try:
            code = dispatch([str(word) for word in words])
        except SystemExit as leaving:
            code = leaving.code
        return Ran(code, *self._capsys.readouterr())

    def run(self, *steps, flags=("--yes",), file="task.md"):
        if steps:
            self.server.play(*steps)
        return self.cli("run", file, *flags)

    def spawn(self, *words, **options):
        """The real command line in a process of its own."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [sys.executable, ROOT / "agent.py", *words]
        self._children.append(subprocess.Popen(argv, cwd=self.root, text=True, **pipes | options))
        return self._children[-1]

    @property
    def journal(self):
        """Of the latest run."""
        return max(self.root.glob("logs/*/journal.jsonl"))

    def events(self, *types):
        events = logger.read(self.journal)
        return of_type(events, *types) if types else events

    def statuses(self):
        return [event["status"] for event in self.events("tool_result")]

    def report(self):
        return self.read(f"reports/{self.journal.parent.name}.md")

    def close(self):
        for child in self._children:
            with child:
                child.kill()


def wait_until(condition, seconds=90):
    """The limit is only there to end a test that hangs."""
    give_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in os.environ:
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "OLLAMA_HOST")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(autouse=True)
def own_folder(tmp_path_factory, monkeypatch):
    """The user's own folder, which is new for each test and never the real one."""
    settings = tmp_path_factory.mktemp("settings").resolve()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(settings))
    return settings / "agent-harness"


class Keyboard:
    """A person at a real terminal, who types one line each time that a question waits."""

    def __init__(self, keys):
        self.type_now, self.lines = keys.write, []

    def write(self, text):
        self.lines += text.splitlines(keepends=True)


@pytest.fixture
def keyboard(monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs) as screen, open(ours, "w", buffering=1) as keys:
        person, read_line = Keyboard(keys), terminal._read_line

        def type_and_read():
            person.type_now(person.lines.pop(0))
            return read_line()

        monkeypatch.setattr("sys.stdin", screen)
        monkeypatch.setattr(terminal, "_read_line", type_and_read)
        yield person


@pytest.fixture
def server():
    scripted = Server()
    yield scripted
    scripted.close()
    assert not scripted.faults


@pytest.fixture(params=["direct", "litellm"])
def client(request, project):
    """Runs a test once for each way to reach a server."""
    project.configure(model={"client": request.param})
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request, project):
    project.configure(model={"stream": request.param})
    return request.param


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each back-off. None is really waited for: the clock is moved on instead."""
    waited, real_elapsed = [], Clock.elapsed
    monkeypatch.setattr(Deadline, "sleep", lambda self, seconds: waited.append(seconds))
    monkeypatch.setattr(Clock, "elapsed", lambda self: real_elapsed(self) + sum(waited))
    return waited


@pytest.fixture
def project(tmp_path, server, capsys, monkeypatch, own_folder):
    made = Project(tmp_path.resolve() / "project", server, capsys)
    trust.mark(made.root)
    monkeypatch.chdir(made.root)
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(retry, "SECONDS_TO_COME_UP", 0.1)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield made
    made.close()
