"""What the harness does for a weak model, shown with a scripted one."""

import json

import pytest
from conftest import KEY
from scripted import call, error, reply

from harness.errors import ToolError
from harness.formats.arguments import validate
from harness.models.reply_text import holds_call, split_thought

READ = call("read_file", path="a")
WRITE = call("write_file", path="b", content="a guess")
AS_JSON = '{"name": "write_file", "arguments": {"path": "a", "content": "x"}}'
DEFINITION = {"name": "write_file", "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    "content, answer",
    [
        ("<think>Hm.</think>\nFour.", "Four."),
        ("<think>Next I should", ""),
        ("Let me see.\n<think>Next I should", ""),
        ('```json\n{"met": true}\n```\n</think>\n{"met": false}', '{"met": false}'),
        ("<think>```py\nx</think>Four.\n```\ny\n```", "Four.\n```\ny\n```"),
        ("<thinking>a</thinking><thinking>b</thinking>Four.", "Four."),
        ("[THINK]Hm.[/THINK]Four.", "Four."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Four.", "Four."),
        ([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Four."}], "Four."),
    ],
)
def test_thought_is_split_from_the_answer(content, answer):
    parts = split_thought(content)
    assert parts.answer == answer and parts.thought


@pytest.mark.parametrize(
    "text",
    [
        "Strip `</think>` first.",
        "It writes between <think> and </think> tags.",
        "The <think> tag opens it.",
        "Like this:\n```\n<think>\nHm.\n</think>\n```",
        '{"note": "cut at </think>"}',
    ],
)
def test_an_answer_may_speak_of_thought_tags(text):
    assert split_thought(text) == ("", text)


@pytest.mark.parametrize(
    "text",
    [
        "{'type': 'function', 'function': {'name': 'write_file', 'arguments': {'path': 'a'}}}",
        "I will write it.\n<tool_call><function=write_file><parameter=path>a</parameter>",
        f"I will write it. <tool_call>{AS_JSON}</tool_call> Done!",
        f"I will write it.\n```json\n{AS_JSON}\n```\nAnything else?",
        f"I will write it. {AS_JSON}",
        f"`{AS_JSON}`",
        '{"name": "write_file", "parameters": {"path": "a"}}',
        '{"arguments": {"path": "a"}, "name": "write_file"}',
        'Next.\n<tool_call>\n{"name": "invented", "arguments": {}}',
        'Sure. [TOOL_CALLS]write_file[ARGS]{"path": "a"}',
        'Sure. <|python_tag|>{"name": "write_file"}',
        'Sure.\n<function_calls>\n<invoke name="write_file">',
        "Sure.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>write_file<｜tool▁sep｜>{}",
        "Sure.<|tool_calls_section_begin|><|tool_call_begin|>functions.write_file:0",
        "<|channel|>commentary to=functions.write_file <|message|>{}",
        "Sure.\n<tool_call>write_file\n<arg_key>path</arg_key>",
        'Sure.\n```tool_code\nwrite_file(path="a")\n```',
        '[write_file(path="a", content="x")]',
    ],
)
def test_a_call_in_any_markup_is_no_answer(text):
    assert holds_call(text, ["write_file"])
    assert not holds_call(text, [])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(DEFINITION),
        f"It is defined as:\n```json\n{json.dumps({'function': DEFINITION}, indent=2)}\n```",
        f"A call looks like {AS_JSON}, in JSON.",
        "Some models wrap calls in <tool_call> tags, and others in `<function=name>`.",
        '{"name": "Ada", "arguments": ["for", "against"]}',
        'I called write_file(path="a") and it worked.',
    ],
)
def test_an_answer_may_speak_of_calls(text):
    assert not holds_call(text, ["write_file"])


def test_no_reader_sees_a_thought(project, server):
    blocks = [{"type": "thinking", "thinking": "MEMORY: x"}, {"type": "text", "text": "Four."}]
    assert project.run("<think>Next I should", reply(content=blocks)).out == "Four.\n"
    assert project.events("model_reply")[0]["problem"] == "thought"
    assert not project.events("memory")
    project.task(done_means=["the tone is warm"])
    draft, verdict = (json.dumps({"1": {"met": met, "evidence": ""}}) for met in (True, False))
    assert project.run(f"```json\n{draft}\n```\n</think>\n{verdict}").code == 1


def test_the_prompt_holds_no_memory_line_to_copy(project, server):
    project.run(lambda body: body["messages"][0]["content"])
    prompt = server.requests[0]["messages"][0]["content"]
    assert "MEMORY" in prompt and "MEMORY:" not in prompt and not project.events("memory")


@pytest.mark.parametrize("parallel", [True, False])
def test_without_parallel_calls_only_the_first_runs(project, server, parallel):
    project.write("workspace/a", "the truth")
    project.configure(model={"parallel_tool_calls": parallel})
    assert project.run([READ, WRITE], "Done.").code == 0
    assert (project.workspace / "b").exists() == parallel
    assert ("Not run: write_file" in server.results()[0]) != parallel
    assert server.requests[0].get("parallel_tool_calls", True) == parallel
    assert project.cli("replay").code == 0


def tool_choices(server):
    return [request.get("tool_choice") for request in server.requests]


def test_unmet_criteria_and_a_call_as_text_demand_one_call(project, server):
    project.task(done_means=["b exists"])
    assert project.run("You could write it.", READ, AS_JSON, WRITE, "Done.").code == 0
    assert tool_choices(server) == [None, "required", None, "required", None]


def test_no_call_is_demanded_without_tools(project, server):
    project.task(done_means=["b exists"], allowed_tools=[])
    assert project.run("No.").code == 1 and tool_choices(server) == [None] * 4


def test_a_server_that_refuses_the_demand_is_asked_without_it(project, server):
    project.task(done_means=["b exists"])
    assert project.run("No.", error(400, "unsupported"), "No.", WRITE, "Done.").code == 0
    assert tool_choices(server) == [None, "required", None, None, None]
    assert not project.events("compaction")


def test_a_server_that_refuses_parallel_tool_calls_is_asked_without_it(project, server):
    project.configure(model={"parallel_tool_calls": False})
    refusal = error(400, "Unsupported parameter: 'parallel_tool_calls'")
    assert project.run(refusal, [READ, WRITE], "Done.").code == 0
    assert "parallel_tool_calls" not in server.requests[1] and project.statuses() == ["error"]


SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer", "minimum": 1},
        "flag": {"type": "boolean"},
        "numbers": {"type": "array", "items": {"type": "number"}},
        "either": {"type": ["string", "integer", "null"]},
        "path": {"type": "string", "default": "."},
    },
}


