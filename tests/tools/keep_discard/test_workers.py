"""The loop on several workers of this machine. The model is scripted."""

import re
import threading

import pytest
from conftest import is_alive, wait_until
from experiment_lab import lab_fixture, shell, write  # noqa: F401
from many_workers import at_once, best, two_files

from harness.deadline import Deadline

TWO = {"workers": 2, "env": {"W": "{worker}"}}
UNEQUAL = {"workers": 2, "env": {"W": "{worker}", "OFFSET": "{worker}00"}}  # 0 and 100


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(Deadline, "sleep", lambda self, seconds: None)


def test_two_gains_on_unequal_workers_are_kept_one_after_the_other(lab, tmp_path):
    two_files(lab, f"echo $W $(cat a b) >> {tmp_path}/seen", parallel=UNEQUAL)
    lab.make_repository()
    ran = lab.run(*at_once(("a", 5), ("b", 7)), flags=["--apply"])
    assert ran.code == 0, ran.err
    assert lab.verdicts() == ["kept", "kept"] and best(lab) == [5, 7]
    assert lab.read("a") + lab.read("b") == "5\n7\n"
    assert "fresh pairs of the two" in ran.out and "(-" in ran.out

    decisions = lab.decisions()
    assert {decision["worker"] for decision in decisions} == {0, 1}
    assert sorted(decision["before"] - decision["value"] for decision in decisions) == [3, 5]
    [second] = [decision for decision in decisions if decision["value"] % 100 == 12]
    assert f"{second['worker']} 5 7" in (tmp_path / "seen").read_text()
    assert len(lab.asked("research")) == 2  # No checker was paid for a tree that was overtaken.

    for decision in decisions:
        assert f"(#{decision['iteration']}, worker {decision['worker']})" in lab.read("results.tsv")
    assert "W=1 OFFSET=100" in lab.project.report()
    assert len(lab.git("worktree", "list").splitlines()) == 1


def test_a_loss_on_the_faster_worker_is_not_kept_even_with_single_runs(lab):
    faster = {"workers": 2, "env": {"OFFSET": "-{worker}00"}}
    two_files(lab, parallel=faster, metric={"repeats": 1, "min_gain": 1})
    lab.run(*at_once(("a", 11), ("b", 11)))
    assert lab.verdicts() == ["no_gain", "no_gain"]


def test_a_holdout_is_compared_on_one_worker_too(lab):
    metric = {"repeats": 1, "min_gain": 1, "holdout_command": "sh measure.sh"}
    two_files(lab, parallel=UNEQUAL, metric=metric)
    lab.run(*at_once(("a", 5), ("b", 7)))
    assert lab.verdicts() == ["kept", "kept"]


@pytest.mark.parametrize(
    "together, verdict",
    [("echo 99; exit", "no_gain"), ("exit 1", "crash")],
    ids=["worse", "broken"],
)
def test_two_gains_that_do_not_go_together_are_never_both_kept(lab, together, verdict):
    two_files(lab, f'if [ "$(cat a b | xargs)" = "5 7" ]; then {together}; fi', parallel=TWO)
    lab.run(*at_once(("a", 5), ("b", 7)))
    assert sorted(lab.verdicts()) == sorted(["kept", verdict])
    assert best(lab) in ([5, 10], [10, 7])


def test_a_conflict_is_a_discard_that_the_next_proposer_hears_of(lab):
    two_files(lab, parallel=TWO, loop={"termination": {"plateau": 1}})
    third_asked = threading.Event()
    both = threading.Barrier(2, timeout=120)

    def first(request):
        both.wait()
        return write(5, "a")

    def late(request):
        both.wait()
        assert third_asked.wait(120)
        return write(4, "a")

    def third(request):
        third_asked.set()
        wait_until(lambda: len(lab.asked("proposer")) == 4)

    lab.run(first, late, third, [])
    assert sorted(lab.verdicts()) == ["conflict", "kept", "no_change", "no_change"]
    assert "discard (conflict): it conflicts with what was kept meanwhile" in lab.prompt(3)
    assert best(lab) == [5, 10]


def test_a_proposer_is_told_what_the_others_are_trying(lab, tmp_path):
    wait = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    two_files(lab, f"if grep -q 11 a; then {wait}; fi", parallel=TWO)
    slow, quick = at_once(("a", 11), ("b", 12))

    def once_the_other_measures(request):
        change = quick(request)
        wait_until((tmp_path / "began").exists)
        return change

    lab.run(slow, once_the_other_measures, lambda request: (tmp_path / "go").touch())
    assert "make the one at place 2" in lab.prompt(0) + lab.prompt(1)
    assert re.search(r"Other workers are trying .*\n- #\d My hypothesis", lab.prompt(2))


