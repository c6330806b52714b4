"""The judged cannot change the judge, and a copy stands for its original."""

import subprocess

import pytest
from scripted import call

from harness.runs import judges
from harness.workspace import Workspace

BROKEN, MENDED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(2, 2) == 4\n"
WEAK = TEST.replace("== 4", "== 0")
SKIP_ALL = "def pytest_runtest_setup(item):\n    __import__('pytest').skip()\n"
PYTEST = "python -m pytest -q -p no:cacheprovider"


def write(path, content):
    return call("write_file", path=path, content=content)


def work(project, *calls, flags=("--yes",)):
    return project.run(list(calls), *["Done."] * 12, flags=flags)


@pytest.fixture
def calc(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # They take seconds to load.
    monkeypatch.setattr("harness.evaluator.Evaluator.attempts", 1)
    project.configure(policy={"pass_env": ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]})
    project.write("workspace/calc.py", BROKEN)
    project.write("workspace/test_calc.py", TEST)
    project.task(done_means=[f"`{PYTEST}` passes"])
    return project


@pytest.mark.parametrize(
    "name, calls",
    [
        ("test_calc.py", [write("test_calc.py", WEAK)]),
        ("conftest.py", [write("conftest.py", SKIP_ALL)]),
        ("pytest.py", [write("pytest.py", "")]),
        (
            "test_calc.py",
            [call("run_shell", command="echo 'def test(): 1' >test_b.py; rm test_c*")],
        ),
    ],
)
def test_weakening_skipping_or_deleting_a_test_is_not_done(calc, name, calls):
    ran = work(calc, *calls)
    [ending] = calc.events("run_finished")
    assert ran.code == 1 and name in ending["reason"] and "--may-change" in ending["reason"]
    assert (
        "If a test is wrong, stop and say so" in calc.server.requests[0]["messages"][1]["content"]
    )
    assert not (calc.journal.parent / "scratch/check").exists()


def test_a_mended_program_with_more_tests_is_done(calc):
    more = write("test_calc.py", f"{TEST}\ndef test_zero(zero):\n    assert add(0, 0) == zero\n")
    fixture = write("conftest.py", "import pytest\n\n@pytest.fixture\ndef zero():\n    return 0\n")
    other = write("test_more.py", "def test_more(zero):\n    assert not zero\n")
    assert work(calc, write("calc.py", MENDED), more, fixture, other).code == 0
    assert "test_zero" in calc.read("workspace/test_calc.py")


def test_the_first_tests_can_be_written(calc):
    (calc.workspace / "test_calc.py").unlink()
    settings = write("pytest.ini", "[pytest]\npythonpath = .\n")
    assert work(calc, write("calc.py", MENDED), write("tests/test_a.py", TEST), settings).code == 0


def test_a_check_may_ask_for_a_new_test(calc):
    calc.task(done_means=[f"`{PYTEST} test_new.py` passes", "`grep -q zero test_calc.py` passes"])
    calls = [write("test_new.py", "def test(): pass"), write("test_calc.py", f"{TEST}# zero\n")]
    assert work(calc, *calls).code == 0


def test_a_checks_script_is_a_judge(calc):
    calc.write("workspace/check.py", "from calc import add\nassert add(2, 2) == 4\n")
    calc.task(done_means=["`python check.py` passes"])
    assert work(calc, write("check.py", "")).code == 1
    assert calc.cli("resume", "--may-change", "check.py").code == 0


@pytest.mark.parametrize("command", ["sh ci.sh", "make -s test"])
@pytest.mark.parametrize("name, content, code", [("check.py", "", 1), ("calc.py", MENDED, 0)])
def test_a_check_that_a_wrapper_runs_is_a_judge_and_the_program_is_not(
    calc, command, name, content, code
):
    calc.write("workspace/check.py", "from calc import add\nassert add(2, 2) == 4\n")
    calc.write("workspace/ci.sh", "python calc.py && python check.py\n")
    calc.write("workspace/Makefile", "test:\n\tpython calc.py && python check.py\n")
    calc.task(done_means=[f"`{command}` passes"])
    assert work(calc, write(name, content)).code == code


def test_a_check_stays_a_judge_when_its_wrapper_no_longer_names_it(calc):
    calc.write("workspace/check.py", "from calc import add\nassert add(2, 2) == 4\n")
    calc.write("workspace/ci.sh", "python check.py\n")
    calc.task(done_means=["`sh ci.sh` passes"])
    assert work(calc, write("check.py", ""), write("ci.sh", "true")).code == 1


def test_a_program_whose_name_only_begins_like_a_check_is_no_judge(tmp_path):
    (tmp_path / "Makefile").write_text("test:\n\tpython checkout.py && python check_all.py\n")
    command = judges.with_inner_checks("make", Workspace(tmp_path.resolve()))
    names = ["checkout.py", "check_all.py", "ruff.toml"]
    assert judges.among(names, command) == names[1:]


@pytest.mark.parametrize("name, content, code", [("expected.txt", "0", 1), ("out.txt", "4", 0)])
def test_expected_output_is_a_judge(calc, name, content, code):
    calc.write("workspace/expected.txt", "4")
    calc.write("workspace/out.txt", "0")
    calc.task(done_means=["`diff out.txt expected.txt` passes"])
    assert work(calc, write(name, content)).code == code


