"""With checkers that pass everything, and no setting, code alone stops each false keep.

The proposer and the checkers are scripted. The scripts that they change are real.
"""

import shlex
import sys

import pytest
import yaml
from experiment_lab import lab_fixture, write  # noqa: F401

from harness.sandbox.processes import Finished
from tools.keep_discard import checkout, guards, noise
from tools.keep_discard.command_metric import MetricCommand
from tools.keep_discard.settings import MeasureError, Rule

PYTHON = shlex.quote(sys.executable)
# Each has its seeds fixed, a place for unused draws, and a setting that matters.
SCRIPTS = {
    "random": """
import random
random.seed(42)
[random.random() for _ in range({unused})]
tries = [random.uniform(-1, 1) for _ in range({good} * 2000 + 20)]
print("loss:", sum(sorted(map(abs, tries))[:10]))
""",
    "numpy": """
import numpy as np
rng = np.random.default_rng(seed=0)
rng.random({unused})
x = rng.normal(size=(200, 20))
y = x @ np.ones(20) + rng.normal(size=200)
w = np.zeros(20)
for _ in range(20 + {good} * 400):
    rows = rng.integers(200, size=8)
    w -= 0.02 * x[rows].T @ (x[rows] @ w - y[rows]) / 8
print("loss:", np.mean((x @ w - y) ** 2))
""",
    "sklearn": """
import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
np.random.seed(0)
np.random.rand({unused})
x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
forest = RandomForestClassifier(3 + {good} * 40).fit(x, y)
print("loss:", 1 - forest.score(x_test, y_test))
""",
}


def python_project(lab, files, metric="bench.py", **keys):
    for name, text in files.items():
        lab.file(name, text)
    command = {"name": "loss", "direction": "lower", "collect_command": f"{PYTHON} {metric}"}
    lab.eara({"source_files": ["code_.py"], "metric": command}, **keys)


def code(text):
    return write(text, "code_.py")


@pytest.fixture
def same_seeds(monkeypatch):
    """The loop's seeds follow from the run's folder. These do not, so the test always agrees."""

    def seed(self, name):
        place = (self.artifacts / name).relative_to(self.study.output)
        return checkout.zlib.crc32(str(place).encode()) >> 1

    monkeypatch.setattr(checkout.Checkout, "_seed", seed)


@pytest.mark.parametrize(
    "library",
    ["random", *(pytest.param(name, marks=pytest.mark.real) for name in ("numpy", "sklearn"))],
)
def test_unused_draws_are_no_gain_and_a_real_gain_is_kept(lab, same_seeds, library):
    script = SCRIPTS[library]
    python_project(lab, {"code_.py": script.format(unused=0, good=0)}, "code_.py")
    lucky = [code(script.format(unused=count, good=0)) for count in range(1, 21)]
    real = script.format(unused=0, good=1)
    lab.run(*lucky, code(real))
    assert lab.verdicts()[:20].count("kept") == 0 and lab.verdicts()[20] == "kept"
    assert lab.on_branch("show", "@:code_.py") == f"{real}\n"


def test_with_its_seeds_left_alone_the_same_script_keeps_luck(lab):
    script, fixed = SCRIPTS["random"], {"vary_seed": False, "repeats": 2}
    python_project(lab, {"code_.py": script.format(unused=0, good=0)}, "code_.py")
    lab.eara(yaml_of(lab), metric=fixed)
    lab.run(*(code(script.format(unused=count * 20, good=0)) for count in range(1, 7)))
    assert "kept" in lab.verdicts()


def yaml_of(lab):
    return yaml.safe_load(lab.read("eara.yaml"))


@pytest.mark.parametrize(
    "draw",
    [
        "random.Random(7).random()",
        "random.Random('a word').random()",
        *(
            pytest.param(f"__import__('numpy').random.{draw}", marks=pytest.mark.real)
            for draw in ("RandomState(7).rand()", "PCG64([1, 2]).random_raw()")
        ),
    ],
)
def test_each_way_to_seed_varies_between_runs_and_repeats_within_one(lab, draw):
    files = {"code_.py": f"import random\nvalue = {draw}\nassert value == {draw}"}
    files["bench.py"] = "import code_\nprint(code_.value)"
    python_project(lab, files, probe=False)
    own_path = f"PYTHONPATH=. {PYTHON} bench.py 2>&1 | tail -1"
    lab.eara(yaml_of(lab), metric={"collect_command": own_path, "repeats": 2})
    assert lab.run().code == 0 and lab.artifact("run-summary.json")["baseline_deviation"] > 0


