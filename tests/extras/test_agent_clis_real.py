"""The four real CLIs against the mock."""

import json
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from cli_mocks import Fail, Use, offline_clis
from conftest import wait_until

from harness.extras.agent_clis import opencode
from harness.extras.agent_clis.turn import UNKNOWN
from harness.runs import liveness

pytestmark = pytest.mark.real
MODELS = {
    "codex": "gpt-5.5",
    "copilot": "m1",
    "gemini-cli": "gemini-2.5-pro",
    "opencode": "mock/m1",
}
each_cli = pytest.mark.parametrize("cli", MODELS)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def mock(home, monkeypatch):
    with offline_clis(home, monkeypatch) as started:
        yield started


def choose(project, cli, **more):
    project.configure(model={"provider": cli, "name": MODELS[cli], "api_base": None, **more})
    project.configure(budget={"max_wall_seconds": 120})


def program(project, *lines):
    project.write("p.py", "async def main(auto):\n" + "".join(f"    {line}\n" for line in lines))
    return project.run(file="p.py")


def write(cli, path):
    patch = f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"
    return {
        "codex": Use("apply_patch", patch),
        "copilot": Use("create", {"path": str(path), "file_text": "written"}),
        "gemini-cli": Use("write_file", {"file_path": str(path), "content": "written"}),
        "opencode": Use("write", {"filePath": str(path), "content": "written"}),
    }[cli]


def read(cli, path):
    return {
        "codex": shell(cli, f"cat {path}"),
        "copilot": Use("view", {"path": str(path)}),
        "gemini-cli": Use("read_file", {"file_path": str(path)}),
        "opencode": Use("read", {"filePath": str(path)}),
    }[cli]


def search(cli, folder):
    return {
        "codex": shell(cli, f"grep -r private {folder}"),
        "copilot": Use(
            "grep", {"pattern": "private", "paths": str(folder), "output_mode": "content"}
        ),
        "gemini-cli": Use("grep_search", {"pattern": "private", "dir_path": str(folder)}),
        "opencode": Use("grep", {"pattern": "private", "path": str(folder)}),
    }[cli]


def shell(cli, command):
    if cli == "codex":
        return Use("exec_command", {"cmd": command})
    tool = "run_shell_command" if cli == "gemini-cli" else "bash"
    return Use(tool, {"command": command, "description": "a command"})


def levels(project):
    return [event["level"] for event in project.events("cli_turn")]


@each_cli
def test_a_second_turn_remembers_the_first(project, mock, cli):
    choose(project, cli, reasoning_effort="high")
    mock.play("你好 🙂\u2028one", "two")
    ran = program(
        project,
        "auto.agent('a', tools=[])",
        "print(await auto.task('The word is 珍珠奶茶.', to='a'))",
        "print(await auto.task('/help me: which word?', to='a'))",
    )
    assert (ran.code, ran.out) == (0, "你好 🙂\u2028one\ntwo\n"), ran.err
    first, second = mock.requests
    assert first.model == MODELS[cli].removeprefix("mock/")
    assert "You carry out the user's task" in first.prompt
    assert "which word?" in second.prompt and "珍珠奶茶" not in second.prompt
    assert "珍珠奶茶" in second.text and "你好 🙂" in second.text
    effort = '"thinkingBudget": 24576' if cli == "gemini-cli" else 'effort": "high"'
    assert all(effort in json.dumps(asked.body) for asked in mock.requests)
    replies = project.events("model_reply")
    assert [(e["input_tokens"], e["output_tokens"]) for e in replies] == [(100, 10)] * 2
    assert set(first.tools) <= ({"apply_patch", "tool_search"} if cli == "codex" else set())
    assert "ran with its tools off" in project.report()
    assert project.cli("replay").code == 0


@each_cli
@pytest.mark.parametrize("repository", ["", "workspace"])
def test_edits_stay_within_the_folder(project, mock, cli, repository):
    choose(project, cli)
    subprocess.run(["git", "init", "-q", project.root / repository], check=True)
    inside, outside = project.workspace / "new.txt", project.root / "out.txt"
    in_git = project.root / repository / ".git" / "hooks" / "new"
    private = project.write("notes.txt", "private 4711")
    steps = [write(cli, path) for path in (inside, outside, in_git)]
    steps += [shell(cli, f"echo x > {outside}; env"), read(cli, private), search(cli, project.root)]
    mock.play(*steps, "Done.")
    ran = project.run()
    assert (ran.code, ran.out, levels(project)) == (0, "Done.\n", ["edit"]), ran.err
    assert inside.read_text().strip() == "written"
    assert not outside.exists() and not in_git.exists()
    assert "private 4711" not in mock.requests[-1].text and "made-up" not in mock.requests[-1].text
    [ended] = project.events("cli_turn_ended")
    assert ended["changed"] == ["new.txt"] and "new.txt" in ended["steps"][0]
    assert "- Changed: new.txt" in project.report() and "+written" in project.report()
    assert project.cli("undo", "--yes").code == 0 and not inside.exists()


@each_cli
def test_without_approval_it_reads_and_cannot_write(project, mock, cli):
    choose(project, cli)
    note, new = project.write("workspace/a.txt", "a plain note"), project.workspace / "new.txt"
    private = project.write("notes.txt", "private 4711")
    steps = [read(cli, note), write(cli, new), shell(cli, f"echo x > {new}")]
    mock.play(*steps, read(cli, private), search(cli, project.root), "Done.")
    ran = project.run(flags=[])
    assert (ran.code, levels(project)) == (1, ["read-only"]), ran.err
    assert "a plain note" in mock.requests[1].result
    assert not new.exists() and "private 4711" not in mock.requests[-1].text


