"""Experiments through Kaggle's real client and RunPod's API, against mocks and a real sshd.

The model is scripted.
"""

import json
import random
from contextlib import closing

import pytest
from conftest import KEY, wait_until
from experiment_lab import lab_fixture, write  # noqa: F401
from loopback import require_loopback_alone, running
from many_workers import at_once, best, two_files
from rental_mocks import PODS_KEY, TOKEN, KaggleMock, RunPodMock

require_loopback_alone()
SLEEP = "432.1"
SINGLE_RUNS = {"repeats": 1, "min_gain": 1}
NOTEBOOK = {"kernel_ref": "owner/night", "api_token_env": "MY_KAGGLE"}


@pytest.fixture
def kaggle(tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "LOCALHOST")
    monkeypatch.setenv("MY_KAGGLE", TOKEN)
    with closing(KaggleMock(tmp_path / "kaggle")) as mock:
        yield mock


@pytest.fixture
def runpod(tmp_path, monkeypatch, no_real_keys):
    with closing(RunPodMock(tmp_path / "runpod")) as mock:
        monkeypatch.setenv("RUNPOD_API_BASE_URL", mock.url)
        monkeypatch.setenv("RUNPOD_API_KEY", TOKEN)
        yield mock


def on_pods(lab, before="", **keys):
    two_files(lab, before, compute="runpod", metric=SINGLE_RUNS, **keys)


def test_kaggle_measures_there_and_runs_the_gates_here(lab, kaggle):
    (kaggle.data / "corpus").write_text("3\n")
    lab.file("notebooks/autoresearch/kernel-metadata.json", '{"dataset_sources": ["owner/corpus"]}')
    gates = {"test": {"command": f"env; test -d {lab.project.root}"}}
    keys = {"compute": "kaggle", "kaggle": NOTEBOOK, "link_paths": ["corpus"]}
    two_files(lab, "OFFSET=$(cat corpus)", gates=gates, metric=SINGLE_RUNS, **keys)
    kaggle.faults["GetKernelSessionStatus"] = [(429, {})]
    ran = lab.run(write(5, "a"))
    assert lab.verdicts() == ["kept"] and lab.decisions()[0]["value"] == 18, ran.err
    assert "was lost" not in ran.err
    [push, _] = kaggle.pushes
    assert push["isPrivate"] and push["machineShape"] == "NvidiaTeslaT4"
    assert push["datasetDataSources"] == ["owner/corpus"]
    assert TOKEN not in json.dumps(kaggle.pushes) and KEY not in json.dumps(kaggle.pushes)
    assert "MY_KAGGLE" not in (lab.output / "baseline/gates/before-1-test.log").read_text()
    assert "left behind" not in lab.project.cli("status").out


def test_kaggle_a_file_too_big_to_bring_back_does_not_spoil_the_next_session(lab, kaggle):
    cache = "[ -e cache ] || head -c 2000000 /dev/zero > cache; OFFSET=$(wc -c < cache)"
    two_files(lab, cache, compute="kaggle", kaggle=NOTEBOOK)
    lab.run()
    assert lab.artifact("run-summary.json")["baseline"] == 2_000_020


def test_kaggle_a_cancelled_session_is_tried_again_and_a_refusal_is_shown(lab, kaggle):
    two_files(lab, compute="kaggle", kaggle=NOTEBOOK)
    kaggle.faults["GetKernelSessionStatus"] = [(200, {"status": "CANCEL_ACKNOWLEDGED"})]
    kaggle.faults["SaveKernel"] = [None, (200, {"error": "Your weekly quota is used up"})]
    ran = lab.run(write(5, "a"))
    assert ran.code == 2 and "CANCEL_ACKNOWLEDGED" in ran.err and "weekly quota" in ran.err


