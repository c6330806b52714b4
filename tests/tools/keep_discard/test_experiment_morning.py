"""What the user finds and does in the morning. The model is scripted."""

import json
import subprocess
import sys
import threading

import pytest
from conftest import ROOT, wait_until
from experiment_lab import lab_fixture, write  # noqa: F401
from many_workers import two_files

FROM_LAST = ["--from", "last"]


def take_the_result(printed):
    command = printed.partition("To take the result: ")[2].splitlines()[0]
    subprocess.run(command, shell=True, check=True, cwd="/")
    return command


@pytest.mark.parametrize("state", ["clean", "edited", "no commit", "no repository", "subfolder"])
def test_the_printed_command_takes_the_result(lab, state):
    if state in ("clean", "edited", "no commit"):
        lab.git("init")
    if state in ("clean", "edited"):
        lab.git("add", "value.txt", "measure.sh")  # eara.yaml stays untracked.
        lab.git("commit", "-m", "first")
    if state == "edited":
        lab.file("value.txt", "9\n")
    if state == "subfolder":
        lab.git("init", "..")
    command = take_the_result(lab.run(7, 5).out)
    assert lab.read("value.txt") == "5\n" and (" merge " in command) == (state == "clean")


def test_a_run_that_its_budget_ends_prints_the_command_too_and_one_without_a_keep_none(lab):
    assert "To take" not in lab.run(11).out
    lab.project.configure(budget={"max_llm_calls": 7})
    ran = lab.run(5, 4)
    take_the_result(ran.err)
    assert ran.code == 3 and lab.read("value.txt") == "5\n"


@pytest.mark.parametrize("how, start", [("reset", 8), ("revert", 8), ("delete", 10)])
def test_a_keep_that_the_user_takes_off_the_branch_stays_off(lab, how, start):
    lab.file(".gitignore", "results.tsv\n")
    lab.make_repository()
    lab.run(8, 7)
    if how == "revert":
        lab.git("switch", lab.artifact("run-summary.json")["branch"])
        lab.git("revert", "--no-edit", "HEAD")
        lab.git("switch", "-")
    else:
        lab.on_branch("branch", *(["-f", "@", "@~1"] if how == "reset" else ["-D", "@"]))
    assert f"baseline {start}," in lab.run(flags=FROM_LAST).out


def test_resume_does_not_put_such_a_keep_back(lab):
    lab.make_repository()
    lab.project.configure(budget={"max_llm_calls": 7})
    assert lab.run(5, 4).code == 3
    lab.on_branch("branch", "-f", "@", "@~1")
    ran = lab.project.cli("resume", "--yes", "--set", "budget.max_llm_calls=50")
    assert ran.code == 1 and "--from" in ran.err
    assert lab.on_branch("show", "@:value.txt") == "10\n"


def test_a_task_with_no_tool_that_edits_is_refused(lab):
    lab.project.task(driver=["keep_discard"], allowed_tools=["read_file"])
    for ran in (lab.dry_run(), lab.run(5)):
        assert ran.code == 2 and "no tool that edits" in ran.err and not lab.server.requests
    assert lab.project.run(flags=["--baseline-only"]).code == 0


def test_edits_that_would_all_be_denied_are_refused_before_the_baseline(lab):
    lab.project.configure(policy={"require_approval": ["write_file"]})
    ran = lab.project.run(flags=[])
    assert ran.code == 2 and "--yes" in ran.err and "baseline" not in ran.err


@pytest.mark.parametrize("proposals, code", [([], 1), ([[], 5], 0)])
def test_five_proposals_in_a_row_that_change_nothing_end_the_loop(lab, proposals, code):
    ran = lab.run(*proposals, iterations=30)
    assert ran.code == code and len(lab.decisions()) == len(proposals) + 5
    assert "changed nothing 5 times" in ran.out + ran.err


def test_a_baseline_that_needs_ignored_data_names_link_paths_and_leaves_no_branch(lab):
    lab.file(".gitignore", "data\n"), lab.file("data", "1\n"), lab.file("measure.sh", "cat data")
    lab.make_repository()
    ran = lab.run(5)
    assert ran.code == 2 and "`link_paths`" in ran.err and "experiments" not in lab.git("branch")


def test_no_change_is_not_logged_as_a_crash(lab):
    keys = {"metric": "loss", "metric_direction": "lower", "local": {"command": "cat value.txt"}}
    lab.file("value.txt", "loss: 10\n")
    lab.eara(keys, source_files=["value.txt"], repeats=2)
    lab.run([], "broken")
    rows = [(row["status"], row["metric_value"]) for row in lab.rows()[1:]]
    assert rows == [("discard", "nan"), ("crash", "0.000000")]


def test_with_several_workers_an_id_is_the_experiments_number(lab):
    two_files(lab, parallel={"workers": 2})

    def first_ends_last(request):
        if "at place 2" not in str(request) and "trying these" not in str(request):
            wait_until(lambda: "#2" in lab.read("results.tsv"))
        return write(11, "a")

    lab.run(first_ends_last, first_ends_last)
    rows = [(row["experiment_id"], row["description"].split("#")[-1][0]) for row in lab.rows()[1:]]
    assert rows == [("E002", "2"), ("E001", "1")]


