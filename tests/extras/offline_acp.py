"""`acp` with the real client acpx. The model is a scripted server."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, wait_until
from loopback import require_loopback_alone, running
from scripted import call

require_loopback_alone()
AGENT = shlex.join([sys.executable, str(ROOT / "agent.py"), "acp"])
WRITE = call("write_file", path="a", content="new\n")


def acpx(*words):
    argv = ["acpx", "--format", "json", "--ttl", "20", "--agent", AGENT, *words]
    env = os.environ | {"HOME": str(Path.cwd().parent), "DO_NOT_TRACK": "1"}
    return subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)


def said(client):
    """The messages that passed between the two, and why the turn ended."""
    messages = [json.loads(line) for line in client.communicate(timeout=90)[0].splitlines()]
    reasons = [each.get("result", {}).get("stopReason") for each in messages]
    return messages, list(filter(None, reasons))


@pytest.mark.parametrize("flag, status", [("--approve-all", "ok"), ("--deny-all", "denied")])
def test_an_approval_and_a_denial(project, server, flag, status):
    project.configure(policy={"require_approval": ["write_file"]})
    server.play(WRITE, "That is all.")
    messages, reasons = said(acpx(flag, "exec", "Write a"))
    assert reasons == ["end_turn"] and project.statuses() == [status]
    assert (project.root / "a").exists() == (status == "ok")
    [asked] = [each for each in messages if each.get("method") == "session/request_permission"]
    assert asked["params"]["toolCall"]["content"][-1]["newText"] == "new\n"


def test_a_cancel_and_a_follow_up(project, server):
    server.play(call("run_shell", command="sleep 987.5"), "Here.")
    said(acpx("sessions", "new"))
    first = acpx("--approve-all", "prompt", "Remember the word quince")
    wait_until(lambda: running("987.5"))
    said(acpx("cancel"))
    assert said(first)[1] == ["cancelled"] and not running("987.5")
    assert said(acpx("prompt", "Which word?"))[1] == ["end_turn"]
    assert "quince" in str(server.requests[-1]) and len(list(project.root.glob("logs/*/"))) == 1
    said(acpx("sessions", "close"))
