"""Night after night: `--from`, failures in a row, outages, the budget, and a moved project."""

import shutil

import pytest
from conftest import wait_until
from experiment_lab import PASS, lab_fixture, write  # noqa: F401
from scripted import call, error

FROM_LAST = ["--from", "last"]


@pytest.mark.parametrize("has_git", [True, False])
def test_from_last_goes_on_from_the_best_and_its_history(lab, has_git):
    lab.file(".gitignore", "results.tsv\n")
    if has_git:
        lab.make_repository()
    lab.run(8, 9)
    lab.run(flags=["--baseline-only"])  # A run without experiments is not the last night.
    lab.file("notes.txt", "other work\n")
    if has_git:
        lab.git("add", "-A")
        lab.git("commit", "-m", "other work")

    ran = lab.run(
        [call("read_file", path=".experiments/earlier-2.diff"), write(9)], 6, flags=FROM_LAST
    )
    assert lab.verdicts() == ["no_gain", "kept"] and "baseline 8, best 6" in ran.out
    assert "which must stay out:\n- keep: #1" in lab.prompt(2) and "-8\n+9" in lab.told()
    assert lab.on_branch("show", "@:value.txt", "@:notes.txt") == "6\nother work\n"
    assert "-10\n+6" in (lab.output / "best.diff").read_text() and lab.read("value.txt") == "10\n"

    ran = lab.run(7, flags=[*FROM_LAST, "--apply"])
    assert "baseline 6, best 6" in ran.out and lab.read("value.txt") == "6\n"


def test_without_from_the_proposer_is_not_told_that_old_keeps_are_in_the_files(lab):
    lab.run(8)
    lab.run(8)
    assert lab.verdicts() == ["kept"]
    assert "may be missing from these files" in lab.prompt(1)
    assert "are in the files" not in lab.prompt(1)


def test_keeps_that_the_user_has_merged_are_not_taken_over_twice(lab):
    lab.file(".gitignore", "results.tsv\n")
    lab.make_repository()
    lab.run(8, 7)
    lab.git("merge", lab.artifact("run-summary.json")["branch"] + "~1")
    assert "baseline 7," in lab.run(flags=FROM_LAST).out


def test_a_merged_keep_that_the_user_then_changed_stays_changed(lab):
    lab.file(".gitignore", "results.tsv\n")
    lab.make_repository()
    lab.run(8)
    lab.git("merge", lab.artifact("run-summary.json")["branch"])
    lab.file("value.txt", "3\n")
    lab.git("commit", "-am", "better still")
    assert "baseline 3," in lab.run(flags=FROM_LAST).out


def test_from_refuses_what_it_cannot_take_over(lab):
    assert "no earlier run" in lab.run(flags=FROM_LAST).err
    lab.run(8)
    first = lab.project.journal.parent.name
    assert "no run 'nonsense'" in lab.run(flags=["--from", "nonsense"]).err
    lab.file("value.txt", "12\n")
    ran = lab.run(5, flags=["--from", first])
    assert ran.code == 2 and "conflict" in ran.err and "best.diff" in ran.err
    assert lab.read("value.txt") == "12\n"


@pytest.mark.parametrize(
    "loop, code, tried",
    [
        ({"max_failures": 2}, 1, 2),
        ({"max_failures": 7}, 0, 6),
        ({"behavior": {"never_stop": True}}, 0, 6),
    ],
)
def test_max_failures_and_never_stop(lab, loop, code, tried):
    lab.eara(loop=loop)
    assert lab.run(*["no number"] * 6).code == code
    assert lab.verdicts() == ["not_a_number"] * tried


def test_an_outage_of_the_checkers_model_keeps_the_candidate_for_resume(lab, waits):
    lab.checker = lambda role, request: error(503)
    assert lab.run(5).code == 4 and lab.verdicts() == []
    lab.checker = lambda role, request: PASS
    assert lab.project.cli("resume", "--yes").code == 0
    assert lab.verdicts() == ["kept"] and len(lab.asked("proposer")) == 1


def test_a_short_outage_of_the_checkers_model_is_waited_out(lab, waits):
    lab.project.configure(model={"retry_seconds": 600})
    lab.checker = lambda role, request: error(503) if sum(waits) < 20 else PASS
    assert lab.run(5).code == 0 and lab.verdicts() == ["kept"] and sum(waits) >= 20


def test_a_metric_gets_a_key_only_through_pass_env(lab):
    lab.project.write(".env", lab.project.read(".env") + "JUDGE_API_KEY=made-up-judge-key\n")
    lab.file("measure.sh", 'echo "key: ${JUDGE_API_KEY:?}"; cat value.txt')
    assert lab.run().code == 2
    lab.project.configure(policy={"pass_env": ["JUDGE_API_KEY"]})
    assert lab.run([]).code == 0 and "key: [redacted]" in lab.prompt(0)


def test_a_kill_in_the_fifth_baseline_run_costs_one_run(lab, tmp_path):
    runs = tmp_path / "runs"
    hang = f"[ $(wc -l < {runs}) = 5 ] && touch {tmp_path}/hanging && sleep 60"
    lab.file("measure.sh", f"echo >> {runs}; echo early words; {hang}; cat value.txt")
    lab.eara(metric={"repeats": 5}, probe=False)
    child = lab.project.spawn("run", "task.md", "--baseline-only")
    wait_until((tmp_path / "hanging").exists)
    live_log = lab.output / "baseline/sample-5/run.log"
    wait_until(lambda: "early words" in live_log.read_text())
    child.kill()
    child.wait()
    assert lab.project.cli("resume", "--yes").code == 0
    assert (
        runs.read_text() == "\n" * 6 and len(lab.artifact("baseline/baseline.json")["samples"]) == 5
    )


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_project_resumes_in_its_new_place_alone(lab, tmp_path, how, has_git):
    if has_git:
        lab.make_repository()
    lab.project.configure(budget={"max_llm_calls": 8})  # It ends at the second one's checkers.
    assert lab.run(8, 6, 7, flags=["--apply"]).code == 3
    old_root = lab.project.root
    lab.move(tmp_path / "new place", how)
    before = snapshot(old_root)

    lab.project.configure(budget={"max_llm_calls": 50})
    ran = lab.project.cli("resume", "--yes")
    assert ran.code == 0 and lab.verdicts() == ["kept", "kept", "no_gain"], ran.err
    assert lab.read("value.txt") == lab.on_branch("show", "@:value.txt") == "6\n"
    assert [row["metric_after"] for row in lab.rows()] == ["10", "8", "6", "7"]
    assert str(old_root) not in ran.out and snapshot(old_root) == before
    assert old_root.exists() == (how is shutil.copytree)
    assert lab.run(flags=FROM_LAST).code == 0
