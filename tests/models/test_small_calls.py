"""A small model's calls, against a scripted server. test_real_models.py has real ones."""

import json

import jsonschema
import pytest
from scripted import call, error, reply

from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.models.base import Model
from harness.models.prompts import system_prompt
from harness.models.small import call_format
from harness.models.small.next_calls import (
    ANSWER_TOOL,
    MAX_CALLS_WITHOUT_OUTPUT,
    files_named,
    next_calls,
)

pytestmark = pytest.mark.usefixtures("held")


@pytest.fixture
def held(project):
    project.configure(model={"small": True})
    project.write("workspace/a.txt", "text")
    project.task("Copy a.txt to b.txt.")


def as_text(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments}, indent=1)


READ = as_text("read_file", path="a.txt")
WRITE = as_text("write_file", path="b.txt", content='<think>"é"\n')
ANSWER = as_text("final_answer", text="Copied.")


def allows(request, text):
    schema = request["response_format"]["json_schema"]["schema"]
    return jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))


def test_a_call_comes_as_text_and_goes_back_as_a_call(project, server, client, stream):
    ran = project.run(READ, WRITE, ANSWER)
    assert (ran.code, ran.out) == (0, "Copied.\n")
    assert project.read("workspace/b.txt") == '<think>"é"\n'
    assert [event["tool"] for event in project.events("tool_call")] == ["read_file", "write_file"]
    for request in server.requests:
        assert not request.keys() & {"tool_choice", "parallel_tool_calls"}
        assert request["tools"] == server.requests[0]["tools"]
    assert {"write_file", "final_answer"} <= set(server.tools())
    _system, task, read, *_ = server.requests[-1]["messages"]
    assert task["content"] == "Copy a.txt to b.txt."
    assert read["tool_calls"][0]["function"]["name"] == "read_file" and not read.get("content")
    file, wrote = server.results()
    assert json.loads(file) == {"name": "read_file", "path": "a.txt", "content": "text"}
    assert json.loads(wrote).keys() == {"name", "result"}
    assert project.cli("replay", project.journal.parent.name).code == 0


def test_a_server_may_recognize_the_call_itself(project, client, stream):
    ran = project.run(call("read_file", path="a.txt"), call("final_answer", text="Read."))
    assert (ran.code, ran.out, project.statuses()) == (0, "Read.\n", ["ok"])


def test_the_schema_allows_no_write_before_a_look_and_no_answer_before_the_write(project, server):
    project.run(READ, WRITE, ANSWER)
    before, after, last = server.requests
    assert [allows(before, text) for text in (READ, WRITE, ANSWER)] == [True, False, False]
    assert [allows(after, text) for text in (READ, WRITE, ANSWER)] == [True, True, False]
    assert allows(last, ANSWER)
    assert not allows(after, as_text("write_file", path="b.txt"))


def test_after_a_failed_check_the_schema_allows_no_answer(project, server):
    project.task("Make b.txt.", done_means=["`test -f b.txt` passes"])
    assert project.run(ANSWER, WRITE, ANSWER).code == 0
    assert [allows(request, ANSWER) for request in server.requests] == [True, False, True]


def test_the_gate_still_judges_what_the_schema_allowed(project):
    project.run(READ, as_text("write_file", path="../b.txt", content="x"), ANSWER)
    assert project.statuses() == ["ok", "refused"] and not (project.root / "b.txt").exists()


@pytest.mark.parametrize("text", ["I copied it.", "[]", "7", "{}"])
def test_a_server_may_ignore_the_schema(project, server, text):
    assert project.run(call("read_file", path="a.txt"), text).out == f"{text}\n"


@pytest.mark.parametrize("complaint", ["Invalid schema for response_format", "no grammar here"])
def test_a_server_that_refuses_the_schema_is_asked_without_it(project, server, complaint):
    assert project.run(error(400, complaint), call("read_file", path="a.txt"), "Done.").code == 0
    assert ["response_format" in request for request in server.requests] == [True, False, False]
    assert server.requests[1]["tool_choice"] == "required" and "final_answer" not in server.tools(1)


