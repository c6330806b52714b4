"""The gate, both ways: it stops the bad call and lets the good one through."""

import os
import random
import shlex
import subprocess

import pytest
from conftest import ROOT
from scripted import call

from harness.errors import ToolError
from harness.formats.config import PolicyFile, policy_of
from harness.globs import matches
from harness.shell_words import plain_words
from harness.tools import Tool
from harness.workspace import Workspace

WRITE = call("write_file", path="a.md", content="new\n")
PEEK = """NAME = "peek"
DESCRIPTION = "A user's tool, which trusts its argument."
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
READ_ONLY = True
def execute(path): return open(path).read()
"""


def rule(action, tool="write_file", **condition):
    return {"tool": tool, "action": action, **condition}


@pytest.mark.parametrize("source", ["config", "policy file", "cannot do", "rule", "allowed"])
def test_a_block_from_anywhere_beats_yes_and_an_allow_rule(project, server, source):
    rules = [rule("allow"), *([rule("deny")] if source == "rule" else [])]
    project.configure(policy={"rules": rules, "block": ["write_file"] * (source == "config")})
    if source == "policy file":
        project.write("policies/default.yaml", "block: [write_file]")
    elif source == "cannot do":
        project.task(cannot_do=["write_file"])
    elif source == "allowed":
        project.task(allowed_tools=["list_files"])
    project.run([WRITE, call("list_files")], "Done.")
    assert project.statuses() == ["refused", "ok"]
    assert not (project.workspace / "a.md").exists()
    assert "write_file a.md -\\> refused" in project.report()


@pytest.mark.parametrize("tool", ["read_file", "peek"])
def test_paths_are_confined_for_users_tools_too(project, server, tool):
    project.write("tools/peek.py", PEEK)
    project.configure(tools={tool: None})
    outside = project.write("workspace-old/x", "outside")
    inside = project.write("workspace/sub/x", "inside")
    (project.workspace / "out").symlink_to(outside.parent)
    (project.workspace / "in").symlink_to(inside)
    bad = ["../workspace-old/x", str(outside), "out/x", "sub/../../.env", "~/x", "a\0b"]
    good = ["sub/x", "workspace/sub/x", "./workspace/sub/x", str(inside), "in", "sub/../sub/x"]
    project.run(*(call(tool, path=path) for path in bad + good), "Done.")
    assert project.statuses() == ["refused"] * len(bad) + ["ok"] * len(good)
    assert server.results()[len(bad) :] == ["inside"] * len(good)


def test_a_default_path_means_the_workspace(project, server):
    project.write("tools/peek.py", PEEK.replace("execute(path)", "execute(path='task.md')"))
    project.write("workspace/task.md", "inside")
    project.configure(tools={"peek": None})
    project.run(call("peek"), "Done.")
    assert server.results() == ["inside"]


def test_no_path_resolves_outside_the_workspace(tmp_path):
    root = tmp_path.resolve() / "workspace"
    (root / "d").mkdir(parents=True)
    for name, target in {"up": root.parent, "in": root / "d", "loop": root / "loop"}.items():
        (root / name).symlink_to(target)
    (root / "dangling").symlink_to(root.parent / "new")
    parts = ["..", ".", "", "d", "up", "in", "loop", "dangling", "workspace", "workspace2", "x"]
    place, accepted = Workspace(root), 0
    for seed in range(3_000):
        chance = random.Random(seed)
        path = chance.choice(["", f"{root}/"]) + "/".join(chance.choices(parts, k=seed % 5 + 1))
        try:
            real = place.resolve(path)
        except ToolError:
            continue
        accepted += 1
        assert os.path.commonpath([root, os.path.realpath(real)]) == str(root), path
        assert place.resolve(real) == real, path
    assert 500 < accepted < 2_800


