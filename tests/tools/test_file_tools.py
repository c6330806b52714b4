"""The registry and the file tools."""

import json
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import jsonschema
import pytest
from conftest import KEY
from scripted import call

from harness import runner
from harness.formats import tool_files
from harness.formats.config import ToolConfig
from tools import edit_file

NUMBER = '{"type": "object", "properties": {"n": {"type": "integer"}}}'


def add_tool(project, body, name="mine", file=None, head="", signature="n=0"):
    facts = f"NAME = '{name}'\nDESCRIPTION = 'Mine.'\nPARAMETERS = {NUMBER}\n"
    project.write(f"tools/{file or name}.py", f"{facts}{head}\ndef execute({signature}): {body}\n")
    project.configure(tools={name: None})


def result_of(project, *calls):
    project.run(list(calls), "Done.")
    return project.server.results()[-1]


@pytest.mark.parametrize(
    "body, text",
    [
        ("return None", "(no output)"),
        ("return ''", "(no output)"),
        ("return 0", "0"),
        ("return {'é': [1, {2}]}", '{"é": [1, "{2}"]}'),
        ("return {(1, 2): 3}", "{(1, 2): 3}"),
        ("return b'a\\xff'", "a\ufffd"),
        ("return 1 / 0", "Error (error): ZeroDivisionError: division by zero"),
        ("raise SystemExit(3)", "Error (error): SystemExit: 3"),
        ("raise TimeoutError('slow')", "Error (error): TimeoutError: slow"),
    ],
)
def test_whatever_a_tool_does_the_model_gets_text(project, body, text):
    add_tool(project, body)
    assert result_of(project, call("mine")) == text
    assert ("## Failures" in project.report()) == text.startswith("Error")


def test_one_cap_holds_for_every_result(project):
    add_tool(project, "return 'a' + 'x' * 100_000 + 'z'")
    text = result_of(project, call("mine"))
    assert len(text) <= runner.MAX_RESULT_CHARS and text[0] + text[-1] == "az"
    assert f"{100_000 - text.count('x')} characters cut" in text


def test_the_cap_never_cuts_a_key_in_half(project):
    add_tool(project, f"return 'x' * 9_950 + '{KEY}' + 'x' * 50_000")
    assert KEY[:8] not in result_of(project, call("mine"))


@pytest.mark.parametrize("arguments", [{"n": "one"}, {"n": True}, {"m": 1}, {"context": 1}])
def test_arguments_are_validated_before_the_gate(project, arguments):
    add_tool(project, "return n")
    project.configure(policy={"require_approval": ["mine"]})
    assert result_of(project, call("mine", arguments), call("mine", n=1)) == "1"
    assert project.statuses() == ["invalid", "ok"] and len(project.events("approval")) == 1


def test_a_users_tool_wins_a_name_clash_whatever_its_file_is_called(project):
    project.write("tools/_shared.py", "WORD = 'mine'")
    add_tool(project, "return WORD", "list_files", "other", head="from ._shared import WORD")
    assert result_of(project, call("list_files")) == "mine"


@pytest.mark.parametrize(
    "source, cause",
    [
        ("def execute(:", "SyntaxError"),
        ("import no_such_module", "no_such_module"),
        ("import sys; sys.exit(1)", "SystemExit"),
        ("NAME = DESCRIPTION = 'bad'\nPARAMETERS = {}", "defines no execute"),
        ("NAME = DESCRIPTION = 'bad'\nPARAMETERS = {'type': 'obj'}\nexecute = print", "not JSON S"),
    ],
)
def test_a_broken_tool_matters_only_to_runs_that_need_it(project, source, cause):
    project.write("tools/bad.py", source)
    assert project.run().code == 0
    project.configure(tools={"bad": None, "list_files": None})
    ran = project.run(flags=["--dry-run"])
    assert ran.code == 2 and "bad.py" in ran.err and cause in ran.err
    project.task(allowed_tools=["list_files"])
    assert project.run().code == 0


def test_the_shipped_schemas_are_valid(tmp_path):
    shipped = tool_files.discover(tmp_path)
    assert len(shipped) >= 8
    for name, place in shipped.items():
        jsonschema.Draft202012Validator.check_schema(
            tool_files.LoadedTool.load(name, place, ToolConfig()).parameters
        )


