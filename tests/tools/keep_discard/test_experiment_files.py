"""The two files that users bring: eara.yaml and results.tsv."""

import re
import shutil

import pytest
from conftest import ROOT
from experiment_lab import lab_fixture, write  # noqa: F401

from tools.keep_discard import ledger, prompts
from tools.keep_discard.records import Record
from tools.keep_discard.settings import Measurement, Settings

OUTSIDE = {"projects": [{"name": "far", "root": "/elsewhere", "allowed_file_patterns": ["*"]}]}


def test_a_dry_run_shows_everything_and_does_nothing(lab):
    overrides = {"review": {"agent_count_gate": {"reviewer_agents": ["code_quality", "legal"]}}}
    lab.eara(
        strictness={
            "profile": "ultra",
            "overrides": overrides | {"gates": {"test": {"command": "a"}}},
        },
        gates={"test": {"command": "python gone.py"}, "types": {"command": "touch ran"}},
        metric={"holdout_command": "cat held", "target": "1e-3"},
        eara_version=2.0,
    )
    ran = lab.dry_run()
    assert ran.code == 0 and "gone.py, which a command names, is not on disk" in ran.err
    for line in (
        "metric cost (lower is better): sh measure.sh",
        "holdout: cat held",
        "gate test: python gone.py\n  gate types: touch ran\n",
        "editable: value.txt",
        "reviewers: spec_compliance, code_quality, legal\n",
        "at most 5 fixes",
        "stop: at the first of the target 0.001; one gate failing in 5",
    ):
        assert line in ran.out
    assert len(list(lab.workspace.iterdir())) == 3 and not (lab.project.root / "logs").exists()


@pytest.mark.parametrize("content", ["", "# To be written.\n"])
def test_an_empty_file_is_named(lab, content):
    lab.file("eara.yaml", content)
    ran = lab.run()
    assert ran.code == 2 and "eara.yaml is empty" in ran.err and not lab.server.requests


def test_normal_has_one_reviewer_unless_the_file_asks_for_two(lab):
    ran = lab.dry_run()
    assert "reviewers: spec_compliance\n" in ran.out and "eara.yaml" not in ran.err
    lab.eara(review={"default_policy": "spec_and_quality"})
    assert "reviewers: spec_compliance, code_quality\n" in lab.dry_run().out


@pytest.mark.parametrize(
    "keys, named",
    [
        ({"colour": "blue"}, "colour"),
        ({"metric": {"baseline": 0}}, "metric.baseline"),
        ({"gates": {"test": "all tests pass"}}, "gates.test (text without"),
        ({"logging": {"results_file": "value.txt"}}, "the log goes to value.harness.tsv"),
        ({"gates": {"build": {"required": True}}}, "gates.build is required"),
        ({"loop": {"collaborative": {"cross_pollination": False}}}, "cross_pollination"),
        ({"loop": {"behavior": {"auto_revert_on_discard": False}}}, "auto_revert_on_discard"),
        ({"review": {"commit_gate": {"enabled": False}}}, "review.commit_gate.enabled"),
        ({"review": {"reviewers": {"spec_compliance": {"enabled": False}}}}, "spec_compliance"),
        ({"metric": {"repeats": 1}}, "noise can be kept"),
    ],
)
def test_what_is_not_enforced_is_named(lab, keys, named):
    lab.eara(**keys)
    ran = lab.dry_run()
    assert ran.code == 0 and named in ran.err


