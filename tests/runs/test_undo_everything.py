"""What a command can destroy, `undo` can restore. Where it cannot, it says so and exits with 1."""

import errno
import os
import random
import sqlite3
import subprocess
import tracemalloc

import pytest
from conftest import wait_until
from folders import state_of
from scripted import call

from harness import logger
from harness.files import snapshot

GIT = "git -c user.name=M -c user.email=m@example.org -c gc.auto=0"
LARGE = random.Random(0).randbytes(2_000_000)


def shell(command):
    return call("run_shell", command=command)


def by_hand(project, command):
    options = {"cwd": project.workspace, "check": True, "capture_output": True, "text": True}
    return subprocess.run(command, shell=True, **options).stdout


def undo(project, code=0, run=()):
    ran = project.cli("undo", *run, "--yes")
    assert ran.code == code, ran.out + ran.err
    return ran.out


def size_of_logs(project):
    return sum(file.stat().st_size for file in project.root.glob("logs/**/*") if file.is_file())


@pytest.fixture
def repository(project):
    project.configure(policy={"sandbox": "off"})  # The sandbox prevents some of this.
    project.write("workspace/.gitignore", "*.sqlite3\ndata/\n.env\n")
    project.write("workspace/a.txt", "one\n")
    project.write("workspace/.env", "NAME=value\n")
    project.write("workspace/db.sqlite3", b"\0rows")
    project.write("workspace/data/large", LARGE)
    by_hand(project, f"git init -qb main && git add -A && {GIT} commit -qm first")
    return state_of(project.workspace)


@pytest.fixture
def all_is_huge(monkeypatch):
    """No large file fits into what may be copied."""
    monkeypatch.setattr(snapshot, "MAX_COPIED_BYTES", 500_000)


@pytest.fixture
def logs_on_another_disk(monkeypatch):
    def refuse(*args, **options):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)


# Git


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git; git init",
        f"echo two >> a.txt; {GIT} commit -am second",
        "echo new > b.txt; git add b.txt",
        f"git checkout -b other; git branch -D main; {GIT} commit --amend -m x; git gc --prune=now",
        "git clean -fdX",
        "mv .git history",
        f"git init inner; cd inner; touch f; git add f; {GIT} commit -m f",
    ],
)
def test_git_commands_are_undone(project, repository, command):
    project.run(shell(command), "Done.")
    assert state_of(project.workspace) != repository
    undo(project)
    assert state_of(project.workspace) == repository


@pytest.mark.parametrize("command", ["rm -rf .git; git init", "git clean -fdX"])
def test_a_one_line_run_in_the_sandbox_is_undone(project, repository, monkeypatch, command):
    step = ("run_shell", {"command": command})
    project.write("m.py", f"def reply(messages):\n    return 'Ok' if messages[2:] else {step}")
    (project.root / "harness.yaml").unlink()
    monkeypatch.chdir(project.workspace)

    def state():
        found = state_of(project.workspace)
        return {name: found[name] for name in found if not name.startswith(".agent-harness")}

    ran = project.cli("run", "-p", "Tidy.", "-C", ".", "--model", "scripted/../m.py", "--yes")
    assert ran.code == 0 and state() != repository, ran.err
    undo(project)
    assert state() == repository


def test_looking_at_a_repository_is_no_change_to_it(project, repository):
    refresh = "touch -d '1 hour ago' a.txt; git status"
    project.run(shell(f"{refresh}; echo new > b.txt; git add b.txt"), "Done.")
    by_hand(project, "touch -d '2 hours ago' b.txt; git status")
    undo(project)
    assert by_hand(project, "git status --short") == ""


@pytest.mark.parametrize("first", ["true", "rm -rf .git; git init -b main"])
def test_a_repository_that_the_user_went_on_with_stays_whole(project, repository, first):
    old = by_hand(project, "git rev-parse HEAD").strip()
    project.run(shell(f"{first}; echo 2 >> a.txt; git add -A; {GIT} commit -m second"), "Done.")
    by_hand(project, f"{GIT} commit --allow-empty -m mine")
    said = undo(project, 1)
    assert by_hand(project, "git fsck --no-dangling && git log -2 --format=%s") == "mine\nsecond\n"
    assert f"`git update-ref refs/heads/main {old}`" in said
    assert by_hand(project, f"git show {old}:a.txt") == "one\n"