def test_kaggle_a_session_that_a_stop_leaves_is_named_and_waited_for(lab, kaggle):
    wait = "until [ -e /kaggle/input/go ]; do sleep 0.1; done"
    two_files(lab, wait, compute="kaggle", kaggle=NOTEBOOK, metric=SINGLE_RUNS)
    run = lab.project.spawn("run", "task.md", "--yes", "--baseline-only")
    wait_until(lambda: kaggle.pushes)
    assert lab.project.cli("stop").code == 0 and run.wait() == 130
    assert "left behind: owner/night may run" in lab.project.cli("status").out

    kaggle.calls.clear()
    resumed = lab.project.spawn("resume", "--yes")
    wait_until(lambda: kaggle.calls)
    assert kaggle.calls[0] == "GetKernelSessionStatus"
    (kaggle.data / "go").touch()
    assert resumed.wait() == 0


def test_nothing_is_rented_without_approval_which_names_the_hardware(lab, runpod, keyboard):
    on_pods(lab, parallel={"workers": 2}, runpod={"gpu_type": "NVIDIA A40"})
    keyboard.write("n\n")
    ran = lab.project.run(flags=[])
    assert ran.code == 1 and "2 x NVIDIA A40" in ran.err and runpod.calls == []


def test_two_pods_keep_two_gains_see_no_key_and_are_gone_afterwards(lab, runpod):
    on_pods(lab, "env >&2", parallel={"workers": 2, "env": {"OFFSET": "{worker}00"}})
    noted = []
    runpod.on_create = lambda name: noted.append(name in lab.project.journal.read_text())
    runpod.faults["DELETE"] = [(500, {})]
    ran = lab.run(*at_once(("a", 5), ("b", 7)))
    assert ran.code == 0 and best(lab) == [5, 7], ran.err
    assert noted == [True, True] and runpod.pods == {}
    assert {pod["gpu"]["id"] for pod in runpod.created} == {"NVIDIA GeForce RTX 4090"}
    log = (lab.output / "baseline/run.log").read_text()
    assert "FROM_THE_IMAGE=yes" in log and PODS_KEY not in log and "HOST_KEY" not in log
    assert TOKEN not in json.dumps(runpod.created) and KEY not in json.dumps(runpod.created)


def test_a_pod_whose_creation_got_no_answer_is_ended_and_a_lost_one_replaced(lab, runpod):
    on_pods(lab)
    replies = [(502, b"<html>Bad gateway</html>")]
    runpod.on_create = lambda name: replies.pop() if replies else None

    def after_the_pod_died(request):
        runpod.remove("pod2")
        return write(5, "a")

    ran = lab.run(after_the_pod_died)
    assert lab.verdicts() == ["kept"] and len(runpod.created) == 3 and runpod.pods == {}, ran.err


def test_a_change_to_the_volume_pauses_the_run(lab, runpod):
    (runpod.data / "data").mkdir()
    on_pods(lab, "grep -q 5 a && touch data/cache", link_paths=["data"])
    ran = lab.run(write(5, "a"))
    assert lab.verdicts() == ["linked_data"] and "data/cache" in ran.err and runpod.pods == {}


def test_stop_ends_the_pod_and_after_a_kill_status_and_resume_find_it(lab, runpod):
    on_pods(lab, f"sleep {SLEEP}")
    run = lab.project.spawn("run", "task.md", "--yes", "--baseline-only")
    wait_until(lambda: running(SLEEP))
    assert lab.project.cli("stop").code == 0 and run.wait() == 130 and runpod.pods == {}

    wait_until(lambda: not running(SLEEP))
    run = lab.project.spawn("resume", "--yes")
    wait_until(lambda: running(SLEEP))
    run.kill()
    run.wait()
    assert runpod.created[1]["name"] in lab.project.cli("status").out and runpod.pods
    lab.eara(source_files=["a"], probe=False, metric={"collect_command": "cat a"})
    assert lab.project.cli("resume", "--yes").code == 0 and runpod.pods == {}
    assert "left behind" not in lab.project.cli("status").out