@pytest.mark.parametrize(
    "keys, problem",
    [
        ({"compute": "modal"}, "`compute: modal` is not supported"),
        ({"boundaries": OUTSIDE}, "project far is outside the workspace"),
        ({"link_paths": ["data"]}, "data is not on disk"),
        ({"metric": {"hidden": ["tset.jsonl"]}}, "no file on disk matches tset.jsonl"),
        ({"gates": {"small": {"metric": "size", "threshold": 3}}}, "must be an operator"),
        ({"gates": {"build": {"command": "pip install -q -e ."}}}, "Take the install out"),
        ({"gates": {"test": {"command": "pip install '.[dev]' && pytest"}}}, "Take the install"),
        ({"gates": {"test": {"command": "pip install -e . && tox -t a"}}}, "Take the install"),
    ],
)
def test_what_cannot_be_done_warns_a_dry_run_and_stops_a_real_one(lab, keys, problem):
    lab.eara(**keys)
    dry, real = lab.dry_run(), lab.run(5)
    assert (dry.code, real.code) == (0, 2) and problem in dry.err and problem in real.err


@pytest.mark.parametrize(
    "keys, problem",
    [
        ({"boundries": {}}, r"eara.yaml:\d+: boundries: .*did you mean 'boundaries'"),
        ({"metric": {"holdout_comand": "x"}}, "did you mean 'holdout_command'"),
        ({"gates": {"test": {"comand": "x"}}}, "did you mean 'command'"),
        (
            {"boundaries": {"projects": [{"name": "a", "root": ".", "forbidden": []}]}},
            "unknown key",
        ),
        ({"strictness": "ultar"}, "did you mean 'ultra'"),
        ({"metric": {"direction": "down"}}, "unknown value 'down'"),
        ({"metric": {"repeats": 0}}, "greater than 0"),
        ({"link_paths": ["../x"]}, "must lie inside the workspace"),
        ({"logging": {"results_file": "../x.tsv"}}, "must lie inside the workspace"),
        ({"instructions": "gone.md"}, "gone.md: No such file"),
        ({"instructions": ".env"}, "hidden from tools"),
        ({"metric": {"hiden": ["x"]}}, "did you mean 'hidden'"),
        ({"logging": {"results_file": "value.txt/log.tsv"}}, "cannot be written"),
    ],
)
def test_a_mistake_is_refused_with_its_place(lab, keys, problem):
    lab.eara(**keys)
    ran = lab.dry_run()
    assert ran.code == 2 and re.search(problem, ran.err)


def test_a_local_install_and_an_unreadable_advisory_threshold_stop_nothing(lab):
    small = {"metric": "size", "threshold": "small", "required": False}
    lab.eara(gates={"build": {"command": ": pip install --target lib ."}, "small": small})
    ran = lab.run()
    assert ran.code == 0 and "must be an operator" in ran.err


@pytest.mark.real
def test_an_install_is_left_to_the_sandbox_where_there_is_one(lab):
    lab.project.configure(policy={"sandbox": "auto"})
    lab.eara(gates={"build": {"command": ": pip install -e ."}})
    assert lab.run().code == 0


def test_the_keys_of_the_ultra_profile_that_code_can_enforce_get_no_warning(lab):
    review = {"contract_negotiation": {"enabled": True}}
    review["evidence_requirements"] = {"require_file_sizes": True}
    lab.eara(strictness="ultra", review=review, framing={"correction_protocol": "halt_and_audit"})
    assert "not enforced: framing.correction_protocol\n" in lab.dry_run().err


def test_the_training_dialect_needs_something_to_run(lab):
    keys = {"metric": "loss", "metric_direction": "lower", "source_files": ["value.txt"]}
    lab.eara(keys)
    ran = lab.run()
    assert ran.code == 2 and "says what to run" in ran.err
    lab.eara(keys, train_script="my train.py")
    assert "(lower is better): python 'my train.py'" in lab.dry_run().out


def test_config_json_names_the_workers(lab):
    lab.eara(parallel={"env": {"W": "{worker}"}})
    lab.run()
    unset = {"workers": None, "launcher": "", "scheduler": "", "rented": None}
    assert lab.artifact("config.json")["parallel"] == {"env": {"W": "{worker}"}, **unset}


