"""`harness.start`, and plain functions as tools."""

import asyncio
import threading
from pathlib import Path
from typing import Literal

import pytest
from conftest import wait_until
from pydantic import BaseModel, Field
from scripted import call

import harness


class Line(BaseModel):
    title: str
    count: int


def order(lines: list[Line], speed: Literal["slow", "fast"] = "slow", json: bool = False) -> str:
    """Order goods.

    Args:
        lines: What to order,
            line by line.
    """
    return f"{lines[0].count} {lines[0].title}, {speed}"


async def peek(file: Path | None = None) -> str:
    return file.read_text()


def test_functions_are_tools_behind_the_same_gate(project, server):
    project.write("workspace/a", "inside")
    project.configure(policy={"rules": [{"tool": "peek", "action": "deny", "path": "b"}]})
    calls = [call("order", lines=[{"title": "tea", "count": "2"}]), call("order", lines=3)]
    server.play([*calls, *(call("peek", file=name) for name in ("a", "b", "../.env"))], "Done.")
    result = harness.run_task(prompt="Order {{what}}.", params={"what": 2}, tools=[order, peek])
    assert project.statuses() == ["ok", "invalid", "ok", "refused", "refused"]
    assert server.results()[::2][:2] == ["2 tea, slow", "inside"]
    assert result["usage"]["tool_calls"] == 5 and project.cli("replay").code == 0
    shown = server.requests[0]["tools"][0]["function"]
    assert shown["description"] == "Order goods." and shown["parameters"]["required"] == ["lines"]
    assert (
        shown["parameters"]["properties"]["lines"]["description"] == "What to order, line by line."
    )
    assert "which only its caller has" in project.cli("say", "More.").err


def test_the_config_can_ask_about_a_function(project, server):
    project.configure(tools={"order": {"risk": "high"}})
    server.play(call("order", lines=[]), "Done.")
    harness.run_task("task.md", tools=[order])
    assert project.statuses() == ["denied"]


class Named(BaseModel):
    path: Path


class Unnamed(BaseModel):
    source: Path


def nested(job: Named, more: list[Path] | None = None, count: int = Field(3, gt=0)):
    return f"{count} {job.path.is_absolute()}"


def test_paths_are_gated_at_any_depth_and_a_field_gives_its_default(project, server):
    good, bad = {"path": "a"}, "../.env"
    calls = [{"job": good}, {"job": {"path": bad}}, {"job": good, "more": [bad]}]
    server.play([call("nested", **arguments) for arguments in calls], "Done.")
    harness.run_task(prompt="Go.", tools=[nested])
    assert project.statuses() == ["ok", "refused", "refused"] and server.results()[0] == "3 True"


def test_a_model_that_is_no_model_is_never_replaced_by_the_configs(project, server):
    for model in (lambda messages: "Hi.", ["openai/other"], 5):
        with pytest.raises(harness.InputError, match="model"):
            harness.run_task("task.md", model=model)
    assert not server.requests
    harness.run_task("task.md", model={"provider": "openai", "name": "other"})
    assert project.cli("say", "More.").code == 0
    assert [body["model"] for body in server.requests] == ["other", "other"]


def in_a_model(job: Unnamed): ...
def in_a_dict(files: dict[str, Path]): ...
def spread(*words): ...
def opaque(lock: threading.Event): ...


@pytest.mark.parametrize(
    "tools",
    [[lambda: 1], [spread], [opaque], [order, order], ["read_file"], [in_a_model], [in_a_dict]],
)
def test_a_function_that_no_model_could_call_is_bad_input(project, tools):
    with pytest.raises(harness.InputError, match="tools: "):
        harness.start("task.md", tools=tools)


def test_a_handle_steers_answers_and_follows_up(project, server):
    go = threading.Event()
    ask = call("ask_user", question="Which?")
    server.play(lambda body: (go.wait(60), "Early.")[1], ask, "First.", "Second.")
    handle = harness.start("task.md")
    assert next(event for event in handle.events() if event["type"] == "model_request")
    with pytest.raises(TimeoutError):
        handle.result(timeout=0)
    handle.say("Steer.")
    go.set()
    assert handle.result()["question"] == "Which?"
    handle.say("That one.")
    assert handle.result()["answer"] == "First." and server.results() == ["That one."]
    handle.say("More.")
    assert handle.result()["answer"] == "Second." and list(handle.events()) == project.events()


def test_a_function_answers_approvals_and_the_result_names_what_changed(project, server):
    project.configure(policy={"require_approval": ["write_file"]})
    project.write("workspace/same", "old")
    writes = [("a", "x"), ("b", "x"), ("same", "new"), ("same", "old")]
    server.play([call("write_file", path=path, content=text) for path, text in writes], "Done.")
    asked = []

    def approve(question):
        asked.append((question.subject, question.about))
        return question.about != "b"

    result = harness.run_task(prompt="Go.", check="a exists", approve=approve)
    assert asked == [("write_file", path) for path, _ in writes]
    assert project.statuses() == ["ok", "denied", "ok", "ok"] and result["files_changed"] == ["a"]
    assert result["checks"][0]["met"] and "by the caller's function" in project.report()


def test_a_function_grants_no_network_and_only_true_approves(project, server):
    project.configure(policy={"require_approval": ["write_file"]})
    server.play(call("run_shell", command="true", network=True), "Done.")
    harness.run_task("task.md", approve=lambda question: True)
    assert project.statuses() == ["denied"]
    server.play(call("write_file", path="a", content=""), "Done.")
    result = harness.run_task("task.md", approve=lambda question: "no")
    assert (result["outcome"], result["files_changed"]) == ("bad_input", [])


def test_max_cost_caps_a_run_from_python(project, server):
    project.configure(model={"price": {"input_per_million": 1e6, "output_per_million": 1e6}})
    assert harness.run_task("task.md", max_cost=0.5)["outcome"] == "budget" and not server.requests


@pytest.mark.parametrize(
    "given", [{"max_cost": -1}, {"check": [" "]}, {"approve": True}, {"approve": bool, "yes": True}]
)
def test_a_wrong_argument_is_named(project, given):
    with pytest.raises(harness.InputError, match=next(iter(given))):
        harness.start("task.md", **given)


def test_stop_ends_one_run_and_not_its_neighbour(project, server):
    server.play(server.hang, "Done.")
    slow = harness.start("task.md")
    wait_until(lambda: server.requests)
    other = harness.start("task.md")
    slow.stop()
    assert [run.result()["outcome"] for run in (slow, other)] == ["interrupted", "done"]


def test_beside_asyncio(project, server):
    go = threading.Event()
    server.play(lambda body: (go.wait(60), "Done.")[1])

    async def main():
        handle = harness.start(prompt="Work.", workspace=project.workspace)
        asyncio.get_running_loop().call_later(0.05, go.set)  # The loop must not be blocked.
        types = [event["type"] async for event in handle.events()]
        return types[-1], (await handle)["outcome"]

    assert asyncio.run(main()) == ("run_finished", "done")
