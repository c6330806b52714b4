"""Rights, sessions and failures of agent CLIs, with a small script in the place of `codex`."""

import json
import os
import sys

import pytest

from harness.extras.agent_clis.turn import NO_ANSWER, UNKNOWN

SCRIPT = """
import json, os, sys
from pathlib import Path
calls, replies = (Path(__file__).with_name(name) for name in ("calls", "replies"))
call = {"argv": sys.argv, "prompt": sys.stdin.read(), "env": [*os.environ]}
with calls.open("a") as file:
    print(json.dumps(call), file=file)
reply = json.loads(replies.read_text())[len(calls.read_text().splitlines()) - 1]
if reply is None:
    sys.exit("Error: it broke")
for item in ({"type": "command_execution", "command": "<b>ls"}, {"type": "agent_message", **reply}):
    print(json.dumps({"type": "item.completed", "item": item}))
print(json.dumps({"type": "thread.started", "thread_id": "session-1"}))
"""


class Cli:
    def __init__(self, project):
        self._project = project
        project.write("bin/codex", f"#!{sys.executable}{SCRIPT}").chmod(0o755)
        project.configure(model={"provider": "codex", "name": None, "api_base": None})
        self.play("Done.")

    def play(self, *texts):
        """None fails."""
        replies = [None if text is None else {"text": text} for text in texts]
        self._project.write("bin/replies", json.dumps(replies))

    @property
    def calls(self):
        return [json.loads(line) for line in self._project.read("bin/calls").splitlines()]