@pytest.mark.parametrize(
    "sent, meant",
    [
        ({"count": "2", "flag": "false"}, {"count": 2, "flag": False}),
        ({"count": None, "path": None}, {}),
        ({"numbers": '["1.5", 2]'}, {"numbers": [1.5, 2]}),
        ({"text": "2", "either": "2"}, {"text": "2", "either": "2"}),
        ({"either": None}, {"either": None}),
    ],
)
def test_arguments_with_one_meaning_are_repaired(sent, meant):
    assert validate("t", SCHEMA, sent) == {"path": ".", **meant}


@pytest.mark.parametrize(
    "sent",
    [{"count": "two"}, {"count": "2.5"}, {"count": "0"}, {"flag": "1"}, {"text": 1.10}]
    + [{"numbers": "[NaN]"}, {"text": True}, {"other": 1}],
)
def test_other_wrong_arguments_are_refused_with_what_would_work(sent):
    with pytest.raises(ToolError, match=r"it takes: text \(optional\), count"):
        validate("t", SCHEMA, sent)


def test_the_gate_sees_the_repaired_call(project, server):
    paths = {"type": "object", "properties": {"paths": {"type": "array"}}}
    source = f"NAME = DESCRIPTION = 'many'\nPARAMETERS = {paths}\ndef execute(paths): pass"
    project.write("tools/many.py", source)
    project.write("workspace/a", "one\ntwo\n")
    project.configure(tools={"many": None, "read_file": None})
    twice = call("read_file", json.dumps(json.dumps({"path": "a", "offset": "2", "limit": None})))
    project.run(twice, call("many", paths='["a"]'), call("many", paths='["../a"]'), "Done.")
    assert project.statuses() == ["ok", "ok", "refused"] and server.results()[0] == "two\n"


@pytest.mark.parametrize(
    "mistake, advice",
    [
        (call("list_files", path="/path/to/your/files"), "use a relative path"),
        (call("read_file", path="monday.md"), "Did you mean notes/monday.md?"),
        (call("read_file", path="notes/mondy.md"), "Did you mean notes/monday.md?"),
        (call("read_file", path="notes"), "a folder that holds: notes/monday.md"),
        (call("read_file", path="digest.md"), "write_file creates it"),
        (call("run_shell", command="ls"), "you have are: read_file"),
        (call("search_files", query="no such words"), "read the file"),
        (call("edit_file", path="notes/monday.md", old="x=1", new=""), 'use "old": "x = 1"'),
        (
            call("edit_file", path="long", old="line  77 of it", new=""),
            'at line 78. To replace it, use "old": "line 77 of it"',
        ),
        (call("edit_file", path="long", old="line 19", new=""), "at lines 20, 191, 192"),
    ],
)
def test_each_error_says_what_would_work(project, server, mistake, advice):
    project.configure(policy={"block": ["run_shell"]})
    project.write("workspace/notes/monday.md", "x = 1\n")
    project.write("workspace/long", "".join(f"line {n} of it\n" for n in range(200)))
    project.run(mistake, "Done.")
    assert advice in server.results()[0]


def test_advice_gives_away_nothing_that_the_model_may_not_read(project, server):
    project.write("workspace/secret.pem", "private")
    project.write("workspace/long", f"{'x' * 190}{KEY}\n" * 9)
    project.write("workspace/closed", "private")
    rules = [{"tool": "read_file", "action": "deny", "path": path} for path in ("*.pem", "closed")]
    project.configure(policy={"rules": rules})
    edits = [
        call("edit_file", path=name, old="x" * 180 + "y", new="") for name in ("long", "closed")
    ]
    project.run([call("read_file", path="secret.pen"), *edits], "Done.")
    sent = json.dumps(server.requests)
    assert "secret.pem" not in sent and KEY[:8] not in sent and "private" not in sent


