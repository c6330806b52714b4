"""The docs show the real source, their links lead somewhere, and the tutorial's commands work."""

import ast
import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from conftest import ROOT
from scripted import call

import harness
from harness.formats.config import Limits, PolicyFile

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def names_in(page, heading):
    """The words that open a code span, from a heading of the page on."""
    text = (ROOT / "docs" / page).read_text().partition(f"\n{heading}\n")[2]
    return set(re.findall(r"`(\w+)[(`]", text))


@pytest.mark.parametrize(
    "chapter", re.split(r"\n## \d+\. ", TUTORIAL)[1:], ids=lambda text: text[:12]
)
def test_each_excerpt_equals_the_source(chapter):
    source = (ROOT / re.search(r"Open\s+\[.*?\]\(\.\./(.*?)\)", chapter)[1]).read_text()
    excerpts = blocks(chapter, "python")
    assert excerpts and "**Break it.**" in chapter
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, " " * depth) in source for depth in range(0, 20, 4))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        if not file.exists() or (anchor and anchor not in anchors_of(file)):
            broken.append((target, anchor))
    assert broken == []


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


def test_the_example_driver_works(project):
    page = (ROOT / "docs/tools.md").read_text()
    project.write("tools/stocktake.py", blocks(page, "python")[1])
    project.configure(tools={"stocktake": None})
    project.task(driver=["stocktake"])
    assert project.run(flags=["--shelf", "jars"]).code == 2
    assert "counts jars" in project.run(flags=["--shelf", "jars", "--dry-run"]).out
    project.write("workspace/jars/jam", "")
    assert project.run(flags=["--shelf", "jars"]).out == "1\n"


def test_every_public_member_of_the_context_is_documented():
    source = (ROOT / "harness/runs/context.py").read_text()
    members = {*re.findall(r"def ([a-z]\w*)", source), *re.findall(r"self\.([a-z]\w*) =", source)}
    assert members - names_in("tools.md", "## The context") == {"run"}


def test_every_limit_policy_key_and_public_name_is_documented():
    assert set(Limits.model_fields) <= names_in("config.md", "## Budget")
    assert set(PolicyFile.model_fields) <= names_in("config.md", "## Policy")
    surface = (ROOT / "docs/tasks.md").read_text().partition("## The public surface")[2]
    assert set(re.findall(r"`harness\.(\w+)`", surface)) == set(harness.__all__)


def test_every_type_of_event_is_documented():
    written = set()
    for file in ROOT.glob("harness/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            is_call = isinstance(node, ast.Call) and node.args
            if is_call and ast.unparse(node.func).endswith(("journal.write", ".record")):
                written.add(getattr(node.args[0], "value", None))
    assert len(written) > 20 and written - {None} <= names_in("journal.md", "## Format 1")


def test_the_tutorials_commands_print_what_it_says(tmp_path):
    steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", TUTORIAL, re.DOTALL)
    script = "echo @@@\n".join(commands for commands, _ in steps)
    # A run that named no scripted model would download a real one.
    assert all("--model scripted/" in run for run in re.findall("agent-harness run .*", script))
    this_checkout = shlex.join([sys.executable, str(ROOT / "agent.py")])
    done = subprocess.run(
        ["bash", "-c", f'exec 2>&1\nagent-harness() {{ {this_checkout} "$@"; }}\n{script}'],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    wrong = []
    for (commands, expected), output in zip(steps, done.stdout.split("@@@\n"), strict=True):
        in_order = ".*".join(map(re.escape, expected.splitlines()))
        if not re.search(in_order, output, re.DOTALL) or "Traceback" in output:
            wrong.append(f"{commands}\n{output}")
    assert not wrong, "\n".join(wrong)
