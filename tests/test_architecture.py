"""Which code may import which."""

import ast

import pytest
from conftest import ROOT

KERNEL = ["runner", "task", "tools", "policy", "budget", "logger", "memory", "report"]
SOURCES = sorted([*ROOT.glob("harness/**/*.py"), *ROOT.glob("tools/**/*.py")])


def imported_by(file):
    """At any depth, so an import inside a function counts too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def reachable_from(modules):
    seen, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        file = ROOT / f"{module.replace('.', '/')}.py"
        if module not in seen and file.is_file():
            waiting += imported_by(file)
        seen.add(module)
    return seen


def test_the_kernel_reaches_no_tool_no_command_and_no_way_to_a_model():
    reached = reachable_from(f"harness.{name}" for name in KERNEL)
    assert {"harness.history", "harness.system.processes"} <= reached
    leaves = ("tools", "harness.cli.main", "harness.app.supervise", "harness.extras.mcp", "litellm")
    assert not [name for name in reached if name.startswith(leaves)]
    assert not {"harness.extras.programs.auto", "harness.models.hosted"} & reached


@pytest.mark.parametrize(
    "library, owner", [("litellm", "hosted.py"), ("subprocess", "processes.py")]
)
def test_one_module_owns_each_risky_import(library, owner):
    assert [file.name for file in SOURCES if library in imported_by(file)] == [owner]


def test_the_harness_knows_nothing_of_the_experiments():
    for file in ROOT.glob("harness/**/*.py"):
        text = file.read_text().lower()
        assert not any(word in text for word in ("emoji", "keep_discard", "eara")), file
