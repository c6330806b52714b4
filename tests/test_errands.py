"""The errands measure what they claim to: no check passes for free, and each can be met."""

import shutil
from pathlib import Path

import pytest
from scripted import call

from harness.formats.criteria import parse_criterion
from harness.formats.task_file import parse_task

BENCHMARKS = Path(__file__).parent / "benchmarks"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(BENCHMARKS)
    import run_errands

ERRANDS = run_errands.errands(*run_errands.SETS)
every_errand = pytest.mark.parametrize("errand", ERRANDS, ids=lambda errand: errand.name)


def problem_with(errand, project):
    verdict = run_errands.check(errand, project)
    assert not verdict.stderr
    assert (verdict.returncode, len(verdict.stdout.splitlines())) in [(0, 0), (1, 1)]
    return verdict.stdout.strip()


def test_there_are_sixteen_to_tune_on_and_eight_held_out():
    assert [len(run_errands.errands(name)) for name in ("tuning", "held_out")] == [16, 8]
    assert len({errand.name for errand in ERRANDS}) == 24


@every_errand
def test_a_task_is_one_paragraph_that_names_no_tool(errand):
    task = parse_task((errand / "task.md").read_text(), "task.md")
    assert task.allowed is None
    assert task.criteria == ['`python "$HARNESS_TASK_DIR/../../run_check.py"` passes']
    assert run_errands.ERRANDS / task.settings.workspace == errand / "workspace"
    assert parse_criterion(task.criteria[0]).kind == "passes"
    assert not any(word in task.text for word in ["\n", "#", *run_errands.TOOLS])


@every_errand
def test_a_check_fails_until_the_errand_is_solved(errand, tmp_path):
    run_errands.copy_inputs(errand, tmp_path / "workspace")
    assert problem_with(errand, tmp_path)
    shutil.copytree(errand / "solution", tmp_path / "workspace", dirs_exist_ok=True)
    assert not problem_with(errand, tmp_path)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"port.txt": " The port is 7341.\n\n"}, ""),
        ({"port.txt": "17341"}, "port.txt does not hold the right port"),
        ({"port.txt": "port = 7341\nworkers = 6"}, "port.txt holds more than the port"),
        ({"port.txt": "7341", "server.conf": ""}, "server.conf should not have been changed"),
    ],
)
def test_any_wording_passes_but_no_guess_dump_or_damage(files, problem, tmp_path):
    errand = run_errands.ERRANDS / "tuning/look_up_port"
    run_errands.copy_inputs(errand, tmp_path / "workspace")
    for name, text in files.items():
        (tmp_path / "workspace" / name).write_text(text)
    assert problem_with(errand, tmp_path) == problem


def test_the_table_adds_up_each_harness():
    row = {"harness": "ours", "done": True, "first": False, "calls": 3, "tokens": 900}
    rows = [row | {"set": "tuning"}, row | {"set": "held_out", "done": False}]
    *_, line = run_errands.table(rows)
    assert line == "| ours | 1 of 1 | 0 of 1 | 1 of 2 | 0 of 2 | 6 | 1,800 |"


@pytest.mark.parametrize("damage, code", [([], 0), (["server.conf"], 1)])
def test_a_check_works_inside_a_batch(project, server, damage, code):
    run_errands.copy_for_a_batch(project.root / "errands")
    writes = [call("write_file", path=name, content="7341") for name in ["port.txt", *damage]]
    server.play(*writes, "Done.")
    flags = ["--model", "openai/scripted", "--set", f"model.api_base={server.url}", "--yes"]
    flags += ["--config", "errands/harness.yaml", "--attempts", "1"]
    assert project.cli("batch", "errands/tuning/look_up_port/task.md", *flags).code == code


def test_a_batch_makes_each_workspace_that_is_missing(project, server):
    run_errands.copy_for_a_batch(project.root / "errands")
    server.play("Done.")
    tasks = [f"errands/tuning/{name}/task.md" for name in ("look_up_port", "write_shopping")]
    flags = ["--model", "openai/scripted", "--set", f"model.api_base={server.url}", "--yes"]
    project.cli("batch", *tasks, *flags, "--config", "errands/harness.yaml", "-j", "1")
    assert (project.root / "errands/tuning/write_shopping/workspace").is_dir()
    assert "shopping.txt does not exist" in str(server.requests)
