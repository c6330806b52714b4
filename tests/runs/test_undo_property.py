"""Whatever runs, kills, resumes and moves came before, undo leaves the workspace as it began."""

import os
import random
import shutil
import signal
import warnings

import pytest
from folders import state_of

from harness.logger import Journal

SCRIPT = """import random
NAMES = ["a", "b", "d/c", "d/e/f", "g"]
COMMANDS = ["echo {n} >> {x}", "rm -rf {x}", "mv {x} {y}", "mkdir -p {x}", "chmod 700 {x}",
            "ln -s {y} {x}", "cp -r {x} {y}", "rm -rf d; echo {n} > d"]

def reply(messages):
    step = sum(message["role"] == "assistant" for message in messages)
    chance = random.Random(f"SEED {step}")
    x, y = chance.sample(NAMES, 2)
    if step == 6:
        return "Done."
    if chance.random() < 0.3:
        return "write_file", {"path": x, "content": f"step {step}"}
    return "run_shell", {"command": chance.choice(COMMANDS).format(x=x, y=y, n=step)}
"""


def killed_at(project, number, after_writing, *words):
    """Run a command in a child that dies by SIGKILL at its event of that number."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    write, written = Journal.write, []

    def write_or_die(self, type, **fields):
        written.append(type)
        if len(written) == number and not after_writing:
            os.kill(os.getpid(), signal.SIGKILL)
        event = write(self, type, **fields)
        if len(written) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return event

    Journal.write = write_or_die
    code = 99
    try:
        code = project.cli(*words).code
    finally:
        os._exit(code)


@pytest.mark.parametrize("seed", range(12))
def test_undo_after_kills_resumes_and_moves(project, monkeypatch, seed):
    chance = random.Random(seed)
    project.configure(policy={"sandbox": "off"})
    project.write("workspace/a", "first\n")
    project.write("workspace/d/c", b"\0binary").chmod(0o640)
    states, runs, kills = [], [], 0
    for number in range(2):
        states.append(state_of(project.root / "workspace"))
        project.write(f"model{number}.py", SCRIPT.replace("SEED", f"{seed} {number}"))
        words = ["run", "task.md", "--yes", "--model", f"scripted/model{number}.py"]
        while code := killed_at(project, chance.randint(2, 30), chance.random() < 0.5, *words):
            assert code == -signal.SIGKILL
            kills += 1
            if chance.random() < 0.5:
                relocate = chance.choice([shutil.move, shutil.copytree])
                options = {"symlinks": True} if relocate is shutil.copytree else {}
                project.root = relocate(project.root, project.root.with_name(f"{kills}"), **options)
                monkeypatch.chdir(project.root)
            if chance.random() < 0.3:
                assert project.cli("status").code == 0
            if number and chance.random() < 0.2:
                break  # This one is undone as the crash left it.
            words = ["resume", "--yes"]
        runs.append(project.journal.parent.name)

    assert kills
    for run, state in zip(reversed(runs), reversed(states), strict=True):
        ran = project.cli("undo", run, "--yes")
        assert ran.code == 0, ran.out
        assert state_of(project.root / "workspace") == state
