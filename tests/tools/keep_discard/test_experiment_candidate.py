"""Gates and the metric see the candidate, and the run proves that before it pays a model."""

import os
import shutil
import venv

import pytest
from experiment_lab import lab_fixture, noatime_fixture, shell, write  # noqa: F401

CORE = "src/pkg/core.py"
# Like the finder that setuptools installs, this also finds a submodule by the package's real path.
FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path=None, target=None):
        if name == "pkg":
            return PathFinder.find_spec(name, [{src!r}])
        if name.startswith("pkg."):
            return PathFinder.find_spec(name, [{src!r} + "/pkg"])

sys.meta_path.append(Finder)
"""
IN_SANDBOX = pytest.param("required", marks=pytest.mark.real)


def core(cost, answer=42):
    return write(f"COST = {cost}\nANSWER = {answer}", CORE)


def library(lab, install="path", home=None):
    """Make a `src/` library, and install it in a new environment. Returns that one's Python."""
    lab.file("src/pkg/__init__.py", "")
    lab.file(CORE, "COST = 10\nANSWER = 42\n")
    lab.file("bench.py", "from pkg.core import COST\nprint(COST)\n")
    lab.file("tests/check.py", "from pkg.core import ANSWER\nassert ANSWER == 42\n")
    lab.file(".gitignore", "__pycache__\n.venv\n")
    home = home or lab.workspace / ".venv"
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    src = lab.workspace / "src"
    if install == "path":
        (packages / "pkg.pth").write_text(f"{src}\n")
    elif install == "finder":
        (packages / "pkg_finder.py").write_text(FINDER.format(src=str(src)))
        (packages / "pkg.pth").write_text("import pkg_finder\n")
    else:
        shutil.copytree(src / "pkg", packages / "pkg")
    python = home / "bin/python"
    commands(lab, f"{python} bench.py", f"{python} tests/check.py")
    return python


def commands(lab, metric, test, **keys):
    gates = {"test": {"command": test}}
    lab.eara(source_files=["src"], metric={"collect_command": metric}, gates=gates, **keys)


@pytest.mark.parametrize("sandbox", ["off", IN_SANDBOX])
@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_sees_the_candidate(lab, install, sandbox):
    library(lab, install)
    lab.project.configure(policy={"sandbox": sandbox})
    ran = lab.run(core(1, answer=0), shell(f"rm {CORE}"), core(5))
    assert lab.verdicts() == ["gate_failed", "gate_failed", "kept"], ran.err
    assert "No module named 'pkg.core'" in lab.decisions()[1]["reason"]
    assert "warning" not in ran.err and lab.read(CORE).startswith("COST = 10")


def test_the_tests_see_the_candidate_when_only_the_benchmark_adds_src_to_its_path(lab):
    library(lab)
    lab.file("bench.py", "import sys\nsys.path.insert(0, 'src')\n" + lab.read("bench.py"))
    lab.run(core(1, answer=0))
    assert lab.verdicts() == ["gate_failed"]


def test_an_absolute_path_inside_a_script_is_refused_without_a_sandbox(lab):
    lab.file("measure.sh", f"cat {lab.workspace}/value.txt")
    ran = lab.run(5)
    assert ran.code == 2 and not lab.server.requests
    assert "the metric `sh measure.sh` gives 10 even with value.txt broken on purpose" in ran.err
    assert "install bubblewrap" in ran.err
    lab.eara(probe=False)
    assert lab.run(5).code == 0 and lab.verdicts() == ["no_gain"]


@pytest.mark.real
def test_in_the_sandbox_an_absolute_path_inside_a_script_sees_the_candidate(lab):
    lab.file("measure.sh", f"cat {lab.workspace}/value.txt")
    lab.project.configure(policy={"sandbox": "required"})
    lab.run(5)
    assert lab.verdicts() == ["kept"]


def test_a_gate_that_tests_an_installed_copy_is_refused_with_the_cure(lab):
    library(lab, install="copy")
    lab.file("bench.py", "import sys\nsys.path.insert(0, 'src')\n" + lab.read("bench.py"))
    ran = lab.run(core(1, answer=0))
    assert ran.code == 2 and not lab.server.requests
    assert "tests/check.py` passes even with" in ran.err and "pip install -e" in ran.err


def test_a_metric_that_runs_what_the_build_put_elsewhere_is_refused(lab, tmp_path):
    lab.file("measure.sh", f"cat {tmp_path}/installed")
    lab.eara(gates={"build": {"command": f"cp value.txt {tmp_path}/installed"}})
    ran = lab.run(5)
    assert ran.code == 2 and "measures something else" in ran.err


def test_a_metric_that_runs_what_the_build_put_in_the_checkout_is_accepted(lab):
    lab.file("measure.sh", "cat built")
    lab.eara(gates={"build": {"command": "cp value.txt built"}, "disk": {"command": "true"}})
    ran = lab.run(5)
    assert lab.verdicts() == ["kept"] and "warning" not in ran.err


def test_tests_that_merely_miss_the_editable_module_get_a_warning(lab):
    python = library(lab)
    lab.file("tests/check.py", "import pkg\n")
    metric = {"collect_command": f"{python} bench.py"}
    gates = {"test": {"command": f"{python} tests/check.py"}}
    lab.eara(source_files=[CORE], metric=metric, gates=gates)
    ran = lab.run()
    assert ran.code == 0 and "cannot catch a wrong change" in ran.err


@pytest.mark.parametrize("gates", [{}, {"build": {"command": "true"}}])
def test_an_editable_extension_that_nothing_builds_gets_a_warning(lab, gates):
    metric = {"collect_command": f"{library(lab)} bench.py"}
    lab.file("fast.c", "int one = 1;\n")
    lab.eara(source_files=[CORE, "fast.c"], metric=metric, gates=gates)
    assert ("neither tested nor measured" in lab.run().err) == (not gates)


def test_a_metric_at_its_worst_value_gets_a_warning(lab):
    lab.file("measure.sh", "grep -c solved value.txt; true")
    ran = lab.run()
    assert ran.code == 0 and "is that its worst value?" in ran.err


def test_the_probe_works_on_a_disk_that_records_no_reads(lab, noatime):
    python = library(lab)
    assert lab.run().code == 0
    commands(lab, f"{python} bench.py", f"{python} -I tests/check.py")  # It ignores PYTHONPATH.
    assert "tests something else" in lab.run().err


def test_a_copied_project_whose_install_names_the_original_is_refused_on_resume(lab, tmp_path):
    library(lab, home=tmp_path / "venv")
    lab.project.configure(budget={"max_llm_calls": 0})
    assert lab.run(core(5)).code == 3
    lab.move(tmp_path / "copy", shutil.copytree)
    lab.project.configure(budget={"max_llm_calls": 50})
    ran = lab.project.cli("resume", "--yes")
    assert ran.code == 2 and "measures something else" in ran.err and not lab.server.requests

    next(tmp_path.glob("venv/lib/*/site-packages/pkg.pth")).write_text(f"{lab.workspace}/src\n")
    assert lab.project.cli("resume", "--yes").code == 0 and lab.verdicts() == ["kept"]


@pytest.mark.real
def test_the_sandbox_has_only_the_devices_that_the_policy_names(lab):
    device = next(
        f"/dev/{name}" for name in ("fuse", "mqueue", "kmsg") if os.path.exists(f"/dev/{name}")
    )
    lab.file("measure.sh", f"test -e {device} && cat value.txt")
    lab.project.configure(policy={"sandbox": "required"})
    assert lab.run().code == 2
    lab.project.configure(policy={"devices": [device]})
    assert lab.run().code == 0
