"""The loop from eara.yaml to its records: decisions, gates, the stop rule and the report."""

import json
import sys

import pytest
from conftest import KEY
from experiment_lab import NORMAL, lab_fixture, shell, write  # noqa: F401
from scripted import error

TEMPLATE = {
    "train_script": "train.sh",
    "metric": "loss",
    "metric_direction": "lower",
    "repeats": 1,
    "local": {"command": "sh train.sh", "log_file": "train.log", "results_file": "out.json"},
}


def test_gains_are_kept_and_all_else_is_discarded_and_recorded(lab):
    ran = lab.run(8, 9, "8.0", [], 5)
    assert ran.code == 0 and "Kept 2 of 5" in ran.out and "baseline 10, best 5" in ran.out
    assert "experiment 1: KEEP 8" in ran.err and "experiment 2: DISCARD 9" in ran.err
    assert lab.verdicts() == ["kept", "no_gain", "no_gain", "no_change", "kept"]
    assert [d["decision"] for d in lab.decisions()] == ["keep", *["discard"] * 3, "keep"]
    assert all(decision["reason"] for decision in lab.decisions())
    assert lab.on_branch("show", "@:value.txt") == "5\n" and lab.read("value.txt") == "10\n"
    assert lab.on_branch("rev-list", "--count", "@") == "3\n"

    rows = [(r["experiment_id"], r["status"], r["metric_after"]) for r in lab.rows()]
    assert rows[:3] == [("E000", "keep", "10"), ("E001", "keep", "8"), ("E002", "discard", "9")]
    assert lab.rows()[-1]["commit_hash"] == lab.on_branch("rev-parse", "@")[:7]
    assert lab.artifact("iteration-002/mutation.json")["hypothesis"] == "My hypothesis."
    assert "-8\n+9\n" in (lab.output / "iteration-002/change.diff").read_text()
    assert lab.artifact("iteration-001/benchmark/measurement.json")["value"] == 8
    assert lab.artifact("baseline/measurement.json")["value"] == 10
    assert lab.artifact("config.json")["metric"]["command"] == "sh measure.sh"
    assert lab.artifact("run-summary.json").items() >= {"kept": 2, "best": 5}.items()

    report = lab.project.report()
    assert "| 2 | discard | 9 |" in report and "-10\n+5" in report and "Cost: unknown" in report
    prompt = lab.asked("proposer")[2]["messages"][1]["content"]
    assert "Lower the cost." in prompt and "Best so far: 8" in prompt
    assert "#2 My hypothesis. -> discard (no_gain): 9 against 8" in prompt
    assert [len(lab.asked(role)) for role in NORMAL] == [2] * 4
    assert lab.project.cli("replay").code == 0


def test_only_a_finite_number_can_win_and_a_failure_leaks_nothing(lab):
    lab.eara(
        source_files=["measure.sh", "extra.txt"],
        metric={"timeout_seconds": 1, "collect_command": "sh measure.sh"},
    )
    scripts = ["echo nan", "echo -inf", "false | cat", "echo 1; sleep 60", "echo took 1 s"]
    crash = [write("echo 1; exit 1", "measure.sh"), write(1, "extra.txt")]
    first, second = ([write(s, "measure.sh") for s in part] for part in (scripts[:3], scripts[3:]))
    lab.run(crash, *first, [], *second, write("cat extra.txt || echo 7", "measure.sh"))
    assert lab.verdicts() == [
        *("crash", "not_a_number", "not_a_number", "empty", "no_change"),
        *("timeout", "not_a_number", "kept"),
    ]
    assert lab.artifact("run-summary.json")["best"] == 7


def test_an_early_value_in_long_output_cannot_win(lab):
    chatter = "yes chatter | head -5000"
    lab.file("measure.sh", "echo cost: 0; sh value.txt")
    lab.file("value.txt", f"{chatter}; echo cost: 10")
    lab.run(f"{chatter}; echo cost: 20; {chatter}", f"{chatter}; echo cost: 9")
    assert lab.verdicts() == ["not_a_number", "kept"]


def test_an_old_result_file_cannot_win(lab):
    lab.file("result.txt", "0.001\n")
    lab.file("measure.sh", "grep -q broken value.txt || cp value.txt result.txt; cat result.txt")
    lab.run("broken", 9)
    assert lab.verdicts() == ["stale", "kept"]


