"""`undo` takes back the whole run, wherever the project is today, and nothing but that run."""

import json
import os
import shutil
import signal
import time

import pytest
from conftest import wait_until
from folders import state_of
from scripted import call, error

OPEN = """NAME = DESCRIPTION = "scribble"
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
def execute(path):
    with open(path, "w") as file:
        file.write("scribbled\\n")
"""


def shell(command):
    return call("run_shell", command=command)


@pytest.fixture
def filled(project):
    project.write("workspace/a.txt", "one\ntwo\n")
    project.write("workspace/src/b.bin", b"\0\xff")
    project.write("workspace/run.sh", "echo hi\n").chmod(0o755)
    (project.workspace / "empty").mkdir()
    (project.workspace / "link").symlink_to("a.txt")
    return state_of(project.workspace)


@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/two/2/ a.txt",
        "rm -r ./*",
        "mv src lib; mkdir -p x/y; echo new > x/y/z; chmod 600 run.sh; chmod 700 empty",
        "rm a.txt link; mkdir a.txt; echo f > a.txt/f; rm -r src; echo file > src",
        "rm -r src; ln -s empty src; echo other > src/b.bin; ln -sfn run.sh link",
        "touch \"$(printf 'caf\\351')\" 'two\nlines'; rm link; echo plain > link",
        "cp -p a.txt keep; echo 'one\nTWO' > a.txt; touch -r keep a.txt; rm keep",
    ],
)
def test_undo_takes_back_what_a_command_did(project, filled, command):
    assert project.run(shell(command), "Done.").code == 0
    assert state_of(project.workspace) != filled
    assert project.cli("undo", "--yes").code == 0
    assert state_of(project.workspace) == filled
    assert not list(project.journal.parent.glob("originals/snapshot*"))


def test_the_report_shows_the_diffs_that_git_would_and_names_the_rest(project, filled):
    project.write("workspace/.gitignore", "build/\n")
    project.write("workspace/build/out", "old")
    project.run(shell("sed -i s/two/2/ a.txt; echo private > build/out; git init -q"), "Done.")
    changed = project.report().partition("## Files changed")[2].partition("## Approvals")[0]
    assert "-two\n+2\n" in changed and "Further files:\n\n- build/out\n" in changed
    assert "private" not in changed and "workspace/.git\n" in changed and "HEAD" not in changed


def test_a_file_that_a_command_uncovers_is_not_taken_for_its_work(project):
    project.write("workspace/.gitignore", "private\n")
    project.write("workspace/private", "mine")
    project.write("workspace/cache/CACHEDIR.TAG", "")
    project.write("workspace/cache/old", "")
    before = state_of(project.workspace)
    del before["cache/CACHEDIR.TAG"]
    project.run(shell("rm .gitignore cache/CACHEDIR.TAG"), shell("true"), "Done.")
    assert project.cli("undo", "--yes").code == 0 and state_of(project.workspace) == before


def test_undo_keeps_what_it_takes_away(project):
    project.write("workspace/node_modules/only.log", "the only copy")
    project.run(shell("mv node_modules/only.log only.txt"), "Done.")
    assert "is kept in" in project.cli("undo", "--yes").out
    [kept] = project.journal.parent.glob("originals/undone-*/only.txt")
    assert kept.read_text() == "the only copy"


def test_a_tool_that_opens_files_itself_and_a_check_are_undone_too(project, filled):
    project.write("tools/scribble.py", OPEN)
    project.configure(tools={"scribble": None})
    project.task(done_means=["`touch by-check` passes"])
    assert project.run(call("scribble", path="a.txt"), "Done.").code == 0
    assert "+scribbled" in project.report()
    assert project.cli("undo", "--yes").code == 0 and state_of(project.workspace) == filled


def test_the_users_own_work_between_and_after_commands_stays(project, filled):
    def user_works(body):
        project.write("workspace/mine", "my own")
        return shell("echo 3 >> a.txt; echo x > later")

    project.run(shell("touch first"), user_works, "Done.")
    project.write("workspace/later", "edited since")
    ran = project.cli("undo", "--yes")
    assert ran.code == 1 and "later: it was edited" in ran.out
    assert state_of(project.workspace).keys() - filled.keys() == {"mine", "later"}
    assert project.read("workspace/a.txt") == "one\ntwo\n"


def test_the_users_repository_and_index_are_not_touched(project, filled):
    os.system(f"git init -q {project.workspace} && git -C {project.workspace} add a.txt")
    git = state_of(project.workspace / ".git")
    project.run(shell("rm a.txt"), "Done.")
    assert project.cli("undo", "--yes").code == 0 and state_of(project.workspace / ".git") == git


