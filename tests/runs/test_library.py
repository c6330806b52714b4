"""The harness as a library: it shares a process with its host, and takes over nothing of it."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import KEY, ROOT, wait_until
from scripted import Server, call

import harness

TOOL = "NAME = DESCRIPTION = 'mine'\nPARAMETERS = {}\n"


def test_one_projects_task_never_goes_to_anothers_server(project, server):
    other = Server()
    before = dict(os.environ)
    try:
        for name, url in (("a", server.url), ("b", other.url)):
            project.write(f"{name}/harness.yaml", "model: openai/scripted")
            settings = f"OPENAI_API_BASE={url}\nOPENAI_API_KEY={KEY}{name}\n"
            project.write(f"{name}/.env", f"{settings}OPENAI_ORGANIZATION=org-{name}")
            project.write(f"{name}/task.md", f"The task of {name}.")
            harness.run_task(f"{name}/task.md", config=f"{name}/harness.yaml")
    finally:
        other.close()
    for name, one in (("a", server), ("b", other)):
        assert [r["messages"][1]["content"] for r in one.requests] == [f"The task of {name}."]
        assert {f"Bearer {KEY}{name}", f"org-{name}"} <= set(one.headers[0].values())
    assert dict(os.environ) == before


def test_a_setting_that_needs_the_environment_gets_it_only_from_the_command_line(project, server):
    project.write(".env", f"OPENAI_API_KEY={KEY}\nOPENAI_RARE_SETTING=on")
    project.configure(model={"client": "litellm"})
    server.play(lambda body: os.environ.get("OPENAI_RARE_SETTING", "absent"))
    assert project.run().out == "on\n" and "OPENAI_RARE_SETTING" not in os.environ
    assert harness.run_task("task.md")["answer"] == "absent"
    assert "OPENAI_RARE_SETTING" in project.events("warning")[-1]["text"]


def test_a_fresh_host_keeps_its_environment_and_litellm_connects_nowhere_else(project, server):
    project.configure(model={"provider": "anthropic", "name": "claude-haiku-4-5"})
    project.write(".env", "ANTHROPIC_API_KEY=made-up-key\nUNRELATED=1")
    host = (
        "import os, sys, harness\n"
        "def refuse(event, args):\n"
        "    if event == 'socket.getaddrinfo' and args[0] != '127.0.0.1':\n"
        "        print(args[0])\n"
        "        raise OSError('loopback only')\n"
        "sys.addaudithook(refuse)\n"
        "before = dict(os.environ)\n"
        "harness.run_task('task.md')\n"
        "os.environ.pop('TIKTOKEN_CACHE_DIR', None)  # litellm points it at its own folder.\n"
        "print(dict(os.environ) == before)"
    )
    done = subprocess.run(
        [sys.executable, "-c", host], capture_output=True, text=True, env=host_env()
    )
    assert done.stdout == "True\n" and server.requests, done.stderr


def host_env():
    return {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}


def test_overlapping_runs_leave_the_hosts_streams_alone(project, server, capsys):
    both_running, stdout = threading.Barrier(2), sys.stdout

    def answer(body):
        both_running.wait(60)
        return str(sys.stdout is stdout)

    server.play(answer)
    for name in "ab":
        project.write(
            f"{name}.py", f"async def main(auto): print('{name}', await auto.remind('?'))"
        )
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(harness.run_task, ["a.py", "b.py"]))
    print("the host's own line")
    assert [result["answer"] for result in results] == ["a True", "b True"]
    assert capsys.readouterr().out == "the host's own line\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_gets_a_report_and_then_reaches_the_host(project, server, number):
    project.write(
        "hang.py", "def reply(messages):\n    open('begun', 'w'); __import__('time').sleep(99)"
    )
    host = (
        "import harness, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.\n"
        "for _ in 'ab': harness.run_task('task.md', model='scripted/hang.py')"
    )
    argv = [sys.executable, "-c", host]
    with subprocess.Popen(argv, env=host_env(), stderr=subprocess.DEVNULL) as child:
        wait_until((project.root / "begun").exists)
        child.send_signal(number)
    assert child.returncode == -number and len(list(project.root.glob("logs/*"))) == 1
    assert project.report().startswith("# Outcome: interrupted")


def test_json_is_the_whole_of_stdout_whatever_a_tools_child_prints(project):
    echo = "subprocess.run(['echo', 'x'])"
    project.write("tools/mine.py", f"import subprocess\n{echo}\n{TOOL}def execute(): {echo}")
    project.write("model.py", "def reply(m): return 'Done.' if len(m) > 2 else ('mine', {})")
    project.configure(tools={"mine": None})
    out, err = project.spawn(
        "run", "task.md", "--json", "--model", "scripted/model.py"
    ).communicate()
    assert json.loads(out)["answer"] == "Done." and err.split().count("x") == 2


def test_an_edited_tool_is_imported_anew(project, server):
    project.configure(tools={"mine": None})
    project.write("tools/mine.py", f"from ._word import WORD\n{TOOL}def execute(): return WORD")
    for word in ("old", "new"):
        helper = project.write("tools/_word.py", f"WORD = '{word}'")
        os.utime(helper, (0, 0))  # With the same time and size, cached bytecode would pass.
        server.play(call("mine"), "Done.")
        harness.run_task("task.md")
        assert server.results() == [word]


@pytest.mark.parametrize("name, code", [("model", 2), ("dry_run", 2), ("judge_model", 0)])
def test_a_drivers_parameter_may_not_clash_with_a_flag(project, name, code):
    schema = {"type": "object", "properties": {name: {"type": "string"}}}
    project.write("tools/mine.py", f"{TOOL}PARAMETERS = {schema}\ndef execute(**given): pass")
    project.configure(tools={"mine": None})
    project.task(driver=["mine"])
    ran = project.run()
    assert ran.code == code and (f"parameter '{name}', which clashes" in ran.err) == bool(code)


def test_a_function_can_stand_in_for_the_model_and_is_named_as_scripted(project, server):
    def writer(messages):
        if messages[-1]["role"] == "tool":
            return "Done."
        return [("write_file", {"path": "a", "content": "x"}), ("read_file", {"path": "../.env"})]

    project.task(done_means=["a exists"])
    result = harness.run_task("task.md", model=harness.scripted_model(writer), yes=True)
    assert (result["outcome"], project.statuses()) == ("done", ["ok", "refused"])
    assert "scripted/writer" in project.report() and not server.requests


@pytest.mark.parametrize(
    "failure, attempts",
    [
        (harness.ModelError("busy", "retryable", retry_after=200), 4),
        (harness.ModelError("no", "fatal"), 1),
        (KeyError("a slip in the script"), 1),
    ],
)
def test_an_errors_kind_decides_what_the_loop_does(project, server, waits, failure, attempts):
    def failing(messages):
        raise failure

    result = harness.run_task("task.md", model=harness.scripted_model(failing))
    assert (result["outcome"], len(project.events("model_error"))) == ("model_failure", attempts)
    ran = project.cli("resume")
    assert ran.code == 2 and "was a function" in ran.err and not server.requests


@pytest.mark.parametrize(
    "source, said",
    [(None, "write scripted/FILE.py"), ("x = 1", "needs `def reply"), ("x =", "SyntaxError")],
)
def test_a_bad_script_file_is_bad_input(project, source, said):
    if source:
        project.write("model.py", source)
    ran = project.run(flags=["--model", "scripted/model.py"])
    assert ran.code == 2 and said in ran.err and "Traceback" not in ran.err