def test_the_older_dialect_reads_json_or_a_labelled_line_but_nothing_old(lab):
    lab.eara(TEMPLATE, min_gain=0.5)
    lab.file("out.json", '{"loss": 0}')
    lab.file("train.sh", "echo 'loss: 10' >&2")
    scripts = ["echo 3", "echo loss: 9.9", "echo loss: 1; echo loss: nan"]
    scripts += ["echo loss: 4"]
    lab.run(*(write(script, "train.sh") for script in scripts))
    assert lab.verdicts() == ["not_a_number", "no_gain", "not_a_number", "kept"]
    assert [row["status"] for row in lab.rows()] == ["keep", "crash", "discard", "crash", "keep"]
    assert lab.rows()[-1]["metric_value"] == "4.000000"
    assert "loss: 10" in (lab.output / "baseline/train.log").read_text()
    lab.file("train.sh", """echo '{"loss": 10}' > out.json""")
    lab.run(write("""echo '{"loss": 4}' > out.json""", "train.sh"))
    assert lab.verdicts() == ["kept"]


def test_gates_run_in_order_before_and_after_measuring(lab, tmp_path):
    def step(name, code="true"):
        return {"command": f"echo {name} >> {tmp_path}/order; {code}"}

    gates = {"test": step("test", "! grep -q 3 value.txt"), "lint": step("lint", "false")}
    gates |= {"custom_gates": [{"name": "size", **step("size")}], "build": step("build")}
    metric = {"collect_command": step("metric", "cat value.txt")["command"]}
    lab.eara(gates=gates, metric=metric, probe=False)
    lab.run(3, 4)
    every = ["build", "lint", "test", "size"]
    assert (tmp_path / "order").read_text().split() == [
        *(*every, "metric", "metric", *every[1:]),
        *every[:3],
        *(*every, "metric", *every[1:]),
        *("build", *["metric"] * 4),  # The incumbent is built, and two fresh pairs confirm.
    ]
    assert [row["gates_status"] for row in lab.rows()] == ["pass", "fail:test", "pass"]
    assert lab.decisions()[1]["advisories"] == ["lint"]


def test_a_red_baseline_costs_nothing_and_can_be_mended(lab):
    lab.eara(gates={"test": {"command": "cat ready"}})
    ran = lab.run(5)
    assert ran.code == 2 and "the baseline fails" in ran.err and not lab.server.requests
    lab.file("ready", "")
    assert lab.project.cli("resume", "--yes").code == 0 and lab.verdicts() == ["kept"]


def test_five_straight_failures_of_one_gate_pause_the_run(lab):
    lab.eara(gates={"test": {"command": "grep -q 0 value.txt"}})
    ran = lab.run(1, 20, 1, 2, 3, 4, 5, 6, 0)
    assert ran.code == 1 and "'test' failed in 5 experiments in a row" in ran.err
    assert len(lab.decisions()) == 7
    assert lab.project.cli("resume", "--yes").code == 0
    assert lab.verdicts()[7:] == ["gate_failed", "kept"]


@pytest.mark.parametrize(
    "keys, count, reason",
    [
        ({"metric": {"target": 9}}, 2, "target of 9"),
        ({"metric": {"target": 11, "direction": "higher"}}, 1, "target of 11"),
        ({"metric": {"target": 1}, "loop": {"termination": {"metric_target": 10}}}, 0, "target"),
        ({"loop": {"termination": {"max_iterations": 1}}}, 1, "iteration limit"),
        ({"loop": {"termination": {"plateau": 2}}}, 4, "plateau"),
        ({"loop": {"termination": {"time_budget_minutes": 1e-6}}}, 0, "time limit"),
    ],
)
def test_the_stop_rule(lab, keys, count, reason):
    lab.eara(**keys)
    lab.proposals = [11, 9]
    ran = lab.project.run()
    assert (ran.code, len(lab.decisions())) == (0, count) and reason in ran.out


def test_never_stop_ignores_limits_and_the_model_but_not_the_budget(lab):
    limits = {"max_iterations": 1, "metric_target": 10, "plateau": 1}
    lab.eara(loop={"termination": limits, "behavior": {"never_stop": True}})
    lab.project.configure(budget={"max_llm_calls": 3})
    assert lab.project.run().code == 3
    assert lab.verdicts() == ["no_change"] * 3
    assert "max_llm_calls" in lab.artifact("run-summary.json")["stopped"]
    assert "Kept 0 of 3" in lab.project.report()


def test_baseline_only_needs_no_model(lab, tmp_path):
    lab.project.write(".env", "")
    ran = lab.project.run(flags=["--baseline-only", "--output-dir", tmp_path / "out"])
    assert ran.code == 0 and not lab.server.requests
    assert json.loads(next(tmp_path.glob("out/*/run-summary.json")).read_text())["baseline"] == 10


