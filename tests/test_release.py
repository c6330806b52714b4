"""What users stored with a release, or wrote against it, must work in every later one.

Never regenerate the files in stored/. These tests use only the command line, files and the public
names, so that they stay as they are when the code moves.
"""

import inspect
import json
import re
import subprocess
import sys
import tarfile

import pytest
from conftest import ROOT
from scripted import call, reply

import harness

RELEASE = ROOT / "tests/stored/release-0.1.0"
NOTES = ["Prices are in euros.", "週五不要部署。"]
RESULT_KEYS = {"run", "outcome", "answer", "checks", "usage", "report"}


def restore(project, name):
    """Puts a stored project in place, and returns the id of its run."""

    def put(path, data):
        data = data.replace(b"/project", bytes(project.root))
        project.write(path, data.replace(b"http://server.invalid/v1", project.server.url.encode()))

    for file in (RELEASE / name).rglob("*"):
        if file.name == "git-state.tar.gz":
            with tarfile.open(file) as packed:
                for member in packed:
                    if member.isdir():
                        (project.root / member.name).mkdir(parents=True, exist_ok=True)
                    else:
                        put(member.name, packed.extractfile(member).read())
        elif file.is_file():
            put(str(file.relative_to(RELEASE / name)).replace("dot-", "."), file.read_bytes())
    return project.journal.parent.name


def billed(*calls, content=None):
    """At the stored price, this reply costs $0.002, as each of the stored ones did."""
    return reply(*calls, content=content, usage=(100, 10))


def counts(result):
    return tuple(result["usage"][key] for key in ("llm_calls", "tool_calls", "tokens"))


def said(request, *roles):
    return [message.get("content") for message in request["messages"] if message["role"] in roles]


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes().decode() for file in files}


def succeeds(ran):
    assert ran.code == 0, ran.out + ran.err
    return ran


# Stored runs. Only one test resumes each: a resume ends the commands of any run with the same id.


def test_a_format_1_journal_opens_in_every_command(project, server):
    text = (ROOT / "tests/stored/journal-1.jsonl").read_text()
    run = json.loads(text.split("\n")[0])["run"]
    project.write(f"logs/{run}/journal.jsonl", text.replace("/project", str(project.root)))
    project.write("workspace/a.md", "one\n")
    project.task("Write a.md.", done_means=["a.md exists"])
    assert "finished, model failure" in project.cli("status").out
    assert "write_file a.md -> ok" in project.cli("log").out
    assert "same: all 5 decisions" in project.cli("replay").out
    usage = project.cli("resume", "--json").json["usage"]
    assert (usage["llm_calls"], usage["tool_calls"]) == (3, 3)
    assert server.results()[1] == "Wrote 4 characters to a.md."
    assert project.cli("undo", "--yes").code == 0 and not (project.workspace / "a.md").exists()


@pytest.mark.parametrize(
    "name, status, log, decisions",
    [
        (
            "finished",
            ["done", "9 model calls", "7 tool calls", "990 tokens", "$0.018"],
            ["key.pem -> refused", "You keep repeating", "That is all.", "sign hangs on the door"],
            16,
        ),
        ("killed-call", ["crashed", "220 tokens"], ["Wrote 11 characters to plan.md."], 4),
        ("killed-program", ["crashed", "critic", '"scores": [6]'], ["Oolong", '"score": 6'], 5),
        ("killed-night", ["crashed", "9 model calls"], ["KEEP 7", "DISCARD 9"], 12),
        ("killed-night-without-git", ["crashed", "9 model calls"], ["KEEP 7", "DISCARD 9"], 12),
    ],
)
def test_a_stored_run_is_shown_and_replayed(project, server, name, status, log, decisions):
    run = restore(project, name)
    stored = project.journal.read_bytes()
    for command, wanted in (("status", [run, *status]), ("log", log)):
        shown = succeeds(project.cli(command)).out
        assert [text for text in wanted if text not in shown] == [], shown
    assert f"same: all {decisions} decisions" in succeeds(project.cli("replay")).out
    assert run in project.report()
    assert project.journal.read_bytes() == stored and not server.requests


def test_a_finished_run_keeps_its_result(project, server):
    run = restore(project, "finished")
    result = succeeds(project.cli("resume", "--json")).json
    assert (result["run"], result["outcome"]) == (run, "done")
    assert result["answer"] == "Tea costs 5 now.\nMEMORY: The sign hangs on the door."
    assert [(check["criterion"], check["met"], check["by"]) for check in result["checks"]] == [
        ('prices.md contains "tea: 5"', True, "code"),
        ("menu.md exists", True, "code"),
        ("signs/door.md exists", True, "code"),
    ]
    assert counts(result) == (9, 7, 990) and result["usage"]["cost_usd"] == pytest.approx(0.018)
    assert not server.requests


