"""A task as people type it gives the same task as a clean one, or a message with the cause."""

import random

import pytest

from harness.errors import InputError
from harness.formats.criteria import parse_criterion
from harness.formats.task_file import parse_task


def names(items):
    return None if items is None else [item.text for item in items]


def typed_by_someone(chance):
    def heading(name):
        name = chance.choice([str, str.upper, str.lower, str.title])(name)
        name = chance.choice(["{}", "{}:", "**{}**", "**{}:**", "_{}_:", "`{}`"]).format(name)
        styles = ["# {}", "## {}", "#### {} ##", "{}\n===", "{}\n---", "#{}", " ## 2. {}"]
        return chance.choice(styles).format(name) + chance.choice(["\n", "\n\n"])

    def bullets(items):
        marker = chance.choice(["- ", "* ", "+ ", "1. ", "2) ", "- [ ] ", "* [x] ", "• ", "  -\t"])
        return "".join(marker + item + chance.choice(["\n", "  \n", "\n\n"]) for item in items)

    def tool(name):
        name = chance.choice(["{}", "`{}`", "**{}**", "**`{}`**", "{}()"]).format(name)
        return name + chance.choice(["", ".", " - why", ": why", " (why)", " — why", " # why"])

    sections = [
        heading("Task") + "Do it.\n\n```sh\n# Cannot do\n- read_file\n```\n",
        heading("Allowed tools") + bullets(map(tool, ["read_file", "summarize"])),
        heading("Cannot do") + bullets([tool("run_shell"), "Summarize my private mail"]),
        heading("Done means") + bullets(["a.md exists", "it is kind"]),
    ]
    chance.shuffle(sections)
    return chance.choice(["", "# A title\n\n", "\n\n"]) + "\n".join(sections)


def test_every_way_of_typing_a_task_gives_the_same_task():
    for seed in range(400):
        source = typed_by_someone(random.Random(seed))
        task = parse_task(source, "t.md")
        assert names(task.allowed) == ["read_file", "summarize"], source
        assert names(task.blocked) == ["run_shell"], source
        assert task.not_enforced(["summarize"]) == ["Summarize my private mail"], source
        assert task.criteria == ["a.md exists", "it is kind"], source
        assert "Do it.\n\n```sh\n# Cannot do\n- read_file\n```" in task.text, source


def test_any_text_is_a_task_or_a_clear_error():
    pieces = ["# ", "Task", "Cannot do", "Driver", "Allowed tools", "\n", "\n", "- ", "```", "---"]
    pieces += ["<!--", "-->", ":", "`", "*", "a_b", "    ", ">", "[ ]", "é", "\t", "model", "==="]
    parsed = 0
    for seed in range(1_500):
        chance = random.Random(seed)
        try:
            parsed += bool(parse_task("".join(chance.choices(pieces, k=25)), "t.md").text)
        except InputError as error:
            assert str(error).startswith("t.md:")
    assert parsed > 500


@pytest.mark.parametrize(
    "tail, blocked",
    [
        ("**Cannot do**\n- run_shell", ["run_shell"]),
        ("# Allowed tools\n- read_file\nCannot do:\n- run_shell", ["run_shell"]),
        ("# Cannot do: run_shell, write_file", ["run_shell", "write_file"]),
        ("# Cannot do\nrun_shell\nwrite_file", ["run_shell", "write_file"]),
        ("# Cannot do\n- `run_shell` or `summarize`", ["run_shell", "summarize"]),
        ("# Cannot do\n- summarize, run_shell under any terms", ["summarize", "run_shell"]),
        ("# Cannot do\n-run_shell\n-write_file", ["run_shell", "write_file"]),
        ("# Cannot do\nNever these:\n- Risky:\n  - run_shell", ["Risky", "run_shell"]),
        ("# Cannot do\n- a_b\n## Files\n- write_file", ["a_b", "write_file"]),
        ("# Cannot do\n```\nrun_shell\n```", ["run_shell"]),
        ("# Cannot do\n> run_shell", ["run_shell"]),
        ("# Cannot do\n- a_b\n# Notes\n- write_file\n# Cannot do\n- c_d", ["a_b", "c_d"]),
        ("# Cannot do\n<!-- - read_file -->\n- run_shell <!-- why -->", ["run_shell"]),
        ("# Cannot do\n- Delete, move or rename files", []),
        ("# Cannot do\n- none", []),
    ],
)
def test_no_ban_is_dropped(tail, blocked):
    assert names(parse_task(f"# Task\nDo it.\n\n{tail}\n", "t.md").blocked) == blocked


def test_other_headings_are_part_of_the_text():
    task = parse_task("# Task\nA.\n# Done means\n- x exists\n## Background\n- B.\n", "t.md")
    assert (task.text, task.criteria) == ("A.\n## Background\n- B.", ["x exists"])


@pytest.mark.parametrize("line", ["Tasks:", "## Tools", "## What to do", "Done:"])
def test_an_ordinary_heading_is_no_near_miss(line):
    assert parse_task(f"Go.\n\n{line}\n- a", "t.md").text == f"Go.\n\n{line}\n- a"