def test_a_branch_that_the_user_made_keeps_its_commits(project, repository):
    project.run(shell(f"echo two > a.txt; {GIT} commit -am second"), "Done.")
    by_hand(project, "sleep 0.05; git branch keep")
    undo(project)
    assert (
        by_hand(project, "git fsck --no-dangling && git show main:a.txt keep:a.txt") == "one\ntwo\n"
    )


@pytest.mark.parametrize("make", ["mkdir part", "git worktree add ../part"])
def test_a_commit_is_undone_where_the_repository_lies_outside(project, repository, make):
    by_hand(project, make)
    part = (project.workspace / make.split()[-1]).resolve()
    before = state_of(project.workspace)
    project.run(
        shell(f"touch f; git add f; {GIT} commit -m f"), "Done.", flags=["--yes", "-C", part]
    )
    assert "f\n" in by_hand(project, "git log --all --format=%s")
    undo(project)
    assert state_of(project.workspace) == before


# Ignored, large and moved files


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_a_database_that_is_rewritten_in_place_is_restored(project, sandbox):
    project.configure(policy={"sandbox": sandbox})
    project.write("workspace/.gitignore", "*.sqlite3\n")
    database = sqlite3.connect(project.workspace / "db.sqlite3")
    database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(24000000))")
    database.close()
    before = state_of(project.workspace)
    project.run(shell("echo x | dd of=db.sqlite3 conv=notrunc"), shell("echo > db.sqlite3"), "Ok.")
    undo(project)
    assert state_of(project.workspace) == before


def test_an_ignored_file_that_a_tool_and_then_a_command_changed(project, repository):
    project.run(call("write_file", path="data/x", content="1"), shell("echo 2 >> data/x"), "Done.")
    undo(project)
    assert state_of(project.workspace) == repository


@pytest.mark.parametrize("limits", [[], ["all_is_huge"], ["all_is_huge", "logs_on_another_disk"]])
@pytest.mark.parametrize(
    "command",
    [
        "mv data datasets",
        "mv data/large x; mv data/other data/large; mv x data/other",
        "mv data/large x; rm -r data/other; mkdir data/large; mv x data/large/in",
    ],
)
def test_a_move_costs_no_copy_and_is_moved_back(project, repository, request, limits, command):
    for name in limits:
        request.getfixturevalue(name)
    project.write("workspace/data/other", b"small" if "rm" in command else LARGE[::-1])
    before = state_of(project.workspace)
    project.run(shell(command), shell("true"), "Done.")
    assert size_of_logs(project) < 200_000
    undo(project)
    assert state_of(project.workspace) == before


def test_a_file_that_is_moved_and_then_destroyed_is_restored(project, repository):
    project.run(shell("mv data datasets"), shell("echo > datasets/large"), "Done.")
    undo(project)
    assert state_of(project.workspace) == repository


def test_a_moved_file_whose_old_place_is_taken_stays(project, repository):
    project.run(shell("mv data/large moved"), "Done.")
    project.write("workspace/data/large", "mine")
    assert "moved: it may hold the only copy" in undo(project, 1)
    assert (project.workspace / "moved").read_bytes() == LARGE


@pytest.mark.parametrize("command", ["rm -r data", "echo new > x; mv x data/large"])
def test_a_huge_file_outlives_being_deleted_or_replaced(project, repository, all_is_huge, command):
    project.run(shell(command), "Done.")
    undo(project)
    assert state_of(project.workspace) == repository
    assert (project.workspace / "data/large").stat().st_nlink == 1


@pytest.mark.parametrize("destroy", ["echo > data/large", "rm data/large"])
def test_what_cannot_be_restored_is_named_and_no_copy_of_it_is_removed(
    project, repository, all_is_huge, logs_on_another_disk, destroy
):
    project.run(shell(f"gzip < data/large > packed.gz; {destroy}; echo two > a.txt"), "Done.")
    for _ in range(2):
        assert f"cannot restore {project.workspace}/data/large" in undo(project, 1)
        assert (project.workspace / "packed.gz").exists()
        assert project.read("workspace/a.txt") == "one\n"


