"""The real bubblewrap. Each guard is tried on a file or a server that the test itself made."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import KEY, ROOT, Project
from scripted import call

from harness.system.sandbox import PRIVATE

pytestmark = pytest.mark.real


@pytest.fixture
def project(server, capsys, monkeypatch):
    """Not under a temp folder, which the sandbox replaces. The checkout itself may lie in one."""
    places = (ROOT, Path.home().resolve())
    lasting = next(place for place in places if not any(map(place.is_relative_to, PRIVATE)))
    with tempfile.TemporaryDirectory(dir=lasting, prefix=".sandbox-test-") as folder:
        made = Project(Path(folder) / "project", server, capsys)
        made.configure(policy={"sandbox": "required"})
        monkeypatch.chdir(made.root)
        monkeypatch.setenv("HOME", str(made.root / "home"))
        yield made


def works(project, *commands):
    project.run([call("run_shell", command=command) for command in commands], "Done.")
    return [text.startswith("exit code 0") for text in project.server.results()]


def test_commands_write_only_to_the_workspace_and_a_private_temp(project, tmp_path):
    private = f"mkdir -p {tmp_path} && touch {tmp_path}/a"
    assert works(project, "touch a", private, "touch ../a") == [True, True, False]
    assert (project.workspace / "a").exists() and not (tmp_path / "a").exists()
    project.write("more/keep", "")
    project.configure(policy={"writable": ["more"]})
    assert works(project, "touch ../more/a", "touch ../a") == [True, False]


def test_the_network_is_off_unless_granted(project, server):
    port = server.url.split(":")[2].removesuffix("/v1")
    connect = f"python -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
    assert works(project, connect) == [False]
    project.configure(policy={"network": True})
    assert works(project, connect) == [True]


def test_env_files_and_credentials_cannot_be_read(project):
    hidden = [".env", "workspace/sub/.env.local", "home/.ssh/id", "home/.netrc"]
    for name in [*hidden[1:], "home/notes", "workspace/.env.example"]:
        project.write(name, KEY)
    reads = [f"grep -q made-up ../{name}" for name in [*hidden, "home/notes"]]
    assert works(project, *reads, "grep -q made-up .env.example") == [False] * 4 + [True] * 2


def test_the_harness_own_files_stay_whole_inside_the_workspace(project):
    project.configure(policy={"workspace_root": "."}, memory={"file": "deep/notes.md"})
    subprocess.run(["git", "init", "-q"], check=True)
    own = ["harness.yaml", "policies/default.yaml", "tools/x.py", "deep/notes.md", "logs/x"]
    own += ["reports/x", "task.md", ".env", ".git/hooks/pre-commit", ".git/config"]
    moves = ["mv deep other", "mv .git other", "mv harness.yaml other", "rm -r logs"]
    assert not any(works(project, *(f"echo x >> {name}" for name in own), *moves))
    commit = "touch a && git add a && git -c user.name=t -c user.email=t@t.test commit -m a"
    assert works(project, commit, "touch deep/other") == [True, True]


@pytest.mark.parametrize("mode, escapes", [("auto", True), ("required", False)])
def test_the_users_own_commands_are_confined_only_when_required(project, mode, escapes):
    project.configure(policy={"sandbox": mode})
    project.task(done_means=["`touch ../by-check; true` passes"])
    assert works(project, "touch ../by-model") == [False]
    assert (project.root / "by-check").exists() == escapes


def test_fix_tests_from_cron(project, server, monkeypatch):
    shutil.copytree(ROOT / "workspace/fix_tests", project.workspace / "fix_tests")
    project.write("task.md", (ROOT / "tasks/fix_tests.md").read_text())
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    tests = call("run_shell", command="python -m unittest")
    shares = "[cents // people + (n < cents % people) for n in range(people)]"
    fixes = [
        call("edit_file", path="bills.py", old="(percent // 100)", new="percent // 100"),
        call("edit_file", path="bills.py", old="[cents // people] * people", new=shares),
    ]
    assert project.run(tests, fixes, "Mended.").code == 0
    assert "FAILED (failures=2)" in server.results()[0]
    assert project.cli("undo", "--yes").code == 0
    assert project.run(call("run_shell", command="echo > test_bills.py"), "Mended.").code == 1