def test_read_only_calls_run_side_by_side_and_keep_their_order(project, server):
    head = "import threading\nREAD_ONLY = True\nALL = threading.Barrier(4, timeout=30)"
    add_tool(project, "ALL.wait(); return n", head=head)
    project.configure(tools={"write_file": None, "read_file": None})
    read = call("read_file", path="a")
    later = [call("write_file", path="a", content="new"), read]
    project.run([*(call("mine", n=n) for n in range(4)), *later], "Done.")
    assert server.results()[:4] == ["0", "1", "2", "3"] and server.results()[-1] == "new"
    assert project.cli("replay").code == 0


def test_a_tool_reaches_other_tools_only_through_the_gate(project):
    body = "return context.call('write_file', path=['a', '../a'][n], content='x')"
    add_tool(project, body, signature="context, n")
    project.configure(tools={"write_file": None})
    assert "outside the workspace" in result_of(project, call("mine", n=0), call("mine", n=1))
    assert project.read("workspace/a") == "x" and not (project.root / "a").exists()
    assert project.cli("replay").code == 0


def test_summarize_is_a_counted_call_to_the_runs_model(project, server):
    ran = project.run(call("summarize", text="Long."), "Short.", "Done.", flags=["--json"])
    assert server.results() == ["Short."] and server.tools(1) == []
    assert ran.json["usage"]["llm_calls"] == 3
    assert project.events("model_reply")[1]["conversation"] == "summarize#1"


def test_a_driver_is_called_in_place_of_the_model_with_flags(project, server):
    head = "DRIVER_ONLY = True\nPARAMETERS['properties']['dry_only'] = {'type': 'boolean'}"
    add_tool(project, "return [context.goal, more]", head=head, signature="context, **more")
    project.task("The goal.", driver=["mine"], allowed_tools=[])
    ran = project.run(flags=["--n", "3", "--dry-only"])
    assert json.loads(ran.out) == ["The goal.", {"n": 3, "dry_only": True}]
    assert not server.requests and project.cli("replay").code == 0
    assert "did you mean '--dry-only'" in project.run(flags=["--dry-onyl"]).err
    assert project.run(flags=["--n", "x"]).code == 2
    project.configure(policy={"require_approval": ["mine"]})
    assert project.run(flags=[]).code == 1
    project.task()
    assert "there is no tool 'mine'" in result_of(project, call("mine"))


def test_pages_of_a_file_add_up_to_the_file(project, server):
    text = "".join(f"line {n} €\n" for n in range(3_000)) + "y" * 40_000 + "\nend\n"
    project.write("workspace/a", "\ufeff" + text.replace("\n", "\r\n"))

    def go_on(body):
        last = body["messages"][-1]["content"]
        if "go on with " not in last:
            return "Done."
        pairs = (pair.split("=") for pair in last.split("go on with ")[1][:-1].split(", "))
        return call("read_file", path="a", **{key: int(value) for key, value in pairs})

    project.run(call("read_file", path="a"), go_on)
    pages = [page.split("\n[cut inside")[0].split("[cut after")[0] for page in server.results()]
    assert len(pages) > 4 and "".join(pages) == text


@pytest.mark.parametrize(
    "data, said",
    [
        (b"\x89PNG\0\xff", "binary, or in another encoding such as UTF-16): 6 bytes"),
        (("€" * 5_000).encode(), "€" * 5_000),
        ("hi".encode("utf-16"), "UTF-16"),
        (b"", "(the file is empty)"),
    ],
    ids=["binary", "euros", "utf-16", "empty"],
)
def test_reading_odd_files(project, data, said):
    project.write("workspace/a", data)
    assert said in result_of(project, call("read_file", path="a"))


def test_a_named_pipe_is_not_waited_for(project):
    os.mkfifo(project.workspace / "pipe")
    assert "is not a file" in result_of(project, call("read_file", path="pipe"))


@pytest.mark.parametrize("bom", [b"\xef\xbb\xbf", b""])
def test_an_edit_changes_exactly_what_it_names(project, bom):
    file = project.write("workspace/a", bom + b"a\r\nb\r\nc\n")
    file.chmod(0o755)
    result_of(project, call("edit_file", path="a", old="a\nb", new="a\nB"))
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (bom + b"a\r\nB\r\nc\n", 0o755)


def test_edits_agree_with_plain_replacement_in_any_line_ending():
    for seed in range(500):
        chance = random.Random(seed)
        text, ending = "".join(f"<{n}>\n" for n in range(6)), chance.choice(["\n", "\r\n"])
        start = chance.randrange(0, 16)
        old = text[start : start + chance.randrange(4, 12)]
        new = "".join(chance.choices(["x", "\n", "<1>", "\\1"], k=chance.randrange(6)))
        saved = text.replace("\n", ending)
        edited = edit_file._replaced(saved, edit_file._places(saved, old, False), old, new)
        assert edited == text.replace(old, new).replace("\n", ending)