@pytest.mark.parametrize("faults", [[], [(403, {})]], ids=["deletes", "may only stop"])
def test_a_pod_that_nobody_ends_ends_itself(lab, runpod, faults):
    runpod.faults["own DELETE"] = faults
    on_pods(lab, runpod={"idle_minutes": 0.1})
    lab.proposals = [lab.server.hang]
    run = lab.project.spawn("run", "task.md", "--yes")
    wait_until(lambda: lab.server.requests)
    run.kill()
    wait_until(lambda: not runpod.pods)
    assert "DELETE" not in runpod.calls


def test_a_pod_that_will_not_end_fails_the_run_and_is_named(lab, runpod):
    on_pods(lab)
    runpod.faults["DELETE"] = [(500, {})] * 3
    ran = lab.project.run(flags=["--yes", "--baseline-only"])
    assert ran.code == 1 and "may still cost money" in ran.err and runpod.pods
    assert lab.project.cli("resume", "--yes").code == 0
    assert runpod.pods == {} and len(runpod.created) == 1


@pytest.mark.parametrize("fault", ["key", "gpu"])
def test_a_wrong_key_or_gpu_is_a_clear_error_and_leaves_nothing(lab, runpod, monkeypatch, fault):
    on_pods(lab, runpod={"gpu_type": "Abacus" if fault == "gpu" else "NVIDIA A40"})
    if fault == "key":
        monkeypatch.setenv("RUNPOD_API_KEY", "made-up-wrong-key")
    ran = lab.run(5)
    assert ran.code == 2 and "RunPod" in ran.err and runpod.created == []
    assert "left behind" not in lab.project.cli("status").out


def test_a_pod_that_cannot_end_itself_is_given_back_before_any_job(lab, runpod):
    on_pods(lab)
    runpod.faults["own GET"] = [(403, {})]
    ran = lab.run(5)
    assert ran.code == 2 and "cannot end itself" in ran.err
    assert len(runpod.created) == 1 and runpod.pods == {} and not lab.server.requests


def test_a_gpu_that_is_out_of_stock_is_waited_for(lab, runpod, monkeypatch):
    monkeypatch.setattr("tools.keep_discard.compute.on_runpod.POLL_SECONDS", 0.05)
    on_pods(lab)
    runpod.faults["POST"] = [(400, {"detail": "There are no longer any instances available"})] * 4
    ran = lab.run()
    assert ran.code == 0 and "out of stock" in ran.err and "was lost" not in ran.err


def test_on_a_pod_a_measurement_has_the_build_and_nothing_else(lab, runpod):
    gates = {"build": {"command": "echo 100 > built"}, "test": {"command": "touch left"}}
    look = "OFFSET=$(cat built); [ ! -e left ] || exit; touch left"
    two_files(lab, look, compute="runpod", gates=gates)
    assert lab.run().code == 0 and lab.artifact("run-summary.json")["baseline"] == 120


def test_kaggle_finds_a_dataset_below_its_owner(lab, kaggle):
    (kaggle.data / "datasets/owner/corpus").mkdir(parents=True)
    (kaggle.data / "datasets/owner/corpus/size").write_text("3\n")
    keys = {"compute": "kaggle", "kaggle": NOTEBOOK, "link_paths": ["corpus"]}
    two_files(lab, "OFFSET=$(cat corpus/size)", metric=SINGLE_RUNS, **keys)
    assert lab.run().code == 0 and lab.artifact("run-summary.json")["baseline"] == 23


def test_kaggle_a_project_that_is_too_large_is_named_before_the_push(lab, kaggle):
    two_files(lab, compute="kaggle", kaggle=NOTEBOOK)
    lab.file("weights", random.Random(0).randbytes(1_000_000))
    ran = lab.run()
    assert ran.code == 2 and "Kaggle takes 1,000,000" in ran.err and not kaggle.pushes
