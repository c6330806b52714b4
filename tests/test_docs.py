"""The docs show the real source, their links lead somewhere, and the tutorial's commands work."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from conftest import ROOT
from scripted import call

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "chapter", re.split(r"\n## \d+\. ", TUTORIAL)[1:], ids=lambda text: text[:12]
)
def test_each_excerpt_equals_the_source(chapter):
    source = (ROOT / re.search(r"Open\s+\[.*?\]\(\.\./(.*?)\)", chapter)[1]).read_text()
    excerpts = blocks(chapter, "python")
    assert excerpts and "**Break it.**" in chapter
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, " " * depth) in source for depth in (0, 4, 8, 12))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    [command] = [b for b in blocks(PAGES[0].read_text(), "sh") if "pytest -n" in b]
    assert command.strip() in (ROOT / ".ci/run").read_text()


def test_the_examples_in_the_reference_pages_work(project, server):
    def example(page, language):
        return blocks((ROOT / "docs" / page).read_text(), language)[0]

    project.write("task.md", example("tasks.md", "markdown"))
    project.write("policies/default.yaml", example("config.md", "yaml"))
    assert project.run(flags=["--dry-run", "--model", "ollama/any"]).code == 0
    project.task()
    project.write("tools/line_count.py", example("tools.md", "python"))
    project.write("workspace/a", "1\n2\n")
    project.configure(tools={"line_count": None})
    project.run(call("line_count", path="a"), "Done.")
    assert server.results() == ["2"]


@pytest.mark.real
def test_the_tutorials_commands_print_what_it_says(tmp_path):
    shutil.copy(ROOT / "agent.py", tmp_path)
    steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", TUTORIAL, re.DOTALL)
    script = "echo @@@\n".join(commands for commands, _ in steps)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    for (commands, expected), output in zip(steps, done.stdout.split("@@@\n"), strict=True):
        in_order = ".*".join(map(re.escape, expected.splitlines()))
        assert re.search(in_order, output, re.DOTALL), f"{commands}\n{output}"
        assert "Traceback" not in output