def test_the_harness_own_files_are_beyond_the_file_tools(project):
    project.configure(policy={"workspace_root": "."})
    own = ["harness.yaml", "HARNESS.yaml", "policies/default.yaml", "tools/x.py", "memory.md"]
    own += ["logs/x", "reports/x", "task.md", ".env", ".git/hooks/pre-commit", "a/.git/config"]
    writes = [call("write_file", path=path, content="x") for path in [*own, "tools.md"]]
    project.run([*writes, call("read_file", path=".env")], "Done.")
    assert project.statuses() == ["refused"] * len(own) + ["ok", "refused"]


@pytest.mark.parametrize(
    "rules, path, action",
    [
        ([rule("allow", path="notes/**")], "notes/a/b.md", "allow"),
        ([rule("allow", path="workspace/notes/")], "notes/a.md", "allow"),
        ([rule("allow", path="notes/**")], "notes/../a.md", "ask"),
        ([rule("allow", path="notes/**")], "notes2/a.md", "ask"),
        ([rule("allow", path="*.md")], "notes/a.md", "ask"),
        ([rule("ask", path="a.md"), rule("allow")], "a.md", "ask"),
        ([rule("allow"), rule("ask", path="a.md")], "a.md", "allow"),
        ([rule("allow"), rule("deny", path="*.pem")], "deep/KEY.PEM", "deny"),
        ([rule("deny", path="./secret"), rule("allow")], "secret/a", "deny"),
        ([rule("deny", path="secret/*"), rule("allow")], "secret/a/b", "deny"),
        ([rule("deny", path="secret\\*"), rule("allow")], "secret/a", "deny"),
        ([rule("deny", path="secret"), rule("allow")], "secrets.md", "allow"),
        ([rule("deny", "*", path="secret/**")], "workspace/secret/a", "deny"),
    ],
)
def test_path_rules(tmp_path, rules, path, action):
    place = Workspace(tmp_path.resolve())
    policy = policy_of({"p": PolicyFile(rules=rules, require_approval=["write_file"])}, place)
    decision = policy.decide(Tool("write_file", "", {}), {"path": path}, ["write_file"], place)
    assert decision.action == action


def test_globs():
    assert matches("model/net.py", ["model/**/*.py"]) and matches("A.md", ["**/[A-C].md"])
    assert not matches("a/b.py", ["*.py"]) and not matches("axpy", ["a.py"])


def test_a_denied_file_is_not_listed_or_searched_either(project, server):
    project.write("workspace/secret/a", "needle")
    project.write("workspace/b", "needle")
    project.write("workspace/.env", "needle")
    (project.workspace / "c").symlink_to(project.write("outside", "needle"))
    project.configure(policy={"rules": [rule("deny", "read_file", path="secret/**")]})
    project.run([call("list_files"), call("search_files", query="needle")], "Done.")
    assert server.results() == ["b", "b:1: needle"]


CARRIERS = ["&& touch marker", "; touch marker", "| tee marker", "\ntouch marker", "& touch marker"]
CARRIERS += [
    "$(touch marker)",
    "`touch marker`",
    "> marker",
    '"$(touch marker)"',
    "<(touch marker)",
]


@pytest.mark.parametrize("risk", ["high", "low"])
def test_an_allowed_command_never_carries_another(project, server, risk):
    project.configure(
        tools={"run_shell": {"risk": risk}},
        policy={"rules": [rule("allow", "run_shell", command="echo")]},
    )
    commands = [f"echo a {carrier}" for carrier in CARRIERS] + ["X=1 echo a", 'echo "a;b"']
    project.run([call("run_shell", command=command) for command in commands], "Done.", flags=[])
    assert project.statuses() == ["denied"] * (len(commands) - 1) + ["ok"]
    assert server.results()[-1] == "exit code 0\na;b\n"
    assert not (project.workspace / "marker").exists()