def test_a_finished_run_is_replayed_under_an_added_policy(project):
    restore(project, "finished")
    project.write("stricter.yaml", "block: [edit_file]\n")
    ran = project.cli("replay", "--policy", "stricter.yaml")
    assert ran.code == 1 and "deny edit_file" in ran.out


def test_a_finished_run_is_undone_to_the_byte(project):
    restore(project, "finished")
    assert files_in(project.workspace).keys() == {"prices.md", "menu.md", "signs/door.md"}
    succeeds(project.cli("undo", "--yes"))
    assert files_in(project.workspace) == {"prices.md": "tea: 3\r\ncafé: 4\r\n"}


def test_a_stored_config_policy_task_and_memory_steer_a_new_run(project, server):
    old_run = restore(project, "finished")
    memory = project.read("memory.md")
    calls = [call("write_file", path=name, content="new") for name in ("key.pem", "menu.md")]
    steps = billed(*calls, call("run_shell", command="ls")), billed(content="Done.")
    result = project.run(*steps, flags=["--json"]).json
    assert result["outcome"] == "not_done"  # Its only edit was denied.
    assert project.statuses() == ["refused", "denied", "refused"]
    assert sorted(server.tools()) == ["edit_file", "read_file", "write_file"]
    prompt = "\n".join(said(server.requests[0], "system", "user"))
    assert all(text in prompt for text in [*NOTES, "Raise the price of tea", "Invent dishes."])
    assert "sign hangs" not in prompt and project.read("memory.md") == memory
    assert result["run"] != old_run and result["usage"]["cost_usd"] == pytest.approx(0.004)


