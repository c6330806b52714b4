"""The user's own config, `--set`, and what a setting leaves as it is."""

import io

import pytest
from conftest import KEY
from scripted import call

WRITE = call("write_file", path="a.md", content="a")


def plan(project, *settings):
    flags = [word for setting in settings for word in ("--set", setting)]
    ran = project.cli("run", "task.md", "--dry-run", *flags)
    assert ran.code == 0, ran.err
    return ran.out


def test_the_users_config_and_keys_lie_below_the_projects(project, server, own_folder):
    (own_folder / "harness.yaml").write_text(
        "budget: {max_llm_calls: 7, max_tool_calls: 8}\nmemory: {file: notes.md}\n"
        "policy: {file: mine.yaml, writable: [cache]}"
    )
    (own_folder / "mine.yaml").write_text("block: [web_search]")
    (own_folder / "notes.md").write_text("- I like tea.")
    (own_folder / "cache").mkdir()
    (own_folder / ".env").write_text("OPENAI_API_KEY=sk-the-users-own-key\n")
    project.configure(budget={"max_llm_calls": 9})
    shown = plan(project)
    assert "max_llm_calls: 9" in shown and "max_tool_calls: 8" in shown
    assert "web_search: blocked" in shown
    assert project.run(f"{KEY} sk-the-users-own-key").out == "[redacted] [redacted]\n"
    assert "I like tea." in server.requests[0]["messages"][0]["content"]
    layer = project.events()[0]["policy"][str(own_folder / "harness.yaml")]
    assert layer["writable"] == [str(own_folder / "cache")]


@pytest.mark.parametrize(
    "config, policy, answer",
    [
        ("budget: {max_llm_calls: 5}", None, "ask"),
        ("", "block: [web_search]", "ask"),
        ("tools: {write_file: {risk: medium}}", "network: true", "ask"),
        ("", "require_approval: [web_search]", "ask"),
        ("", "require_approval: []", "allow"),
        ("", "rules: [{tool: write_file, action: allow}]", "allow"),
        ("tools: {write_file: {risk: low}}", None, "allow"),
        ("tools: {write_file: {risk: low}}", "require_approval: [write_file]", "ask"),
    ],
)
def test_edits_ask_unless_something_says_that_they_need_not(project, config, policy, answer):
    project.write("harness.yaml", config)
    if policy:
        project.write("policies/default.yaml", policy)
    assert f"write_file: {answer}" in plan(project)


def test_a_setting_changes_only_what_it_names(project):
    project.configure(policy={"block": ["web_search"], "require_approval": ["write_file"]})
    project.configure(mcp={"demo": {"url": "http://127.0.0.1:1/mcp"}})
    project.task(cannot_do=["list_files"])
    shown = plan(
        project,
        "policy.block=[edit_file]",
        "tools.run_shell.risk=low",
        "mcp.demo.timeout_seconds=5",
    )
    for line in ("web_search: blocked", "edit_file: blocked", "run_shell: allow", "read_file: al"):
        assert line in shown
    assert "write_file: ask" in shown and "http://127.0.0.1:1/mcp" in shown
    shown = plan(project, "policy.block=[]", "policy.require_approval=[]")
    assert "web_search: blocked" not in shown and "write_file: allow" in shown
    assert "list_files: blocked" in shown


def test_a_setting_wins_over_every_file(project):
    project.write("strict.yaml", "sandbox: required\nnetwork: true\nread_only: true")
    project.write("task.md", "---\npolicy: strict.yaml\nbudget: {max_llm_calls: 0}\n---\nWrite.")
    flags = ["--set", "policy.sandbox=off", "--set", "policy.network=false", "--yes"]
    flags += ["--set", "policy.read_only=no", "--set", "budget.max_llm_calls=unlimited"]
    assert project.run(WRITE, "Done.", flags=flags).code == 0 and project.statuses() == ["ok"]
    sandbox = project.events()[0]["sandbox"]
    assert (sandbox["mode"], sandbox["network"]) == ("off", False)