def test_lines_without_bullets_are_items():
    source = "Go.\n# Allowed tools\nread_file\nsummarize\n# Done means\na exists\nb exists"
    task = parse_task(source, "t.md")
    assert (names(task.allowed), len(task.criteria)) == (["read_file", "summarize"], 2)


def test_absent_and_empty_allowed_tools_differ():
    assert parse_task("Do it.", "t.md").allowed is None
    assert parse_task("Do it.\n# Allowed tools\n", "t.md").allowed == []


def test_a_criterion_keeps_its_markup_and_may_wrap():
    task = parse_task('Go.\n# Done means\n- a.md contains\n  "**x** <!y>"\n', "t.md")
    assert parse_criterion(task.criteria[0]).value == "**x** <!y>"


@pytest.mark.parametrize("text", ['a.md contains "x" and "y"', "a.md exists and is kind"])
def test_code_never_checks_only_half_of_a_criterion(text):
    assert parse_criterion(text).kind == "judged"


@pytest.mark.parametrize(
    "source, message",
    [
        (
            "# Task\nGo.\n\n# Canot do\n- a",
            "task.md:4: no section 'Canot do'; did you mean 'Cannot",
        ),
        (
            "# Task\nGo.\n## Done when\n- a",
            "task.md:3: no section 'Done when'; did you mean 'Done m",
        ),
        ("# Task\nGo.\n## Done\n- a", "did you mean 'Done means'"),
        ("# Task\nGo.\n## Can't do\n- a", "did you mean 'Cannot do'"),
        ("# Task\nGo.\n# Allowed tool\n- a", "did you mean 'Allowed tools'"),
        (
            "Go.\n# Allowed tools\n\n- reed_file",
            "task.md:4: unknown tool 'reed_file'; did you mean",
        ),
        ("Go.\n# Cannot do\n- wirte_file", "task.md:3: no tool 'wirte_file'; did you mean 'write_"),
        ("Go.\n# Cannot do\n- Run-Shell", "did you mean 'run_shell'"),
        ("# A title\n# Task\n\n# Done means\n- a exists", "task.md: the task is empty"),
        ("", "the task is empty"),
        ("Go.\n```\n# Cannot do\n- run_shell", "task.md:2: this code fence or comment is never"),
        (
            "---\nbudgit: {}\n---\nGo.",
            "task.md:2: budgit: unknown key 'budgit'; did you mean 'budg",
        ),
        ("---\npolicy: p.yaml\n\n# Task\nGo.", "task.md:1: the front matter is never closed"),
        ("---\n{budgit: {}}\n---\nGo.", "did you mean 'budget'"),
        ("---\nbudget = 5\n---\nGo.", "expected lines of the form"),
        ("# Title\n\n---\nbudget: {}\n---\nGo.", "task.md:4: front matter must stand at the"),
        ("Go.\n# Done means\n- ../x exists", "outside the workspace"),
        ("Go.\n# Driver\n- read_file\n- list_files", "exactly one tool"),
        ("Go.".encode("utf-16"), "is not UTF-8 text"),
        pytest.param("x" * 300_000, "larger than the limit", id="huge"),
        pytest.param("Go.\n# Cannot do\n" + "> " * 50 + "run_shell", "nested deeper", id="deep"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_bad_task_exits_2_and_names_the_cause(project, server, source, message, flags):
    project.write("task.md", source)
    ran = project.run(flags=flags)
    assert ran.code == 2 and message in ran.err
    assert not server.requests and not (project.root / "logs").exists()


def test_prose_that_names_a_tool_is_a_warning(project):
    project.task(cannot_do=["Never use run_shell", "Be rude"])
    ran = project.run()
    assert ran.err.count("warning: not enforced") == 1 and "Never use run_shell" in ran.err
    assert "not enforced\n\n- Never use run_shell\n- Be rude" in project.report()


@pytest.mark.parametrize(
    "front", ['{"budget": {"max_llm_calls": 7}}', "'budget':\n max_llm_calls: 7"]
)
def test_front_matter_in_any_yaml_style(front):
    task = parse_task(f"---\n{front}\n---\nGo.\n\n---\nOn.", "t.md")
    assert (task.settings.budget.max_llm_calls, task.text) == (7, "Go.\n\n---\nOn.")


def test_bom_crlf_and_front_matter(project):
    project.write("strict.yaml", "block: [read_file]\nrules: [{tool: run_shell, action: allow}]")
    project.configure(policy={"block": ["run_shell"]})
    front = "model: ollama/qwen3:8b\nbudget: {max_llm_calls: 7}\nworkspace: w\npolicy: strict.yaml"
    body = "# Task\nGo.\n# Cannot do\n* write_file\n* Be rude.\n# Done means\n* it is kind"
    project.write("task.md", f"\ufeff---\n{front}\n---\n{body}".replace("\n", "\r\n"))
    plan = project.run(flags=["--dry-run"]).out
    for line in [
        "Model: ollama/qwen3:8b",
        f"Workspace: {project.root / 'w'}",
        "max_llm_calls: 7",
        "read_file: blocked (by strict.yaml)",
        "run_shell: blocked (by harness.yaml)",
        'write_file: blocked (by "Cannot do" of task.md)',
        "list_files: allow",
        "not enforced: Be rude.",
        "it is kind  [model-judged]",
    ]:
        assert line in plan
