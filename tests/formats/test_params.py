"""Where in a criterion's command a parameter's value may stand."""

import os

import pytest

from harness.errors import InputError
from harness.formats.criteria import parse_criterion
from harness.formats.params import fill_criterion

HOSTILE = ["touch M", "y[$(touch M)]", 'a/ {system("touch M")} /b', "1e touch M", "a; touch M"]
MAY_RUN_IT = [
    *("(( $(wc -l < a) >= V ))", "echo $((V))", "[[ V -eq 1 ]]", "test -v V", "[ ! -v V ]"),
    *("! awk '/V/ {found=1}' a", "! awk V a", "sed V a", 'sed -n "/V/p" a', "sqlite3 a.db V"),
    *("sh -c V", "timeout 5 /bin/bash -ec 'echo V'", "eval V", "eval python check.py V"),
    *(
        "echo V | sh",
        "printf %s V | cat | sh",
        "cat <<< V | sh",
        'eval "$(echo V)"',
        "test $(echo V)",
    ),
    *("ssh host grep V a", "python -c V", "python -c 'print(\"V\")'", "perl -e V", "php -r V"),
    *("printf V", "printf -v V a", "A=V sh -c '$A'", "A=V; echo $((A))", "true; V", "let a=V"),
    *("grep ${a[V]} b", "(( head > V ))", "./.venv/bin/python -c V", "never-heard-of V"),
]
ONLY_READS_IT = [
    *("python check.py V", 'PYTHONPATH=src python3 "$HARNESS_TASK_DIR/c.py" --text=V', "./check V"),
    *('grep -q "V" a', "! grep -qE 'a|V' a", "cd b && grep V a | sort > c 2>&1 && make"),
    *("python -c 'import sys; print(sys.argv)' V", "echo V | sh check.sh", "uv run check.py V"),
    *('test "$(cat a)" = V', "[ $(grep -c V a) -ge 3 ]", "wc -l < V", "TEXT=V node check.js"),
]


def is_allowed(command, value, workspace):
    criterion = parse_criterion(f"`{command.replace('V', '{{x}}')}` passes")
    try:
        fill_criterion(criterion, {"x": value}, workspace)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("command", MAY_RUN_IT)
def test_only_a_plain_word_goes_where_it_might_be_run(tmp_path, command):
    assert [value for value in HOSTILE if is_allowed(command, value, tmp_path)] == []
    assert all(is_allowed(command, value, tmp_path) for value in ("3", "-1.5", "Zürich", "a_b.txt"))


@pytest.mark.parametrize("command", ONLY_READS_IT)
def test_any_text_goes_where_it_is_only_read(tmp_path, command):
    values = [*HOSTILE, "It's late, isn't it?\nYes (very)."]
    assert all(is_allowed(command, value, tmp_path) for value in values)


@pytest.mark.parametrize(
    "command, value, allowed",
    [
        ("pytest V", "tests/test_a.py", True),
        ("jq . out/V.json", "my notes (2).txt", True),
        ("(( $(wc -l < V) > 3 ))", "my notes (2).txt", True),
        ('test "$(jq length V)" = 3', "my notes (2).txt", True),
        ("jq . V", "not there.txt", False),
        ("eval cat V", "a; touch M", False),
        ("sed -n /V/p a", "a/w/b", False),
        ("! awk '/V/' a", "a/+/b", False),
        ("grep -q V a", "--version", False),
        ("! grep -q V a", "- milk", False),
        ("grep -q -- V a", "--version", True),
        ("grep -q -e V a", "--version", True),
        ("python check.py V", "--help", False),
        ("python check.py --word=V", "--help", True),
        ("python check.py V", "- milk", True),
        ("pytest V", "--version", False),
    ],
)
def test_paths_and_values_that_look_like_options(tmp_path, command, value, allowed):
    (tmp_path / "my notes (2).txt").touch()
    (tmp_path / "a; touch M").touch()
    assert is_allowed(command, value, tmp_path) == allowed


@pytest.mark.parametrize(
    "command, good, bad",
    [
        ("(( $(wc -l < a) >= {{x}} ))", "1", "y[$(touch M)]"),
        ("! awk '/{{x}}/ {f=1} END {exit !f}' a", "absent", 'z/ {} {system("touch M")} /z'),
        ('grep -q "{{x}}" a', "It's one line", "--version"),
    ],
)
def test_a_run_takes_the_good_value_and_refuses_the_bad(project, server, command, good, bad):
    project.write("workspace/a", "It's one line\n")
    project.write(
        "task.md", f"---\nparams: {{x: null}}\n---\nGo.\n# Done means\n- `{command}` passes"
    )
    assert project.run(flags=["--var", f"x={bad}"]).code == 2 and not server.requests
    assert project.run(flags=["--var", f"x={good}"]).code == 0
    assert os.listdir(project.workspace) == ["a"]