@pytest.mark.parametrize(
    "setting, problem",
    [
        ("budget.max_lm_calls=5", "did you mean 'max_llm_calls'"),
        ("policy.sandbox=of", "did you mean 'off'"),
        ("policy.block=[wirte_file]", "did you mean 'write_file'"),
        ("policy.block=run_shell", "list"),
        ("policy.network", "KEY=VALUE"),
        ("policy.sandbox=", "KEY=VALUE"),
        ("budget.max_cost_usd=null", "unlimited"),
        ("budget=[", "not valid YAML"),
        ("budget=5", "key: value"),
    ],
)
def test_a_bad_setting_is_refused(project, server, setting, problem):
    ran = project.cli("run", "task.md", "--set", setting)
    assert ran.code == 2 and "--set" in ran.err and problem in ran.err and not server.requests


def test_settings_are_kept_and_can_raise_a_budget(project, server):
    flags = ["--set", "budget.max_llm_calls=1", "--set", "policy.block=[write_file]"]
    ran = project.run(call("list_files"), WRITE, "Done.", "Again.", flags=flags)
    assert ran.code == 3 and "--set budget.max_llm_calls=MORE" in ran.err
    assert project.cli("resume").code == 3
    assert project.cli("resume", "--set", "budget.max_llm_calls=3").code == 0
    assert not (project.workspace / "a.md").exists()
    assert project.cli("say", "More", "--set", "policy.workspace_root=.").code == 2
    assert project.cli("say", "More", "--set", "budget.max_llm_calls=4").out == "Again.\n"
    assert project.cli("replay").code == 0


def test_a_later_setting_replaces_the_cap_of_the_flag(project):
    project.configure(model={"price": {"input_per_million": 1, "output_per_million": 1}})
    assert project.run("Done.", flags=["--max-cost", "0"]).code == 3
    assert project.cli("resume", "--set", "budget.max_cost_usd=1").code == 0


def test_a_batch_takes_settings_and_keeps_them(project, server):
    project.configure(model={"price": {"input_per_million": 1, "output_per_million": 1}})
    server.play(WRITE, "Done.")
    project.cli("batch", "task.md", "--set", "policy.block=[write_file]", "--max-cost", "0")
    assert not server.requests
    assert "began in" in project.cli("resume", "--set", "policy.workspace_root=other").err
    assert project.cli("resume", "--max-cost", "1").code == 0
    assert "blocked by --set" in server.results()[0]


def test_a_dry_run_shows_where_each_request_would_go(project, server):
    project.write(
        ".env", f"OPENAI_API_KEY={KEY}\nBRAVE_API_KEY=x\nBRAVE_API_URL=http://127.0.0.1:2"
    )
    project.configure(mcp={"demo": {"command": "serve", "env": {"A": "${OPENAI_API_KEY}"}}})
    shown = plan(project)
    assert f"{server.url} (the model)" in shown and "http://127.0.0.1:2 (the tool" in shown
    assert "the command serve (the MCP server demo, which gets A)" in shown


def test_a_bare_answer_is_refused_while_two_runs_wait(project, server):
    project.configure(policy={"require_approval": ["write_file"], "unattended": "wait"})
    server.play(WRITE, call("write_file", path="b.md", content="b"), "Done.", "Done.")
    first, second = (project.run(flags=["--json"]).json["run"] for _ in range(2))
    ran = project.cli("say", "yes")
    assert ran.code == 2 and first in ran.err and second in ran.err
    assert not list(project.workspace.iterdir())
    assert project.cli("say", "yes", first).code == 0 and project.cli("say", "yes").code == 0


class Endless(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = b"a" * len(buffer)
        return len(buffer)


@pytest.mark.parametrize("words", [("run", "-p", "-"), ("say", "-")])
def test_endless_standard_input_is_refused(project, monkeypatch, words):
    project.run("Done.")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    ran = project.cli(*words)
    assert ran.code == 2 and "limit of 10,000,000 bytes" in ran.err


def test_too_many_items_are_refused(project):
    ran = project.cli("batch", "task.md", "--repeats", "1000000000")
    assert ran.code == 2 and "the limit is 1,000,000" in ran.err