@pytest.fixture
def cli(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CODEX_HOME", str(project.root / "no-config"))
    return Cli(project)


def level(project, flags=("--yes",), file="task.md", code=0):
    ran = project.run(flags=flags, file=file)
    assert ran.code == code, ran.err
    return project.events("cli_turn")[0]["level"], ran.err


def rule(tool, action, **condition):
    return {"rules": [{"tool": tool, "action": action, **condition}]}


@pytest.mark.parametrize(
    "policy, expected, why",
    [
        ({}, "edit", None),
        (rule("write_file", "allow", path="*.md"), "edit", None),
        (rule("write_file", "ask"), "edit", None),
        ({"block": ["web_search"]}, "edit", None),
        ({"read_only": True}, "read-only", None),
        ({"block": ["edit_file"]}, "read-only", "edit_file is blocked"),
        ({"block": ["write_file"]}, "read-only", "does not have write_file"),
        (rule("write_file", "deny", path="*.lock"), "read-only", "deny write_file *.lock"),
        (rule("edit_file", "ask", path="src/"), "read-only", "ask edit_file src/"),
        (rule("*", "deny", path="private/"), "no tools", "deny * private/"),
        ({"block": ["search_files"]}, "no tools", "search_files is blocked"),
        ({"block": ["run_shell"]}, "no tools", "run_shell is blocked"),
        (rule("run_shell", "deny", command="rm"), "no tools", "deny run_shell rm"),
        ({"workspace_root": "."}, "no tools", ".env is hidden"),
    ],
)
def test_the_policy_sets_the_level(project, cli, policy, expected, why):
    project.configure(policy=policy)
    found, said = level(project)
    assert found == expected
    assert why in said if why else "is held to" not in said


@pytest.mark.parametrize(
    "name, expected",
    [("a/.env.local", "no tools"), (".env.example", "edit"), (".codex/config.toml", "no tools")],
)
def test_files_in_the_folder_set_the_level(project, cli, name, expected):
    project.write(f"workspace/{name}", "")
    assert level(project)[0] == expected


@pytest.mark.parametrize("target, expected", [("..", "no tools"), ("a.txt", "edit")])
def test_a_link_may_not_lead_out(project, cli, target, expected):
    (project.workspace / "link").symlink_to(target)
    assert level(project)[0] == expected


def test_the_harness_files_cannot_be_edited(project, cli):
    (project.root / ".env").unlink()
    project.configure(policy={"workspace_root": "."})
    found, said = level(project)
    assert found == "read-only" and "cannot be kept from changing" in said


@pytest.mark.parametrize(
    "root, expected", [("run.folder / 'scratch'", "edit"), ("run.plan.workspace.root", "read-only")]
)
def test_editable_globs_allow_edits_only_in_the_scratch_worktree(project, cli, root, expected):
    ask = f"run.open_conversation('a', workspace=run.workspace_at({root}, ['*.py'])).ask('Go.')"
    project.write("p.py", f"async def main(auto):\n    run = auto._services\n    {ask}\n")
    assert level(project, file="p.py")[0] == expected


@pytest.mark.parametrize("asks, expected", [([], "read-only"), (["read_file"], "no tools")])
def test_what_needs_approval_is_withheld_without_it(project, cli, asks, expected):
    project.configure(policy={"require_approval": asks})
    found, said = level(project, flags=[], code=1)
    assert found == expected and "--yes would give it" in said


def test_it_gets_its_own_key_and_no_other(project, cli):
    project.write(".env", "CODEX_API_KEY=made-up-one\nGEMINI_API_KEY=made-up-two\n")
    assert project.run().code == 0
    assert {"CODEX_API_KEY", "GEMINI_API_KEY"} & set(cli.calls[0]["env"]) == {"CODEX_API_KEY"}
    assert "Steps: command_execution \\<b\\>ls" in project.report()


@pytest.mark.parametrize("flags, told", [(["--yes"], True), ([], False)])
def test_a_failed_turn_with_edit_rights_is_not_silently_run_again(project, cli, flags, told):
    cli.play(None, "Done.")
    ran = project.run(flags=flags)
    assert (ran.code, len(cli.calls)) == (4, 1) and "exit code 1: Error: it broke" in ran.err
    assert project.cli("resume", *flags).code == (0 if flags else 1)
    assert (UNKNOWN in cli.calls[1]["prompt"]) == told


def test_an_empty_reply_does_not_repeat_the_work(project, cli):
    cli.play("", "Done.")
    assert project.run().out == "Done.\n"
    assert cli.calls[1]["prompt"] == NO_ANSWER and "session-1" in cli.calls[1]["argv"]


@pytest.mark.parametrize("flags, same_session", [(["--yes"], True), ([], False)])
def test_a_session_survives_a_resume_if_its_rights_do(project, cli, flags, same_session):
    cli.play("First answer.", "Second answer.")
    project.configure(model={"context_tokens": 10})  # would force a compaction
    project.write("p.py", "async def main(auto):\n    await auto.remind('One.')\n    1 / 0\n")
    assert project.run(file="p.py").code == 1
    project.write("p.py", "async def main(auto):\n    await auto.remind('Two.')\n")
    assert project.cli("resume", *flags).code == (0 if flags else 1)
    assert ("session-1" in cli.calls[1]["argv"]) == same_session
    assert ("First answer." in cli.calls[1]["prompt"]) != same_session


@pytest.mark.parametrize(
    "model, said",
    [
        ("codex", "npm install -g @openai/codex"),
        ("copilot", "npm install -g @github/copilot"),
        ("gemini-cli", "npm install -g @google/gemini-cli"),
        ("opencode", "npm install -g opencode-ai"),
        ("opencode/m1", "opencode/PROVIDER/MODEL"),
    ],
)
def test_a_bad_set_up_gets_one_line(project, monkeypatch, model, said):
    monkeypatch.setenv("PATH", str(project.workspace))
    ran = project.run(flags=["--model", model])
    assert ran.code == 2 and said in ran.err and len(ran.err.splitlines()) == 1


@pytest.mark.parametrize("said, is_old", [("Unknown feature flag: goals", True), ("no", False)])
def test_an_older_codex_is_told_from_other_failures(project, cli, said, is_old):
    project.write("bin/codex", f"#!/bin/sh\necho 'Error: {said}' >&2; exit 1")
    ran = project.run()
    assert ran.code == 4 and said in ran.err
    assert ("npm install -g @openai/codex@0.177.3" in ran.err) == is_old