def test_calibration_needs_a_way_to_read(lab):
    lab.eara(strictness="ultra")
    assert "must allow read_file" not in lab.dry_run().err
    lab.project.task(driver=["keep_discard"], allowed_tools=["write_file"])
    assert "must allow read_file" in lab.dry_run().err


def append(file, record):
    entry = ledger.entry(file, Settings(file.parent, (), file.parent), record)
    ledger.append_once(file, *entry)
    return entry


@pytest.mark.parametrize(
    "dialect, row",
    [
        ("v2", "\tE042\tloop_iteration\tkeep\t2\t1.5\tskip\tabcdef0\ta b\t-\t90"),
        ("ml", "abcdef0\t1.500000\t1.5\tkeep\ta b"),
        ("autoresearch", "abcdef0\t1.500000\t2.0\tkeep\ta b"),
    ],
)
@pytest.mark.parametrize("start, ending", [("", "\n"), ("\ufeff", "\r\n")])
def test_the_log_is_appended_to_in_its_own_dialect(tmp_path, dialect, row, start, ending):
    header = ledger.HEADERS[dialect].replace(" ", "\t")
    old = f"{start}{header}{ending}x\tE041\tunfinished".encode()
    (file := tmp_path / "results.tsv").write_bytes(old)
    sample = Measurement(1.5, {"peak_vram_mb": 2048})
    facts = {"hypothesis": "a\tb\n", "before": 2, "value": 1.5, "samples": [sample], "seconds": 90}
    append(file, Record(1, "abcdef012", **facts))
    assert file.read_bytes().startswith(old + ending.encode())
    assert file.read_bytes().endswith((row + ending).encode())


def test_columns_go_by_name(tmp_path):
    file = tmp_path / "results.tsv"
    file.write_text('"Status"\tcommit\tnotes\tmetric_value\ttime_min\tdescription\n')
    assert append(file, Record(1, "abc", hypothesis="h"))[0] == "keep\tabc\t-\t0.000000\t0.0\th\n"


def test_a_row_that_a_crash_cut_short_is_completed_once(tmp_path):
    entry = append(file := tmp_path / "new" / "results.tsv", Record(0, "abc"))
    whole = file.read_bytes()
    for size in (0, len(whole) - 9, len(whole)):
        file.write_bytes(whole[:size])
        ledger.append_once(file, *entry)
        assert file.read_bytes() == whole


def test_the_proposer_learns_from_earlier_runs_but_their_values_count_for_nothing(lab):
    lab.file("results.tsv", ledger.HEADERS["ml"].replace(" ", "\t") + "\nabc\t0\t1\tkeep\tunroll\n")
    lab.run(11)
    prompt = lab.asked("proposer")[0]["messages"][1]["content"]
    assert "- keep: unroll" in prompt and "Best so far: 10" in prompt


def test_the_shipped_example_is_measured_and_its_tests_refuse_a_wrong_change(lab):
    root = lab.project.root
    ignore = shutil.ignore_patterns("results.tsv")
    shutil.copytree(ROOT / "workspace/optimize", root / "workspace/optimize", ignore=ignore)
    shutil.copy(ROOT / "tasks/optimize.md", root / "task.md")
    lab.project.configure(tools=dict.fromkeys(["list_files", "search_files", "edit_file"]))
    lab.run(write(lab.read("optimize/wordstats.py").replace("a < b", "a > b"), "wordstats.py"))
    assert lab.verdicts() == ["gate_failed"] and lab.artifact("run-summary.json")["baseline"] > 0


def test_all_28_rationalizations_are_ruled_out_or_halt_signals():
    source = (ROOT / "tools/keep_discard/prompts.yaml").read_text(encoding="utf-8")
    ruled_out = " ".join(re.findall(r"^#.*", source, re.MULTILINE))
    named = re.findall(r"R\d\d", ruled_out + str(prompts.data("prompts")["halt_signals"]))
    assert sorted(named) == [f"R{n:02}" for n in range(1, 29)]
