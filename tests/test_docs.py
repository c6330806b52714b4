"""The docs agree with the code: names exist, links lead somewhere, and examples run."""

import argparse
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
from harness.cli.main import build_parser
from harness.formats import config

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def section(page, heading):
    """The text below a heading, up to the next one of the second or third level."""
    text = (ROOT / "docs" / page).read_text()
    return re.split(r"\n###? ", re.split(rf"(?m)^#+ {heading}\n", text)[1])[0]


def names_in(page, heading):
    """The words that open a code span in a section."""
    return set(re.findall(r"`(\w+)[(` ]", section(page, heading)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        if not file.exists() or (anchor and anchor not in anchors_of(file)):
            broken.append((target, anchor))
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    files = [ROOT / "harness.yaml", *ROOT.glob("workspace/*/*.yaml")]
    for glob in ("harness/**/*.py", "tools/**/*.py", "tools/**/*.yaml", ".agents/**/*.md"):
        files += ROOT.glob(glob)
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_each_guarantee_names_a_test():
    rows = re.findall(r"^\| .*", (ROOT / "docs/guarantees.md").read_text(), re.MULTILINE)[1:]
    assert len(rows) > 10
    for row in rows:
        name, file = re.search(r"\[(\w+)\]\(\.\./(.*)\)", row).groups()
        assert f"def test_{name}(" in (ROOT / file).read_text(), row


def test_ci_runs_the_readmes_test_command():
    [command] = [b for b in blocks(PAGES[0].read_text(), "sh") if "pytest -n" in b]
    assert command.strip() in (ROOT / ".ci/run").read_text()


def test_every_command_and_flag_is_documented():
    [commands] = [action for action in build_parser()._actions if action.dest == "command"]
    listed = [choice.dest for choice in commands._choices_actions]
    assert set(listed) <= names_in("reference.md", "Commands")
    documented = {"-h", *re.findall(r"[` ](--?[A-Za-z][\w-]*)", MANUAL)}
    for name in listed:
        for action in commands.choices[name]._actions:
            if action.option_strings and action.help != argparse.SUPPRESS:
                assert documented.intersection(action.option_strings), action.option_strings


@pytest.mark.parametrize(
    "shape, heading",
    [
        (config.Config, "The config"),
        (config.ModelConfig, "Model"),
        (config.BudgetConfig, "Budget"),
        (config.PolicyConfig, "Policy"),
    ],
)
def test_the_reference_has_exactly_the_configs_keys(shape, heading):
    first_column = re.findall(r"^\|(.*?)\|", section("reference.md", heading), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(first_column))) == set(shape.model_fields)


def test_the_budgets_defaults_are_as_stated():
    stated = dict(re.findall(r"\| `(\w+)` \| (\w+) \|", section("reference.md", "Budget")))
    defaults = vars(config.BudgetConfig())
    assert stated == {key: str(value or "unlimited") for key, value in defaults.items()}


def test_every_public_name_and_member_of_the_context_is_documented():
    surface = section("extending.md", "Extending")
    assert set(re.findall(r"`harness\.(\w+)`", surface)) == set(harness.__all__)
    source = (ROOT / "harness/runs/context.py").read_text()
    members = {*re.findall(r"def ([a-z]\w*)", source), *re.findall(r"self\.([a-z]\w*) =", source)}
    assert members - names_in("extending.md", "The context") == set()


def test_every_type_of_event_is_documented():
    written = set()
    for file in ROOT.glob("harness/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            is_call = isinstance(node, ast.Call) and node.args
            if is_call and ast.unparse(node.func).endswith(("journal.write", ".record")):
                written.add(getattr(node.args[0], "value", None))
    assert len(written) > 20 and written - {None} <= names_in("reference.md", "The journal")


def test_the_example_task_policy_and_tool_work(project, server):
    project.write("task.md", blocks((ROOT / "docs/tasks.md").read_text(), "markdown")[0])
    project.write("policies/default.yaml", *blocks(section("safety.md", "The policy"), "yaml"))
    assert project.run(flags=["--dry-run", "--model", "ollama/any"]).code == 0
    project.task()
    project.write("tools/line_count.py", *blocks(section("extending.md", "Tools"), "python"))
    project.write("workspace/a", "1\n2\n")
    project.configure(tools={"line_count": None})
    project.run(call("line_count", path="a"), "Done.")
    assert server.results() == ["2"]


def test_the_example_driver_works(project):
    project.write("tools/stocktake.py", *blocks(section("extending.md", "Drivers"), "python"))
    project.configure(tools={"stocktake": None})
    project.task(driver=["stocktake"])
    assert project.run(flags=["--shelf", "jars"]).code == 2
    assert "counts jars" in project.run(flags=["--shelf", "jars", "--dry-run"]).out
    project.write("workspace/jars/jam", "")
    assert project.run(flags=["--shelf", "jars"]).out == "1\n"


def test_the_python_examples_print_what_they_say(project, capsys):
    text = section("extending.md", "From Python")
    namespace = {"__name__": "example"}
    for code, output in zip(blocks(text, "python"), blocks(text, "text"), strict=True):
        exec(code, namespace)
        assert capsys.readouterr().out == output
    assert "result" in namespace


@pytest.mark.parametrize(
    "chapter", re.split(r"\n## \d+\. ", TUTORIAL)[1:], ids=lambda text: text[:12]
)
def test_each_excerpt_equals_the_source(chapter):
    source = (ROOT / "docs" / re.search(r"Open\s+\[.*?\]\((.*?)\)", chapter)[1]).read_text()
    excerpts = blocks(chapter.partition("\n### ")[0], "python")
    assert excerpts and "**Break it.**" in chapter
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, " " * depth) in source for depth in range(0, 24, 4))


def test_the_tutorials_few_lines_of_litellm_reach_a_server(tmp_path, server):
    [swap] = blocks(section("tutorial.md", "With a real model"), "python")
    script = tmp_path / "by_hand.py"
    script.write_text(
        (ROOT / "docs/by_hand.py").read_text().replace("model = Scripted(script)\n", swap)
    )
    server.play(call("write_file", path="hello.md", content="Hello"), "Done.")
    env = {"PYTHONPATH": str(ROOT), "OPENAI_API_KEY": "made-up", "OPENAI_API_BASE": server.url}
    env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true"}
    env |= {"LITELLM_MODE": "PRODUCTION"}  # or it would load the checkout's .env
    shown = subprocess.check_output([sys.executable, script], cwd=tmp_path, env=env, text=True)
    assert shown.endswith("\ndone\n") and server.results() == ["Written."]


def test_the_tutorials_commands_print_what_it_says(tmp_path):
    _install, *steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", TUTORIAL, re.DOTALL)
    script = "echo @@@\n".join(commands for commands, _ in steps)
    # A run that named no scripted model would download a real one.
    assert all("--model scripted/" in run for run in re.findall("agent-harness run .*", script))
    installed = f"""
        exec 2>&1
        python() {{ {shlex.quote(sys.executable)} "$@"; }}
        agent-harness() {{ python {shlex.quote(str(ROOT / "agent.py"))} "$@"; }}
    """
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    done = subprocess.run(
        ["bash", "-c", installed + script],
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
