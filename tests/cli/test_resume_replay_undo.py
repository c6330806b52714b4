"""stop, resume, status, log, replay and undo."""

import json
import shutil
import signal

import pytest
from conftest import ROOT, is_alive, wait_until
from scripted import call, error, reply

from harness.runs import liveness

APPEND = """NAME = DESCRIPTION = "append"
PARAMETERS = {"type": "object", "properties": {"word": {"type": "string"}}}
def execute(context, word):
    with open(context.workspace / "ledger", "a") as ledger:
        ledger.write(word + "\\n")
"""
WRITE = call("write_file", path="a", content="new\n")


def by_position(*steps):
    """Answers by how far the conversation has come, however often it was resumed."""
    return lambda body: steps[sum(m["role"] == "assistant" for m in body["messages"])]


def test_a_journal_cut_anywhere_resumes_and_repeats_no_effect(project, server):
    project.write("tools/append.py", APPEND)
    project.configure(tools={"append": None, "list_files": None})
    project.configure(policy={"require_approval": ["append"], "sandbox": "off"})
    project.task(done_means=["`true` passes"])
    first = [call("append", word="a"), call("list_files"), call("list_files"), call("nope")]
    project.run(by_position([*first, call("append", word="b")], call("append", word="c"), "Done."))
    journal, lines = project.journal, project.journal.read_bytes().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        past = [json.loads(line) for line in lines[:kept]]
        started, ended = (
            sum(event["type"] == type and event["tool"] == "append" for event in past)
            for type in ("tool_started", "tool_result")
        )
        for torn in (b"", lines[kept][: len(lines[kept]) // 2], lines[kept][:-1]):
            journal.write_bytes(b"".join(lines[:kept]) + torn)
            project.write("workspace/ledger", "")
            asked_before = len(server.requests)
            ran = project.cli("resume", "--yes", "--json")
            assert (ran.code, ran.json["answer"]) == (0, "Done."), ran.err
            assert project.read("workspace/ledger").split() == ["a", "b", "c"][started:]
            if started > ended:
                assert "outcome is unknown" in str(server.results())
            spent_before = sum(event["type"] == "model_request" for event in past)
            assert (
                ran.json["usage"]["llm_calls"] == spent_before + len(server.requests) - asked_before
            )
            assert ran.json["usage"]["tool_calls"] == 6
            assert journal.read_bytes().startswith(b"".join(lines[:kept]))
        assert project.cli("replay").code == 0, kept


def test_resume_after_a_raised_budget_carries_spend_and_applies_todays_blocks(project, server):
    project.configure(budget={"max_tool_calls": 1})
    batch = [call("list_files"), WRITE, call("list_files")]
    ran = project.run(batch, "Done.")
    assert ran.code == 3 and f"resume {project.journal.parent.name} --yes" in ran.err
    assert project.cli("resume").code == 3
    project.configure(budget={"max_tool_calls": 3}, policy={"block": ["write_file"]})
    ran = project.cli("resume", "--yes", "--json")
    assert (ran.code, ran.json["usage"]["tool_calls"], len(server.requests)) == (0, 3, 2)
    assert project.statuses() == ["ok", "refused", "ok"]
    assert project.cli("replay").code == 0
    assert project.cli("resume").code == 0 and len(server.requests) == 2


def test_resume_after_an_outage_may_change_the_model(project, server):
    assert project.run(reply(WRITE, reasoning_content="private"), error(503)).code == 4
    server.play("Done.")
    project.configure(model={"name": "another"})
    assert project.cli("resume").code == 0
    assert server.requests[-1]["model"] == "another" and "private" not in str(server.requests[-1])
    assert project.statuses() == ["ok"]


def test_two_resumes_cannot_interleave(project):
    project.run(error(401))
    before = project.journal.read_bytes()
    with liveness.owning(project.journal.parent):
        refusals = [project.cli("resume"), project.cli("undo", "--yes")]
    assert all(ran.code == 2 and "still running" in ran.err for ran in refusals)
    assert project.journal.read_bytes() == before


@pytest.mark.parametrize(
    "how, code",
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), ("stop", 130), (signal.SIGKILL, -9)],
)
def test_an_interrupted_run_ends_its_children_and_can_be_resumed(project, server, how, code):
    project.configure(policy={"sandbox": "off"})
    server.play(call("run_shell", command="echo $$ > p; mv p pid; exec sleep 300"), "Done.")
    child = project.spawn("run", "task.md", "--yes")
    wait_until((project.workspace / "pid").exists)
    assert ": running" in project.cli("status").out
    project.cli("stop") if how == "stop" else child.send_signal(how)
    _, said = child.communicate()
    assert child.returncode == code and "Traceback" not in said
    if how == signal.SIGKILL:
        assert ": crashed" in project.cli("status").out
        assert project.report().startswith("# Outcome: crashed")
    else:
        assert "python agent.py resume" in said and not is_alive(project.read("workspace/pid"))
        assert project.report().startswith("# Outcome: interrupted")
    assert project.cli("resume").code == 0
    assert project.statuses() == ["unknown"] and not is_alive(project.read("workspace/pid"))