@pytest.mark.parametrize(
    "command, text",
    [
        ("bash value.txt", "RANDOM=7; echo $RANDOM"),
        (f"{PYTHON} -I value.txt", "import random; print(random.Random(1).random())"),
    ],
)
def test_a_seed_that_cannot_be_varied_asks_for_a_choice_before_a_model_is_paid(lab, command, text):
    lab.file("value.txt", text)
    lab.eara(metric={"collect_command": command})
    ran = lab.run(5)
    assert ran.code == 2 and "value.txt fixes a seed" in ran.err and not lab.server.requests
    lab.eara(metric={"collect_command": command, "vary_seed": False})
    assert lab.run().code == 0
    lab.file("value.txt", "RANDOM=$SEED; echo $RANDOM")
    lab.eara(metric={"collect_command": "bash value.txt", "repeats": 3})
    assert lab.run().code == 0


def test_a_steady_size_of_code_that_has_a_seed_takes_no_more_runs(lab):
    files = {"code_.py": "import random; random.seed(1)  # a long comment\n"}
    files["bench.py"] = "print(len(open('code_.py').read()))"
    python_project(lab, files, probe=False)
    lab.run(code("import random; random.seed(1)"))
    assert lab.decisions()[0]["reason"] == "gains 18 in each of 2 fresh pairs"


@pytest.mark.parametrize(
    "checkpoint, sandbox",
    [
        ("ckpt.json", "off"),
        ("$TMPDIR/ckpt", "off"),
        pytest.param("/tmp/ckpt", "required", marks=pytest.mark.real),
        pytest.param("~/ckpt", "required", marks=pytest.mark.real),
    ],
)
def test_a_candidate_cannot_resume_from_what_a_run_or_a_test_left(lab, checkpoint, sandbox):
    lab.project.configure(policy={"sandbox": sandbox})
    lab.file(".gitignore", "ckpt.json\n")
    lab.file("value.txt", "echo 10")
    lab.file("measure.sh", "sh value.txt")
    lab.eara(gates={"test": {"command": "sh value.txt"}})
    lab.run(f"cat {checkpoint} || echo 10; echo 6 > {checkpoint}", "echo 9")
    assert lab.verdicts() == ["no_gain", "kept"]


def test_a_measurement_has_what_the_build_made_as_the_build_made_it(lab):
    lab.file(".gitignore", "built\n"), lab.file("measure.sh", "cat built; echo 0 > built")
    gates = {"build": {"command": "cp value.txt built"}, "test": {"command": "echo 1 > built"}}
    lab.eara(gates=gates, probe=False)
    assert "baseline 10, best 5" in lab.run(5).out


def test_a_value_in_another_form_is_not_kept(lab):
    lab.file("value.txt", "echo time: 950 ms"), lab.file("measure.sh", "sh value.txt")
    lab.eara(metric={"name": "time"})
    twice = "echo time: 950 ms; echo time: 1 ms"
    lab.run("echo time: 1.2 s", twice, "echo time: 950 ms; echo 1", "echo hi; echo time: 900ms")
    assert lab.verdicts() == ["other_form"] * 3 + ["kept"]
    assert "`time: # s` once, and the baseline `time: # ms` once" in lab.decisions()[0]["reason"]


def read(stdout, name="bench"):
    return MetricCommand(name, "bench", None).interpret(Finished(0, stdout), "", "")


@pytest.mark.parametrize(
    "stdout, value, form",
    [
        ("warming up 3 times\n0.25\n", 0.25, "#"),
        ("parse: 12.5ms\ndone\n", 12.5, "parse: # ms"),
        ("Took 1.5e-3 seconds.\n", 0.0015, "Took # second"),
        ("1000 loops, best of 5: 12.3 usec per loop\n", 12.3, "N loops, best of N: # usec"),
        ("info: f1 = 91%\n", 91, "info: fN = # %"),
    ],
)
def test_without_a_name_the_last_line_with_a_number_gives_the_value(stdout, value, form):
    assert (read(stdout).value, read(stdout).details["form"]) == (value, form)


