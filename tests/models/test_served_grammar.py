"""`model.grammar`, against a scripted server. test_real_models.py shows that real ones obey it."""

import json

import jsonschema
import pytest
from scripted import call, error, reply

from harness.model import Reply, Request
from harness.models import served_grammar

pytestmark = pytest.mark.usefixtures("held")


@pytest.fixture
def held(project):
    project.configure(model={"grammar": True})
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
    assert server.results()[0] == "text"
    assert project.cli("replay", project.journal.parent.name).code == 0


def test_a_server_may_recognize_the_call_itself(project, client, stream):
    ran = project.run(call("read_file", path="a.txt"), call("final_answer", text="Read."))
    assert (ran.code, ran.out, project.statuses()) == (0, "Read.\n", ["ok"])


def test_the_schema_allows_no_write_or_answer_before_a_look(project, server):
    project.run(READ, WRITE, ANSWER)
    before, after, _ = server.requests
    assert [allows(before, text) for text in (READ, WRITE, ANSWER)] == [True, False, False]
    assert [allows(after, text) for text in (READ, WRITE, ANSWER)] == [True, True, True]
    assert not allows(after, as_text("write_file", path="b.txt"))


def test_after_a_failed_check_the_schema_allows_no_answer(project, server):
    project.task("Copy a.txt to b.txt.", done_means=["`test -f b.txt` passes"])
    assert project.run(READ, ANSWER, WRITE, ANSWER).code == 0
    assert [allows(request, ANSWER) for request in server.requests] == [False, True, False, True]


def test_the_gate_still_judges_what_the_schema_allowed(project):
    project.run(READ, as_text("write_file", path="../b.txt", content="x"), ANSWER)
    assert project.statuses() == ["ok", "refused"] and not (project.root / "b.txt").exists()


@pytest.mark.parametrize("text", ["I copied it.", "[]", "7", '{"name": "final_answer"}', "{}"])
def test_a_server_that_ignores_the_schema_is_named_and_not_believed(project, server, text):
    ran = project.run(text)
    assert (ran.code, ran.out, len(server.requests)) == (4, "", 1)
    assert "remove `grammar: true`" in ran.err
    assert project.events("model_error")[0]["may_be_billed"]


@pytest.mark.parametrize("complaint", ["Invalid schema for response_format", "response_format?"])
def test_a_server_that_refuses_the_schema_is_not_asked_again(project, server, complaint):
    ran = project.run(error(400, complaint))
    assert (ran.code, len(server.requests)) == (4, 1)
    assert complaint in ran.err and "remove `grammar: true`" in ran.err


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
    def send(request, on_text):
        for character in text:
            on_text(character)
        return Reply({"content": text}, "stop")

    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": "Go."}]
    tool = {"function": {"name": "write_file", "description": "Write.", "parameters": {}}}
    pieces = []
    served_grammar.complete(send, Request(messages, [tool], 99, None), pieces.append)
    assert "".join(pieces) == shown


def test_without_the_key_no_schema_is_sent(project, server):
    project.configure(model={"grammar": False, "small": True})
    assert project.run(call("read_file", path="a.txt"), "Done.").code == 0
    assert "read_file" in server.tools() and "response_format" not in server.requests[0]


def test_without_tools_the_reply_is_free_text(project, server):
    project.task("Say hello.", allowed_tools=["none"])
    assert project.run("Hello.").out == "Hello.\n"
    assert "response_format" not in server.requests[0]
