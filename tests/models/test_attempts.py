"""A small model's failed attempt is taken back, and the next starts afresh. It is scripted here."""

import sys

import pytest
from scripted import call

from harness.models.small.attempts import MAX_CALLS, Standing

READ = call("read_file", path="a.txt")
DAMAGE = call("edit_file", path="a.txt", old="one", new="ruin")
WRONG = call("write_file", path="b.txt", content="wrong")
RIGHT = call("write_file", path="b.txt", content="one")
COPIED = "`grep one b.txt` passes"
ORIGINAL = "\ufeffone\r\ntwo\r\n".encode()


@pytest.fixture(autouse=True)
def copying(project):
    project.configure(model={"small": True})
    (project.workspace / "a.txt").parent.mkdir(exist_ok=True)
    (project.workspace / "a.txt").write_bytes(ORIGINAL)
    project.task("Copy the first line of a.txt to b.txt.", done_means=[COPIED])


def was_taken_back(project, server):
    """The file and the history go back together, or not at all."""
    is_restored = (project.workspace / "a.txt").read_bytes() == ORIGINAL
    assert is_restored == ("First try." not in str(server.requests[-1]["messages"]))
    return is_restored


@pytest.mark.parametrize("tools", [["write_file", "edit_file"], ["edit_file"]])
def test_the_next_attempt_has_the_old_text_and_the_failure(project, server, tools):
    task, check = "Make a.txt count to three.", "`grep -c three a.txt` passes"
    project.task(task, done_means=[check], allowed_tools=["read_file", *tools])
    mend = call("edit_file", path="a.txt", old="two", new="two\nthree")
    assert project.run(READ, DAMAGE, "First try.", READ, mend, "Done.").code == 0
    assert (project.workspace / "a.txt").read_bytes() == ORIGINAL + b"three\r\n"
    second = server.requests[3]
    assert "First try." not in str(second["messages"])
    told = second["messages"][-1]["content"]
    assert "its edits were undone:\n- 0\n" in told and "stands" not in told
    assert project.cli("replay").code == 0
    assert project.cli("undo", "--yes").code == 0
    assert (project.workspace / "a.txt").read_bytes() == ORIGINAL


def test_a_file_that_the_attempt_made_is_no_obstacle(project, server):
    assert project.run(READ, DAMAGE, WRONG, "First try.", RIGHT, "Done.").code == 0
    assert was_taken_back(project, server)


def test_after_a_new_file_the_model_is_shown_the_new_failure(project, server):
    check = f'`{sys.executable} -B -c "import half; assert half.half(4) == 2"` passes'
    project.task("Write half.py.", done_means=[check])
    wrong = call("write_file", path="half.py", content="def half(n):\n    return n\n")
    assert project.run(wrong, "Done.", "```\ndef half(n):\n    return n // 2\n```").code == 0
    told = server.requests[-1]["messages"][-1]["content"]
    assert "AssertionError" in told and "ModuleNotFoundError" not in told


def test_an_attempt_that_edited_two_files_stays(project, server):
    project.write("workspace/b.txt", "")
    assert project.run(READ, DAMAGE, WRONG, "First try.", RIGHT, "Done.").code == 0
    assert not was_taken_back(project, server)


@pytest.mark.parametrize("criterion", ['the answer contains "Done"', 'b.txt contains "one"'])
def test_work_that_no_command_finds_fault_with_stays(project, server, criterion):
    project.task("Change a.txt.", done_means=[criterion])
    assert project.run(READ, DAMAGE, "First try.", RIGHT, "Done.").code == 0
    assert not was_taken_back(project, server)


@pytest.mark.parametrize(
    "after, is_better",
    [
        ("a.py:8: error: no y\nFound 1 error", True),
        ("a.py:8: error: no z\nFound 1 error", False),
        ("a.py:2: error: no x\na.py:8: error: no y\nFound 2 errors", False),
    ],
)
def test_fewer_of_the_same_faults_is_better_wherever_they_now_stand(after, is_better):
    before = Standing(set(), "a.py:1: error: no x\na.py:9: error: no y\nFound 2 errors")
    assert Standing(set(), after).may_be_better_than(before) == is_better


def test_a_command_that_asked_for_the_network_is_not_forgotten(project, server):
    post = call("run_shell", command="true", network=True)
    assert project.run(READ, DAMAGE, post, "First try.", RIGHT, "Done.").code == 0
    assert not was_taken_back(project, server)


def test_a_large_model_mends_its_own_mistakes(project, server):
    project.configure(model={"small": False})
    assert project.run(READ, DAMAGE, "First try.", RIGHT, "Done.").code == 0
    assert not was_taken_back(project, server)


def test_an_attempt_that_meets_a_criterion_stays(project, server):
    project.task("Copy a.txt.", done_means=["b.txt exists", COPIED])
    assert project.run(READ, DAMAGE, WRONG, "First try.", RIGHT, "Done.").code == 0
    assert not was_taken_back(project, server)


@pytest.mark.parametrize("calls, goes", [(MAX_CALLS, True), (MAX_CALLS + 1, False)])
def test_a_long_attempt_stays(project, server, calls, goes):
    looks = [call("search_files", query=str(number)) for number in range(calls - 2)]
    assert project.run(READ, DAMAGE, *looks, "First try.", RIGHT, "Done.").code == 0
    assert was_taken_back(project, server) == goes


@pytest.mark.parametrize("command, goes", [("echo x > new.txt", True), ("echo x >> a.txt", False)])
def test_what_changed_during_a_command_is_never_written_over(project, server, command, goes):
    shell = call("run_shell", command=command)
    assert project.run(READ, DAMAGE, shell, "First try.", RIGHT, "Done.").code == 0
    assert was_taken_back(project, server) == goes


def test_a_tool_that_may_have_reached_outside_is_not_forgotten(project, server):
    project.write(
        "tools/mail.py",
        "NAME = 'mail'\nDESCRIPTION = 'Send.'\nPARAMETERS = {}\ndef execute(): pass",
    )
    project.configure(tools=dict.fromkeys(["read_file", "write_file", "edit_file", "mail"]))
    assert project.run(READ, DAMAGE, call("mail"), "First try.", RIGHT, "Done.").code == 0
    assert project.statuses() == ["ok"] * 4 and not was_taken_back(project, server)


@pytest.mark.parametrize("later_calls", [[], [call("edit_file", path="a.txt", old="two", new="2")]])
def test_the_users_edit_meanwhile_is_kept(project, server, later_calls):
    def edit_and_look(body):
        project.write("workspace/a.txt", "ruin\ntwo\nmine\n")
        return READ

    project.run(READ, DAMAGE, edit_and_look, *later_calls, "First try.", RIGHT, "Done.")
    assert "mine" in project.read("workspace/a.txt") and not was_taken_back(project, server)


def test_taking_back_passes_the_gate(project, server):
    rules = [{"tool": "edit_file", "action": "allow"}]
    policy = {"require_approval": ["write_file"], "rules": rules}
    project.configure(policy=policy, budget={"max_llm_calls": 4})
    project.run(READ, DAMAGE, "First try.", READ, flags=[])
    assert project.statuses()[1:3] == ["ok", "denied"] and not was_taken_back(project, server)


def test_a_later_attempt_is_another_sample(project, server):
    assert project.run(READ, "First try.", READ, "Second try.", RIGHT, "Done.").code == 0
    assert [request.get("temperature") for request in server.requests[::2]] == [None, None, 0.8]