@pytest.mark.parametrize("old, said", [("aa", "more than once"), ("b", "does not occur")])
def test_an_unclear_edit_changes_nothing(project, old, said):
    project.write("workspace/a", "aaa")
    assert said in result_of(project, call("edit_file", path="a", old=old, new="x"))
    assert project.read("workspace/a") == "aaa"


@pytest.mark.parametrize("new, said", [("a\nb", "Nothing changed in a"), ("a\nB", "Edited a.")])
def test_an_edit_says_whether_it_changed_anything(project, new, said):
    project.write("workspace/a", b"a\r\nb\r\n")
    assert result_of(project, call("edit_file", path="a", old="a\nb", new=new)).startswith(said)


def test_a_failed_write_leaves_the_old_file_whole(project, monkeypatch):
    project.write("workspace/a", "old")
    real_fsync = os.fsync

    def disk_full_in_the_workspace(descriptor):
        if any(project.workspace.glob(".*.tmp")):
            raise OSError(28, "No space left on device")
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", disk_full_in_the_workspace)
    assert "the disk is full" in result_of(project, call("write_file", path="a", content="new"))
    assert [(f.name, f.read_text()) for f in project.workspace.iterdir()] == [("a", "old")]
    assert "+new" not in project.report()


def test_search_and_list_mark_their_cuts(project, server):
    for n in range(450):
        project.write(f"workspace/d/{n:03}", "x\nA [Needle] here")
    project.write("workspace/binary", b"[needle]\0")
    project.run([call("search_files", query="[needle]"), call("list_files", path="d")], "Done.")
    found, listed = server.results()
    assert found.startswith("d/000:2: A [Needle] here\n") and "[cut after 80 matches" in found
    assert listed.startswith("d/000\n") and "[cut after 400 files" in listed


class Brave(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers, parse_qs(urlparse(self.path).query)))
        status, body = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-RateLimit-Reset", "0, 1419704")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


def problem(status, code):
    return status, {"type": "ErrorResponse", "error": {"code": code, "detail": "why"}}


PAGE = {"title": "A &amp; <strong>B</strong>", "url": "https://example.org/"}
FOUND = 200, {"web": {"results": [PAGE, {**PAGE, "description": "1 &lt; 2"}]}}


@pytest.mark.parametrize(
    "replies, said",
    [
        ([FOUND], "A & B\nhttps://example.org/\n\nA & B\nhttps://example.org/\n1 < 2"),
        ([(200, {})], "(no results)"),
        ([(200, {"web": None})], "(no results)"),
        ([problem(429, "RATE_LIMITED"), FOUND], "A & B"),
        ([problem(429, "RATE_LIMITED")] * 3, "429 RATE_LIMITED"),
        ([problem(429, "QUOTA_LIMITED")], "429 QUOTA_LIMITED why"),
        ([problem(402, "USAGE_LIMIT_EXCEEDED")], "402 USAGE_LIMIT_EXCEEDED"),
        ([problem(422, "SUBSCRIPTION_TOKEN_INVALID")], "refused the key"),
        ([(422, {"errors": [{"code": "VALIDATION"}]})], "422 VALIDATION"),
    ],
)
def test_web_search(project, replies, said):
    with HTTPServer(("127.0.0.1", 0), Brave) as brave:
        brave.replies, brave.seen = list(replies), []
        threading.Thread(target=brave.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{brave.server_port}/res/v1/web/search"
        project.write(".env", f"BRAVE_API_KEY={KEY}\nBRAVE_API_URL={address}")
        text = result_of(project, call("web_search", query="a&b=c"))
        brave.shutdown()
    assert said in text and len(brave.seen) == len(replies)
    headers, query = brave.seen[0]
    assert (headers["X-Subscription-Token"], query["q"]) == (KEY, ["a&b=c"])


def test_web_search_is_offered_only_with_a_key(project, server, monkeypatch):
    assert "BRAVE" not in project.run().err and "web_search" not in server.tools()
    project.task(allowed_tools=["web_search", "read_file"])
    assert "BRAVE_API_KEY in .env" in project.run().err and server.tools(1) == ["read_file"]
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    assert "BRAVE" not in project.run().err and "web_search" in server.tools(2)