def test_stop_leaves_no_orphan_and_resume_pays_for_no_proposal_twice(lab, tmp_path):
    hang = f"echo $$ >> {tmp_path}/pids; [ -e {tmp_path}/go ] || exec sleep 600"
    two_files(lab, f"if grep -q '[57]' a b; then {hang}; fi", parallel={"env": UNEQUAL["env"]})
    lab.make_repository()
    lab.proposals = at_once(("a", 5), ("b", 7))
    pids = tmp_path / "pids"
    run = lab.project.spawn("run", "task.md", "--yes", "--iterations", "2", "--workers", "2")
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    assert lab.project.cli("stop").code == 0 and run.wait() == 130
    assert not any(is_alive(pid) for pid in pids.read_text().split())

    (tmp_path / "go").touch()
    assert lab.project.cli("resume", "--yes").code == 0
    assert best(lab) == [5, 7] and len(lab.asked("proposer")) == 2 and len(lab.rows()) == 3
    assert len(lab.git("worktree", "list").splitlines()) == 1


def test_after_a_kill_one_worker_fills_the_gap_with_values_of_its_own(lab, tmp_path):
    """The keep is measured on the fast worker, so its value is no yardstick for the other."""
    hang = "[ $W = 0 ] && grep -q '[57]' a b && sleep 600"
    faster = {"workers": 2, "env": {"W": "{worker}", "OFFSET": "-{worker}00"}}
    two_files(lab, f"[ -e {tmp_path}/go ] || {{ {hang}; }}", parallel=faster)
    lab.make_repository()
    lab.proposals = at_once(("a", 5), ("b", 7))
    run = lab.project.spawn("run", "task.md", "--yes", "--iterations", "2")
    wait_until(lambda: (lab.workspace / "results.tsv").exists() and len(lab.rows()) == 2)
    wait_until(lambda: lab.project.journal.read_text().count('"proposal"') == 2)
    run.kill()
    run.wait()

    (tmp_path / "go").touch()
    lab.eara(source_files=["a", "b"], probe=False)
    assert lab.project.cli("resume", "--yes").code == 0
    assert best(lab) == [5, 7] and len(lab.asked("proposer")) == 2
    assert [decision["iteration"] for decision in lab.decisions()] == [1, 2]


def test_time_in_a_queue_is_not_charged_but_the_commands_own_is(lab, tmp_path):
    (tmp_path / "queue").write_text('grep -q 5 a && sleep 3.1; shift; exec "$@"')
    parallel = {"launcher": f"sh {tmp_path}/queue gpu{{worker}}"}
    metric = {"repeats": 1, "min_gain": 1, "timeout_seconds": 3}
    two_files(lab, "grep -q 4 a && sleep 600", parallel=parallel, metric=metric)
    lab.run(write(5, "a"), write(4, "a"))
    assert lab.verdicts() == ["kept", "timeout"]
    kept = lab.decisions()[0]
    assert kept["samples"][0]["seconds"] < 3 and kept["place"].endswith("queue gpu0")


@pytest.mark.parametrize("losses, verdict", [(2, "kept"), (3, "worker_lost")])
def test_a_lost_worker_is_not_the_candidates_fault(lab, tmp_path, losses, verdict):
    lose = f"for n in $(seq {losses}); do mkdir {tmp_path}/$n 2>&- && exit 1; done"
    (tmp_path / "launch").write_text(f'if grep -q 5 a; then {lose}; fi; exec "$@"')
    two_files(lab, parallel={"launcher": f"sh {tmp_path}/launch"})
    ran = lab.run(write(5, "a"))
    assert lab.verdicts() == [verdict] and len(lab.asked("proposer")) == 1
    assert "worker 0 was lost" in ran.err


def test_a_worker_that_cannot_measure_the_incumbent_is_left_out(lab):
    two_files(lab, "[ $W = 0 ] || { echo no such device; exit 1; }", parallel=TWO)

    def once_it_is_out(request):
        wait_until(lambda: "is left out" in lab.project.journal.read_text())
        return write(5, "a")

    ran = lab.run(once_it_is_out, write(11, "b"))
    assert lab.verdicts() == ["kept", "no_gain"]
    assert re.search("worker 1 is left out: .*no such device", ran.err)


