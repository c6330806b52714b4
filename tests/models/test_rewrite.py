"""A small model mends code as fenced text. The model here is scripted."""

import json
import sys

import pytest
from conftest import KEY
from scripted import call

from harness.models import failure
from harness.models.small.splice import spliced

CALC = '''"""Sums."""


def add(a, b):
    return a - b


def double(a):
    return a * 3
'''
TESTS = """from calc import add, double

wrong = [f"expected {w}, got {g}" for w, g in [(4, add(2, 2)), (6, double(3))] if w != g]
print(*wrong, sep="\\n")
raise SystemExit(bool(wrong))
"""
ADD = "def add(a, b):\n    return a + b\n"
DOUBLE = "def double(a):\n    return a * 2\n"
WORSE = "def add(a, b):\n    return 99\n"
MENDED = CALC.replace("a - b", "a + b").replace("* 3", "* 2")


def fenced(code):
    return f"```python\n{code}```"


@pytest.fixture
def calc(project):
    project.configure(model={"small": True})
    project.write("workspace/calc.py", CALC)
    project.write("workspace/test_calc.py", TESTS)
    task(project)
    return project


def task(project, text="Fix the failing test.", **sections):
    project.task(text, done_means=[f"`{sys.executable} test_calc.py` passes"], **sections)


def prompts(server):
    return [request["messages"][-1]["content"] for request in server.requests]


@pytest.mark.parametrize("tool", ["write_file", "edit_file"])
def test_one_short_request_becomes_a_call_for_the_gate(calc, server, tool):
    task(calc, allowed_tools=["read_file", tool])
    ran = calc.run(f"Two signs are wrong.\n\n{fenced(ADD + DOUBLE)}")
    assert (ran.code, ran.out) == (0, "Two signs are wrong.\n")
    assert calc.read("workspace/calc.py") == MENDED
    assert [event["tool"] for event in calc.events("tool_call")] == ["read_file", tool]
    [request] = server.requests
    assert "tools" not in request and CALC in prompts(server)[0]
    assert "expected 4, got 0" in prompts(server)[0] and "SystemExit" not in prompts(server)[0]
    assert calc.cli("replay").code == 0
    assert calc.cli("undo", "--yes").code == 0 and calc.read("workspace/calc.py") == CALC


def test_a_failed_attempt_is_taken_back_and_the_next_is_another_sample(calc, server):
    assert calc.run(*[fenced(WORSE)] * 2, fenced(ADD + DOUBLE)).code == 0
    assert all(CALC in prompt and "99" not in prompt for prompt in prompts(server))
    assert [len(request["messages"]) for request in server.requests] == [2, 2, 2]
    assert prompts(server)[0] != prompts(server)[1]
    assert [request.get("temperature") for request in server.requests] == [None, None, 0.8]
    assert calc.cli("replay").code == 0


def test_the_last_failed_attempt_is_taken_back_too(calc):
    assert calc.run(fenced(WORSE)).code == 1 and calc.read("workspace/calc.py") == CALC
    assert calc.cli("replay").code == 0


def test_a_key_in_the_task_is_not_sent(calc, server):
    task(calc, f"Fix calc.py, which rejects {KEY}")
    assert calc.run(fenced(ADD + DOUBLE)).code == 0 and KEY not in json.dumps(server.requests)


def test_a_check_that_writes_shows_its_real_failure(calc, server):
    calc.write("workspace/test_calc.py", f"open('log', 'w')\n{TESTS}")
    assert calc.run(fenced(ADD + DOUBLE)).code == 0 and "expected 4" in prompts(server)[0]


def test_an_attempt_that_mends_a_part_is_kept(calc, server):
    assert calc.run(fenced(ADD), fenced(DOUBLE)).code == 0
    assert calc.read("workspace/calc.py") == MENDED and "expected 4" not in prompts(server)[1]


def test_a_reply_that_changes_nothing_is_asked_for_again_but_not_for_ever(calc, server):
    assert calc.run(fenced(CALC)).code == 1
    assert len(server.requests) == 8 and not calc.events("file_change")


def test_a_denied_write_changes_nothing_and_the_model_gets_its_tools(calc, server):
    calc.configure(policy={"require_approval": ["write_file"]})
    assert calc.run(fenced(ADD + DOUBLE), "I may not.", flags=[]).code == 1
    assert calc.read("workspace/calc.py") == CALC and "write_file" in server.tools(1)


def test_the_users_edit_between_two_attempts_is_kept(calc, server):
    def edit_and_reply(body):
        calc.write("workspace/calc.py", CALC + "# mine\n")
        return fenced(WORSE)

    calc.run(edit_and_reply, "Done.", fenced(ADD + DOUBLE))
    assert calc.read("workspace/calc.py") == MENDED + "# mine\n"


def test_the_instructions_beside_a_file_apply(calc, server):
    (calc.workspace / "calc.py").unlink()
    calc.write("workspace/calc/__init__.py", CALC)
    calc.write("workspace/calc/AGENTS.md", "Never use tabs.")
    task(calc, "Fix __init__.py.")
    assert calc.run(fenced(WORSE), fenced(ADD + DOUBLE)).code == 0
    assert all("Never use tabs." in sent["messages"][0]["content"] for sent in server.requests)


def test_a_file_keeps_its_line_endings(calc):
    calc.write("workspace/calc.py", CALC.replace("\n", "\r\n"))
    assert calc.run(fenced(ADD + DOUBLE)).code == 0
    assert (calc.workspace / "calc.py").read_bytes() == MENDED.replace("\n", "\r\n").encode()


