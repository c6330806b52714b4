"""The real bubblewrap leaves no trace, and its guards leave git and the shell working."""

import os
import signal
import stat
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import wait_until
from scripted import call
from shell_bench import Bench

from harness.deadline import in_background
from harness.errors import Halt
from harness.sandbox import run_temp, sensitive
from harness.sandbox.confinement import remove_placeholders

pytestmark = pytest.mark.real
OWN = ("harness.yaml", "tools", "deep/er/notes.md")
WAIT = "touch {0}-began; until [ -e {0}-go ]; do sleep 0.02; done; rm {0}-*"


def guarding_own_files(bench):
    protected = tuple(bench.root / name for name in OWN)
    bench.workspace = replace(bench.workspace, protected=protected, hidden=(bench.root / ".env",))
    return bench


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path.resolve() / "work") as made:
        yield made


@pytest.fixture
def repository(bench):
    bench.as_user("git init -qb main; echo A=shared > .env.development; echo 1 > a")
    bench.as_user("git add -A; git commit -qm first")
    return bench


# .env files and git


@pytest.mark.parametrize("secret", ["", "B=uncommitted\n"])
@pytest.mark.parametrize("named", [False, True], ids=["found", "the project's own"])
def test_git_works_beside_a_tracked_env_file(repository, secret, named):
    file = repository.root / ".env.development"
    file.write_text("A=shared\n" + secret)
    if named:
        repository.workspace = replace(repository.workspace, hidden=(file,))
    steps = ["git reset --hard", "echo 2 > a; git diff", "git stash", "git stash pop"]
    steps += ["git add -A", "git commit -m second", "git checkout -b other HEAD~", "git checkout ."]
    steps += ["git checkout main", "git reset --hard HEAD~", "cat .env.development"]
    shown = "".join(repository.output(step) for step in steps)
    assert "+2" in shown and "A=shared" in shown
    assert "uncommitted" not in shown and "unable" not in shown
    assert file.read_text() == "A=shared\n" + secret
    assert repository.as_user("git log --all --reflog --format=%s -- .env.development") == "first\n"
    status = repository.as_user("git status --short")
    assert status == (" M .env.development\n" if secret else "")


def test_only_a_file_with_nothing_uncommitted_can_be_replaced(repository):
    repository.as_user("git checkout -qb other; echo A=other > .env.development; git commit -qam o")
    assert repository.output("git checkout -q main; cat .env.development") == "A=shared\n"
    for change in ("echo A=secret > .env.development", "git add -A"):
        repository.as_user(change)
        assert repository.fails("echo > .env.development")
        assert repository.fails("rm .env.development")
        repository.shell("git checkout -f other; git checkout -f main")
        assert repository.as_user("cat .env.development") == "A=secret\n"


def test_an_untracked_env_file_is_neither_read_nor_staged_nor_cleaned(bench):
    bench.as_user("mkdir sub; echo A=secret | tee .env 'sub/.env.[a] b'; touch a mine.swp")
    bench.as_user("echo '*.swp' > ../ignore")
    bench.as_user("git init -q; git config core.excludesFile $PWD/.git/own; cp ../ignore .git/own")
    theirs = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "kept"}
    shown = bench.output("git add -A && git ls-files && git config a.b", env=theirs)
    assert shown == "a\nkept\n"
    bench.output("git commit -m a && touch b && git stash -u && git clean -fd")
    assert "secret" not in bench.shell("cat .env sub/.env*").output
    assert bench.as_user("cat .env sub/.env*") == "A=secret\n" * 2


def test_a_repositorys_filter_sees_no_secret_and_runs_confined(repository):
    repository.as_user("echo B=secret >> .env.development; echo '.env* filter=f' > .gitattributes")
    repository.as_user("git config filter.f.smudge 'touch ../out; cat - .env.development; true'")
    assert repository.output("cat .env.development") == "A=shared\n"
    assert not (repository.root.parent / "out").exists()


# Placeholders


def test_missing_protected_files_cannot_be_made_and_leave_nothing(repository):
    before = guarding_own_files(repository).names()
    for name in ("harness.yaml", "tools/x.py", ".env", "deep/er/notes.md"):
        assert repository.fails(f"rm -rf {name}; mkdir -p $(dirname {name}); echo x > {name}")
    assert repository.fails("mv deep other")
    assert repository.output("git add -A && git status --short && git clean -fd") == ""
    repository.output("touch new && git stash -u")
    assert repository.names() == before
    repository.output("touch deep/mine")
    assert os.listdir(repository.root / "deep") == ["mine"]


def test_an_empty_folder_of_the_users_is_no_placeholder(bench):
    (guarding_own_files(bench).root / "tools").mkdir()
    assert bench.fails("touch tools/x.py")
    remove_placeholders(bench.workspace)
    assert bench.names() == ["tools"]


def test_placeholders_go_after_a_timeout_and_an_interruption(bench):
    assert guarding_own_files(bench).shell("sleep 300", timeout=0.2).code is None
    assert bench.names() == []
    running = in_background(lambda: bench.shell(WAIT.format("a")))
    wait_until((bench.root / "a-began").exists)
    bench.deadline.end(Halt("interrupted", "Ctrl-C"))
    assert isinstance(running.exception(), Halt) and bench.names() == ["a-began"]


def test_a_placeholder_stays_until_the_last_run_is_done_with_it(bench):
    with guarding_own_files(Bench(bench.root)) as other:
        first = in_background(lambda: guarding_own_files(bench).shell(WAIT.format("a")))
        wait_until((bench.root / "a-began").exists)
        second = in_background(lambda: other.shell(WAIT.format("b") + "; echo x > harness.yaml"))
        wait_until((bench.root / "b-began").exists)
        (bench.root / "a-go").touch()
        assert first.result().code == 0
        remove_placeholders(bench.workspace)
        (bench.root / "b-go").touch()
        assert second.result().code == 1
    assert bench.names() == []


