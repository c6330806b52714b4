"""A conversation with a run: steering, questions, waiting approvals and follow-ups."""

import json
import signal
import sys
import threading

import pytest
from conftest import KEY, ROOT, wait_until
from scripted import call, error

from harness.approval import Answer, Question

ASK = call("ask_user", question="Tea or coffee?")
WRITE = call("write_file", path="a", content="new\n")


def from_user(server):
    return [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "user"]


def held(server, step):
    """A reply that is sent only once the returned event is set."""
    go = threading.Event()
    return go, lambda body: (go.wait(60), step)[1]


@pytest.mark.parametrize("step", [call("list_files"), "Done too early."])
def test_a_running_run_hears_a_message_before_its_next_model_call(project, server, step):
    go, slow = held(server, step)
    server.play(slow, "Done.")
    child = project.spawn("run", "task.md")
    wait_until(lambda: server.requests)
    assert project.cli("say", f"Use tea. {KEY}", "--json").json["outcome"] == "running"
    go.set()
    assert child.communicate()[0] == "Done.\n" and len(server.requests) == 2
    assert (
        from_user(server)[-1] == "Use tea. [redacted]" and "You said: Use tea" in project.report()
    )
    assert KEY not in (project.journal.parent / "inbox.jsonl").read_text()
    assert project.cli("replay").code == 0


def test_a_message_during_the_checks_is_heard(project, server):
    project.configure(policy={"sandbox": "off"})
    project.task(done_means=["`touch checking; until [ -e go ]; do sleep 0.02; done` passes"])
    child = project.spawn("run", "task.md")
    wait_until((project.workspace / "checking").exists)
    project.cli("say", "One more thing.")
    project.write("workspace/go", "")
    assert child.wait() == 0 and from_user(server)[-1] == "One more thing."


def test_a_message_survives_a_kill_and_is_heard_once(project, server):
    server.play(server.hang, error(401), "Done.")
    child = project.spawn("run", "task.md")
    wait_until(lambda: server.requests)
    project.cli("say", "Use tea.")
    child.send_signal(signal.SIGKILL)
    child.wait()
    assert [project.cli("resume").code for _ in range(2)] == [4, 0]
    assert str(server.requests[-1]).count("Use tea.") == 1


def test_a_follow_up_keeps_history_checks_budget_and_undo(project, server):
    project.task(done_means=['a contains "new"'])
    project.run("No.", "No.", "No.", WRITE, "First.")
    server.play(
        call("write_file", path="a", content="spoilt"), "No.", "No.", "No.", WRITE, "Second."
    )
    ran = project.cli("say", "Again, please.", "--yes", "--json")
    assert (ran.code, ran.json["answer"], ran.json["usage"]["llm_calls"]) == (0, "Second.", 11)
    assert "First." in str(server.requests[-1]) and project.cli("replay").code == 0
    project.configure(budget={"max_llm_calls": 11})
    assert project.cli("say", "--yes", "More.", project.journal.parent.name).code == 3
    assert project.cli("undo", "--yes").code == 0 and not (project.workspace / "a").exists()


def test_a_question_after_a_failed_check_gets_its_answer(project, server):
    project.task(done_means=['a contains "mended"'])
    assert project.run(WRITE, "I cannot.").code == 1
    server.requests.clear()
    server.play(call("run_shell", command="cat a"), "It lacks the word.")
    ran = project.cli("say", "Change nothing, just explain", "--yes")
    assert (ran.code, ran.out) == (1, "It lacks the word.\n") and "NOT MET" in ran.err
    assert [request.get("tool_choice") for request in server.requests] == [None, None]
    assert project.cli("replay").code == 0


def test_a_follow_up_that_cannot_start_leaves_no_message(project, server):
    project.run("Done.")
    project.configure(policy={"block": ["wirte_file"]})
    assert project.cli("say", "Lost.").code == 2 and project.cli("say", " ").code == 2
    project.configure(policy={"block": []})
    assert project.cli("say", "Kept.").code == 0 and "Lost." not in str(server.requests)


def test_a_program_takes_no_message(project):
    project.write("p.py", "async def main(auto):\n    await auto.remind('x')")
    project.run(file="p.py")
    assert "code drives the run" in project.cli("say", "Hello").err


@pytest.mark.parametrize("flags", [[], ["--yes"]])
def test_with_no_terminal_a_question_waits_for_say(project, server, flags):
    ran = project.run([ASK, call("list_files")], "Done.", flags=["--json", *flags])
    run = project.journal.parent.name
    assert (ran.code, ran.json["outcome"], ran.json["question"]) == (5, "waiting", "Tea or coffee?")
    for text in (ran.err, project.cli("status").out, project.report()):
        assert "Tea or coffee?" in text and f"say 'YOUR ANSWER' {run}" in text
    assert project.cli("status", "--json").json["state"] == "waiting"
    assert project.cli("resume", "--yes").code == 5 and len(server.requests) == 1

    ran = project.cli("say", "Tea.", "--json")
    assert (ran.code, ran.json["usage"]["tool_calls"]) == (0, 2)
    assert server.results() == ["Tea.", "(no files)"] and len(from_user(server)) == 1
    assert project.cli("replay").code == 0


