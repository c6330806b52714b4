"""The property of undo holds for ignored and large files, git, a full disk and two runs at once."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
import threading
from contextlib import contextmanager

import pytest
from folders import state_of

import harness
from harness import logger
from harness.files import snapshot, store

GIT = "git -c user.name=M -c user.email=m@example.org -c gc.auto=0"
NAMES = ["a", "large", "d", "d/c", "d/large", "ignored", "ignored/db"]
ON_FILES = ["rm -rf {x}", "mv {x} {y}", "mv {x} {y}", "mkdir -p {x}"]
ON_FILES += ["chmod 700 {x}", "echo {n} > new; mv new {x}", "ln -s {y} {x}"]
IN_PLACE = ["echo {n} >> {x}", "echo {n} | dd of={x} conv=notrunc", "cp -r {x} {y}"]
ON_GIT = [f"git add -A; {GIT} commit -m {{n}}", "git clean -fdx", "git reset --hard", "git status"]
ON_GIT += ["rm -rf .git; git init", "git checkout -b b{n}", f"{GIT} stash -u", "git gc --prune=now"]
SCRIPT = """STEPS = {}
def reply(messages):
    step = sum(message["role"] == "assistant" for message in messages)
    return STEPS[step] if step < len(STEPS) else "Done."
"""


def steps_from(chance, commands, count=6):
    steps = []
    for number in range(count):
        x, y = chance.sample(NAMES, 2)
        step = "run_shell", {"command": chance.choice(commands).format(x=x, y=y, n=number)}
        if chance.random() < 0.2:
            step = "write_file", {"path": x, "content": f"step {number}"}
        steps.append(step)
    return steps


@pytest.fixture
def before(project):
    project.configure(policy={"sandbox": "off"})
    project.write("workspace/.gitignore", "ignored/\n*large\n")
    project.write("workspace/a", "first\n")
    project.write("workspace/d/c", b"\0binary").chmod(0o640)
    for name in ("large", "d/large", "ignored/db"):
        project.write(f"workspace/{name}", name.encode() + bytes(1_100_000))
    first = f"git init -q && git add -A && {GIT} commit -qm first"
    subprocess.run(first, shell=True, cwd=project.workspace, check=True)
    return state_of(project.workspace)


def assert_is_back(project, before):
    """Git may be left with spare objects. Of an index, only what it stages counts."""
    now = state_of(project.workspace)
    now = {name: now[name] for name in now if name in before or ".git/objects/" not in name}
    assert {**now, ".git/index": None} == {**before, ".git/index": None}
    staged = subprocess.run(["git", "diff", "--cached", "--quiet"], cwd=project.workspace)
    assert staged.returncode == 0


def run(project, steps):
    project.write("model.py", SCRIPT.format(steps))
    return project.cli("run", "task.md", "--yes", "--model", "scripted/model.py")


@pytest.mark.parametrize("seed", range(10))
def test_all_that_was_copied_comes_back(project, before, seed):
    steps = steps_from(random.Random(seed), ON_FILES + IN_PLACE + ON_GIT)
    assert run(project, steps).code == 0
    ran = project.cli("undo", "--yes")
    assert ran.code == 0, ran.out
    assert_is_back(project, before)


@pytest.mark.parametrize("seed", range(8))
def test_what_was_only_linked_comes_back_or_is_named(project, before, monkeypatch, seed):
    monkeypatch.setattr(snapshot, "MAX_COPIED_BYTES", 500_000)
    steps = steps_from(random.Random(seed), ON_FILES + IN_PLACE)
    assert run(project, steps).code == 0
    after = state_of(project.workspace)
    ran = project.cli("undo", "--yes")
    if ran.code == 0:
        assert_is_back(project, before)
        return
    was_rewritten = any(word in str(steps) for word in (">>", "dd ", "cp "))
    assert "cannot restore" in ran.out and was_rewritten, ran.out
    left = {data for _, data in (state_of(project.root)).values()}
    assert all(data in left for _, data in after.values())


@contextmanager
def disk_that_fills(monkeypatch, writes):
    """After so many of the harness's own writes, each further one fails."""
    count = iter(range(writes))

    def limited(function, error):
        def write(*args, **options):
            if next(count, None) is None:
                raise error
            return function(*args, **options)

        return write

    full = OSError(errno.ENOSPC, "No space left on device")
    with monkeypatch.context() as patch:
        for name in ("fsync", "link", "symlink"):
            patch.setattr(os, name, limited(getattr(os, name), full))
        patch.setattr(shutil, "copy2", limited(shutil.copy2, full))
        patch.setattr(logger, "encode", limited(logger.encode, full))
        no_room = sqlite3.OperationalError("database or disk is full")
        patch.setattr(store.Store, "commit", limited(store.Store.commit, no_room))
        yield


@pytest.mark.parametrize("seed", range(12))
def test_a_disk_that_fills_at_any_moment_loses_nothing(project, before, monkeypatch, seed):
    chance = random.Random(seed)
    steps = steps_from(chance, ON_FILES + IN_PLACE + ON_GIT, count=4)
    with disk_that_fills(monkeypatch, chance.randint(3, 70)):
        ran = run(project, steps)
    assert ran.code == 0 or "disk is full" in ran.err, ran.err
    if chance.random() < 0.3:
        assert project.cli("resume", "--yes").code == 0
    for _ in range(2):
        with disk_that_fills(monkeypatch, chance.randint(0, 8)):
            ran = project.cli("undo", "--yes")
        assert ran.code == 0 or "disk is full" in ran.out + ran.err, ran.out + ran.err
    ran = project.cli("undo", "--yes")
    assert ran.code == 0, ran.out
    assert_is_back(project, before)


@pytest.mark.parametrize("seed", range(4))
def test_no_undo_touches_the_work_of_a_run_beside_it(project, before, seed):
    runs = {}

    def work(own):
        chance, steps = random.Random(f"{seed} {own}"), []
        for number in range(6):
            command = f"sleep 0.0{chance.randrange(5)}; echo {own} > {own}{number}"
            write = "write_file", {"path": f"{own}{number}", "content": own}
            steps.append(chance.choice([write, ("run_shell", {"command": command})]))
        replies = iter([*steps, "Done."])
        model = harness.scripted_model(lambda messages: next(replies))
        runs[own] = harness.run_task("task.md", model=model, yes=True)

    threads = [threading.Thread(target=work, args=[own]) for own in "xy"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    ran = project.cli("undo", runs["x"]["run"], "--yes")
    names = os.listdir(project.workspace)
    assert all(f"y{number}" in names for number in range(6))
    for name in (name for name in names if name.startswith("x")):
        assert ran.code == 1 and f"refused {project.workspace / name}" in ran.out
