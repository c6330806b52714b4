"""Which code may import which, and which may touch the process."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

import harness
from harness import events, logger

DOORS = ("__init__", "__main__")  # These only lead to the command line and the library.
CORE = sorted(file for file in ROOT.glob("harness/*.py") if file.stem not in DOORS)
LAYERS = ["core", "formats", "files", "sandbox", "models", "runs", "extras", "cli", "doors"]
# The example tool is a file that `init` copies, and no part of the harness.
HARNESS = sorted(set(ROOT.glob("harness/**/*.py")) - {ROOT / "harness/cli/example_tool.py"})
TOOLS = sorted(ROOT.glob("tools/**/*.py"))


def name_of(file):
    return file.relative_to(ROOT).as_posix()


def modules_imported(source):
    """At any depth, so an import inside a function or only for types counts too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                is_module = file_of(f"{node.module}.{alias.name}")
                yield f"{node.module}.{alias.name}" if is_module else node.module


def file_of(module):
    path = module.replace(".", "/")
    return next(
        (name for name in (f"{path}.py", f"{path}/__init__.py") if (ROOT / name).is_file()), None
    )


def import_graph(**added):
    """The harness's files and those that each imports, with `added` source after a flat file's."""
    graph = {}
    for file in HARNESS:
        source = file.read_text()
        if file.parent.name == "harness":
            source += added.get(file.stem, "")
        modules = [name for name in modules_imported(source) if name.split(".")[0] == "harness"]
        graph[name_of(file)] = {file_of(module) for module in modules}
    return graph


def layer_of(name):
    _, first, *more = name.removesuffix(".py").split("/")
    return LAYERS.index(first if more else "doors" if first in DOORS else "core")


def upward_imports(graph):
    """A run that uses an extra may import it then. The test after next sees to that."""
    upward = [(a, b) for a, imports in graph.items() for b in imports if layer_of(b) > layer_of(a)]
    return [(a, b) for a, b in upward if not ("/runs/" in a and "/extras/" in b)]


def test_no_import_points_upward_or_goes_in_a_circle():
    graph = import_graph()
    assert upward_imports(graph) == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(HARNESS)


def test_the_rule_notices_a_type_only_import_and_a_circle_within_a_layer():
    graph = import_graph(budget="if TYPE_CHECKING:\n    from harness.files import tree")
    assert upward_imports(graph) == [("harness/budget.py", "harness/files/tree.py")]
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(tools="from harness import policy")).prepare()


def test_harness_files_import_each_other_by_their_whole_names():
    """A relative import would slip past the rule above."""
    assert [name_of(f) for f in HARNESS if re.search(r"^\s*from \.", f.read_text(), re.M)] == []


def test_an_extra_is_imported_only_by_a_run_that_uses_it():
    for file in HARNESS:
        if not {"extras", "cli"} & set(file.parts):
            assert not re.search(r"^(from|import) harness\.extras", file.read_text(), re.M), file


def test_the_core_runs_with_every_sub_package_deleted(tmp_path):
    (tmp_path / "harness").mkdir()
    for file in ROOT.glob("harness/*.py"):
        shutil.copy(file, tmp_path / "harness")
    (tmp_path / "docs").mkdir()
    script = shutil.copy(ROOT / "docs/by_hand.py", tmp_path / "docs")
    shown = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert "-> refused" in shown and "NOT MET" in shown and shown.endswith("\ndone\n")
    [folder] = tmp_path.glob("by-hand-*")
    assert [file.read_text() for file in folder.glob("workspace/*")] == ["Hello"]
    assert (folder / "report.md").read_text().startswith("# Outcome: done")
    assert logger.read(folder / "journal.jsonl")[-1]["exit_code"] == 0


def test_each_event_that_the_core_writes_is_described_in_one_place():
    source = "".join(file.read_text() for file in CORE)
    written = set(re.findall(r'\.(?:write|record)\(\s*"(\w+)"', source))
    assert len(written) > 12 and written <= set(re.findall(r"\w+", events.__doc__))


@pytest.mark.parametrize(
    "part, globs",
    [
        ("The loop", ["harness/runner.py"]),
        ("The core", ["harness/[a-z]*.py"]),
        ("The rest of the harness", ["harness/[!e]*/**/*.py", "tools/*.py"]),
        ("What is optional", ["harness/extras/**/*.py", "tools/*/**/*.py"]),
    ],
)
def test_each_part_is_as_long_as_the_readme_says(part, globs):
    stated = re.search(rf"\| {part} \|.*\| ([\d,]+) \|", (ROOT / "README.md").read_text())
    lines = sum(len(file.read_text().splitlines()) for glob in globs for file in ROOT.glob(glob))
    assert lines == pytest.approx(int(stated[1].replace(",", "")), rel=0.05)


@pytest.mark.parametrize(
    "library, owners",
    [
        ("litellm", ["harness/models/litellm_client.py"]),
        (
            "subprocess",
            [
                "harness/models/local/engine.py",
                "harness/sandbox/host.py",
                "harness/sandbox/processes.py",
            ],
        ),
    ],
)
def test_few_modules_own_each_risky_import(library, owners):
    found = [name_of(f) for f in HARNESS + TOOLS if library in modules_imported(f.read_text())]
    assert found == owners


def test_only_the_command_line_touches_signals_streams_and_the_environment():
    touches = re.compile(
        r"os\.(environ|getenv|putenv|chdir)|sys\.std(in|out|err)|redirect_std|signal\.signal\("
        r"|(?<![\w.`])(print|input)\("
    )
    outside = [file for file in HARNESS + TOOLS if file.parent.name != "cli"]
    found = [name_of(file) for file in outside if touches.search(file.read_text())]
    # litellm reads fixed switches as it starts, and that file takes them back at once.
    # The others are scripts, which run in processes of their own.
    names = ["enter_landlock.py", "environment.py", "import_hook.py"]
    hook = "tools/keep_discard/compute/hook.py"
    engine = "harness/models/local/engine.py"
    assert found == [engine, *(f"harness/sandbox/{name}" for name in names), hook]


def test_tools_use_the_documented_context_alone():
    page = (ROOT / "docs/extending.md").read_text().partition("\n## MCP")[0]
    documented = set(re.findall(r"`(\w+)[(`]", page.partition("### The context")[2]))
    used = set()
    for file in TOOLS:
        used.update(re.findall(r"(?<!harness\.)context\.(\w+)", file.read_text()))
    assert len(used) > 10 and used <= documented


@pytest.mark.parametrize("file", sorted(ROOT.glob("tools/*.py")), ids=name_of)
def test_a_single_file_tool_imports_only_public_names(file):
    """So it is a true example, and a copy of it outlives a release."""
    source = file.read_text()
    assert {name for name in modules_imported(source) if name.startswith("harness")} == {"harness"}
    names = re.search(r"^from harness import (.*)", source, re.M)[1]
    assert set(names.split(", ")) <= set(harness.__all__)
    assert set(re.findall(r"\bplan\.(\w+)", source)) <= {"skills"}


def test_the_harness_knows_nothing_of_the_experiments():
    for file in HARNESS:
        text = file.read_text().lower()
        assert not any(word in text for word in ("emoji", "keep_discard", "eara")), file