@pytest.mark.parametrize("first", ["status", "resume", "undo"])
def test_a_killed_commands_changes_are_found(project, server, filled, first):
    server.play(shell("rm a.txt; touch b; sleep 300"), "Done.")
    child = project.spawn("run", "task.md", "--yes")
    wait_until((project.workspace / "b").exists)
    child.send_signal(signal.SIGKILL)
    child.wait()
    tomorrow = time.time() + 86_400
    os.utime(project.write("workspace/mine", "written the next day"), (tomorrow, tomorrow))
    if first != "undo":
        assert project.cli(first).code == 0
        assert "### a.txt" in project.report() and "### b" in project.report()
    ran = project.cli("undo", "--yes")
    assert ran.code == 1 and "mine: it changed after the run had died" in ran.out
    (project.workspace / "mine").unlink()
    assert state_of(project.workspace) == filled


def test_another_runs_edit_during_a_command_is_not_undone(project, server):
    server.play(shell("touch began; until [ -e theirs ]; do sleep 0.02; done"), "Done.")
    child = project.spawn("run", "task.md", "--yes")
    wait_until((project.workspace / "began").exists)
    first = project.journal.parent.name
    ran = project.run(call("write_file", path="theirs", content="x"), "Done.")
    assert f"the run {first} of this task is still running" in ran.err and child.wait() == 0
    ran = project.cli("undo", first, "--yes")
    assert "changed it meanwhile" in ran.out and os.listdir(project.workspace) == ["theirs"]
    assert "still running" not in project.run("Done.").err


def test_folders_of_any_depth_get_a_report_and_an_undo(project):
    assert project.run(shell(f"mkdir -p {'d/' * 1_100}"), call("list_files"), "Done.").code == 0
    assert project.statuses() == ["ok", "ok"] and "Folders that were made" in project.report()
    assert project.cli("undo", "--yes").code == 0 and not os.listdir(project.workspace)


def test_a_damaged_copy_is_refused(project, filled):
    project.run(shell("echo > a.txt"), "Done.")
    (project.journal.parent / "originals/saved.db").write_text("damaged")
    ran = project.cli("undo", "--yes")
    assert ran.code == 1 and "missing or damaged" in ran.out


# A project is its folder.


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_every_command_acts_on_the_folder_that_it_is_run_in(project, server, monkeypatch, how):
    project.write("workspace/a", "old")
    absolute = str(project.workspace / "a")
    project.run(call("write_file", path=absolute, content="new"), shell("touch b"), error(401))
    original, before = project.root, state_of(project.root)
    project.root = how(original, original.with_name("elsewhere"))
    monkeypatch.chdir(project.root)

    assert str(original) not in project.cli("status").out
    server.play(call("write_file", path="c", content=""), "Done.")
    assert project.cli("resume", "--yes").code == 0 and "Outcome: done" in project.report()
    assert sorted(os.listdir(project.root / "workspace")) == ["a", "b", "c"]
    assert project.cli("replay").code == 0 and project.cli("undo", "--yes").code == 0
    assert os.listdir(project.root / "workspace") == ["a"] and project.read("workspace/a") == "old"
    assert state_of(original) == (before if how is shutil.copytree else {})


def test_a_workspace_beside_the_project_moves_with_it(project, tmp_path_factory, monkeypatch):
    project.configure(policy={"workspace_root": "../app"})
    project.run(call("write_file", path="a", content="new"), "Done.")
    copy = shutil.copytree(project.root.parent, tmp_path_factory.mktemp("copy") / "both")
    monkeypatch.chdir(copy / "project")
    assert project.cli("undo", "--yes").code == 0
    assert (project.root.parent / "app/a").exists() and not (copy / "app/a").exists()


def test_a_copy_that_shares_its_logs_does_not_undo_the_original(project, monkeypatch):
    project.configure(logging={"dir": str(project.root.parent / "logs")})
    run = project.run(call("write_file", path="a", content=""), "Done.", flags=["--yes", "--json"])
    monkeypatch.chdir(shutil.copytree(project.root, project.root.with_name("copy")))
    assert project.cli("undo", "--yes").code == 2
    project.cli("trust")
    ran = project.cli("undo", "--yes")
    assert ran.code == 2 and "belongs to" in ran.err and (project.workspace / "a").exists()
    monkeypatch.chdir(project.root)
    assert project.cli("undo", json.loads(run.out)["run"], "--yes").code == 0