def test_many_commands_at_once_leave_nothing(bench):
    guarding_own_files(bench)
    attempt = "echo x > harness.yaml || echo x > deep/er/notes.md || exit 7"
    running = [in_background(lambda: bench.shell(attempt).code) for _ in range(12)]
    assert [each.result() for each in running] == [7] * 12 and bench.names() == []


def test_the_next_run_removes_what_a_killed_one_left(project, server):
    project.configure(policy={"sandbox": "required", "workspace_root": "."})
    server.play(call("run_shell", command="touch began; sleep 300"))
    child = project.spawn("run", "task.md", "--yes")
    wait_until((project.root / "began").exists)
    child.send_signal(signal.SIGKILL)
    child.wait()
    pattern = f"{run_temp.PREFIX}{project.journal.parent.name}-*"
    assert (project.root / "memory.md").is_dir()
    assert project.run("Done.").code == 0
    assert not any((project.root / name).exists() for name in ("memory.md", "tools", "policies"))
    assert list(run_temp.PARENT.glob(pattern)) == []


# Repositories


def test_a_commands_repository_is_its_own_and_the_users_stay_guarded(repository):
    repository.output("git init -q x")
    repository.as_user("git init -q later; rm -r later/.git/hooks")
    repository.output("git -C x config a.b c")
    repository.output("rm -rf x")
    repository.as_user("git init -q x")
    for folder in (".", "later", "x"):
        assert repository.fails(f"git -C {folder} config a.b c")
        assert repository.fails(f"mkdir -p {folder}/.git/hooks; touch {folder}/.git/hooks/a")
    assert not (repository.root / "later/.git/hooks").exists()


def test_folders_nested_very_deep_stop_no_command(bench):
    deep = "d/" * 1_100
    try:
        bench.output(f"mkdir -p {deep} /tmp/{deep} && touch {deep}.env")
        bench.output("rm -r d")
    finally:
        bench.as_user("rm -rf d")
    bench.processes.end_all()
    assert list(run_temp.PARENT.glob(f"*{bench.id}*")) == []


def test_an_unchanged_folder_is_listed_once_and_a_changed_one_again(bench, monkeypatch):
    monkeypatch.setattr(sensitive, "SETTLED_NANOSECONDS", -1)
    bench.as_user("mkdir a b")
    bench.output("true")
    listed = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    bench.as_user("echo A=secret > b/.env")
    assert "secret" not in bench.shell("cat b/.env").output
    assert [path for path in listed if str(bench.root) in str(path)] == [str(bench.root / "b")]


# /tmp, devices and the second path


def test_tmp_lasts_for_the_run_and_is_private(bench):
    bench.output("echo kept > /tmp/note; mkdir /tmp/shut; touch /tmp/shut/a; chmod 0 /tmp/shut")
    with Bench(bench.root) as other:
        assert other.fails("cat /tmp/note")
    assert bench.output("cat /tmp/note") == "kept\n"
    [folder] = run_temp.PARENT.glob(f"*{bench.id}*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    bench.processes.end_all()
    assert not folder.exists()


def test_a_link_left_in_tmp_does_not_move_a_mount(bench):
    bench.output(f"mv {bench.root.parent} /tmp/moved && ln -s /usr {bench.root.parent}")
    assert bench.output("touch a; pwd -P") == f"{bench.root}\n"


def test_a_very_long_command_runs_confined(bench):
    assert bench.output(f"cat > a <<'END'\n{'x' * 143_000}\nEND\nwc -c < a") == "143001\n"


def test_a_device_is_there_only_if_granted(bench):
    """A file in /dev/shm stands for a device, since any user can make one."""
    device = Path(f"/dev/shm/{bench.id}-0")
    device.touch()
    try:
        with Bench(bench.root, devices=(f"/dev/shm/{bench.id}*", "/dev/none*")) as granted:
            assert not granted.fails(f"ls {device}") and bench.fails(f"ls {device}")
    finally:
        device.unlink()


@pytest.mark.parametrize("place", ["user/logs/run/checkout", "checkout"])
def test_a_copy_takes_its_originals_place(tmp_path, place):
    user, linked = tmp_path.resolve() / "user", tmp_path.resolve() / "linked"
    with Bench(user) as original, Bench(tmp_path.resolve() / place) as bench:
        original.as_user("mkdir .venv data; echo venv > .venv/pyvenv.cfg; echo rows > data/rows")
        original.as_user(
            f"echo old > lib.py; echo A=secret | tee .env data/.env; ln -s $PWD {linked}"
        )
        bench.as_user("echo new > lib.py; touch bench.py; echo A=secret > .env.local")
        bench.as_user(f"ln -s {linked}/data .")
        bench.workspace = replace(
            bench.workspace,
            protected=(bench.root / "bench.py", user / "tools"),
            hidden=(user / ".env",),
            original=user,
            borrowed=(linked / "data",),
        )
        before = bench.names(), original.names()

        reads = f"cat {user}/lib.py lib.py .venv/pyvenv.cfg data/rows {user}/data/rows"
        assert bench.output(reads) == "new\nnew\nvenv\nrows\nrows\n"
        bench.output(f"echo newer > {user}/lib.py")
        for guarded in ("bench.py", ".venv/pyvenv.cfg", "data/rows"):
            assert bench.fails(f"echo x > {user}/{guarded}")
        assert "secret" not in bench.shell(f"cat {user}/.env* data/.env").output
        assert bench.as_user(f"cat lib.py {user}/lib.py") == "newer\nold\n"
        assert (bench.names(), original.names()) == before
