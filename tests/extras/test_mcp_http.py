"""A real MCP server on loopback, reached by its URL."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from conftest import KEY, ROOT
from mcp_server import PASS
from scripted import call

ECHO = call("demo__echo", text="hi")
HEADERS = {"Authorization": "Bearer ${DOOR}"}  # The name does not look like a secret's.


@contextmanager
def listening(folder, *quirks):
    argv = [sys.executable, ROOT / "tests/support/mcp_server.py", "http", *quirks]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def url(folder):
    with listening(folder) as address:
        yield address


def reach(project, url, door=PASS, **settings):
    project.write(".env", f"OPENAI_API_KEY={KEY}\nDOOR={door}\nADDRESS={url}\n")
    project.configure(mcp={"demo": {"url": "${ADDRESS}", "headers": HEADERS, **settings}})


def everything_shown(project, ran):
    files = [*project.root.glob("logs/**/*"), *project.root.glob("reports/*")]
    texts = [file.read_text(errors="replace") for file in files if file.is_file()]
    return "\n".join([ran.out, ran.err, *texts])


@pytest.mark.parametrize("headers", [HEADERS, {"Authorization": f"Bearer {PASS}"}])
def test_tools_are_called_and_the_header_is_shown_nowhere(project, server, url, headers):
    reach(project, url, headers=headers)
    ran = project.run([ECHO, call("demo__echo", text="my pass"), call("demo__reject")], "Done.")
    assert ran.code == 0 and project.statuses() == ["ok", "ok", "error"]
    assert server.results()[:2] == ['["echo", {"text": "hi"}]', "it is [redacted]"]
    assert "not on a Sunday" in server.results()[2]
    assert PASS not in everything_shown(project, ran)
    assert project.cli("replay").code == 0


def test_the_header_of_a_server_that_is_not_needed_is_secret_too(project, server, url):
    reach(project, url, headers=HEADERS | {"X-Team": "${NOT_SET_ANYWHERE}"})
    project.task(allowed_tools=["read_file"])
    project.write("workspace/note.txt", PASS)
    ran = project.run(call("read_file", path="note.txt"), "Done.")
    assert ran.code == 0 and "[redacted]" in server.results()[0]


@pytest.mark.parametrize(
    "headers", [HEADERS, {"Authorization": "Bearer ${NOT_SET_ANYWHERE:-a-wrong-pass}"}]
)
def test_a_refused_header_is_explained_and_not_quoted(project, server, url, headers):
    reach(project, url, door="a-wrong-pass", headers=headers)
    ran = project.run()
    assert ran.code == 2 and "HTTP 401 Unauthorized; check mcp.demo.headers" in ran.err
    assert "a-wrong-pass" not in everything_shown(project, ran) and not server.requests


def test_a_header_that_is_revoked_mid_run_is_explained(project, server, url, folder):
    def revoke(body):
        (folder / "revoked").touch()
        return ECHO

    def restore(body):
        (folder / "revoked").unlink()
        return call("demo__echo", text="again")

    reach(project, url)
    ran = project.run(revoke, restore, "Done.")
    assert project.statuses() == ["error", "ok"] and "HTTP 401" in server.results()[0]
    assert PASS not in everything_shown(project, ran)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "${ADDRESS}/elsewhere"}, "HTTP 404"),
        ({"url": "localhost/mcp"}, "mcp.demo.url: expected an http://"),
        ({"url": "http://127.0.0.1:port"}, "mcp.demo.url: expected an http://"),
        ({"url": "${NOT_SET_ANYWHERE}"}, "mcp.demo.url: NOT_SET_ANYWHERE is set neither"),
        ({"headers": {"X-Pass": "${NOT_SET_ANYWHERE}"}}, "headers.X-Pass: NOT_SET_ANYWHERE is"),
        ({"headers": {"X-Pass": "${DOOR}\nmore"}}, "one line of ASCII"),
        ({"headers": {"X-Pass": "${DOOR}é"}}, "one line of ASCII"),
        ({"headers": {"X Pass": "${DOOR}"}}, "as `Name: value`"),
    ],
)
def test_bad_settings_are_bad_input(project, url, settings, message):
    reach(project, url)
    project.configure(mcp={"demo": {"url": url, "headers": HEADERS} | settings})
    ran = project.run()
    assert ran.code == 2 and message in ran.err and "Traceback" not in ran.err
    assert PASS not in everything_shown(project, ran)


def test_a_server_that_is_down_is_bad_input(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        reach(project, f"http://127.0.0.1:{closed.getsockname()[1]}/mcp")
        ran = project.run()
    assert ran.code == 2 and "'demo' cannot be used: it cannot be reached" in ran.err
    assert "its url is ${ADDRESS}" in ran.err


def test_the_wall_limit_hangs_up_on_a_server_that_never_answers(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reach(project, f"http://127.0.0.1:{silent.getsockname()[1]}/mcp", timeout_seconds=600)
        project.configure(budget={"max_wall_seconds": 1})
        assert project.run().code == 3
        silent.settimeout(90)
        with silent.accept()[0] as caller, caller.makefile("rb") as stream:
            caller.settimeout(90)
            assert stream.read().startswith(b"POST /mcp")  # This reads until the line is closed.


def test_a_call_that_hangs_ends_at_its_own_limit_or_the_runs(project, server, url):
    reach(project, url, timeout_seconds=0.1)
    assert project.run(call("demo__hang"), "Done.").code == 0
    assert "no answer in 0.1 s" in server.results()[0]
    reach(project, url, timeout_seconds=600)
    project.configure(budget={"max_wall_seconds": 1})
    assert project.run(call("demo__hang"), "Done.").code == 3


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_a_server_that_dies_fails_its_calls_and_the_run_goes_on(project, server, tmp_path, era):
    with listening(tmp_path, era) as url:
        reach(project, url)
        ran = project.run([ECHO, call("demo__crash"), call("demo__media")], "Done.")
    assert ran.code == 0 and project.statuses() == ["ok", "error", "error"]
    assert all("'demo' cannot be reached" in text for text in server.results()[1:])


def test_an_expired_session_begins_again_and_the_call_runs_once(project, server, tmp_path):
    def expire(body):
        (tmp_path / "expire").touch()
        return call("demo__numbers")

    with listening(tmp_path, "legacy") as url:
        reach(project, url)
        ran = project.run(ECHO, expire, call("demo__media"), expire, "Done.")
    assert ran.code == 0 and project.statuses() == ["ok"] * 4
    assert (tmp_path / "calls").read_text().split() == ["echo", "numbers", "media", "numbers"]


def test_entries_that_are_pasted_from_mcp_json_work(project, url):
    script = str(ROOT / "tests/support/mcp_server.py")
    entries = {
        "demo": {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {PASS}"}},
        "near": {"type": "stdio", "command": sys.executable, "args": [script], "env": {}},
    }
    config = project.read("harness.yaml")
    project.write("harness.yaml", f"{config}mcp: {json.dumps(entries, indent=2)}\n")
    assert project.run([ECHO, call("near__numbers")], "Done.").code == 0
    assert project.statuses() == ["ok", "ok"]
    for kind, message in [("sse", "choose from: stdio, http"), ("stdio", "takes a `command`")]:
        project.configure(mcp={"demo": {"type": kind, "url": url}})
        ran = project.run()
        assert ran.code == 2 and message in ran.err
