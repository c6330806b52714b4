"""The tools of a real MCP server, behind the gate, the budget and the journal."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml
from conftest import KEY, ROOT, wait_until
from scripted import call

from harness.extras.mcp import connection

SERVER = str(ROOT / "tests/support/mcp_server.py")
ECHO = call("demo__echo", text="hi")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


def serve(project, *quirks, name="demo", **settings):
    project.configure(
        mcp={name: {"command": sys.executable, "args": [SERVER, *quirks], **settings}}
    )


def noted(project, file):
    """What the server wrote down: the `calls` that reached it, or its `pids`."""
    return project.read(file).split() if (project.root / file).exists() else []


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def assert_no_survivor(project, processes):
    pids = noted(project, "pids")
    assert len(pids) == processes
    wait_until(lambda: not any(map(is_alive, pids)))


def test_tools_of_every_page_are_offered_called_and_replayed(project, server):
    serve(project)
    arguments = {"text": "hi", "context": "ours", "tool": "theirs"}
    calls = [call("demo__echo", arguments), call("demo__dotted_name")]
    ran = project.run([*calls, call("demo__media"), call("demo__numbers")], "Done.")
    assert (ran.code, ran.out) == (0, "Done.\n")
    assert sum(name.startswith("demo__") for name in server.tools()) == 11
    assert server.results() == [
        json.dumps(["echo", arguments]),
        '["dotted.name", {}]',
        "[image left out]\na note\n[resource_link file:///more]",
        '{"sum": 3}',
    ]
    assert "demo__echo" in [tool["name"] for tool in project.events("tools_added")[0]["tools"]]

    assert project.cli("replay").code == 0
    project.write("stricter.yaml", "block: [demo__media]")
    stricter = project.cli("replay", "--policy", "stricter.yaml")
    assert stricter.code == 1 and "deny demo__media" in stricter.out
    assert (len(noted(project, "pids")), len(noted(project, "calls"))) == (1, 4)


def test_a_tool_asks_whatever_it_claims_unless_the_user_says_otherwise(project):
    serve(project)
    project.configure(
        tools={"demo__numbers": {"risk": "low"}},
        policy={"rules": [{"tool": "demo__media", "action": "allow"}]},
    )
    ran = project.run([ECHO, call("demo__numbers"), call("demo__media")], "Done.", flags=[])
    assert project.statuses() == ["denied", "ok", "ok"] and "--yes" in ran.err
    assert noted(project, "calls") == ["numbers", "media"]


def test_a_read_only_policy_does_not_believe_the_server(project, server):
    serve(project)
    project.configure(policy={"read_only": True})
    project.run(ECHO, "Done.")
    assert project.statuses() == ["refused"] and not noted(project, "calls")
    assert "demo__echo" not in server.tools()


def test_blocks_and_allowed_tools_hold_despite_yes(project, server):
    serve(project)
    project.configure(policy={"block": ["demo__crash", "demo__not_there_at_all"]})
    project.task(allowed_tools=["demo__echo", "demo__crash"], cannot_do=["demo__fail"])
    project.run([call("demo__crash"), call("demo__fail"), call("demo__media"), ECHO], "Done.")
    assert project.statuses() == ["refused", "refused", "refused", "ok"]
    assert (server.tools(), noted(project, "calls")) == (["demo__echo"], ["echo"])
    assert project.cli("replay").code == 0


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"policy": {"block": ["demo__carsh"]}}, {}),
        ({"policy": {"block": ["dmeo__crash"]}}, {}),
        ({"tools": {"demo__carsh": {"risk": "low"}}}, {}),
        ({}, {"cannot_do": ["demo__carsh"]}),
        ({}, {"allowed_tools": ["demo__carsh"]}),
    ],
)
def test_a_misspelt_name_stops_the_run_before_any_model_call(project, server, config, task):
    serve(project)
    project.configure(**config)
    project.task(**task)
    ran = project.run()
    assert ran.code == 2 and "did you mean 'demo__crash'?" in ran.err
    assert not server.requests


def test_a_block_without_the_servers_name_is_pointed_out(project):
    serve(project)
    project.configure(tools={"read_file": None}, policy={"block": ["write_file"]})
    ran = project.run()
    assert ran.code == 0 and "blocks 'write_file', which does not cover 'demo__write_f" in ran.err
    assert len(project.events("warning")) == 1


def test_arguments_are_validated_and_paths_confined(project):
    serve(project)
    writes = [call("demo__write_file", path=path, text="x") for path in ("../out.txt", "in.txt")]
    project.run([call("demo__echo", text=3), *writes], "Done.")
    assert project.statuses() == ["invalid", "refused", "ok"]
    assert (project.read("workspace/in.txt"), noted(project, "calls")) == ("x", ["write_file"])


def test_calls_count_against_the_budget_and_the_run_resumes(project):
    serve(project)
    project.configure(budget={"max_tool_calls": 2})
    assert project.run([call("demo__echo", text=text) for text in "abc"], "Done.").code == 3
    assert len(noted(project, "calls")) == 2
    project.configure(budget={"max_tool_calls": 3})
    assert project.cli("resume", "--yes").code == 0
    assert len(noted(project, "calls")) == 3
    assert project.cli("replay").code == 0


def test_errors_reach_the_model_and_the_server_goes_on(project, server):
    serve(project)
    assert project.run([call("demo__fail"), call("demo__reject"), ECHO], "Done.").code == 0
    assert project.statuses() == ["error", "error", "ok"]
    assert server.results()[:2] == [
        "Error (error): the disk is full",
        "Error (error): not on a Sunday",
    ]


def test_a_call_that_hangs_times_out(project, server):
    serve(project, timeout_seconds=0.1)
    assert project.run(call("demo__hang"), "Done.").code == 0
    assert "no answer in 0.1 s" in server.results()[0]


def test_a_crash_fails_that_servers_calls_and_no_others(project, server):
    serve(project)
    serve(project, name="other")
    assert project.run([call("demo__crash"), ECHO, call("other__echo")], "Done.").code == 0
    assert project.statuses() == ["error", "error", "ok"]
    assert all("'demo' has ended" in text and "cheese" in text for text in server.results()[:2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"args": ["-c", "raise SystemExit('no licence')"]}, "no licence"),
        ({"args": [SERVER, "endless"]}, "longer than 100 pages"),
        ({"env": {"TOKEN": "${NOT_SET_ANYWHERE}"}}, "NOT_SET_ANYWHERE is set neither"),
        ({"args": ["${NOT_SET_ANYWHERE}"]}, "mcp.demo.args: NOT_SET_ANYWHERE is set neither"),
        ({"command": "${NOT_SET_ANYWHERE}"}, "mcp.demo.command: NOT_SET_ANYWHERE is set neither"),
        ({"name": "my.demo"}, "letters, digits"),
    ],
)
def test_a_server_that_does_not_start_is_bad_input(project, server, settings, message):
    serve(project, **settings)
    ran = project.run()
    assert ran.code == 2 and message in ran.err and "Traceback" not in ran.err
    assert not server.requests


def test_a_server_that_never_answers_is_given_up(project, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.2)
    serve(project, args=["-c", "import time; time.sleep(600)"], timeout_seconds=0.1)
    ran = project.run()
    assert ran.code == 2 and "'demo' did not start: no answer in 0.2 s" in ran.err


def test_a_missing_sdk_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    serve(project)
    ran = project.run()
    assert ran.code == 2 and "the `mcp` extra" in ran.err


def test_unusable_tools_are_left_out_with_a_warning(project, server):
    serve(project, "unusable")
    ran = project.run(call("demo__dotted_name"), "Done.")
    assert server.results() == ['["dotted.name", {}]']
    assert not {"demo__bad_type", "demo__remote"} & {*server.tools()}
    for reason in ("its name is taken", "is not JSON Schema", "refers to http"):
        assert reason in ran.err


def test_a_server_gets_only_the_keys_that_it_is_given(project, server, monkeypatch):
    token = "made-up-token-0123456789"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-of-the-shell")
    project.write(".env", f"OPENAI_API_KEY={KEY}\nMY_TOKEN={token}\n")
    serve(project, env={"SERVICE_TOKEN": "${MY_TOKEN}", "PLAIN": "written-in-the-config"})
    project.run(call("demo__environment"), "Done.")
    seen = json.loads(project.read("environment.json"))
    assert (seen["SERVICE_TOKEN"], seen["PLAIN"]) == (token, "written-in-the-config")
    assert not {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "MY_TOKEN"} & seen.keys()
    assert server.results() == ["[redacted]"]
    journal = project.journal.read_text()
    assert token not in journal and "written-in-the-config" not in journal


@on_linux
def test_nothing_that_a_server_started_survives_the_run(project):
    serve(project)
    assert project.run(call("demo__spawn"), "Done.").code == 0
    assert_no_survivor(project, processes=2)
    assert noted(project, "stops") == ["clean"]


@on_linux
def test_a_frozen_server_neither_holds_nor_survives_an_interrupted_run(project, server):
    serve(project, "frozen", "chatty", timeout_seconds=600)
    server.play(call("demo__hang"))
    harness = project.spawn("run", "task.md", "--yes")
    wait_until(lambda: noted(project, "calls"))
    assert is_alive(noted(project, "pids")[0])
    harness.send_signal(signal.SIGTERM)
    out, err = harness.communicate(timeout=90)
    assert (harness.returncode, out) == (143, "") and "Traceback" not in err
    assert_no_survivor(project, processes=1)


def test_a_server_that_the_task_cannot_use_is_not_started(project):
    serve(project, command="no-such-program")
    project.task(allowed_tools=["read_file"])
    assert project.run().code == 0


def test_a_dry_run_shows_the_rights_and_starts_nothing(project):
    serve(project)
    project.configure(tools={"demo__echo": {"risk": "low"}}, policy={"block": ["demo__crash"]})
    everything = project.run(flags=["--dry-run"]).out
    assert "demo__*: ask" in everything and "demo__echo: allow" in everything
    project.task(allowed_tools=["demo__fail", "demo__crash"])
    named = project.run(flags=["--dry-run"]).out
    assert "demo__fail: ask" in named and "demo__crash: blocked" in named
    assert not noted(project, "pids")


def test_the_manuals_example_works(project, server, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))  # an active environment
    page = (ROOT / "docs/extending.md").read_text().partition("## MCP servers")[2]
    script, config = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    project.write("clock.py", script)
    project.configure(**yaml.safe_load(config))
    assert project.run(call("clock__today"), "Done.").code == 0
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", server.results()[0])


def test_undo_takes_back_what_a_server_wrote(project):
    serve(project)
    file = project.write("workspace/a.txt", "old\n")
    assert project.run(call("demo__write_file", path="a.txt", text="new\n"), "Done.").code == 0
    assert file.read_text() == "new\n" and "-old\n+new" in project.report()
    assert project.cli("undo", "--yes").code == 0 and file.read_text() == "old\n"


def test_the_config_says_which_of_a_servers_arguments_are_paths(project):
    serve(project)
    project.configure(tools={"demo__echo": {"paths": ["text"]}})
    project.run([call("demo__echo", text="../outside"), call("demo__echo", text="in")], "Done.")
    assert project.statuses() == ["refused", "ok"]