def test_a_launcher_that_never_works_ends_the_run_with_its_own_words(lab, no_waits):
    two_files(lab, parallel={"launcher": "no-such-launcher"})
    ran = lab.run(write(5, "a"))
    assert ran.code == 1 and "no-such-launcher: command not found" in ran.err
    assert "Traceback" not in ran.err and not lab.server.requests


@pytest.mark.real
@pytest.mark.parametrize("launcher", ["", "nice -n {worker}"])
def test_in_the_sandbox_each_worker_gets_its_gpu_and_its_launcher(lab, launcher):
    lab.project.configure(policy={"sandbox": "auto"})
    parallel = {"workers": 2, "env": {"CUDA_VISIBLE_DEVICES": "{worker}"}, "launcher": launcher}
    two_files(lab, "OFFSET=${CUDA_VISIBLE_DEVICES:?}00", parallel=parallel)
    lab.run(*at_once(("a", 5), ("b", 7)))
    assert lab.verdicts() == ["kept", "kept"]
    assert all(one["value"] // 100 == one["worker"] for one in lab.decisions())


@pytest.mark.real
@pytest.mark.parametrize("launcher", ["", "nice"])
def test_a_command_that_the_sandbox_fails_names_the_grant(lab, tmp_path, launcher):
    (tmp_path / "weights").touch()
    lab.project.configure(policy={"sandbox": "auto"})
    two_files(lab, f"cat {tmp_path}/weights || exit", parallel={"launcher": launcher})
    ran = lab.run()
    assert ran.code == 2 and "`policy.readable`" in ran.err
    lab.project.configure(policy={"readable": [str(tmp_path / "weights")]})
    assert lab.run().code == 0


@pytest.mark.real
@pytest.mark.parametrize("launcher", ["false", "env -C /tmp"])
def test_a_launcher_that_cannot_reach_the_checkout_names_the_grant(lab, no_waits, launcher):
    lab.project.configure(policy={"sandbox": "auto"})
    two_files(lab, parallel={"launcher": launcher}, metric={"collect_command": "echo 1"})
    ran = lab.run()
    assert ran.code == 1 and "needs `policy.sandbox: off`" in ran.err


def test_a_slower_worker_is_not_over_the_time_budget(lab):
    lab.file("train.sh", "[ $W = 0 ] || sleep 1.5; echo loss: $(cat a)")
    lab.file("a", "10\n")
    keys = {"metric": "loss", "metric_direction": "lower", "repeats": 1, "min_gain": 1}
    keys |= {"local": {"command": "sh train.sh"}, "time_budget_minutes": 0.018, "probe": False}
    lab.eara(keys, source_files=["a"], parallel=TWO)
    lab.run(*at_once(("a", 11), ("a", 12)))
    assert lab.verdicts() == ["no_gain", "no_gain"]


@pytest.mark.parametrize("when_busy, is_warned", [(10, True), (0, False)])
def test_workers_that_disturb_each_other_get_a_warning(lab, tmp_path, when_busy, is_warned):
    after_the_baseline = f"[ -e {tmp_path}/busy ] && OFFSET={when_busy}"
    count = f"mkdir {tmp_path}/1 || mkdir {tmp_path}/2 || touch {tmp_path}/busy"
    two_files(lab, f"{count}; {after_the_baseline}", parallel=TWO)
    ran = lab.run(*at_once(("a", 11), ("b", 11)))
    assert ("cost is 20 alone and 30 while all work" in ran.err) == is_warned
    assert ran.code == 0 and ("disturb" in ran.err) == is_warned


def test_a_gate_that_keeps_failing_pauses_all_workers(lab):
    gates = {"test": {"command": "grep -q 10 a"}}
    two_files(lab, parallel=TWO, gates=gates, loop={"max_failures": 2})
    ran = lab.run(*[write(5, "a")] * 9)
    assert ran.code == 1 and "paused" in ran.err
    assert lab.verdicts() == ["gate_failed"] * len(lab.verdicts()) and len(lab.verdicts()) <= 3


def test_no_proposer_can_read_hidden_files_in_another_workers_folder(lab):
    lab.project.configure(policy={"sandbox": "auto"})
    lab.file("answers", "forty-two\n")
    two_files(lab, parallel=TWO, metric={"hidden": ["answers"]})
    search = f"grep -rhs -e 'forty.two' -e '^echo' . {lab.project.root}/logs"
    both = threading.Barrier(2, timeout=120)

    def look(request):
        both.wait()
        return shell(search)

    lab.run(look, look)
    assert "echo $((" in lab.told() and "forty-two" not in lab.told()


def test_output_is_withheld_if_other_workers_could_mask_a_read_of_linked_data(lab):
    lab.file(".gitignore", "data\n")
    lab.file("data/answers", "forty-two\n")
    keys = {"link_paths": ["data"], "metric": {"hidden": ["data/answers"]}}
    two_files(lab, "echo a clue", parallel=TWO, **keys)
    lab.run(write(11, "a"))
    assert "a clue" not in lab.told()
    two_files(lab, "echo a clue", **keys)
    lab.run(write(11, "a"))
    assert "a clue" in lab.told()


def test_projects_in_one_repository_change_together_each_within_its_bounds(lab):
    for name in ("core/a", "core/fixed", "app/b"):
        lab.file(name, "10\n")
    lab.file("measure.sh", "echo $(($(cat core/a) + $(cat core/fixed) + $(cat app/b)))")
    core = {"name": "core", "root": "core", "forbidden_file_patterns": ["fixed"]}
    app = {"name": "app", "root": str(lab.workspace / "app"), "architectural_role": "the front"}
    metric = {"name": "cost", "direction": "lower", "collect_command": "sh measure.sh"}
    lab.eara({"metric": metric | {"repeats": 2}}, boundaries={"projects": [core, app]})
    lab.make_repository()
    lab.run([write(5, "core/a"), write(5, "app/b")], shell("echo 1 > core/fixed"))
    assert lab.verdicts() == ["kept", "out_of_scope"] and "the front" in lab.prompt(0)
    assert lab.on_branch("diff", "--name-only", "@~", "@").split() == ["app/b", "core/a"]


@pytest.mark.parametrize(
    "keys, flags, line",
    [
        ({"loop": {"collaborative": {"enabled": True, "instance_count": 3}}}, [], "workers: 3 on"),
        ({"loop": {"collaborative": {"instance_count": 3}}}, [], "workers: 1 on"),
        ({"loop": {"collaborative": {"enabled": True}}, "parallel": TWO}, [], "with W={worker}"),
        ({"parallel": TWO}, ["--workers", "5"], "workers: 5 on"),
        ({"compute": "runpod", "parallel": TWO}, [], "2 x NVIDIA GeForce RTX 4090 from RunPod"),
        ({"compute": "runpod"}, [], "never run against RunPod"),
        ({"compute": "kaggle"}, [], "never run against Kaggle"),
    ],
)
def test_the_dry_run_names_the_workers(lab, keys, flags, line):
    lab.eara(**keys)
    ran = lab.project.run(flags=["--dry-run", *flags])
    assert ran.code == 0 and line in ran.out and "not enforced" not in ran.err


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"parallel": {"workers": 0}}, "parallel.workers"),
        ({"parallel": {"worker": 2}}, "did you mean 'workers'"),
        ({"parallel": {"env": {"A B": "1"}}}, "parallel.env"),
        ({"parallel": {"scheduler": "tcp://head:8786"}}, "is not encrypted"),
        ({"parallel": {"scheduler": "localhost:1", "launcher": "srun"}}, "only for workers that"),
        ({"compute": "kaggle"}, "as owner/slug"),
        ({"compute": "kaggle", "kaggle": {"kernel_ref": "a/b"}, "parallel": TWO}, "has one worker"),
    ],
)
def test_workers_that_cannot_be_had_are_refused_before_anything_runs(lab, keys, message):
    lab.eara(**keys)
    ran = lab.run(5)
    assert ran.code == 2 and message in ran.err and not lab.server.requests


def test_a_required_sandbox_rules_out_remote_workers(lab):
    lab.project.configure(policy={"sandbox": "required"})
    lab.eara(parallel={"scheduler": "localhost:1"})
    ran = lab.run(5)
    assert ran.code == 2 and "a remote worker has no sandbox" in ran.err


def test_the_chart_shows_the_experiments_in_the_order_of_decisions(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    from tools.keep_discard.chart import draw
    from tools.keep_discard.records import Record
    from tools.keep_discard.settings import Settings

    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    records = [
        Record(0, "a", value=10, groups=[[10]], worker=0),
        Record(2, "b", value=8, groups=[[8]], worker=1),
        Record(1, "b", "discard", value=11, groups=[[10]], worker=0),
    ]
    draw(tmp_path / "chart.png", Settings(tmp_path, (), tmp_path), records)
    [values] = figures[0].axes
    assert list(values.lines[0].get_ydata()) == [10, 8, 8, 8]