def test_a_hard_link_is_not_taken_for_a_copy(project, repository, all_is_huge):
    project.run(shell("echo x | dd of=data/large conv=notrunc; mv data/large moved"), "Done.")
    assert "cannot restore" in undo(project, 1) and (project.workspace / "moved").exists()


def test_folders_that_a_tool_rebuilds_are_left_out_and_keep_no_new_folder_alive(project):
    project.write("workspace/node_modules/x.js", "")
    project.run(
        shell("rm node_modules/x.js; mkdir -p new/__pycache__; touch new/__pycache__/x"), "Ok"
    )
    undo(project)
    assert state_of(project.workspace).keys() == {"node_modules"}


def test_a_new_folder_that_holds_the_users_file_is_named(project):
    project.run(shell("mkdir new; touch new/x"), "Done.")
    project.write("workspace/new/mine", "")
    assert "new: Directory not empty" in undo(project, 1)
    assert os.listdir(project.workspace / "new") == ["mine"]


# File tools


def test_an_approval_over_a_latin_1_file_shows_the_new_text(project, keyboard):
    project.configure(policy={"require_approval": ["write_file"]})
    project.write("workspace/menu", "café\n".encode("latin-1"))
    keyboard.write("y\n")
    ran = project.run(call("write_file", path="menu", content="tea\n"), "Done.", flags=[])
    assert "5 bytes become 4 bytes" in ran.err and "+tea" in ran.err


OVERWRITE = """NAME = DESCRIPTION = "overwrite"
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
ONLY_THROUGH_CONTEXT = True
def execute(context, path):
    context.diff(path, "x")
    context.write(path, "x")
"""


def test_a_write_over_3_gb_is_refused_in_little_memory(project, server):
    project.write("tools/overwrite.py", OVERWRITE)
    project.configure(tools={"overwrite": None, "write_file": None})
    os.truncate(project.write("workspace/huge", ""), 3_000_000_000)
    tracemalloc.start()
    project.run(call("write_file", path="huge", content="x"), call("overwrite", path="huge"), "Ok.")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "the limit is" in server.results()[0] and "1,000,000,000 bytes" in server.results()[1]
    assert peak < 200_000_000 and (project.workspace / "huge").stat().st_size == 3_000_000_000


# After an undo


def test_the_model_hears_of_an_undo_and_a_second_undo_starts_from_there(project, server):
    project.write("workspace/a", "old\n")
    project.run(shell("echo 1 > a"), shell("echo 2 > a"), "Done.")
    undo(project)
    project.write("workspace/a", "mine\n")
    server.play(shell("echo 3 > a"), "Done.")
    assert project.cli("say", "Try again.", "--yes").code == 0
    heard = server.requests[-2]["messages"][-1]["content"]
    assert "I ran `undo`" in heard and heard.endswith("Try again.")
    assert project.cli("replay").code == 0
    undo(project)
    assert project.read("workspace/a") == "mine\n"


# Two runs at once


@pytest.mark.parametrize("project_of_a", ["same", "other"])
@pytest.mark.parametrize(
    "write",
    [
        ("write_file", {"path": "out.md", "content": "A's"}),
        ("run_shell", {"command": "echo A > out.md"}),
        ("run_shell", {"command": "echo A > out.md; until [ -e over ]; do sleep 0.02; done"}),
    ],
)
def test_a_run_neither_counts_nor_undoes_the_file_of_another(project, server, write, project_of_a):
    project.write("a.md", "# Task\nWrite.")
    project.write(
        "a.py", f"def reply(messages):\n    return 'Ok' if len(messages) > 2 else {write}"
    )
    project.task(done_means=["out.md was written"])
    server.play(shell("touch began; until [ -e go ]; do sleep 0.02; done"), "Done.")
    b = project.spawn("run", "task.md", "--yes")
    wait_until((project.workspace / "began").exists)
    run_b = project.journal.parent.name
    other = project.write("other.yaml", "logging: {dir: other-logs}")
    flags = ["--config", other] if project_of_a == "other" else []
    a = project.spawn("run", "a.md", "--yes", "--model", "scripted/a.py", *flags)
    wait_until((project.workspace / "out.md").exists)
    if "over" not in str(write):
        assert a.wait() == 0
    project.write("workspace/go", "")
    assert b.wait() == 1 and "was not written by this run" in project.read(f"reports/{run_b}.md")
    project.write("workspace/over", "")
    assert a.wait() == 0
    assert "out.md: the run" in undo(project, 1, [run_b])
    assert (project.workspace / "out.md").exists() and not (project.workspace / "began").exists()