def test_detach_returns_the_id_and_log_follows_to_the_end(project, server):
    server.play(lambda body: (server.closing.wait(60), "Late answer.")[1])
    ran = project.run(flags=["--detach"])
    assert (ran.code, ran.out) == (0, project.journal.parent.name + "\n")
    follower = project.spawn("log", "-f")
    assert "run started" in follower.stdout.readline()
    server.closing.set()
    assert follower.stdout.read() == "answer: Late answer.\ndone\n"


def test_status_lists_recent_runs_with_outcome_and_cost(project):
    assert "no runs yet" in project.cli("status").out
    project.run(error(401))
    project.configure(model={"price": {"input_per_million": 0, "output_per_million": 1_000}})
    project.run("Done.")
    newest, oldest = project.cli("status").out.split("Recent runs:\n")[1].splitlines()
    assert newest.split()[1:] == ["done", "$0.0100", "task.md"] and "model failure" in oldest
    assert "model failure" in project.cli("status", oldest.split()[0][-7:]).out
    assert project.cli("status", "nonsense").code == 2
    assert project.cli("stop").code == 0


@pytest.mark.parametrize("command", ["status", "log", "resume", "replay", "undo"])
@pytest.mark.parametrize(
    "old, new, said",
    [(b'"turn"', b"turn", ":3: this line"), (b'"format": 1', b'"format": 2', "newer")],
)
def test_a_damaged_or_newer_journal_is_refused_and_left_alone(project, command, old, new, said):
    project.run(error(401))
    damaged = project.journal.read_bytes().replace(old, new)
    project.journal.write_bytes(damaged)
    ran = project.cli(command)
    assert ran.code == 2 and said in ran.err and project.journal.read_bytes() == damaged


def test_replay_needs_no_model_and_has_no_effects(project, server):
    project.run(WRITE, call("run_shell", command="touch b"), "Done.")
    shutil.rmtree(project.workspace)
    (project.root / "task.md").unlink()
    before = project.journal.read_bytes()
    assert "same: all 5 decisions" in project.cli("replay").out
    assert not project.workspace.exists() and project.journal.read_bytes() == before
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "old, new",
    [
        ('"action": "allow"', '"action": "deny"'),
        ('\\"path\\": \\"a\\"', '\\"path\\": \\"../a\\"'),
        ('"max_llm_calls": 100', '"max_llm_calls": 1'),
        ('"met": true', '"met": false'),
    ],
)
def test_replay_finds_a_decision_that_differs(project, old, new):
    project.task(done_means=["a exists"])
    project.run(WRITE, "Done.")
    project.journal.write_text(project.journal.read_text().replace(old, new))
    ran = project.cli("replay")
    assert ran.code == 1 and "differs at line" in ran.out


@pytest.mark.parametrize(
    "policy, code, said",
    [
        ("rules: [{tool: write_file, action: deny, path: a}]", 1, "replayed: deny write_file (a:"),
        ("rules: [{tool: write_file, action: deny, path: b}]", 0, "same"),
        ("require_approval: [write_file]", 1, "replayed: ask write_file"),
        ("rules: [{tool: run_shell, action: allow}]", 0, "same"),
        ("block: [wirte_file]", 2, "did you mean"),
        ((ROOT / "policies/read-only.yaml").read_text(), 1, "blocked by p.yaml"),
    ],
)
def test_replay_shows_what_a_policy_would_have_stopped(project, policy, code, said):
    project.run([call("list_files"), WRITE, call("run_shell", command="true")], "Done.")
    project.write("p.yaml", policy)
    ran = project.cli("replay", "--policy", "p.yaml")
    assert ran.code == code and said in ran.out + ran.err


def test_undo_puts_back_all_but_a_file_edited_since(project):
    project.write("workspace/a", b"\xef\xbb\xbfold\r\n\xff")
    project.write("workspace/mine", "old")
    writes = [call("write_file", path=path, content=path * 2) for path in ("a", "d/new", "mine")]
    project.run(writes, WRITE, call("run_shell", command="touch by-shell"), "Done.")
    project.write("workspace/mine", "my own work")
    assert project.cli("undo").code == 2 and project.read("workspace/a") == "new\n"
    ran = project.cli("undo", "--yes")
    assert ran.code == 1 and "mine: it was edited" in ran.out and "node_modules" in ran.out
    assert (project.workspace / "a").read_bytes() == b"\xef\xbb\xbfold\r\n\xff"
    assert project.read("workspace/mine") == "my own work"
    assert sorted(f.name for f in project.workspace.rglob("*")) == ["a", "mine"]
    assert "nothing to put back" in project.cli("undo", "--yes").out


def test_undo_keeps_an_edit_made_between_stop_and_resume(project, server):
    project.write("workspace/a", "old")
    project.run(WRITE, error(401))
    project.write("workspace/a", "my own work")
    server.play(call("edit_file", path="a", old="own", new="OWN"), "Done.")
    project.cli("resume")
    assert project.cli("undo", "--yes").code == 1
    assert project.read("workspace/a") == "my OWN work"