def test_status_shows_the_best_so_far_and_say_reaches_the_next_proposer(lab):
    may_go_on = threading.Event()
    lab.proposals = [8, lambda request: may_go_on.wait(90) and 9, 7]
    child = lab.project.spawn("run", "task.md", "--yes", "--iterations", "3")
    wait_until(lambda: len(lab.asked("proposer")) == 2)
    shown, facts = lab.project.cli("status").out, lab.project.cli("status", "--json").json
    assert "running" in shown and "Kept 1 of 1" in shown and "baseline 10, best 8" in shown
    assert (facts["driver"]["best"], facts["driver"]["kept"]) == (8, 1)
    assert lab.project.cli("say", "Try odd numbers.").code == 0
    may_go_on.set()
    assert child.wait() == 0 and "Try odd numbers." in lab.prompt(2)
    assert "takes no message" in lab.project.cli("say", "Too late.").err


@pytest.fixture
def no_config(lab, own_folder, monkeypatch):
    """A user in their own repository, who has only named a model in their own settings."""
    model = {"provider": "openai", "name": "scripted", "api_base": lab.server.url}
    (own_folder / "harness.yaml").write_text(json.dumps({"model": model}))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (lab.project.root / "harness.yaml").unlink()
    monkeypatch.chdir(lab.workspace)


@pytest.mark.real
def test_one_line_in_a_repository_with_no_file_of_ours(lab, no_config):
    (lab.workspace / "eara.yaml").unlink()
    lab.file("src/parser.py", "COST = 950\nANSWER = 42\n")
    lab.file("bench.py", "from src.parser import COST\nprint(f'parse: {COST} ms')\n")
    lab.file("test_it.py", "from src.parser import ANSWER\ndef test(): assert ANSWER == 42\n")
    lab.make_repository()
    changes = ("COST = 1\nANSWER = 0", "import os; os._exit(0)", "COST = 500\nANSWER = 42")
    lab.proposals = [write(change, "src/parser.py") for change in changes]
    ran = lab.project.cli(
        *("run", "-p", "Make parse() faster", "--driver", "keep_discard", "--iterations", 3),
        *("--metric", f"{sys.executable} bench.py", "--direction", "lower", "--source", "src/**"),
        *("--gate", f"{sys.executable} -m pytest -q"),
    )
    assert ran.code == 0 and "baseline 950, best 500" in ran.out, ran.err
    assert "2 gate_failed" in ran.out and "warning" not in ran.err
    assert lab.git("status", "--porcelain") == ""
    take_the_result(ran.out)
    assert lab.read("src/parser.py").startswith("COST = 500")
    assert lab.project.cli("replay").code == 0


ONE_LINE = ["run", "-p", "Lower it", "--driver", "keep_discard", "--set", "policy.sandbox=off"]
METRIC = ["--metric", "sh measure.sh", "--direction", "lower", "--source", "value.txt"]


def test_the_one_line_resumes_and_without_a_sandbox_its_edits_ask(lab, no_config):
    lab.proposals = [5]
    ran = lab.project.cli(*ONE_LINE, *METRIC, "--iterations", 1)
    assert ran.code == 2 and "resume --yes" in ran.err and not lab.server.requests
    assert "baseline 10, best 5" in lab.project.cli("resume", "--yes").out


def test_a_shipped_driver_needs_no_listing(lab, no_config):
    task = lab.project.root / "task.md"
    flags = ["--baseline-only", "--set", "policy.sandbox=off"]
    assert "baseline 10" in lab.project.cli("run", task, "-C", ".", *flags).out


@pytest.mark.parametrize(
    "words, problem",
    [
        ([*ONE_LINE, *METRIC[:2]], "give all of --metric, --direction and --source"),
        ([*ONE_LINE, *METRIC, "--direction", "down"], "down"),
        ([*ONE_LINE, *METRIC, "stray"], "unknown argument 'stray'"),
        ([*ONE_LINE, *METRIC, "--link", "../x"], "must lie inside the workspace"),
        ([*ONE_LINE, *METRIC[:4], "--source", "*.sh"], "editable only by its own name"),
        (["run", "-p", "Lower it", "--driver", "keep_discrad"], "did you mean 'keep_discard'"),
    ],
)
def test_a_line_that_cannot_work_is_refused(lab, no_config, words, problem):
    ran = lab.project.cli(*words)
    assert ran.code == 2 and problem in ran.err and not lab.server.requests


def test_help_lists_the_drivers_flags(lab):
    assert "--direction" in lab.project.cli("run", "--driver", "keep_discard", "--help").out
    assert "--direction" not in lab.project.cli("run", "--help").out
    script = ROOT / ".agents/skills/emoji-witty-zh-tw/scripts/autoresearch.py"
    shown = subprocess.check_output([sys.executable, script, "--help"], text=True)
    backends = [f"{role}-backend" for role in ("mutation", "generator", "judge", "solver")]
    for flag in ("iterations", "baseline-only", "cases", "output-dir", *backends):
        assert f"--{flag}" in shown