@pytest.mark.parametrize(
    "change",
    [
        lambda calc: calc.configure(model={"small": False}),
        lambda calc: task(calc, "Fix the test, and say how in notes.md."),
        lambda calc: task(calc, allowed_tools=["write_file"]),
        lambda calc: calc.write("workspace/calc.py", f"{CALC}# {KEY}\n"),
        lambda calc: calc.write("workspace/calc.py", CALC + "# long\n" * 1_000),
        lambda calc: calc.write("workspace/calc.py", MENDED),
        lambda calc: calc.configure(
            policy={"rules": [{"tool": "read_file", "action": "deny", "path": "calc.py"}]}
        ),
    ],
    ids=["large", "more than code", "no reading", "key", "long", "passing", "denied"],
)
def test_any_other_task_is_done_with_tools(calc, server, change):
    change(calc)
    calc.run("Done.")
    assert "tools" in server.requests[0] and "def add" not in json.dumps(server.requests[0])


def test_a_large_model_starts_from_the_failure_too(calc, server):
    calc.configure(model={"small": False})
    calc.run(call("write_file", path="calc.py", content=MENDED), "Done.")
    assert "expected 4, got 0" in prompts(server)[0] and "calc.py" in prompts(server)[0]


FILES = {
    "tests/test_a.py": "from pkg.a import f\nopen('data.csv')",
    "pkg/a.py": "from . import b",
    "pkg/b.py": "",
    "pkg/c.py": "",
    "data.csv": "",
    "x.test.js": "const x = require('./x')",
    "x.js": "",
}


@pytest.mark.parametrize(
    "text, output, concerned",
    [
        ("Fix it.", 'File "/w/tests/test_a.py", line 3', ["pkg/a.py", "pkg/b.py"]),
        ("Fix it.", "pkg/c.py:3: KeyError", ["pkg/c.py"]),
        ("Fix it.", "at (/w/x.test.js:4:1)", ["x.js"]),
        ("Fix it.", "", ["pkg/a.py", "x.js", "pkg/b.py"]),
        ("b.py has a bug.", "pkg/c.py:3", ["pkg/b.py"]),
        ("Make test_a.py pass, e.g. with json.loads().", "", ["pkg/a.py", "pkg/b.py"]),
        ("Fix b.py and write out.txt.", "", []),
    ],
)
def test_the_files_that_a_failure_concerns(text, output, concerned):
    judges = ["tests/test_a.py", "x.test.js"]
    assert failure.files_concerned(text, output, list(FILES), judges, FILES.get) == concerned


CLASS = "class A:\n    def f(self):\n        return 1\n\n    def g(self):\n        return 2\n"
STRAY = f"def add(a, b):\n    return a.strip('{3 * chr(34)}')\n\n{DOUBLE}"
COMMENTED = "def add(a, b):\n    c = a + b\n# mended\n    return c\n"
SCRIPT = "for n in range(3):\n    print(n)\nprint('end')\n"


@pytest.mark.parametrize(
    "old, code, new",
    [
        (CALC, f"{ADD}\nprint(add(1, 2))\nresult = add(3, 4)\n", CALC.replace("-", "+")),
        (CALC, MENDED.replace('"""Sums."""', ""), MENDED),
        (CLASS, "def g(self):\n    return 3\n", CLASS.replace("2", "3")),
        (CLASS, "class A:\n    def f(self):\n        return 0\n", CLASS.replace("1", "0")),
        (
            "def f():\n    return 1\n",
            "import os\nimport math\n\ndef g():\n    return math.e\n\ndef f():\n    return g()\n",
            "import math\ndef g():\n    return math.e\n\n\ndef f():\n    return g()\n",
        ),
        ("N = 1\n\ndef f():\n    return N\n", "N = 2\n", "N = 2\n\ndef f():\n    return N\n"),
        (
            "function f() {\n  return 1;\n}\nf();\n",
            "function f() {\n  return 2;\n}\n",
            "function f() {\n  return 2;\n}\nf();\n",
        ),
        (
            'def f():\n    return """a\nb"""\nx = 1\n',
            "def f():\n    return 2\n",
            "def f():\n    return 2\nx = 1\n",
        ),
        (f"{ADD}\nmain(argv)\n", f"{ADD}\n# Example\nprint(add(1, 2))\n", f"{ADD}\nmain(argv)\n"),
        (CALC, f"{ADD}\ndef double(a):\n    # unchanged\n    pass\n", CALC.replace("-", "+")),
        (f"data = load()\n{WORSE}", f"{ADD}data = [1, 2]\n", f"data = load()\n{ADD}"),
        (STRAY, ADD, STRAY),
        (WORSE, COMMENTED, COMMENTED),
        (
            CLASS.replace("    ", "\t"),
            "def g(self):\n\treturn 3\n",
            CLASS.replace("    ", "\t").replace("2", "3"),
        ),
        (SCRIPT, SCRIPT.replace("3", "4"), SCRIPT.replace("3", "4")),
        (SCRIPT, "for n in range(4):\n", SCRIPT),
        (CALC, "return a + b\n", CALC),
        (CALC, "pip install calc\n", CALC),
    ],
)
def test_only_what_the_model_defines_is_replaced(old, code, new):
    assert spliced(old, code) == new


def test_a_new_function_is_added_if_it_was_asked_for():
    half = "def half(a):\n    return a / 2\n"
    assert spliced(CALC, half) == CALC
    assert spliced(CALC, half, "cannot import 'half'") == CALC.replace(
        "def add", f"{half}\n\ndef add"
    )