# Batches


@pytest.fixture
def reshaping_batch(project, server):
    project.write("workspace/d/e/f", "deep\n")
    project.write("workspace/file", "flat\n")
    project.write("workspace/z", "last\n")
    command = "rm -r d file; echo x > d; mkdir file; echo y > file/in; echo new > z"
    server.play(shell(command), "Done.")
    return state_of(project.workspace)


def test_an_item_that_swaps_folders_and_files_is_applied_whole_and_once(project, reshaping_batch):
    assert project.cli("batch", "task.md", "--yes", "--apply").code == 0
    assert state_of(project.workspace).keys() == {"d", "file", "file/in", "z"}
    undo(project)
    ran = project.cli("resume", "--yes")
    assert "not applied again" in ran.err and state_of(project.workspace) == reshaping_batch


@pytest.mark.parametrize("event", ["item_started", "item_ended", "file_change", "run_finished"])
def test_a_full_disk_under_a_batch_is_named(project, reshaping_batch, monkeypatch, event):
    def fail(*what):
        raise OSError(errno.ENOSPC, "No space left on device")

    def write_until_full(journal, type, **fields):
        if type == event and "batch" in journal.events[0]:
            journal._file.write = fail
        return write(journal, type, **fields)

    write = logger.Journal.write
    with monkeypatch.context() as patch:
        patch.setattr(logger.Journal, "write", write_until_full)
        ran = project.cli("batch", "task.md", "--yes", "--apply")
    assert ran.code == 1 and "the disk is full" in ran.err and "Traceback" not in ran.err
    assert project.cli("resume", "--yes").code == 0 and project.read("workspace/z") == "new\n"
    undo(project)
    assert state_of(project.workspace) == reshaping_batch


def test_an_item_that_cannot_be_applied_whole_is_not_applied(project, reshaping_batch):
    assert project.cli("batch", "task.md", "--yes").code == 0
    project.write("workspace/d/mine", "my own")
    before = state_of(project.workspace)
    assert project.cli("resume", "--apply").code == 1 and state_of(project.workspace) == before
    assert "nothing to put back" in undo(project)
    (project.workspace / "d/mine").unlink()
    assert project.cli("resume", "--apply").code == 0 and project.read("workspace/d") == "x\n"


# What checks build on

LOOK = """import json
from pathlib import Path
NAME = DESCRIPTION = "look"
PARAMETERS = {"type": "object", "properties": {}}
def execute(context):
    changes = context._services.changes
    first = {p.name: v is not None for p, v in changes.so_far().items()}
    back = [context.workspace / name for name in ("a.txt", "new", "data/large")]
    changes.copy_workspace(context.workspace.parent / "copy", back, True)
    return json.dumps(first, sort_keys=True)
"""


def test_a_scratch_copy_has_chosen_files_as_they_were(project, server, repository):
    project.write("tools/look.py", LOOK)
    project.write("workspace/node_modules/x", "")
    project.configure(tools={"look": None, "run_shell": None})
    (project.workspace / "link").symlink_to(project.workspace / "a.txt")
    project.run(shell("echo two2 > a.txt; touch new other; mv data/large moved"), "Done.")
    server.play(shell("rm other; touch kept"), call("look"), "Done.")
    project.cli("say", "Look.", "--yes")
    first = '{"a.txt": true, "kept": false, "large": true, "moved": false, "new": false}'
    assert server.results()[-1] == first
    copy = project.root / "copy"
    names = {".git", ".gitignore", "a.txt", "data", "db.sqlite3", "kept", "link", "moved"}
    assert set(os.listdir(copy)) == names and (copy / "link").read_text() == "one\n"
    assert (copy / "data/large").read_bytes() == LARGE
