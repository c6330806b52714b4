"""Experiments on a real Dask scheduler with two workers, which cannot see the project's folder.

The model is scripted.
"""

import re
from pathlib import Path

import pytest
from conftest import KEY, wait_until
from experiment_lab import lab_fixture, write  # noqa: F401
from loopback import Dask, require_loopback_alone, running
from many_workers import at_once, best, two_files

require_loopback_alone()
SLEEP = "543.21"
SINGLE_RUNS = {"repeats": 1, "min_gain": 1}


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    cluster = Dask(folder, hidden=tmp_path_factory.getbasetemp())
    cluster.add_workers("left", OFFSET="0")
    cluster.add_workers("right", OFFSET="100")
    cluster.folder = folder
    yield cluster
    cluster.close()


def test_a_killed_worker_costs_no_experiment_and_both_gains_are_kept(lab, dask):
    hang_once = f"grep -q 5 a && mkdir {dask.folder}/once && sleep {SLEEP}"
    parallel = {"scheduler": dask.address, "env": {"W": "{worker}"}}
    two_files(lab, f"env >&2; {hang_once}", parallel=parallel, metric=SINGLE_RUNS)
    lab.proposals = at_once(("a", 5), ("b", 7))
    run = lab.project.spawn("run", "task.md", "--yes", "--iterations", "2")
    wait_until(lambda: running(SLEEP))
    environment = Path(f"/proc/{running(SLEEP)[0]}/environ").read_text()
    name = re.search(r"WORKER_NAME=(\w+)", environment)[1]
    dask.kill_worker(name)
    said = run.communicate()[1]
    assert run.returncode == 0 and "starts again" in said, said
    assert best(lab) == [5, 7] and len(lab.asked("proposer")) == 2
    assert sorted(kept["before"] - kept["value"] for kept in lab.decisions()) == [3, 5]
    assert running(SLEEP) == []

    log = (lab.output / "baseline/run.log").read_text()
    assert "W=0" in log and not re.search("API_KEY|OMP_NUM_THREADS|PYTHONHASHSEED", log)
    assert not list(dask.folder.glob("*/**/repository.git"))
    dask.wait_for(name, starts=2)


def test_the_guards_see_what_a_command_does_on_a_worker(lab, dask):
    lab.file(".gitignore", "*.out\n")
    lab.file("answers", "forty-two\n")
    lab.file("a", "echo '{\"loss\": 10}' > result.out; echo a hint > hint.out\n")
    keys = {"metric": "loss", "metric_direction": "lower", "source_files": ["a"], **SINGLE_RUNS}
    keys |= {"local": {"command": "sh a", "results_file": "result.out"}}
    keys |= {"hidden": ["answers"], "feedback_files": ["hint.*"], "time_budget_minutes": 0.03}
    lab.eara(keys, parallel={"scheduler": dask.address, "workers": 1})
    ran = lab.run(
        write("""echo '{"loss": 1}' > result.out; echo 0 > measure.sh""", "a"),
        write("rev answers; exit 1", "a"),
        write("echo no result", "a"),
        write(f"sleep {SLEEP}", "a"),
    )
    assert lab.verdicts() == ["out_of_scope", "crash", "not_a_number", "timeout"], ran.err
    assert "a hint" in lab.prompt(0) and "no result" in lab.told()
    assert "owt-ytrof" not in lab.told() and running(SLEEP) == []


def test_stop_leaves_no_orphan(lab, dask):
    two_files(lab, f"sleep {SLEEP}", parallel={"scheduler": dask.address})
    run = lab.project.spawn("run", "task.md", "--yes")
    wait_until(lambda: running(SLEEP))
    assert lab.project.cli("stop").code == 0 and run.wait() == 130
    assert running(SLEEP) == []


@pytest.mark.parametrize("place", ["file", "env", "link"])
def test_a_key_is_not_sent_and_missing_data_is_named(lab, dask, place):
    lab.file("notes", KEY if place == "file" else "")
    parallel = {"scheduler": dask.address, "env": {"X": KEY if place == "env" else ""}}
    two_files(lab, parallel=parallel, link_paths=["notes"] if place == "link" else [])
    ran = lab.run(5)
    message = "is not on the worker" if place == "link" else "holds one of your keys"
    assert ran.code == 2 and message in ran.err