def test_a_run_killed_during_a_call_goes_on_without_repeating_it(project, server):
    run = restore(project, "killed-call")
    stored = project.journal.read_bytes()
    server.play(billed(content="Ordered."))
    result = succeeds(project.cli("resume", "--yes", "--json")).json
    assert (result["run"], result["answer"], counts(result)) == (run, "Ordered.", (3, 3, 330))
    assert result["usage"]["cost_usd"] == pytest.approx(0.006)
    assert project.statuses() == ["ok", "unknown", "ok"]
    assert files_in(project.workspace) == {
        "plan.md": "Order tea.\n",
        "orders.txt": "sent\n",
        "receipt.md": "Tea is ordered.\n",
    }
    [request] = server.requests
    roles = [message["role"] for message in request["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "tool"]
    assert all(note in said(request, "system")[0] for note in NOTES)
    assert server.results()[0] == "Wrote 11 characters to plan.md."
    assert project.journal.read_bytes().startswith(stored)
    succeeds(project.cli("replay"))
    succeeds(project.cli("undo", "--yes"))
    assert files_in(project.workspace) == {"orders.txt": "sent\n"}


def test_a_killed_program_goes_on_with_its_state_and_conversations(project, server):
    run = restore(project, "killed-program")
    server.play(billed(content='{"title": "Sencha"}'), billed(content='{"score": "8"}'))
    result = succeeds(project.cli("resume", "--yes", "--json")).json
    assert result["answer"].strip() == "scores: [6, 8]"
    assert counts(result)[:2] == (6, 1)  # the request that the kill cut off counts too
    assert json.loads(project.read("auto-state.json")) == {
        "rounds": 2,
        "scores": [6, 8],
        "run": run,
    }
    main, critic = server.requests
    assert said(main, "assistant")[-1] == '{"title": "Oolong"}'
    assert said(main, "tool") == ["Wrote 10 characters to draft.md."]
    assert "Write draft 2." in said(main, "user")[-1]
    assert said(critic, "assistant") == ['{"score": 6}'] and server.tools(1) == ["read_file"]
    assert "Mark Sencha." in said(critic, "user")[-1]
    succeeds(project.cli("replay"))
    succeeds(project.cli("undo", "--yes"))
    assert files_in(project.workspace) == {}


@pytest.mark.parametrize(
    "name, repository, applied",
    [
        ("killed-night", "workspace/.git", "5\n"),
        ("killed-night-without-git", "logs/{run}/scratch/repository.git", "10\n"),
    ],
)
def test_a_killed_night_goes_on_from_its_last_keep(project, monkeypatch, name, repository, applied):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # drawing is slow
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.root / "no-such-file"))
    run = restore(project, name)
    old_rows = project.read("workspace/results.tsv")
    [output] = project.root.glob(".autoresearch-runs/task/*")
    old_keep = files_in(output / "iteration-001")
    values, prompts = [8, 5], []  # 8 would beat the baseline of 10, but not the stored keep of 7

    def model(request):
        if "write_file" not in [tool["function"]["name"] for tool in request.get("tools", [])]:
            return '{"verdict": "PASS", "findings": []}'
        if request["messages"][-1]["role"] == "tool":
            return f"Try {values.pop(0)}."
        prompts.append("\n".join(said(request, "system", "user")))
        return call("write_file", path="value.txt", content=f"{values[0]}\n")

    def git(*words):
        argv = ["git", f"--git-dir={repository.format(run=run)}", *words]
        return subprocess.check_output(argv, cwd=project.root, text=True)

    project.server.play(model)
    result = succeeds(project.cli("resume", "--yes", "--json")).json
    assert counts(result)[0] == 9 + len(project.server.requests)
    assert len(prompts) == 2 and "Try 7." in prompts[0] and "Try 9." in prompts[0]

    table = project.read("workspace/results.tsv")
    header, *lines = (line.split("\t") for line in table.splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    assert table.startswith(old_rows)
    assert [row["experiment_id"] for row in rows] == ["E000", "E001", "E002", "E003", "E004"]
    assert [row["metric_after"] for row in rows] == ["10", "7", "9", "8", "5"]

    decisions = sorted(output.glob("iteration-*/decision.json"))
    verdicts = [json.loads(file.read_text())["verdict"] for file in decisions]
    assert verdicts == ["kept", "no_gain", "no_gain", "kept"]
    assert files_in(output / "iteration-001") == old_keep
    assert "-10\n+5" in (output / "best.diff").read_text() and "-10\n+5" in project.report()

    commits = git("rev-list", f"experiments/{run}").split()
    assert [git("show", f"{commit}:value.txt") for commit in commits] == ["5\n", "7\n", "10\n"]
    assert [commit[:7] for commit in commits[:2]] == [rows[n]["commit_hash"] for n in (4, 1)]
    assert len(git("worktree", "list").splitlines()) == 1

    assert project.read("workspace/value.txt") == applied
    succeeds(project.cli("replay"))
    succeeds(project.cli("undo", "--yes"))
    assert project.read("workspace/value.txt") == "10\n"


# Tools that users copied or wrote

# A driver that a user wrote


@pytest.fixture
def stocktake(project):
    source = (RELEASE / "own-driver/stocktake.py").read_text()
    upgraded = source.replace(
        "context.run.secrets.clean", "context.redact"
    )  # as the changelog says
    project.write("tools/stocktake.py", upgraded)
    tools = dict.fromkeys(["read_file", "write_file", "stocktake"])
    project.configure(tools=tools, policy={"sandbox": "off"})
    project.task("Count it all.", driver=["stocktake"])
    project.write(".env", project.read(".env") + "TILL_TOKEN=0123456789\n")
    project.write("workspace/shelf/tea.txt", "3 tins")
    project.write("workspace/shelf/rice.txt", "2 bags")


def test_a_users_driver_checks_the_plan(project, stocktake):
    ran = succeeds(project.run(flags=["--dry-run", "--shelf", "attic"]))
    assert f"counts {project.workspace}/attic" in ran.out and "goal: Count it all." in ran.out
    assert f"prices from {project.root}/prices.csv" in ran.out
    assert "the scales are old" in ran.err and "there is no attic to count" in ran.err
    for flags, why in [("--shelf attic", "no attic to count"), ("--max-items 0", "at least one")]:
        ran = project.run(flags=["--yes", *flags.split()])
        assert ran.code == 2 and why in ran.err
    assert not list(project.root.glob("logs/*/journal.jsonl"))


def test_a_users_driver_has_the_whole_context_across_a_resume(project, server, stocktake, keyboard):
    project.configure(budget={"max_llm_calls": 0})
    keyboard.write("y\n")
    ran = project.run(flags=["--max-items", "2", "--label", "a", "--label", "b", "--no-loud"])
    assert ran.code == 3
    for text in ("the scales are old", "Count shelf?", "counting the shelf"):
        assert text in ran.err

    project.configure(budget={"max_llm_calls": 5})
    server.play("Three tins.")
    result = succeeds(project.cli("resume", "--yes", "--json")).json
    assert json.loads(result["answer"]) == {
        "arguments": {"max_items": 2, "label": ["a", "b"], "loud": False},
        "workspace": str(project.workspace),
        "goal": "Count it all.",
        "resolve": str(project.workspace / "stock.md"),
        "outside": "refused",
        "files": ["shelf/rice.txt", "shelf/tea.txt"],
        "read": "3 tins",
        "call": "2 bags",
        "ask": "Three tins.",
        "shell": [3, "3 tins"],
        "late": None,
        "secret": ["9876543210", None],
        "cleaned": True,
        "logged": [{"number": 1}, {"number": 2}],
    }
    [request] = server.requests
    assert (request["model"], server.tools()) == ("clerk", ["read_file"])
    assert said(request, "system", "user") == ["You are a clerk.", "How much tea?"]
    assert "Two kinds of **goods**." in project.report()
    assert project.read("workspace/stock.md") == "tea and rice\n"
    succeeds(project.cli("undo", "--yes"))
    assert not (project.workspace / "stock.md").exists()


# The Python names and the command line


def test_run_task_keeps_its_signature():
    parameters = inspect.signature(harness.run_task).parameters
    file, *later = parameters.values()
    assert (file.name, file.kind) == ("file", file.POSITIONAL_OR_KEYWORD)
    assert [parameters[name].default for name in ("config", "model", "yes")] == [None, None, False]
    assert all(parameter.default is not parameter.empty for parameter in later)


def test_run_task_keeps_its_result_and_its_errors(project, server):
    project.configure(policy={"require_approval": ["write_file"]})
    project.task(done_means=["a.md exists"])
    server.play(billed(call("write_file", path="a.md", content="a")), billed(content="Done."))
    result = harness.run_task(
        project.root / "task.md", config="harness.yaml", model="openai/other", yes=True
    )
    assert result.keys() >= RESULT_KEYS
    assert result["checks"][0].keys() >= {"criterion", "met", "by", "evidence"}
    assert (result["outcome"], result["answer"], counts(result)) == ("done", "Done.", (2, 1, 220))
    assert result["usage"]["cost_usd"] is None and server.requests[0]["model"] == "other"
    assert result["report"] == str(project.root / f"reports/{result['run']}.md")
    with pytest.raises(harness.InputError):
        harness.run_task("missing.md")
    assert issubclass(harness.ToolError, Exception) and str(harness.ToolError("why")) == "why"


def test_the_version_is_shown(project):
    assert re.match(r"\d+\.\d+\.\d+", harness.__version__)
    assert succeeds(project.cli("--version")).out == f"agent-harness {harness.__version__}\n"


@pytest.mark.parametrize(
    "line, code",
    [
        ("--help", 0),
        ("run -h", 0),
        ("init", 0),
        ("init mine", 0),
        ("run task.md --config harness.yaml --model openai/scripted --dry-run --yes --json", 0),
        ("run task.md --dry-run --detach", 0),
        ("status {run} --config harness.yaml", 0),
        ("log {run} --config harness.yaml --follow", 0),
        ("log -f", 0),
        ("stop {run} --config harness.yaml", 0),
        ("stop", 0),
        ("resume {run} --config harness.yaml --yes --json --detach", 0),
        ("replay {run} --config harness.yaml --policy policies/default.yaml", 0),
        ("undo {run} --config harness.yaml --yes", 0),
        ("run task.md --dry-run --no-such-flag", 2),
        ("status --no-such-flag", 2),
    ],
)
def test_every_command_and_flag_is_still_accepted(project, line, code):
    run = restore(project, "finished")
    ran = project.cli(*line.format(run=run[-7:]).split())
    assert ran.code == code, ran.err


EMOJI_FLAGS = (
    "--cases osaka,hongkong --samples 2 --timeout 30 --concurrency 2"
    " --generator-backend openai:full:generator:a --judge-backend openai:full:judge:a"
    " --solver-backend openai:full:big:a:high --solver-backend openai:mini:small:b"
)
LOOP_FLAGS = "--iterations 3 --baseline-only --output-dir out"


@pytest.mark.parametrize(
    "driver, flags",
    [
        ("keep_discard", f"{LOOP_FLAGS} --checker-model openai/other --apply"),
        ("emoji_benchmark", EMOJI_FLAGS),
        ("emoji_autoresearch", f"{EMOJI_FLAGS} {LOOP_FLAGS} --mutation-backend openai:full:m:a"),
    ],
)
def test_every_flag_of_the_shipped_drivers_is_still_accepted(project, driver, flags):
    succeeds(project.cli("init"))
    project.configure(tools=dict.fromkeys(["read_file", "write_file", driver]))
    project.task(driver=[driver])
    folder = (
        "workspace/optimize" if driver == "keep_discard" else ".agents/skills/emoji-witty-zh-tw"
    )
    project.write("task.md", f"---\nworkspace: {folder}\n---\n{project.read('task.md')}")
    succeeds(project.run(flags=["--dry-run", *flags.split()]))
