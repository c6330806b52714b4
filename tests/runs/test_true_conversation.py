"""What the model planned or saw earlier never overrides what the user has said or done since."""

import signal

import pytest
from conftest import wait_until
from scripted import call


def read():
    return call("read_file", path="a")


def write(content="the model's\n"):
    return call("write_file", path="a", content=content)


@pytest.fixture
def user_edits(project):
    """A step of the script, before which the user adds a line."""
    project.write("workspace/a", "one\n")

    def before(step):
        def add_a_line(body):
            project.write("workspace/a", project.read("workspace/a") + "the user's\n")
            return step

        return add_a_line

    return before


@pytest.mark.parametrize("words, runs", [(["say", "No, leave a alone"], False), (["resume"], True)])
def test_open_calls_are_dropped_when_the_user_speaks(project, server, words, runs):
    server.play([call("run_shell", command="touch began; sleep 600"), write()], "Fine.")
    child = project.spawn("run", "task.md", "--yes")
    wait_until((project.workspace / "began").exists)
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    assert project.cli(*words, "--yes").code == 0
    assert project.statuses() == ["unknown", "ok" if runs else "skipped"]
    assert (project.workspace / "a").exists() == runs
    assert project.cli("replay").code == 0


def test_an_answer_drops_no_call(project):
    project.run([call("ask_user", question="Which?"), write()], "Done.")
    assert project.cli("say", "This one.", "--yes").code == 0
    assert project.statuses() == ["ok", "ok"]


def test_a_write_over_the_users_change_is_refused_until_the_model_reads(
    project, server, user_edits
):
    project.run(read(), user_edits(write()), write(), read(), write("both\n"), "Done.")
    assert project.statuses() == ["ok", "error", "error", "ok", "ok"]
    assert "read it again" in server.results()[1] and "the user's" in server.results()[3]
    assert project.read("workspace/a") == "both\n"


@pytest.mark.parametrize("first", [read, write])
def test_that_holds_across_say(project, server, user_edits, first):
    project.run(first(), "Done.")
    server.play(user_edits(write("again\n")), "Done.")
    project.cli("say", "Once more.", "--yes")
    assert project.statuses() == ["ok", "error"] and "the user's" in project.read("workspace/a")


def test_an_edit_beside_the_users_change_does_not_show_it_to_the_model(project, user_edits):
    edit = call("edit_file", path="a", old="one", new="two")
    project.run(read(), user_edits(edit), write(), "Done.")
    assert project.read("workspace/a") == "two\nthe user's\n"


def test_what_the_run_itself_wrote_counts_as_seen(project, user_edits):
    edit = call("edit_file", path="a", old="one", new="two")
    project.run(
        read(), edit, call("run_shell", command="echo x >> a"), write(), write("b"), "Done."
    )
    assert project.statuses() == ["ok"] * 5


@pytest.mark.parametrize(
    "old, content, new",
    [
        ("\ufeffa\r\nb\r\n", "a\nc\nb\n", "\ufeffa\r\nc\r\nb\r\n"),
        ("\ufeffa\n", "\ufeffb", "\ufeffb"),
        ("a\r\nb\nc\n", "a\nb\nc\nd", "a\r\nb\nc\nd"),
        ("a\r\n", "a\r\nb\r\n", "a\r\nb\r\n"),
        ("a\n", "a\r\n", "a\r\n"),
    ],
)
def test_line_endings_and_a_byte_order_mark_survive_a_rewrite(project, old, content, new):
    file = project.write("workspace/a", old)
    project.run(read(), write(content), "Done.")
    assert file.read_bytes() == new.encode()


def test_a_change_between_two_commands_is_not_taken_for_the_runs_own(project, user_edits):
    first, second = (call("run_shell", command=f"touch {name}") for name in "bc")
    project.run(read(), first, user_edits(second), write(), "Done.")
    assert project.statuses() == ["ok", "ok", "ok", "error"]
