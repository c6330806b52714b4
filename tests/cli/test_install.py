"""`init`, and the package as it is installed from a wheel and from a git URL."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from conftest import ROOT, TINY
from scripted import call

from harness import __version__
from harness.cli import init

LEFTOVERS = (
    *(".env", "tasks/.env", "logs/run/journal.jsonl", "reports/run.md", "workspace/hello.md"),
    *("workspace/private/letter.md", "workspace/fix_tests/__pycache__/bills.cpython-311.pyc"),
    *("workspace/fix_tests/.pytest_cache/.gitignore", "workspace/optimize/results.tsv"),
    *("workspace/optimize/.autoresearch-runs/1/config.json", "tasks/auto-state.json"),
    "memory.md",
)


def used_checkout(place):
    """A copy of the project, with all that runs leave in one."""
    skipped = shutil.ignore_patterns("__pycache__", ".*_cache", ".git", ".env")
    for name in ("harness", "tools", "tasks", "policies", "workspace", ".agents"):
        shutil.copytree(ROOT / name, place / name, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE", "harness.yaml", ".env.example"):
        shutil.copy(ROOT / name, place)
    for name in LEFTOVERS:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_text("- left by a run\n")
    return place


def files_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def leftovers_in(folder):
    return [name for name, content in files_in(folder).items() if b"left by a run" in content]


def test_init_writes_a_project_that_is_ready_to_run(project):
    ran = project.cli("init", "a/my project")
    assert ran.code == 0 and "cd 'a/my project'" in ran.out and "kept" not in ran.out
    files = files_in(project.root / "a/my project")
    assert {"harness.yaml", "memory.md", ".env.example", "policies/default.yaml"} <= files.keys()
    assert ".env" in files[".gitignore"].decode().split()
    for folder in init.FOLDERS:
        assert any(name.startswith(f"{folder}/") for name in files), folder
    config = "a/my project/harness.yaml"
    planned = project.cli("run", "a/my project/tasks/hello.md", "--config", config, "--dry-run")
    assert planned.code == 0 and "write_file: ask" in planned.out


def test_the_example_tool_is_listed_and_works(project, server, monkeypatch):
    project.cli("init", "mine")
    project.write("mine/workspace/a.txt", "one two\nthree\n")
    project.task(allowed_tools=["word_count"])
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    counts = [call("word_count", path=path) for path in ("a.txt", "notes", "../memory.md")]
    flags = ["--config", "mine/harness.yaml", "--model", "openai/scripted"]
    assert project.run(counts, "Done.", flags=flags).code == 0
    counted, no_file, outside = server.results()
    assert json.loads(counted) == {"lines": 2, "words": 3}
    assert "notes is not a file" in no_file and "refused" in outside


def test_init_overwrites_nothing_and_says_what_it_kept(project):
    project.write("tasks/hello.md", "mine")
    project.write(".gitignore", "mine")
    (project.root / "memory.md").symlink_to("nowhere.md")
    before = files_in(project.root)
    ran = project.cli("init")
    assert ran.code == 0 and "lists .env" in ran.out and "cd " not in ran.out
    kept = {line.split()[1] for line in ran.out.splitlines() if line.startswith("kept")}
    assert kept == {"harness.yaml:", "memory.md:", ".gitignore:", "tasks/hello.md:"}
    after = files_in(project.root)
    assert before.items() < after.items() and "nowhere.md" not in after
    assert "wrote 0 files" in project.cli("init").out


@pytest.mark.parametrize("file", ["mine", "mine/tasks"])
def test_a_file_in_a_folders_place_is_a_clear_error(project, file):
    project.write(file, "a file")
    before = files_in(project.root)
    ran = project.cli("init", "mine")
    assert ran.code == 2 and f"{file} is not a folder" in ran.err
    assert files_in(project.root) == before


def test_init_copies_new_samples_and_no_leftovers(project, tmp_path, monkeypatch):
    checkout = used_checkout(tmp_path / "checkout")
    (checkout / "workspace/notes/new.md").write_text("a new sample")
    (checkout / "workspace/notes/.gitignore").write_text("drafts/")
    monkeypatch.setattr(init, "BUNDLED", checkout)
    assert project.cli("init", "mine").code == 0
    assert project.read("mine/workspace/notes/new.md") == "a new sample"
    assert project.read("mine/workspace/notes/.gitignore") == "drafts/"
    assert leftovers_in(checkout) and not leftovers_in(project.root / "mine")


def output_of(*argv, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installed:
    """An environment that borrows this one's dependencies, and a starter project beside it."""

    def __init__(self, place, way):
        venv.create(place / "venv", symlinks=True)
        self.bin, self.project = place / "venv/bin", place / "mine"
        (self.packages,) = place.glob("venv/lib/python*/site-packages")
        # A folder in a .pth file brings no .pth files along, so an editable install stays out.
        (self.packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        pip = [self.bin / "python", "-m", "pip"]
        source, alone = used_checkout(place / "source"), ["--no-deps", "--no-build-isolation"]
        if way == "wheel":
            output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
            (target,) = source.glob("dist/*.whl")
        else:
            git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
            for words in (
                ["init"],
                ["add", "--force", "."],
                ["commit", "--no-gpg-sign", "-m", "Test"],
            ):
                output_of(*git, *words, cwd=source)
            target = f"git+{source.as_uri()}"
        output_of(*pip, "install", "--no-index", "--ignore-installed", *alone, target, cwd=place)
        shutil.rmtree(source)
        output_of(self.bin / "agent-harness", "init", "mine", cwd=place)
        self.starter = files_in(self.project)

    def run(self, program, *words):
        return output_of(self.bin / program, *words, cwd=self.project)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    return Installed(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.real
def test_only_harness_is_installed_and_no_leftover(installed):
    names = {path.name for path in installed.packages.iterdir()} - {"borrowed.pth"}
    assert names == {"harness", f"agent_harness-{__version__}.dist-info"}
    assert not leftovers_in(installed.packages)
    code = "from harness.formats import tool_files; print(tool_files.BUNDLED)"
    bundled = Path(installed.run("python", "-c", code).strip())
    assert bundled == (installed.packages / "harness/bundled").resolve()


@pytest.mark.real
def test_an_installed_init_writes_what_the_checkouts_does(installed):
    assert installed.starter == init.starter_files()


@pytest.mark.real
def test_both_scripts_work(installed):
    assert installed.run("agent-harness", "--version") == f"agent-harness {__version__}\n"
    assert "usage: auto-run" in installed.run("auto-run", "help")


@pytest.mark.real
def test_every_starter_task_passes_a_dry_run(installed):
    tasks = sorted([*installed.project.glob("tasks/*.md"), *installed.project.glob("tasks/*.py")])
    assert len(tasks) > 3
    for task in tasks:
        inputs = task.with_suffix(".csv")
        words = ["batch", task, "--inputs", inputs] if inputs.exists() else ["run", task]
        assert "Budget:" in installed.run("agent-harness", *words, "--dry-run")


@pytest.mark.real
def test_the_embedded_model_runs_from_an_installed_copy(installed):
    question = "What is the capital of France? Answer in one word.\n\n# Allowed tools\n\n- none\n"
    (installed.project / "ask.md").write_text(f"# Task\n\n{question}")
    words = ["run", "ask.md", "--json"]
    result = json.loads(installed.run("agent-harness", *words, "--model", f"local/{TINY}"))
    assert "Paris" in result["answer"]
