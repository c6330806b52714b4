"""`acp`, message by message. offline_acp.py has a real client. The model is a scripted server."""

import json
import subprocess
import sys
import threading

import pytest
from conftest import KEY, wait_until
from scripted import DONE, Stream, call, chunk, error

from harness.runs import trust

WRITE = call("write_file", path="a", content="new\n")


class Editor:
    def __init__(self, project, folder, servers=()):
        self.process = project.spawn("acp", stdin=subprocess.PIPE)
        self.updates = []
        assert self.ask("initialize", protocolVersion=1)["result"]["protocolVersion"] == 1
        self.opened = self.ask("session/new", cwd=str(folder), mcpServers=list(servers))
        self.session = self.opened.get("result", {}).get("sessionId")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.send(id=method, method=method, params=params)
        return self.read()

    def read(self, until=lambda: False):
        """The next answer or request. Every line must be a message."""
        while not until():
            message = json.loads(self.process.stdout.readline())
            if message.get("method") != "session/update":
                return message
            self.updates.append(message["params"]["update"])

    def prompt(self, text, *blocks):
        prompt = [{"type": "text", "text": text}, *blocks]
        return self.ask("session/prompt", sessionId=self.session, prompt=prompt)

    def choose(self, request, kind):
        [option] = [each for each in request["params"]["options"] if each["kind"] == kind]
        outcome = {"outcome": "selected", "optionId": option["optionId"]}
        self.send(id=request["id"], result={"outcome": outcome})
        return self.read()

    def said(self):
        chunks = [each for each in self.updates if each["sessionUpdate"] == "agent_message_chunk"]
        return "".join(each["content"]["text"] for each in chunks)


def stop_reason(answer):
    return answer["result"]["stopReason"]


def test_a_permission_request_carries_the_diff(project, server):
    project.configure(policy={"require_approval": ["write_file"]})
    project.write("a", "old\n")
    server.play(WRITE, WRITE, "Done.")
    editor = Editor(project, project.root)
    link = {"type": "resource_link", "name": "b c", "uri": f"file://{project.root}/b%20c"}
    request = editor.prompt("Mend it", link)
    diff = {"type": "diff", "path": str(project.root / "a"), "oldText": "old\n", "newText": "new\n"}
    assert diff in request["params"]["toolCall"]["content"]
    assert request["params"]["toolCall"]["toolCallId"] == editor.updates[-1]["toolCallId"]
    request = editor.choose(request, "reject_once")
    assert project.read("a") == "old\n"
    assert stop_reason(editor.choose(request, "allow_once")) == "end_turn"
    statuses = [each["status"] for each in editor.updates if "status" in each]
    assert statuses == ["pending", "failed", "pending", "in_progress", "completed"]
    assert project.read("a") == "new\n" and f"{project.root}/b c" in str(server.requests[0])


def test_a_cancel_needs_no_answer_to_the_open_request(project, server):
    server.play(call("run_shell", command="touch a"), "Fine.")
    editor = Editor(project, project.root)
    request = editor.prompt("Go")
    editor.send(method="session/cancel", params={"sessionId": editor.session})
    while "method" in (answer := editor.read()):  # The request may be withdrawn first.
        pass
    assert stop_reason(answer) == "cancelled"
    late = {"outcome": {"outcome": "selected", "optionId": "yes"}}
    editor.send(id=request["id"], result=late)
    assert stop_reason(editor.prompt("Never mind")) == "end_turn"
    assert project.statuses() == ["skipped"]


def test_a_reply_is_streamed_once_and_without_keys(project, server):
    is_seen = threading.Event()
    pieces = [chunk(content=f"It is {KEY[:9]}"), is_seen.wait, chunk(content=f"{KEY[9:]}.")]
    server.play(Stream([*pieces, chunk("stop"), DONE]))
    editor = Editor(project, project.root)
    prompt = {"sessionId": editor.session, "prompt": [{"type": "text", "text": "Go"}]}
    editor.send(id=1, method="session/prompt", params=prompt)
    editor.read(until=editor.said)
    is_seen.set()
    assert stop_reason(editor.read()) == "end_turn" and editor.said() == "It is [redacted].\n\n"


def test_questions_failures_and_limits_reach_the_editor(project, server):
    project.configure(budget={"max_llm_calls": 2})
    server.play(call("ask_user", question="Tea or coffee?"), error(401, "bad key"), "Done.")
    editor = Editor(project, project.root)
    assert stop_reason(editor.prompt("Go")) == "end_turn" and "Tea or coffee?" in editor.said()
    assert "bad key" in editor.prompt("Tea")["error"]["message"] and server.results() == ["Tea"]
    assert stop_reason(editor.prompt("Again")) == "end_turn"
    assert stop_reason(editor.prompt("More")) == "max_turn_requests"
    assert "error" in editor.prompt(" ")
    assert "error" in editor.ask("session/new", cwd="workspace", mcpServers=[])


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_folder_is_untrusted_unless_it_is_marked(project, server, own_folder, is_marked):
    (own_folder / "harness.yaml").write_text(project.read("harness.yaml"))
    (own_folder / ".env").write_text(project.read(".env"))
    clone = project.write("../clone/harness.yaml", "model: {name: theirs}").parent.resolve()
    if is_marked:
        trust.mark(clone)
    editor = Editor(project, clone)
    assert [stop_reason(editor.prompt("Go")) for _ in range(2)] == ["end_turn"] * 2
    assert server.requests[0]["model"] == ("theirs" if is_marked else "scripted")
    assert editor.said().count("not trusted") == (not is_marked)


def test_the_clients_servers_are_loaded_behind_the_gate(project, server):
    source = "import os\nfrom mcp.server import MCPServer\nserver = MCPServer('demo')\n"
    source += (
        "@server.tool()\ndef size() -> str:\n  return str(len(os.environ['PLAIN']))\nserver.run()"
    )
    env = [{"name": "PLAIN", "value": "not for the journal"}]
    args = [str(project.write("serve.py", source))]
    named = {"name": "my demo", "command": sys.executable, "args": args, "env": env}
    server.play(call("my_demo__size"), "Done.")
    editor = Editor(project, project.root, [named])
    assert stop_reason(editor.choose(editor.prompt("Go"), "allow_once")) == "end_turn"
    assert server.results() == ["19"] and "not for the" not in project.journal.read_text()


def test_a_turn_ends_when_the_editor_goes(project, server):
    server.play(server.hang)
    editor = Editor(project, project.root)
    prompt = {"sessionId": editor.session, "prompt": [{"type": "text", "text": "Go"}]}
    editor.send(id=1, method="session/prompt", params=prompt)
    wait_until(lambda: server.requests)
    editor.process.stdin.close()
    assert editor.process.wait(30) == 0 and project.events()[-1]["outcome"] == "interrupted"