@pytest.mark.parametrize(
    "settings, is_small",
    [
        ({"name": "SmolLM3-3B"}, True),
        ({"name": "llama3.2:1.5b-instruct"}, True),
        ({"name": "Qwen3-30B-A3B"}, False),
        ({"name": "mixtral-8x7b"}, False),
        ({"name": "gpt-5.4-mini"}, False),
        ({"name": "SmolLM3-3B", "small": False}, False),
        ({"name": "mine", "grammar": True}, True),
    ],
)
def test_a_name_tells_whether_a_model_is_small(settings, is_small):
    assert Model(ModelConfig(**settings), Secrets({})).is_small == is_small


@pytest.mark.parametrize(
    "unusable",
    [reply(content=WRITE[:30], finish="length"), reply(content=WRITE, finish="error"), " "],
)
def test_an_unusable_reply_is_asked_for_again(project, unusable):
    assert project.run(READ, unusable, ANSWER).code == 0
    assert project.statuses() == ["ok"]


def test_a_thought_before_the_call_is_kept_apart(project):
    assert project.run(f"<think>Look first.</think>{READ}", ANSWER).code == 0
    assert project.events("model_reply")[0]["thought"] == "Look first."


@pytest.mark.parametrize(("text", "shown"), [(ANSWER, "Copied."), (WRITE, "")])
def test_of_a_stream_only_the_answer_is_shown(text, shown):
    growing = [call_format.answer_so_far(text[:length]) for length in range(len(text) + 1)]
    assert growing[-1] == shown and all(shown.startswith(part) for part in growing)


def test_the_schema_can_be_turned_off(project, server):
    project.configure(model={"grammar": False, "small": True})
    assert project.run(call("read_file", path="a.txt"), "Done.").code == 0
    assert "read_file" in server.tools() and "response_format" not in server.requests[0]


def test_without_tools_the_reply_is_free_text(project, server):
    project.task("Say hello.", allowed_tools=["none"])
    assert project.run("Hello.").out == "Hello.\n"
    assert "response_format" not in server.requests[0]


def tool(name, *parameters):
    schema = {"type": "object", "properties": dict.fromkeys(parameters, {"type": "string"})}
    return {"name": name, "description": name, "parameters": schema | {"required": parameters[:1]}}


TOOLS = [tool("read_file", "path", "limit"), tool("write_file", "path"), tool("edit_file", "path")]
TOOLS += [tool("run_shell", "command"), ANSWER_TOOL]
SYSTEM = system_prompt(["a.txt", "b.txt", "notes/c.txt", "big/"], [], offer_memory=False)


def conversation(task, *calls):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    for one in calls:
        messages.append({"role": "assistant", "content": None, "tool_calls": [one]})
        messages.append({"role": "tool", "tool_call_id": one["id"], "content": "a result"})
    return messages


def choices(task, *calls, require_call=False):
    """Each tool that may be called next, with the paths that it is held to."""
    allowed = next_calls(conversation(task, *calls), TOOLS, require_call)
    return {t["name"]: t["parameters"]["properties"].get("path", {}).get("enum") for t in allowed}


@pytest.mark.parametrize(
    "task, named",
    [
        ("Merge a.txt and `b.txt`.", ["a.txt", "b.txt"]),
        ("Read c.txt, and list big/.", ["notes/c.txt", "big/"]),
        ("Sum up the notes.", ["notes/"]),
        ("Write data.txt, a.txt.bak and notes.md.", []),
    ],
)
def test_the_files_that_a_task_names(task, named):
    assert files_named(SYSTEM, task) == named


def test_no_write_and_no_answer_comes_before_a_look():
    task, read_a = "Merge a.txt and b.txt.", call("read_file", path="a.txt")
    assert choices(task).keys() == choices(task, read_a).keys() == {"read_file", "run_shell"}
    assert choices(task, read_a, call("run_shell", command="ls")) == {"read_file": ["b.txt"]}
    after = choices(task, read_a, call("run_shell", command="cat b.txt"))
    assert (after["write_file"], after["edit_file"]) == (None, ["a.txt"]) and len(after) == 5


