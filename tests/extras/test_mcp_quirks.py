"""What real servers send and expect: odd schemas, cursors, results and protocol versions."""

import json
import sys

import pytest
from mcp import types
from scripted import call

from harness.errors import ToolError
from harness.extras.mcp import schemas
from harness.extras.mcp.results import text_of
from harness.extras.mcp.transports import expand
from harness.files.secrets import Secrets
from harness.formats.arguments import validate
from harness.formats.schemas import problem_with

# This stands in for a server, and starts far faster than one made with the SDK.
STAND_IN = """
import json, sys

era, pages = sys.argv[1], json.load(open("pages.json"))
for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request["method"], request.get("params", {}), None
    if method == "server/discover" and era == "sdk-1.6":
        sys.exit("ValidationError")
    if method == "server/discover" and era == "modern":
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "initialize" and era != "modern":
        about = {"name": "old", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": about}
    if method == "tools/list":
        result = pages.get(params.get("cursor", "first"))
    if method == "tools/call":
        text = json.dumps(params["arguments"])
        result = {"content": [{"type": "text", "text": text}]}
    if result and era == "modern":
        result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
OBJECT = {"type": "object"}
ARRAY = {"type": "array"}
LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}


def taking(**properties):
    return OBJECT | {"properties": properties}


def page(*names, schema=OBJECT, **more):
    return {"tools": [{"name": name, "inputSchema": schema} for name in names], **more}


def serve(project, pages, era="legacy"):
    project.write("stand_in.py", STAND_IN)
    project.write("pages.json", json.dumps(pages))
    project.configure(mcp={"demo": {"command": sys.executable, "args": ["stand_in.py", era]}})


@pytest.mark.parametrize("era", ["sdk-1.6", "legacy", "modern"])
def test_servers_of_every_age_start(project, server, era):
    serve(project, {"first": page("a")}, era)
    assert project.run(call("demo__a", any_name=1), "Done.").code == 0
    assert server.results() == ['{"any_name": 1}']


def test_variables_are_filled_into_the_command_and_its_arguments(project, monkeypatch):
    serve(project, {"first": page("a")})
    monkeypatch.setenv("RUNS_IT", sys.executable)
    settings = {"command": "${RUNS_IT}", "args": ["${NOT_SET_ANYWHERE:-stand_in}.py", "legacy"]}
    project.configure(mcp={"demo": settings})
    project.run(call("demo__a"), "Done.")
    assert project.statuses() == ["ok"]


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${SET}/${SET:-other}", "x/x"),
        ("${BLANK:-a:b} ${UNSET:-}.", "a:b ."),
        ("${NESTED}", "${SET}"),
        ("$SET ${1} ${SET", "$SET ${1} ${SET"),
    ],
)
def test_what_is_a_variable(text, expanded):
    secrets = Secrets({"SET": "x", "BLANK": "", "NESTED": "${SET}"})
    assert expand(text, secrets, "here") == expanded


@pytest.mark.parametrize(
    "pages",
    [
        {"first": page("a", nextCursor=""), "": page("b")},
        {"first": page("a", nextCursor=""), "": page(nextCursor="2"), "2": page("b")},
        # These servers end their list with an empty cursor.
        {"first": page("a", "b", nextCursor="")},
        {"first": page("a", "b", nextCursor=""), "": page(nextCursor="")},
        {"first": page("a", "b", nextCursor=""), "": page("a", "b", nextCursor="")},
    ],
)
def test_an_empty_cursor_loses_and_repeats_nothing(project, server, pages):
    serve(project, pages)
    assert project.run().code == 0 and not project.events("warning")
    assert [name for name in server.tools() if "__" in name] == ["demo__a", "demo__b"]


def test_any_other_page_that_is_refused_is_an_error(project):
    serve(project, {"first": page("a", nextCursor="2")})
    ran = project.run()
    assert ran.code == 2 and "'demo' did not start: no" in ran.err


def test_too_many_tools_stop_the_run_until_they_are_narrowed(project, server, monkeypatch):
    serve(project, {"first": page(*[f"t{number}" for number in range(128)])})
    project.configure(tools={"read_file": None})
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    project.configure(model={"api_base": None})
    ran = project.run()
    assert ran.code == 2 and not server.requests
    assert "129 tools" in ran.err and "at most 128" in ran.err and "Allowed tools" in ran.err
    project.configure(policy={"block": ["demo__t0"]})
    assert project.run().code == 0 and len(server.tools()) == 128


def test_too_many_tools_are_a_warning_where_the_provider_may_take_them(project):
    serve(project, {"first": page(*[f"t{number}" for number in range(129)])})
    ran = project.run()
    assert ran.code == 0 and "at most 128" in ran.err


def test_a_null_default_is_not_sent_and_a_unicode_pattern_is_checked(project, server):
    schema = taking(name=LETTERS, note={"type": "string", "default": None}, size={"default": 0})
    serve(project, {"first": page("a", schema=schema)})
    project.run([call("demo__a", name="Zoë"), call("demo__a", name="R2")], "Done.")
    assert project.statuses() == ["ok", "invalid"]
    assert json.loads(server.results()[0]) == {"name": "Zoë", "size": 0}
    assert project.cli("replay").code == 0


def test_objects_get_properties_and_arrays_get_items_at_any_depth():
    def nested(an_object, an_array, maybe_array):
        schema = taking(
            type={"anyOf": [an_object, maybe_array]},
            items=ARRAY | {"items": an_array},
            map=taking() | {"additionalProperties": an_object},
            data={"const": OBJECT, "default": OBJECT, "enum": [OBJECT, ARRAY]},
        )
        return schema | {"$defs": {"thing": an_object}}

    maybe, items = {"type": ["array", "null"]}, {"items": {}}
    original = nested(OBJECT, ARRAY, maybe)
    assert schemas.usable(original) == nested(taking(), ARRAY | items, maybe | items)
    assert OBJECT == {"type": "object"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (OBJECT | {"required": ["a"]}, {"a": 1, "b": 2}, {}),
        (OBJECT | {"additionalProperties": False}, {}, {"a": 1}),
        (OBJECT | {"additionalProperties": ARRAY}, {"a": [1, None]}, {"a": 1}),
        (OBJECT | {"allOf": [taking(a=ARRAY)]}, {"a": [], "b": 1}, {"a": 1}),
        (OBJECT | {"allOf": [taking(a={})], "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
        (taking(a=OBJECT), {"a": {"b": 1}}, {"b": 1}),
        (taking(a=ARRAY | {"unevaluatedItems": False}), {"a": []}, {"a": [1]}),
        (taking(a={"oneOf": [LETTERS, {"pattern": r"^\p{N}+$"}]}), {"a": "é"}, {"a": "é1"}),
        (taking(a={"pattern": "^a$"}), {"a": "a"}, {"a": "b"}),
        (taking(a={"type": "string", "pattern": r"^\u{61}$"}), {"a": "a"}, {"a": 1}),
        (taking(a=ARRAY) | {"patternProperties": {r"^\p{Lu}": {}}}, {"É": 1}, {"a": 1}),
    ],
)
def test_a_rewritten_schema_allows_what_the_servers_does(schema, good, bad):
    rewritten = schemas.usable(schema)
    assert problem_with(rewritten) is None
    assert validate("tool", rewritten, good) == good
    with pytest.raises(ToolError, match="invalid arguments"):
        validate("tool", rewritten, bad)


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (["Found one."], {"id": 7}, 'Found one.\n{"id": 7}'),
        (['{"id": 8}'], {"id": 7}, '{"id": 8}\n{"id": 7}'),
        (["Found.", '{ "b": 2,\n"a": 1 }'], {"a": 1, "b": 2}, 'Found.\n{ "b": 2,\n"a": 1 }'),
        (["hi"], {"result": "hi"}, "hi"),
        (["a", "2"], {"result": ["a", 2]}, "a\n2"),
        (["a"], {"result": ["a", 2]}, 'a\n{"result": ["a", 2]}'),
        ([], {"result": []}, '{"result": []}'),
        (["hi"], None, "hi"),
    ],
)
def test_structured_content_is_shown_unless_the_text_is_its_copy(texts, structured, shown):
    content = [types.TextContent(text=text) for text in texts]
    assert text_of(types.CallToolResult(content=content, structured_content=structured)) == shown