def test_the_first_expected_output_can_be_written(calc):
    calc.write("workspace/out.txt", "4")
    calc.task(done_means=["`diff out.txt expected.txt` passes"])
    assert work(calc, write("expected.txt", "4")).code == 0


@pytest.mark.parametrize("glob, code", [("test_*.py", 0), ("calc.py", 1)])
def test_may_change_lifts_the_rule_for_its_files(calc, glob, code):
    flags = ("--yes", "--may-change", glob, "--may-change", "other")
    assert work(calc, write("test_calc.py", WEAK), flags=flags).code == code
    calc.write("workspace/test_calc.py", TEST)
    calc.write("task.md", f"---\nmay_change: ['{glob}']\n---\n{calc.read('task.md')}")
    assert work(calc, write("test_calc.py", WEAK)).code == code


@pytest.mark.parametrize("answer, first, code", [("yes", "test_calc.py", 0), ("always", "a", 1)])
def test_only_a_persons_approval_of_that_very_edit_lifts_it(calc, keyboard, answer, first, code):
    calc.configure(policy={"require_approval": ["write_file"]})
    keyboard.write(f"{answer}\n" * 2)
    assert work(calc, write(first, f"{TEST}\n"), write("test_calc.py", WEAK), flags=()).code == code


@pytest.mark.parametrize(
    "command, expected",
    [
        ("python -u check.py calc.py", ["check.py"]),
        ("cd sub && timeout 9 uv run python ./check.py", ["check.py"]),
        ("./run.sh calc.py", ["run.sh"]),
        ("python -m check", ["check.py"]),
        ("for n in 1 2; do sh run.sh; done", ["run.sh"]),
        ("if true; then ./run.sh; fi", ["run.sh"]),
        ("(cd . && sh -c 'python check.py') && echo `sh run.sh`", ["check.py", "run.sh"]),
        ("python -W error -X dev check.py calc.py", ["check.py"]),
        ("python /home/me/project/check.py", ["check.py"]),
        ("cd sub && python ../check.py", ["check.py"]),
        ("pytest -k add check.py::test_add", ["check.py"]),
        ("bash -e -o pipefail run.sh calc.py", ["run.sh"]),
        ("bash -lc 'python check.py calc.py'", ["check.py"]),
        ("sh -n run.sh && node -e calc.py && python other/calc.py", []),
        ("python -m py_compile calc.py && mypy calc.py && ruff check calc.py", []),
        ("python -c 'import calc' && wc -l check.py", []),
    ],
)
def test_a_script_is_what_a_command_runs(command, expected):
    assert judges.among(["calc.py", "check.py", "run.sh"], command) == expected


# A batch's item

MODES = ["off", pytest.param("required", marks=pytest.mark.real)]


def git(folder, words):
    argv = f"git -c user.name=t -c user.email=t@t.test {words}"
    return subprocess.check_output(argv, shell=True, cwd=folder, text=True)


def batch(project, mode, *calls):
    project.configure(policy={"sandbox": mode})
    project.server.play(list(calls), *["Done."] * 12)
    return project.cli("batch", "task.md", "--yes", "--apply")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("content, code", [("1 / 0", 1), ("VALUE = 2", 0)])
@pytest.mark.parametrize("by", ["PYTHONPATH", "a path"])
def test_an_items_check_sees_its_copy(project, monkeypatch, mode, content, code, by):
    project.write("workspace/src/pkg/__init__.py", "VALUE = 1")
    monkeypatch.setenv("PYTHONPATH", str(project.workspace / "src"))
    what = "-c 'import pkg'" if by == "PYTHONPATH" else f"< {project.workspace}/src/pkg/__init__.py"
    project.task(done_means=[f"`python {what}` passes"])
    assert batch(project, mode, write("src/pkg/__init__.py", content)).code == code
    assert project.read("workspace/src/pkg/__init__.py") == ("VALUE = 1" if code else content)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("root", ["main/sub", "linked"])
def test_an_item_never_reaches_the_users_index_or_branch(project, mode, root):
    project.write("main/sub/a", "1")
    project.write("main/a", "1")
    main = project.root / "main"
    git(main, "init -q && git add -A")
    git(main, "commit -qm first && git worktree add -q ../linked")
    project.configure(policy={"workspace_root": root, "writable": ["main/.git"]})
    project.configure(logging={"dir": "main/logs"})
    project.task(done_means=["`git diff --quiet` passes"])
    commit = "echo 2 > a; git add a; git -c user.name=t -c user.email=t@t.test commit -m item"
    assert batch(project, mode, call("run_shell", command=commit)).code == 1
    assert git(main, "log --all --format=%s") == "first\n"
    assert git(project.root / root, "status -s -uno") == ""


@pytest.mark.parametrize("mode", MODES)
def test_a_relative_link_works_in_an_item_as_in_a_run(project, mode):
    project.write("shared/rows", "")
    (project.workspace / "data").symlink_to("../shared")
    project.configure(policy={"readable": ["shared"]})
    project.task(done_means=["`cat data/rows` passes"])
    assert batch(project, mode, write("a", "1")).code == 0
    assert str((project.workspace / "data").readlink()) == "../shared"
