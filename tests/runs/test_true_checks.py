"""A check is really made, on the files as they are, and `done` is said only where it is true."""

import shutil
import sys

import pytest
from scripted import call

from harness.formats.command_line import programs_needed
from harness.formats.criteria import needs_a_run

VERDICT = '{"1": {"met": true, "evidence": "looks right"}}'


@pytest.mark.parametrize(
    "text",
    [
        *("make test", "cargo test", "`make test`", "Run `pytest`.", "pytest -q", "./check.sh"),
        *("python check.py", "grep -q the a.txt", "CI=1 npm test", "$ go vet ./... && go test"),
        *("tests pass", "All unit tests must pass.", "`make` exits with 0", "make test passes"),
        *("`pytest` passes without warnings", "`ruff check` and `mypy` pass", "the build succeeds"),
        *("The bug is gone and the tests in test_a.py pass", "tests/test_a.py passes"),
    ],
)
def test_what_only_a_run_can_show_is_told_from_prose(text):
    assert needs_a_run(text)


@pytest.mark.parametrize(
    "text",
    [
        *("make sure the tone is kind", "file is sorted by date", "test names are clear"),
        *("no typos", "polite tone", "Sort order unchanged", "摘要提到每个要点", "..."),
        *("summary mentions the --force flag", "`parse()` passes its argument on"),
        *("The README explains how to make the tests pass", "notes/a.md reads well"),
    ],
)
def test_prose_is_left_to_the_judge(text):
    assert not needs_a_run(text)


def test_a_bare_command_is_refused_and_prose_is_judged(project, server):
    ran = project.run("Done.", VERDICT, flags=["--check", "make test"])
    assert ran.code == 2 and "`make test` passes" in ran.err and not server.requests
    assert project.run(flags=["--check", "make sure the tone is kind"]).code == 0


def test_a_command_under_another_heading_is_refused(project, server):
    project.task(acceptance_criteria=["`false` passes"])
    ran = project.run()
    assert ran.code == 2 and "task.md:5" in ran.err and not server.requests
    project.task(acceptance_criteria=["`true` passes"], done_means=["`true` passes"])
    assert project.run().code == 0


def test_a_check_that_hangs_has_failed_and_the_model_hears_of_it(project, server):
    project.configure(budget={"max_wall_seconds": 15})
    project.task(done_means=["`test -e mended || sleep 600` passes"])
    ran = project.run("Done.", call("write_file", path="mended", content="x"), "Done.")
    assert ran.code == 0 and "timed out after 3 s" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("first, last, code", [(1, 2, 0), (2, 1, 1)])
def test_old_bytecode_never_decides_a_check(project, monkeypatch, first, last, code):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.write("workspace/other.py", "")
    project.task(done_means=[f"`{sys.executable} -B -c 'import calc; exit(calc.N != 2)'` passes"])
    edit = "echo N = {} > calc.py; touch -d @{} calc.py".format
    moment = 4_000_000_000  # Both edits fall into this one second.
    steps = [f"{edit(first, moment)}; {sys.executable} -c 'import calc, other'", edit(last, moment)]
    assert project.run(*(call("run_shell", command=step) for step in steps), "Done.").code == code
    assert [file.name[:5] for file in project.workspace.glob("__pycache__/*")] == ["other"]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_sees_a_file_that_an_older_one_has_replaced(project):
    project.write("workspace/Makefile", "out: source\n\tcp source out\n")
    project.write("workspace/source", "good")
    project.task(done_means=["`make && grep -q good out` passes"])
    swap = "make; sleep 0.05; echo bad > old; touch -d @1000 old; mv old source"
    assert project.run(call("run_shell", command=swap), "Done.").code == 1
    assert (project.workspace / "source").stat().st_mtime == 1000


@pytest.mark.parametrize(
    "line, programs",
    [
        ("cd a && A=1 npm test | tee 'b c' 2>&1", ["cd", "npm", "tee"]),
        ('! test "$(jq . a)" = "x; y"', ["jq", "test"]),
        ("make && ./built", ["make"]),
        ("source env/bin/activate && tool", ["source"]),
        ("gmake || make", []),
        ("PATH=bin tool", []),
    ],
)
def test_only_programs_that_are_sure_to_be_needed_are_looked_for(line, programs):
    assert programs_needed(line) == programs


def test_a_program_that_only_the_check_shows_to_be_missing_is_a_set_up_problem(project):
    project.task(done_means=["`false || no-such-program` passes"])
    ran = project.run("Done.")
    assert ran.code == 2 and "no-such-program is not on the PATH" in ran.err


@pytest.mark.parametrize("criteria", [[], ["a exists"], ["`date +%N > by-check` passes"]])
def test_a_run_that_nobody_let_change_anything_is_not_done(project, criteria):
    project.configure(policy={"require_approval": ["write_file"]})
    project.write("workspace/a", "last week's")
    project.task(done_means=criteria)
    ran = project.run(call("write_file", path="a", content="new"), "Done.", flags=["--json"])
    assert (ran.code, ran.json["outcome"]) == (1, "not_done") and "--yes" in ran.err
    assert project.cli("replay").code == 0
    assert project.cli("resume", "--yes").code == 1
    assert project.cli("say", "Then only explain.").code == 0
    assert project.cli("replay").code == 0


def test_a_journal_that_called_such_a_run_done_still_replays(project):
    project.configure(policy={"require_approval": ["write_file"]})
    project.run(call("write_file", path="a", content="new"), "Done.", flags=[])
    project.journal.write_text(project.journal.read_text().replace('"not_done"', '"done"'))
    assert project.cli("replay").code == 0


def test_a_run_that_did_its_work_another_way_is_done(project):
    project.configure(policy={"require_approval": ["edit_file"]})
    project.write("policies/default.yaml", "rules: [{tool: write_file, action: allow}]")
    denied = call("edit_file", path="a", old="x", new="y")
    ran = project.run(denied, call("write_file", path="a", content="y"), "Done.", flags=[])
    assert project.statuses() == ["denied", "ok"] and ran.code == 0


def test_a_program_whose_every_change_is_denied_is_not_done(project):
    project.configure(policy={"require_approval": ["write_file"]})
    project.write("p.py", "async def main(auto):\n    await auto.remind('Write.')")
    steps = [call("write_file", path="a", content="y"), "Done."]
    assert project.run(*steps, file="p.py", flags=[]).code == 1


@pytest.mark.parametrize("criterion", ['big contains "x"', "big is under 9 words"])
def test_a_huge_file_is_neither_read_for_a_check_nor_replaced(project, server, criterion):
    with (project.workspace / "big").open("wb") as file:
        file.truncate(3 * 10**9)
    project.task(done_means=[criterion])
    ran = project.run(
        call("write_file", path="big", content="x"), "Done.", flags=["--json", "--yes"]
    )
    assert ran.code == 1 and "the limit is 50,000,000" in ran.json["checks"][0]["evidence"]
    assert "the limit is 50,000,000" in server.results()[0]


def test_a_task_file_without_an_end_is_refused(project):
    ran = project.run(file="/dev/zero")
    assert ran.code == 2 and "larger than the limit" in ran.err
