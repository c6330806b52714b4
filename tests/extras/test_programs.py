"""remind(), task() and agent()."""

import json
import shutil
import sys
import textwrap
import threading

import pytest
from conftest import ROOT, is_alive, wait_until
from scripted import call, error

from harness.cli import main as cli
from harness.models.structured import conform, extract_json


def run(project, body, *steps, flags=("--yes",), parameter="auto"):
    head = f"import asyncio\nfrom auto import state\nasync def main({parameter}):\n"
    project.write("p.py", head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n")
    return project.run(*steps, file="p.py", flags=flags)


def heard(request):
    return [m["content"] for m in request["messages"] if m["role"] == "user"]


def test_each_agent_has_its_own_lasting_conversation(project, server):
    body = """
        print(await auto.remind("one"))
        await auto.task("two", "helper")
        await auto.remind("three")
        await auto.task("four", to="helper")
    """
    ran = run(project, body, "Fine.")
    assert (ran.code, ran.out) == (0, "Fine.\n")
    assert [heard(request) for request in server.requests[2:]] == [
        ["one", "three"],
        ["two", "four"],
    ]
    assert project.cli("replay").code == 0
    assert "agent helper (openai/scripted): idle, turn 2: four" in project.cli("status").out


def test_the_older_style_gets_a_step_function(project):
    body = 'print(await step("a", schema={"n": "int"}), await step("b", {"n": "int"}, False))'
    ran = run(project, body, 'Sure: {"n": "4"}', "no", parameter="step", flags=["--json"])
    assert ran.json["answer"] == "{'n': 4} {'n': None}"


@pytest.mark.parametrize(
    "schema, text, value",
    [
        ({"x": "float"}, '{"x": "0.5", "more": 1}', {"x": 0.5, "more": 1}),
        ({"x": "float", "y": "int"}, '```json\n{"x": 2, "y": 3.0}\n```', {"x": 2.0, "y": 3}),
        ({"x": "bool", "y": "str"}, '{"a": 1} then {"x": "False", "y": 7}', {"x": False, "y": "7"}),
        ({"x": "list of strings"}, '{"x": null}', {"x": None}),
        ({"x": [{"n": int}]}, 'So {"x": [{"n": "1"}]} [2]', {"x": [{"n": 1}]}),
        (["str"], 'Here: ["a", "b"]', ["a", "b"]),
        ({"type": "str", "items": "list"}, '{"type": 1, "items": []}', {"type": "1", "items": []}),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', {"a": 1}),
    ],
)
def test_a_good_reply_is_coerced(schema, text, value):
    assert repr(conform(extract_json(text), schema)) == repr(value)


@pytest.mark.parametrize(
    "schema, text",
    [
        *(({"x": "float"}, f'{{"x": {bad}}}') for bad in ("NaN", '"inf"', "true", "null", '"1,5"')),
        ({"x": "int"}, '{"x": 2.5}'),
        ({"x": "bool"}, '{"x": "maybe"}'),
        ({"x": "str"}, '{"x": null}'),
        ({"x": "anything"}, '{"y": 1}'),
        ({"x": "str"}, "[1]"),
        ({"type": "object", "properties": {"a": {"type": "integer"}}}, '{"a": "1"}'),
        ({"type": "integer", "minimum": 3}, "2"),
    ],
)
def test_a_bad_reply_is_refused(schema, text):
    with pytest.raises(ValueError):
        conform(extract_json(text), schema)


def test_a_bad_reply_is_asked_for_twice_more_with_the_reason(project, server):
    ran = run(project, 'await auto.task("a", "b", schema={"n": "int"})', '{"m": 1}')
    assert ran.code == 1 and "ValueError" in ran.err and len(server.requests) == 3
    assert "lacks the key 'n'" in heard(server.requests[2])[-1]


@pytest.mark.parametrize(
    "turn", ['auto.remind("a", timeout=2)', 'asyncio.wait_for(auto.remind("a"), 2)']
)
def test_a_timeout_really_ends_the_turn(project, server, turn):
    project.run()  # the first request of a process is slow to set up
    body = f"""
        try:
            await {turn}
        except TimeoutError:
            print(await auto.remind("b"))
    """
    slow = [call("run_shell", command="sleep 600"), call("write_file", path="a", content="")]
    assert run(project, body, slow, "Next.").out == "Next.\n"
    assert project.statuses() == ["unknown", "skipped"]
    assert project.cli("replay").code == 0


def test_different_agents_run_at_once_and_one_agent_queues(project, server):
    all_eight = threading.Barrier(8, timeout=30)
    body = "await asyncio.gather(*(auto.task('go', to=f'a{n}') for n in range(8)))"
    assert run(project, body, lambda body: f"Number {all_eight.wait()}.").code == 0
    assert project.cli("replay").code == 0
    body = "await asyncio.gather(*(auto.task(str(n), to='a') for n in range(3)))"
    assert run(project, body, "Ok.").code == 0
    assert [heard(request) for request in server.requests[8:]] == [[*"0"], [*"01"], [*"012"]]


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_program_cannot_swallow_a_spent_budget(project, server, caught):
    project.configure(budget={"max_llm_calls": 2})
    body = f"""
        for n in range(5):
            try:
                await auto.remind("again")
            except {caught}:
                pass
    """
    assert (run(project, body, "Ok.").code, len(server.requests)) == (3, 2)


def test_a_model_failure_can_be_caught_and_is_exit_4_if_not(project):
    body = "try:\n    await auto.remind('a')\nexcept RuntimeError:\n    await auto.remind('b')"
    assert run(project, body, error(401), "Ok.").code == 0
    assert run(project, body, error(401)).code == 4


def test_an_agent_has_its_own_model_tools_and_boundary(project, server):
    project.configure(policy={"block": ["run_shell"]})
    body = """
        auto.agent("a", cwd="sub", model="openai/other", tools=["write_file", "run_shell"])
        auto.agent("a", tools=[])
        await auto.task("go", to="a")
    """
    writes = [call("write_file", path=path, content="x") for path in ("x", "../x")]
    assert run(project, body, [*writes, call("list_files")], "Ok.").code == 0
    assert (server.requests[0]["model"], server.tools()) == ("other", ["write_file"])
    assert project.statuses() == ["ok", "refused", "refused"]
    assert project.read("workspace/sub/x") == "x" and project.cli("replay").code == 0
    assert "did you mean 'read_file'" in run(project, "auto.agent('a', tools=['reed_file'])").err


def test_a_cwd_outside_the_workspace_needs_approval(project):
    body = f"auto.agent('a', cwd={str(project.root)!r})\nawait auto.task('go', to='a')"
    writes = [call("write_file", path=path, content="x") for path in ("x", "../x", "p.py")]
    refused = run(project, body, writes, "Ok.", flags=[])
    assert refused.code == 1 and "--yes" in refused.err and not project.server.requests
    assert run(project, body).code == 0
    assert project.statuses() == ["ok", "refused", "refused"]


def test_what_a_program_starts_ends_with_its_run(project):
    body = """
        import subprocess, sys
        sys.stdout.reconfigure(line_buffering=True)
        print(subprocess.Popen(["sleep", "300"]).pid)
    """
    pid = run(project, body).out
    wait_until(lambda: not is_alive(int(pid)), 10)


def test_an_exception_gives_its_own_traceback_a_report_and_exit_1(project):
    ran = run(project, "print('before', end='')\n{}['oops']")
    assert (ran.code, ran.out) == (1, "before\n")
    assert 'p.py", line 5, in main' in ran.err and "KeyError: 'oops'" in project.report()
    assert "harness/" not in ran.err


@pytest.mark.parametrize(
    "source, code, said",
    [
        ("open('ran', 'w')\nasync def main(auto): pass", 0, "Program:"),
        ("def main(auto): pass", 2, "async def main"),
        ("async def main(): pass", 2, "one argument"),
        ("\nawait x", 2, "p.py:2:"),
    ],
)
def test_a_dry_run_checks_a_program_without_running_it(project, source, code, said):
    project.write("p.py", source)
    ran = project.run(file="p.py", flags=["--dry-run"])
    assert ran.code == code and said in ran.out + ran.err and not (project.root / "ran").exists()


@pytest.mark.parametrize("text", ["{broken", "", "[1]"])
def test_corrupt_state_is_an_error_and_never_reset(project, text):
    project.write("auto-state.json", text)
    ran = run(project, "state.set('a', 1)")
    assert ran.code == 2 and "auto-state.json" in ran.err
    assert project.read("auto-state.json") == text


def test_state_keeps_parallel_updates_and_survives_a_bad_value(project):
    body = """
        await asyncio.gather(*(asyncio.to_thread(state.set, str(n), n) for n in range(12)))
        state.update({"bad": object()})
    """
    assert run(project, body).code == 1
    assert json.loads(project.read("auto-state.json")) == {str(n): n for n in range(12)}


def test_steering_is_stop_edit_resume(project, server, monkeypatch):
    body = "await auto.remind('one')\nstate.set('step', 1)\nwhile True: pass"
    run(project, body, "Ok.", flags=["--dry-run"])
    monkeypatch.setattr(sys, "argv", ["auto-run", "p.py"])
    monkeypatch.setattr(cli, "main", cli.dispatch)
    cli.auto_run()
    try:
        wait_until((project.root / "auto-state.json").exists)
        status = project.cli("status").out
    finally:
        assert project.cli("stop").code == 0
    assert ": running" in status and 'state: {"step": 1}' in status
    run(project, "await auto.remind(f\"after {state.get('step')}\")", flags=["--dry-run"])
    assert project.cli("resume").code == 0
    assert heard(server.requests[-1]) == ["one", "after 1"]


def test_the_example_programs(project):
    shutil.copytree(ROOT / "workspace/notes", project.workspace / "notes")
    steps = [
        json.dumps(said)
        for text, score in (("a", 5), ("b", 8), ("c", 6))
        for said in ({"text": text}, {"score": score, "advice": "shorter"})
    ]
    ran = project.run(*steps, file=ROOT / "tasks/example_improve.py")
    assert ran.out.endswith("round 3: scored 6, dropped\nb\n")
    steps = [call("read_file", path="notes/monday.md"), '{"problems": ["the valve"]}']
    steps += [call("write_file", path="todo.md", content="valve"), "Written."]
    assert project.run(*steps, file=ROOT / "tasks/example_handover.py").out == "Written.\n"
    assert project.statuses() == ["ok", "ok"]


def test_the_skills_program_runs(project):
    skill = (ROOT / ".agents/skills/auto-program/SKILL.md").read_text()
    project.write("p.py", skill.split("```python\n")[1].split("```")[0])
    assert project.run("Edited.", '{"clear": true}', file="p.py").code == 0
    assert json.loads(project.read("auto-state.json")) == {"rounds": 1}


@pytest.mark.parametrize("ending", ["pass", "raise KeyError"])
def test_a_program_leaves_the_import_path_as_it_was(project, ending):
    before = list(sys.path)
    assert run(project, f"print('ran')\n{ending}").out.startswith("ran\n")
    assert sys.path == before


COUNTS = """from auto import state
async def main(auto):
    state.set("runs", state.get("runs", 0) + 1)
    print(state.get("runs"))
"""


def test_two_programs_in_one_folder_each_have_their_own_state(project):
    names = ["a.py", "b/a.py", "a.py", "b/a.py", "b/a.py"]
    for name in names:
        project.write(name, COUNTS)
    assert [int(project.run(file=name).out) for name in names] == [1, 1, 2, 2, 3]
    assert json.loads(project.read("auto-state.json")) == {"runs": 2}
    assert 'state: {"runs": 3}' in project.cli("status").out


def test_a_stored_state_that_names_no_owner_stays_with_the_program_that_ran(project):
    project.write("a.py", COUNTS), project.write("b.py", COUNTS)
    project.write("auto-state.json", '{"runs": 7}')
    assert project.run(file="a.py").out == "8\n"
    (project.root / ".auto-state.json.owner").unlink()
    assert [project.run(file=name).out for name in ("b.py", "a.py")] == ["1\n", "9\n"]


def test_without_a_config_a_program_works_in_the_current_folder(project, own_folder, monkeypatch):
    (own_folder / "harness.yaml").write_text(project.read("harness.yaml"))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (project.root / "harness.yaml").unlink()
    project.workspace.rmdir()
    project.write("mine.txt", "")
    project.write("program.py", "async def main(auto):\n    await auto.remind('What is here?')\n")
    assert project.run(call("list_files"), "Some files.", file="program.py").code == 0
    assert "mine.txt" in project.server.results(1)[0]
    assert not project.workspace.exists() and not (project.root / "logs").exists()


def test_a_program_whose_command_nobody_could_approve_is_not_done(project):
    project.write("program.py", "async def main(auto):\n    await auto.remind('Train.')\n")
    steps = (call("run_shell", command="true"), "Trained.")
    project.configure(policy={"sandbox": "off"})
    ran = project.run(*steps, flags=[], file="program.py")
    assert ran.code == 1 and "run_shell was denied" in ran.err
    assert project.run(*steps, file="program.py").code == 0