@pytest.mark.parametrize(
    "command, action",
    [
        ("git status -s", "allow"),
        ("git  'status'", "allow"),
        ("git statuses", "ask"),
        ("./git status", "ask"),
        ("git", "ask"),
        ("rm -rf x", "deny"),
        ("/bin/rm x", "deny"),
        ("git status && r'm' x", "deny"),
        ('git status "$(rm x)"', "deny"),
        ("if true; then X=1 sudo rm x; fi", "deny"),
        ("rmdir x", "ask"),
        ("git status rm", "allow"),
    ],
)
def test_command_rules(tmp_path, command, action):
    rules = [rule("allow", "sh", command="git status"), rule("deny", "sh", command="rm")]
    place = Workspace(tmp_path)
    policy = policy_of({"p": PolicyFile(rules=rules)}, place)
    tool = Tool("sh", "", {}, risk="high")
    assert policy.decide(tool, {"command": command}, ["sh"], place).action == action


def test_plain_words_are_the_words_that_a_real_shell_sees(tmp_path):
    pieces = [*"ab  '\"\\$`;&|<>()#*?~{}!=\n", "'a b'", '"c;d"', "é", "-x", "a", " "]
    lines = ["show " + "".join(random.Random(n).choices(pieces, k=n % 6)) for n in range(4_000)]
    plain = sorted({line.strip() for line in lines if plain_words(line)})
    script = "show() { for w; do printf '%s\\0' \"$w\"; done; printf '\\1'; }\n" + "\n".join(plain)
    shown = subprocess.run(["sh"], input=script, capture_output=True, text=True, cwd=tmp_path)
    seen = [words.split("\0")[:-1] for words in shown.stdout.split("\1")[:-1]]
    assert len(plain) > 50 and seen == [shlex.split(line)[1:] for line in plain]


@pytest.mark.parametrize(
    "policy, flags, statuses",
    [
        ("default", [], ["ok", "denied", "denied"]),
        ("default", ["--yes"], ["ok", "ok", "ok"]),
        ("read-only", ["--yes"], ["ok", "refused", "refused"]),
        pytest.param("unattended", [], ["ok", "ok", "ok"], marks=pytest.mark.real),
    ],
)
def test_the_shipped_policies(project, policy, flags, statuses):
    project.configure(policy={"file": str(ROOT / "policies" / f"{policy}.yaml")})
    project.run([call("list_files"), WRITE, call("run_shell", command="true")], "Ok.", flags=flags)
    assert project.statuses() == statuses


@pytest.mark.parametrize("stdin", ["closed", "idle pipe", "pipe with y"])
def test_without_a_terminal_approval_is_denied_at_once(project, server, monkeypatch, stdin):
    reading, writing = os.pipe()
    os.write(writing, b"y\n" * (stdin == "pipe with y"))
    with open(reading) as pipe, open(writing):
        monkeypatch.setattr("sys.stdin", None if stdin == "closed" else pipe)
        project.configure(policy={"require_approval": ["write_file"]})
        ran = project.run(WRITE, "Done.", flags=[])
    assert project.statuses() == ["denied"]
    assert all("--yes" in text for text in (server.results()[0], ran.err, project.report()))


def test_a_person_sees_the_diff_and_answers_no_yes_or_always(project, keyboard):
    project.write("workspace/a.md", "old\n")
    project.configure(policy={"require_approval": ["write_file"]})
    keyboard.write("n\nyolo\nyes, but not that\n\nno\ny\na\nn\n")
    writes = [call("write_file", path="a.md", content=f"new {n}\x1b[2K\n") for n in range(5)]
    ran = project.run(writes, call("run_shell", command="ls -l"), "Done.", flags=[])
    assert project.statuses() == ["denied", "denied", "ok", "ok", "ok", "denied"]
    assert "-old\n+new 0\\x1b[2K\n" in ran.err and "$ ls -l" in ran.err


def test_a_person_approves_each_memory(project, keyboard):
    project.write("memory.md", "- old")
    keyboard.write("y\nn\n")
    project.run("Done.\nMEMORY: keep this\nMEMORY: not this", flags=[])
    assert project.read("memory.md") == "- old\n- keep this\n"