def test_the_named_files_are_each_read_before_any_is_read_again():
    task, reads = "Merge a.txt and b.txt.", [call("read_file", path=f"{n}.txt") for n in "ab"]
    paths = [choices(task, *reads[:done])["read_file"] for done in range(3)]
    assert paths == [["a.txt", "b.txt"], ["b.txt"], None]


@pytest.mark.parametrize(
    "task, looks, may_answer",
    [
        ("Sum up a.txt in sum.md.", 1, False),
        ("Is a.txt quoted in sum.md?", MAX_CALLS_WITHOUT_OUTPUT, True),
        ("Does a.txt speak of sum.md?", 1, True),
        ("Does a.txt work in Node.js?", 1, True),
        ("What belongs in package.json?", 0, True),
    ],
)
def test_an_answer_waits_a_while_for_the_new_file_that_a_task_names(task, looks, may_answer):
    reads = [call("read_file", path="a.txt", limit=limit) for limit in range(looks)]
    assert ("final_answer" in choices(task, *reads)) == may_answer


def test_a_task_that_names_no_file_may_be_answered_at_once():
    assert choices("Say hi.").keys() == {"read_file", "write_file", "run_shell", "final_answer"}
    assert "final_answer" not in choices("Say hi.", require_call=True)


def test_a_third_identical_call_is_ruled_out():
    same, other = call("run_shell", command="ls"), call("run_shell", command="pwd")
    assert "run_shell" not in choices("Go.", same, same)
    assert "run_shell" in choices("Go.", same, other)


def test_what_the_model_is_shown_of_a_call_reads_back_as_that_call():
    read = call("read_file", path="</tool_call>é")
    messages = [*conversation("Go.", read), {"role": "assistant", "content": "Done."}]
    _, _, as_call, result, as_answer = call_format.tagged(messages, [])
    [parsed] = call_format.parse(as_call["content"], [])["tool_calls"]
    assert parsed["function"]["arguments"] == {"path": "</tool_call>é"}
    assert result["role"] == "user"
    assert call_format.parse(as_answer["content"], [])["content"] == "Done."


def test_optional_arguments_are_shown_by_name_and_can_still_be_used(project, server):
    project.run(as_text("read_file", path="a.txt", limit=1), ANSWER)
    [shown] = [t["function"] for t in server.requests[0]["tools"] if "read_file" in str(t)][:1]
    assert list(shown["parameters"]["properties"]) == ["path"] and "limit" in shown["description"]
    assert allows(server.requests[0], as_text("read_file", path="a.txt", limit=1))


def test_an_error_is_not_shown_as_a_files_text(project, server):
    project.run(as_text("read_file", path="absent.txt"), ANSWER)
    assert json.loads(server.results()[0])["result"].startswith("Error (")


def test_a_search_that_finds_nothing_is_no_look(project, server):
    project.run(as_text("search_files", query="absent", path="a.txt"), READ, ANSWER)
    assert [allows(server.requests[1], text) for text in (READ, WRITE)] == [True, False]


COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
BY_REFERENCE = COUNT | {
    "properties": {"count": {"$ref": "#/$defs/number"}},
    "$defs": {"number": {"type": "integer"}},
}


@pytest.mark.parametrize(
    "schema, shown", [(COUNT, '{"count": <integer>}'), (BY_REFERENCE, "#/$defs/number")]
)
def test_a_programs_plain_schema_is_shown_as_an_outline(project, server, schema, shown):
    ask = f"await auto.remind('Count.', schema={schema})"
    project.write("ask.py", f"async def main(auto):\n    print({ask})")
    server.play(call("final_answer", text='{"count": 3}'))
    assert "{'count': 3}" in project.cli("run", "ask.py", "--yes").out
    assert shown in server.requests[0]["messages"][-1]["content"]