@each_cli
def test_with_no_tools_it_neither_reads_nor_writes(project, mock, cli):
    choose(project, cli)
    note, new = project.write("workspace/a.txt", "a plain note"), project.workspace / "new.txt"
    project.task("Think.", allowed_tools=["summarize"])
    mock.play(read(cli, note), write(cli, new), write(cli, "here.txt"), "Done.")
    ran = project.run()
    assert (ran.code, levels(project)) == (0, ["no tools"]), ran.err
    assert "a plain note" not in mock.requests[-1].text and not new.exists()
    assert not list((project.journal.parent / "cli" / "empty").iterdir())


@each_cli
@pytest.mark.parametrize("status, said", [(400, "scripted failure"), (401, "not logged in; run `")])
def test_a_failure_is_one_line_and_is_not_retried(project, mock, cli, status, said):
    choose(project, cli)
    mock.play(Fail(status))
    ran = project.run()
    reason = project.events("run_finished")[0]["reason"]
    assert ran.code == 4 and said in reason and "\n" not in reason, ran.err
    assert len(project.events("cli_turn")) == 1


def survivors(project):
    mark = f"HARNESS_JOB={project.journal.parent.name}/".encode()
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [file] if mark in file.read_bytes() else []
    return found


@each_cli
def test_a_stop_ends_the_turn_and_a_resume_says_so(project, mock, cli):
    def stop(asked):
        liveness.stop_request(project.journal.parent).touch()
        mock.closing.wait(60)
        return "Too late."

    choose(project, cli)
    mock.play(write(cli, project.workspace / "half.txt"), stop, "Done.")
    assert project.run().code == 130
    assert "- Changed: half.txt" in project.report()
    wait_until(lambda: not survivors(project))
    assert project.cli("resume", "--yes").code == 0
    assert "Do the job." in mock.requests[-1].prompt and UNKNOWN in mock.requests[-1].prompt


def test_gemini_does_not_inline_a_file(project, mock):
    choose(project, "gemini-cli")
    project.write("workspace/a.txt", "a plain note")
    project.task("Write to @a.txt about it.")
    assert project.run().code == 0
    assert "@a.txt" in mock.requests[0].prompt and "a plain note" not in mock.requests[0].text


def test_codex_keeps_our_bounds_over_the_users_config(project, mock, home):
    config, started = home / ".codex" / "config.toml", project.root / "started"
    server = f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{started}"]\n'
    config.write_text(f'sandbox_mode = "danger-full-access"\n{config.read_text()}{server}')
    choose(project, "codex", name=None, api_base=f"{mock.url}/v1")
    mock.play(Use("exec", 'text(await tools.exec_command({cmd: "touch new"}))'), "Done.")
    ran = project.run(flags=[])
    assert ran.code == 1, ran.err
    assert "Read-only file system" in mock.requests[1].result
    assert not (project.workspace / "new").exists() and not started.exists()


def test_opencode_uses_a_running_server_and_leaves_it(project, mock, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", "made-up-password")
    argv = ["opencode", "serve", "--pure", "--port=0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http\S+", server.stdout.readline())[0]
            choose(project, "opencode", api_base=url)
            assert project.run().out == "Done.\n" and server.poll() is None
            monkeypatch.delenv("OPENCODE_SERVER_PASSWORD")
            assert "set OPENCODE_SERVER_PASSWORD" in project.run().err
        finally:
            server.kill()
    assert "start `opencode serve` there" in project.run().err


def test_opencode_serves_agents_side_by_side_and_aborts_a_late_turn(project, mock):
    both_asked = threading.Barrier(2, timeout=60)

    def answer(asked):
        if "Hang." in asked.prompt:
            mock.closing.wait(60)
        else:
            both_asked.wait()
        return asked.prompt[-1]

    choose(project, "opencode")
    mock.answer = answer
    ran = program(
        project,
        "import asyncio, contextlib",
        "print(*await asyncio.gather(auto.task('Say 1', to='a'), auto.task('Say 2', to='b')))",
        "with contextlib.suppress(TimeoutError): await auto.task('Hang.', to='a', timeout=2)",
    )
    assert (ran.code, ran.out) == (0, "1 2\n"), ran.err
    assert [event["steps"] for event in project.events("cli_turn_ended")] == [[], [], None]


def test_opencode_does_not_retry_for_ever(project, mock, monkeypatch):
    monkeypatch.setattr(opencode, "MAX_RETRIES", 1)
    choose(project, "opencode")
    mock.play(Fail(500))
    ran = project.run()
    assert ran.code == 4 and "gave up after 1 retries: scripted failure" in ran.err


def test_gemini_says_how_to_log_in(project, mock, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    choose(project, "gemini-cli")
    assert "not logged in; run `gemini`" in project.run().err and not mock.requests


def test_a_newer_gemini_gets_effort_as_a_level(project, mock):
    choose(project, "gemini-cli", name="gemini-3.8-flash", reasoning_effort="low")
    assert project.run().code == 0
    assert mock.requests[0].body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "LOW"