def system_prompt(project, server):
    project.run()
    return server.requests[-1]["messages"][0]["content"].partition("\nToday is ")[0]


def test_the_model_is_told_briefly_what_is_there(project, server):
    assert "Your folder is empty." in system_prompt(project, server)
    project.write("workspace/notes/a\nb.md", "")
    project.write("workspace/.env", "")
    assert system_prompt(project, server).endswith('Your folder holds: "notes/a b.md"')
    for number in range(600):
        project.write(f"workspace/many/{number}", "")
    project.write("workspace/.a_cache/.gitignore", "*\n")
    assert system_prompt(project, server).endswith('Your folder holds: "many/", "notes/"')
    project.task(allowed_tools=["write_file"])
    assert "Your folder" not in system_prompt(project, server)


@pytest.mark.parametrize(
    "sections, steps, noted",
    [
        ({}, [], True),
        ({}, [READ], False),
        ({"allowed_tools": []}, [], False),
        ({"done_means": ["`true` passes"]}, [], False),
    ],
)
def test_an_answer_without_any_call_says_so(project, sections, steps, noted):
    project.task(**sections)
    ran = project.run(*steps, "The file says 42.")
    assert (ran.code, ran.out) == (0, "The file says 42.\n")
    assert ("no tool call" in ran.err) == ("no tool call" in project.report()) == noted


@pytest.mark.parametrize("small", [True, False])
def test_a_small_model_gets_plainer_prompts_and_must_look_first(project, server, small):
    project.configure(model={"small": small, "grammar": False})
    project.write("workspace/a.txt", "text")
    project.task("Copy a.txt to b.", done_means=["`test -f b || { echo no b; false; }` passes"])
    assert project.run(READ, "Done.", WRITE, "Done.").code == 0
    first = server.requests[0]
    assert (first.get("tool_choice") == "required") == ("parallel_tool_calls" in first) == small
    assert ("MEMORY" in str(first)) == ("test -f" in str(server.requests)) == (not small)
    feedback = server.requests[2]["messages"][-1]["content"]
    assert "no b" in feedback


def arguments_shown(request, tool):
    [function] = [each["function"] for each in request["tools"] if each["function"]["name"] == tool]
    return list(function["parameters"]["properties"])


def test_any_other_model_is_shown_every_argument(project, server):
    assert project.run("Done.").code == 0
    assert len(arguments_shown(server.requests[0], "read_file")) == 5


def test_a_small_model_can_still_be_asked_to_remember(project, server):
    project.configure(model={"small": True})
    project.task("Remember that I like tea.")
    project.run("Noted.\nMEMORY: likes tea")
    assert "MEMORY" in str(server.requests[0]) and "tool_choice" not in server.requests[0]
    assert project.events("memory")[0]["note"] == "likes tea"


def test_an_edit_shows_its_lines_and_says_when_a_file_no_longer_parses(project, server):
    project.write("workspace/a.py", "pivot = rows[0]\nprint(pivot)\n")
    harmless = call("edit_file", path="a.py", old="rows[0]", new="pivot")
    breaking = call("write_file", path="a.py", content="pivot = (\n")
    still_broken = call("edit_file", path="a.py", old="(", new="[")
    project.run(harmless, breaking, still_broken, "Done.")
    first, second, third = server.results()
    assert first == "Edited a.py.\n-pivot = rows[0]\n+pivot = pivot"
    assert "-print(pivot)" in second and "no longer parses: '(' was never closed" in second
    assert "parses" not in third


def test_a_write_shows_no_line_that_the_model_may_not_read(project, server):
    project.write("workspace/closed", "private\n")
    project.write("workspace/open", f"{'x' * 260}{KEY}\n" * 9)
    project.configure(policy={"rules": [{"tool": "read_file", "action": "deny", "path": "closed"}]})
    project.run([call("write_file", path=name, content="") for name in ("closed", "open")], "Done.")
    assert project.statuses() == ["ok", "ok"] and "-xxx" in server.results()[1]
    assert "private" not in str(server.requests) and KEY[:8] not in str(server.requests)


def test_an_ambiguous_edit_is_not_steered_to_replace_all(project, server):
    project.write("workspace/a", "n = n + 1\n")
    project.run(call("edit_file", path="a", old="n", new="m"), "Done.")
    assert "more than once" in server.results()[0] and "replace_all" not in server.results()[0]


@pytest.mark.parametrize("old, outcome", [("n", "stuck"), ("{}", "done")])
def test_the_same_error_for_other_arguments_is_no_progress(project, old, outcome):
    project.write("workspace/a", "n n 0 1 2 3 4 5 6 7\n")
    edits = [call("edit_file", path="a", old=old.format(n), new="x" * (n + 1)) for n in range(8)]
    project.run(*edits, "Done.")
    assert project.events("run_finished")[0]["outcome"] == outcome
    assert len(project.statuses()) == (5 if outcome == "stuck" else 8)