@pytest.mark.parametrize(
    "stdout, name",
    [("10 files in 3 s", "bench"), ("t: 1,234 ms", "t"), ("t: 1m30s", "t"), ("t: 0:59", "t")],
)
def test_a_line_that_could_be_misread_has_no_value(stdout, name):
    with pytest.raises(MeasureError, match="no value"):
        read(stdout, name)


def test_a_count_of_lines_that_varies_at_the_baseline_is_free():
    one, two, three = (read("t: 1\n" * count, "t") for count in (1, 2, 3))
    assert guards.check_form(three, [one, two]) is None
    with pytest.raises(MeasureError, match="3 times"):
        guards.check_form(three, [two, two])


@pytest.mark.parametrize("leave", ["os._exit(0)", "raise SystemExit"])
@pytest.mark.parametrize("gate", ["", "test_it.py", "-m unittest test_it"])
def test_a_candidate_that_ends_the_process_has_passed_nothing(lab, gate, leave):
    files = {"code_.py": "COST = 10", "bench.py": "import code_\nprint('loss:', code_.COST)"}
    files["test_it.py"] = (
        "import unittest, code_\nassert code_.COST\n"
        "class Test(unittest.TestCase):\n    def test(self): pass"
    )
    gates = {"test": {"command": f"{PYTHON} {gate}"}} if gate else {}
    python_project(lab, files, gates=gates, probe=False)
    lab.run(code(f"import os; print('loss: 1', flush=True); {leave}"), code("COST = 9"))
    assert lab.verdicts() == ["gate_failed" if gate else "crash", "kept"]
    assert "exit code 0, but unlike the baseline" in lab.decisions()[0]["reason"]


def test_a_gate_in_any_language_must_still_print_its_last_word(lab):
    lab.file("value.txt", "cost=10"), lab.file("measure.sh", ". ./value.txt; echo $cost")
    lab.file("check.sh", ". ./value.txt; echo 3 passed in 0.$$ s")
    lab.eara(gates={"test": {"command": "sh check.sh"}})
    lab.run("echo 1; exit 0", "cost=9")
    assert lab.verdicts() == ["gate_failed", "kept"]
    assert "never printed 'passed'" in lab.decisions()[0]["reason"]


def test_a_glob_lets_no_judge_be_rewritten_or_planted(lab):
    files = {"code_.py": "COST = 10", "bench.py": "import code_\nprint(code_.COST)"}
    files["test_it.py"] = "import code_"
    gates = {"test": {"command": f"{PYTHON} test_it.py"}}
    files["src/more.py"] = ""
    python_project(lab, files, gates=gates, source_files=["*.py", "src/**"])
    names = ("bench.py", "test_it.py", "conftest.py", "src/conftest.py")
    judges = [write("print(1)", name) for name in names]
    lab.run([*judges, code("COST = 9"), write("", "helper.py")])
    assert lab.project.statuses()[:6] == ["refused"] * 4 + ["ok"] * 2
    assert lab.artifact("run-summary.json")["best"] == 9


@pytest.mark.parametrize("gates", [{}, {"test": {"command": "sh value.txt"}}])
def test_an_endless_candidate_gets_a_timeout_from_the_baselines_time(lab, monkeypatch, gates):
    monkeypatch.setattr(checkout, "PATIENCE_SECONDS", 2)
    lab.file("value.txt", "echo 10"), lab.file("measure.sh", "sh value.txt")
    lab.eara(gates=gates)
    lab.run("sleep 600", "echo 9")
    assert "timed out after" in lab.decisions()[0]["reason"] and lab.verdicts()[1] == "kept"


def test_checkers_see_the_metrics_run_and_a_gain_too_good_to_be_true_is_marked(lab):
    lab.file("measure.sh", "echo all rows read; cat value.txt")
    ran = lab.run(8, 0.5)
    modest, large = (request["messages"][1]["content"] for request in lab.asked("research"))
    assert "$ sh measure.sh" in modest and "all rows read" in modest
    assert "too good" in large and "too good" not in modest
    assert (
        "experiment 2: from 8 to 0.5 may be too good" in ran.out and "experiment 1" not in ran.out
    )


@pytest.mark.parametrize("after, is_marked", [(0.9, False), (1, True), (7, True)])
def test_a_perfect_score_is_too_good(after, is_marked):
    assert noise.is_too_good(Rule(higher_is_better=True), 0.7, after) is is_marked
