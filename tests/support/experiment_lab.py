"""A tiny project to experiment on, and a script that plays its proposer and checkers."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from scripted import call

from tools.keep_discard.eara.reader import merge

EARA = {
    "source_files": ["value.txt"],
    "metric": {
        "name": "cost",
        "direction": "lower",
        "collect_command": "sh measure.sh",
        "repeats": 2,
    },
}
PASS = {"verdict": "PASS", "findings": []}
NORMAL = ["research", "self_critique", "smoke_test", "spec_compliance"]


def write(content, path="value.txt"):
    return call("write_file", path=path, content=f"{content}\n")


def shell(command):
    return call("run_shell", command=command)


def verdict(word, **finding):
    found = {"file": "value.txt", "line": 1, "quote": "", "problem": "it smells"} | finding
    return {"verdict": word, "findings": [found]}


def role_of(request):
    found = re.search(r"Your role: (\w+)", request["messages"][0]["content"])
    return found[1] if found else "proposer"


class Lab:
    def __init__(self, project):
        self.project, self.workspace, self.server = project, project.workspace, project.server
        self.proposals, self.checker = [], lambda role, request: PASS
        self.repairs = []  # what the proposer does when it is asked for one; by default, nothing
        tools = ["read_file", "write_file", "run_shell", "keep_discard"]
        project.configure(
            tools=dict.fromkeys(tools), budget={"max_llm_calls": 500}, policy={"sandbox": "off"}
        )
        project.task("Lower the cost.", driver=["keep_discard"])
        self.file("value.txt", "10\n")
        self.file("measure.sh", "cat value.txt\n")
        self.eara()
        self.server.play(self._answer)

    def file(self, name, content):
        return self.project.write(f"workspace/{name}", content)

    def read(self, name):
        return self.project.read(f"workspace/{name}")

    def eara(self, base=EARA, **keys):
        self.file("eara.yaml", yaml.safe_dump(merge(base, keys), sort_keys=False))

    def run(self, *proposals, flags=(), iterations=None):
        """A proposal is a value to write, tool calls, or a function of the request."""
        self.proposals = list(proposals)
        count = len(proposals) if iterations is None else iterations
        return self.project.run(flags=["--yes", "--iterations", count, *flags])

    def move(self, folder, how):
        """Move or copy the whole project, and go on there."""
        how(self.project.root, folder)
        self.project.root = folder
        self.project.workspace = self.workspace = folder / "workspace"
        os.chdir(folder)

    def dry_run(self):
        return self.project.run(flags=["--dry-run"])

    def _answer(self, request):
        if (role := role_of(request)) != "proposer":
            reply = self.checker(role, request)
            return json.dumps(reply) if "verdict" in reply or "answers" in reply else reply
        if request["messages"][-1]["role"] == "tool":
            return "My hypothesis."
        is_repair = "one try at a repair" in request["messages"][1]["content"]
        steps = self.repairs if is_repair else self.proposals
        step = steps.pop(0) if steps else []
        step = step(request) if callable(step) else step
        return write(step) if isinstance(step, str | int | float) else step or "Nothing to do."

    def asked(self, role):
        """The first request of each conversation in this role."""
        return [r for r in self.server.requests if role_of(r) == role and len(r["messages"]) == 2]

    def told(self):
        """All the text that was sent to any model."""
        return "\n".join(str(m.get("content")) for r in self.server.requests for m in r["messages"])

    def prompt(self, number):
        return self.asked("proposer")[number]["messages"][1]["content"]

    @property
    def output(self):
        return max(
            self.project.root.glob(".autoresearch-runs/task/*"), key=lambda p: p.stat().st_mtime
        )

    def artifact(self, name):
        return json.loads((self.output / name).read_text(encoding="utf-8"))

    def decisions(self):
        files = sorted(self.output.glob("iteration-*/decision.json"))
        return [json.loads(file.read_text(encoding="utf-8")) for file in files]

    def verdicts(self):
        return [decision["verdict"] for decision in self.decisions()]

    def rows(self):
        header, *rows = (line.split("\t") for line in self.read("results.tsv").splitlines())
        return [dict(zip(header, row, strict=True)) for row in rows]

    def git(self, *words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        done = subprocess.run(["git", *identity, *words], cwd=self.workspace, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def make_repository(self):
        for command in ("init", "add -A", "commit -m first"):
            self.git(*command.split())

    def on_branch(self, command, *words):
        """A git command in the loop's repository, with `@` standing for its branch."""
        summary = self.artifact("run-summary.json")
        words = [word.replace("@", summary["branch"]) for word in words]
        return self.git(f"--git-dir={summary['repository']}", command, *words)


@pytest.fixture(name="lab")
def lab_fixture(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # drawing is slow; one test does it
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.root / "no-such-file"))
    return Lab(project)


@pytest.fixture(name="noatime")
def noatime_fixture(monkeypatch):
    """A disk on which an access time cannot be set, and so tells nothing."""
    monkeypatch.setattr(os, "utime", lambda *arguments, **named: None)