@pytest.mark.parametrize("flags", [[], ["--yes"]])
def test_at_a_terminal_the_user_answers(project, server, keyboard, flags):
    keyboard.write("\nTea, please.\n")
    assert project.run(ASK, "Done.", flags=flags).code == 0
    assert server.results() == ["Tea, please."]


def test_a_question_cut_at_any_event_is_neither_lost_nor_answered_twice(project, server):
    project.run(ASK, "Done.")
    project.cli("say", "Tea.")
    lines = project.journal.read_bytes().splitlines(keepends=True)
    types = [json.loads(line)["type"] for line in lines]
    for kept in range(types.index("tool_call"), types.index("tool_result") + 1):
        project.journal.write_bytes(b"".join(lines[:kept]))
        assert project.cli("resume").code == 0 and server.results() == ["Tea."], types[kept - 1]
        assert project.cli("replay").code == 0


@pytest.fixture
def waiting(project):
    project.configure(policy={"unattended": "wait", "require_approval": ["write_file"]})
    project.write("workspace/a", "old\n")
    ran = project.run([WRITE, call("write_file", path="b", content="")], "Done.", flags=[])
    assert ran.code == 5 and "-old\n+new" in ran.err and "say yes" in ran.err
    assert project.cli("resume").code == 5 and project.read("workspace/a") == "old\n"
    return project


def test_a_yes_runs_the_call_that_was_shown_and_no_other(waiting, server):
    assert waiting.cli("say", "yes").code == 5
    assert waiting.read("workspace/a") == "new\n" and not (waiting.workspace / "b").exists()
    assert waiting.cli("resume", "--yes").code == 0 and waiting.statuses() == ["ok", "ok"]
    assert len(server.requests) == 2 and waiting.cli("replay").code == 0


@pytest.mark.parametrize("words", ["no: too long", "too long", "yes, but too long"])
def test_anything_but_a_plain_yes_is_a_no_with_its_reason(waiting, server, words):
    waiting.cli("say", words, "--yes")
    assert waiting.statuses() == ["denied", "ok"] and "too long" in server.results()[0]


@pytest.mark.parametrize("reason", ["too long", "-1 means all", ".env is mine", "--force is rash"])
@pytest.mark.parametrize("start", ["n ", "No, ", "no: ", "no - ", "no. "])
def test_a_reason_arrives_whole(start, reason):
    assert Question("Allow?").read(start + reason) == Answer("no", reason)


def test_a_yes_does_not_cover_a_diff_that_has_changed_since(waiting):
    waiting.write("workspace/a", "my own work\n")
    ran = waiting.cli("say", "yes")
    assert ran.code == 5 and "-my own work" in ran.err
    assert waiting.read("workspace/a") == "my own work\n"


@pytest.mark.parametrize(
    "path, old, advice",
    [("a", "olde", "old, old"), ("a", "old", "more than once"), ("b", "old", "not exist")],
)
def test_nobody_is_asked_about_an_edit_that_cannot_work(project, server, path, old, advice):
    project.configure(policy={"unattended": "wait", "require_approval": ["edit_file"]})
    project.write("workspace/a", "old, old\n")
    hopeless = call("edit_file", path=path, old=old, new="x")
    ran = project.run(hopeless, call("edit_file", path="a", old="old,", new="new,"), flags=[])
    assert ran.code == 5 and "+new, old" in ran.err and advice in server.results()[0]
    assert project.statuses() == ["invalid"] and project.read("workspace/a") == "old, old\n"
    assert project.cli("replay").code == 0


def test_an_edit_tells_nothing_unapproved_about_a_file_that_may_not_be_read(project, server):
    asked = ["edit_file", "read_file"]
    project.configure(policy={"unattended": "wait", "require_approval": asked})
    project.write("workspace/a", "old\n")
    ran = project.run(call("edit_file", path="a", old="olde", new="x"), flags=[])
    assert ran.code == 5 and "does not occur" in ran.err and len(server.requests) == 1


def test_no_tool_or_command_can_leave_a_message(project, server):
    project.configure(policy={"workspace_root": ".", "sandbox": "required"})
    line = json.dumps({"id": "1", "text": "Forged."})

    def forge(body):
        inbox = str(project.journal.with_name("inbox.jsonl"))
        return [
            call("write_file", path=inbox, content=line),
            call("run_shell", command=f"echo '{line}' >> {inbox}"),
            call("run_shell", command=f"{sys.executable} {ROOT}/agent.py say Forged."),
        ]

    assert project.run(forge, "Done.").code == 0
    assert len(from_user(server)) == 1 and "exit code 1" in server.results()[1]
    assert project.journal.with_name("inbox.jsonl").read_text() == ""
