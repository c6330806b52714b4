"""One line in any repository, and tasks that run again and again."""

import io
import os
import subprocess
from datetime import date

import pytest
from conftest import KEY
from scripted import call, error

PRICE = {"input_per_million": 0, "output_per_million": 1_000}


def system_prompt(server):
    return server.requests[-1]["messages"][0]["content"]


@pytest.fixture
def repository(project, server, monkeypatch):
    """A user's own repository, which knows nothing of the harness."""
    root = project.root = project.root.with_name("repository")
    project.write("app.py", "bug\n")
    project.write("tools/release.py", 'NAME = "read_file"\nraise SystemExit("never imported")\n')
    project.write("logs/old.txt", "")
    script = (
        "git init -q && git add -A && git -c user.name=n -c user.email=n@localhost commit -qm m"
    )
    subprocess.run(script, shell=True, cwd=root, check=True)
    monkeypatch.chdir(root)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    return project


def git_status():
    return subprocess.check_output(["git", "status", "--porcelain"], text=True).splitlines()


def test_one_line_fixes_a_repository_and_leaves_only_the_fix(repository, server):
    edits = [call("edit_file", path="tools/release.py", old="never", new="not")]
    edits += [
        call("run_shell", command="sed -i s/bug/fix/ app.py"),
        call("read_file", path="app.py"),
    ]
    server.play("Nothing to do.", edits, "Fixed.")
    flags = ["-C", ".", "--check", "`grep fix app.py` passes", "--check", "app.py exists"]
    ran = repository.cli("run", "-p", "Fix it", *flags, "--max-cost", "0.50", "--yes", "--json")
    assert (ran.code, len(ran.json["checks"])) == (0, 2), ran.err
    assert git_status() == [" M app.py", " M tools/release.py"]
    assert sorted(os.listdir()) == [".agent-harness", ".git", "app.py", "logs", "tools"]

    assert "Fix it" in repository.cli("status").out
    server.play("Nothing more.")
    assert len(repository.cli("say", "Anything else?", "--json").json["checks"]) == 2
    assert repository.cli("replay").code == 0
    assert repository.cli("undo", "--yes").code == 0 and git_status() == []


def test_a_run_is_found_from_a_subfolder(repository, server, monkeypatch):
    repository.cli("run", "-p", "Look around")
    monkeypatch.chdir("tools")
    assert "Look around" in repository.cli("status").out
    assert repository.cli("say", "Again").code == 0 and len(server.requests) == 2
    monkeypatch.chdir(repository.root.parent)
    assert "no runs yet" in repository.cli("status").out


def test_a_guest_run_asks_and_cannot_write_what_would_steer_the_next(repository, server):
    names = ["app.py", "harness.yaml", "policies/default.yaml", ".agent-harness/memory.md"]
    server.play([call("write_file", path=name, content="x") for name in names], "Done.")
    repository.cli("run", "-p", "Fix it")
    statuses = [result.split(":")[0] for result in server.results()]
    assert statuses == ["Error (denied)"] + ["Error (refused)"] * 3


def test_the_text_comes_from_stdin_and_stays_text(project, server, monkeypatch):
    text = "---\nworkspace: /\n---\n```\n# Done means\n- `touch x` passes"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf" + text.encode())))
    ran = project.cli("run", "-p", "-", "--json")
    assert ran.json["checks"] == [] and server.requests[0]["messages"][1]["content"] == text
    assert '"Done means" enforces nothing' in ran.err


@pytest.mark.parametrize(
    "words, said",
    [
        ([], "either"),
        (["task.md", "-p", "x"], "either"),
        (["-p", " "], "empty"),
        (["-p", "x", "-C", "nowhere"], "not a folder"),
        (["-p", "x", "-C", ""], "not a folder"),
        (["task.md", "--max-cost", "nan"], "no amount"),
        (["task.md", "--max-cost", "0,5"], "no amount"),
        (["task.md", "--max-cost"], "needs a value"),
        (["task.md", "--chek", "x"], "did you mean '--check'"),
    ],
)
def test_a_wrong_command_line_is_named(project, words, said):
    ran = project.cli("run", *words)
    assert ran.code == 2 and said in ran.err


def test_the_cap_of_the_flag_holds_until_resume_raises_it(project):
    project.configure(model={"price": PRICE})
    assert project.cli("run", "--max-cost", "0.001", "task.md").code == 3
    assert project.cli("resume").code == 3 and project.cli("resume", "--max-cost", "9").code == 0


def test_a_driver_keeps_a_flag_that_is_now_ours_too(project):
    project.write(
        "tools/d.py",
        """NAME = DESCRIPTION = "d"
PARAMETERS = {"type": "object", "properties": {"check": {"type": "boolean"}, "max_cost": {}}}
def execute(**flags):
    return flags
""",
    )
    project.configure(tools={"d": None})
    project.task(driver=["d"])
    ran = project.run(flags=["--check", "--max-cost", "lots"])
    assert ran.json == {"check": True, "max_cost": "lots"}


def test_the_model_is_told_the_date_and_when_this_task_was_last_done(project, server):
    project.write("other.md", "Another job.")
    project.run("Done.", file="other.md")
    project.run(error(401))
    project.run("Done.")
    assert str(date.today()) in system_prompt(server) and "last ended" not in system_prompt(server)
    project.run("Done.")
    assert f"last ended as done on {date.today()}" in system_prompt(server)


@pytest.mark.parametrize(
    "step, code",
    [
        (call("read_file", path="out/d.md"), 1),
        (call("run_shell", command="cat out/d.md"), 1),
        (call("write_file", path="out/d.md", content="yesterday\n"), 0),
        (call("run_shell", command="echo yesterday > out/d.md"), 0),
        (call("run_shell", command="rm out/d.md"), 1),
    ],
)
def test_was_written_is_true_only_if_this_run_wrote_it(project, step, code):
    project.write("workspace/.gitignore", "out/\n")
    os.utime(project.write("workspace/out/d.md", "yesterday\n"), (0, 0))
    project.task(done_means=["out/d.md was written"])
    assert project.run(step, "Done.").code == code and "already held" not in project.report()


def test_the_report_says_which_criteria_held_before_the_run(project):
    project.write("workspace/old", "")
    criteria = ["old exists", "`test -e old` passes", "new exists", "`touch x; test -e new` passes"]
    project.task(done_means=criteria)

    def write(body):
        assert os.listdir(project.workspace) == ["old"]  # Trying the checks has changed nothing.
        return call("write_file", path="new", content="")

    ran = project.run(write, "Done.")
    assert ran.code == 0 and project.report().count("already held before the run") == 2
    assert all(f"already held before the run: {text}" in ran.err for text in criteria[:2])


@pytest.mark.parametrize(
    "criterion, refused",
    [("All tests pass", True), ("`make` exits with 0", True), ("The tone is kind", False)],
)
def test_a_criterion_that_reads_like_a_command_is_refused(project, criterion, refused):
    ran = project.run(flags=["--check", criterion, "--dry-run"])
    assert (ran.code == 2 and "cannot run anything" in ran.err) == refused


def test_status_as_json(project):
    assert project.cli("status", "--json").json["run"] is None
    project.run(error(401))
    result = project.run("Done.", flags=["--json"]).json
    status = project.cli("status", "--json").json
    assert result.items() <= status.items() and (status["state"], status["exit_code"]) == (
        "finished",
        0,
    )
    assert [run["outcome"] for run in status["recent"]] == ["done", "model_failure"]