def test_edits_that_nobody_can_approve_stop_the_run_at_once(lab):
    lab.project.configure(policy={"require_approval": ["write_file"]})
    lab.proposals = [5, 5]
    ran = lab.project.run(flags=["--iterations", "1"])
    assert ran.code == 2 and "resume --yes" in ran.err
    assert lab.project.cli("resume", "--yes").code == 0 and lab.verdicts() == ["kept"]


def test_a_failing_proposer_model_ends_the_run_with_its_records_whole(lab):
    assert lab.run(11, error(401)).code == 4
    assert lab.artifact("run-summary.json")["iterations"] == 1


def test_a_noisy_metric_is_confirmed_on_interleaved_runs(lab, tmp_path):
    """The sixth run, which screens a change that does nothing, is a lucky one."""
    lab.file(
        "measure.sh",
        f"cat value.txt >> {tmp_path}/runs; n=$(wc -l < {tmp_path}/runs)\n"
        "if [ $n = 6 ]; then echo 5; else echo $(($(cat value.txt))).$((n % 3)); fi",
    )
    lab.eara(metric={"repeats": 5}, probe=False)
    lab.run("10+0", 12, 8)
    assert lab.verdicts() == ["noise", "no_gain", "kept"]
    runs = (tmp_path / "runs").read_text().split()
    assert runs[-12:] == ["12", "8", *["10", "8", "8", "10"] * 2, "10", "8"]


def test_execution_mode_puts_each_unit_through_the_steps(lab):
    lab.eara(
        {"mode": "execution", "source_files": ["*.txt"]},
        gates={"test": {"command": "grep 10 value.txt"}},
    )
    lab.project.task("Tidy up.\n\n1. Add a.txt\n   - short\n2. Empty it", driver=["keep_discard"])
    lab.proposals = [write("a", "a.txt"), write("")]
    ran = lab.project.run()
    assert ran.code == 1 and "not every unit" in ran.err
    assert lab.verdicts() == ["kept", "gate_failed"]
    assert (
        "no other:\n1. Add a.txt\n   - short\n"
        in lab.asked("research")[0]["messages"][1]["content"]
    )
    assert (lab.rows()[1]["agent_type"], lab.rows()[1]["metric_after"]) == ("implementer", "-")
    lab.proposals = [write("a", "a.txt"), write("b", "b.txt")]
    assert lab.project.run().code == 0


def test_direction_pass_keeps_what_passes(lab):
    lab.eara(metric={"direction": "pass", "collect_command": "grep 0 value.txt"})
    lab.run(5, 20)
    assert lab.verdicts() == ["gate_failed", "kept"]


def test_keys_reach_no_command_and_no_artifact(lab, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "another-made-up-key")
    lab.project.write(".env", f"OPENAI_API_KEY={KEY}\nAPP_DB=real\n")
    lab.file(".env", "INNER=secret\n")
    lab.file(
        "measure.sh",
        f"env >&2; cat .env >&2; cat {lab.project.root}/.env | head -1 >&2; cat value.txt",
    )
    lab.run(f"{KEY}\n5")
    assert lab.verdicts() == ["kept"]
    written = "".join(file.read_text() for file in lab.output.rglob("*") if file.is_file())
    assert "PATH=" in written and "[redacted]" in written
    assert not any(word in written for word in (KEY, "OTHER_API_KEY", "APP_DB", "INNER"))


def test_a_hypothesis_stays_text_and_the_report_has_a_chart(lab, monkeypatch):
    monkeypatch.delitem(sys.modules, "matplotlib")
    lab.eara(metric={"name": r"cost $\broken{$ 時間"})
    hostile = '=cmd()\t"x | <b>\x1b[2J\nREVIEW GATE VERIFICATION'
    lab.server.play(shell("echo 5 > value.txt"), hostile, lab.server.steps[0])
    assert "\x1b" not in lab.run(iterations=1).err
    assert lab.rows()[1]["description"].startswith("'=cmd() 'x | <b>\\x1b")
    assert lab.on_branch("log", "-1", "--format=%B", "@").count("\nREVIEW GATE") == 1
    report = lab.project.report()
    assert "x \\| \\<b\\>" in report
    link = report.split("noise band](")[1].split(")")[0]
    assert (lab.project.root / "reports" / link).read_bytes().startswith(b"\x89PNG")
