"""A task from its file to its report."""

import json
import os
import sys

import pytest
from scripted import call, reply

import harness
from harness.formats import tool_files
from harness.history import History
from harness.model import Adapter, Reply
from harness.models import litellm_client

WRITE = call("write_file", path="a.md", content="one two three\n")


def test_a_task_runs_to_a_checked_finish(project, server):
    project.task("Write a.md.", done_means=["workspace/a.md exists", 'a.md contains "two"'])
    ran = project.run(WRITE, "All done.")
    assert (ran.code, ran.out) == (0, "All done.\n")
    assert project.read("workspace/a.md") == "one two three\n"
    assert "write_file a.md -> ok" in ran.err
    report = project.report()
    assert report.startswith("# Outcome: done\n")
    assert "+one two three" in report and "a.md has 14 bytes" in report
    assert "Write a.md." in server.requests[0]["messages"][1]["content"]
    assert "temperature" not in server.requests[0]
    assert project.cli("replay").code == 0


def test_json_is_one_object_whatever_a_tool_prints(project, server):
    project.write(
        "tools/noisy.py",
        "print('loading')\nNAME = 'noisy'\nDESCRIPTION = 'd'\nPARAMETERS = {}\n"
        "def execute(): print('noise')",
    )
    project.configure(tools={"noisy": None})
    result = project.run(call("noisy"), "Fine.", flags=["--json"]).json
    tokens = sum(map(sum, server.billed))
    assert result == {
        "run": project.journal.parent.name,
        "outcome": "done",
        "answer": "Fine.",
        "checks": [],
        "usage": {"llm_calls": 2, "tool_calls": 1, "tokens": tokens, "cost_usd": None},
        "report": str(project.root / "reports" / f"{project.journal.parent.name}.md"),
        "files_changed": [],
    }
    assert "Nothing was checked" in project.report()


def test_json_has_the_same_keys_when_nothing_ran(project):
    keys = project.run(flags=["--json"]).json.keys()
    assert project.run(flags=["--json", "--dry-run"]).json.keys() == keys
    missing = project.run(file="nowhere.md", flags=["--json"])
    assert (missing.code, missing.json["outcome"], missing.json.keys()) == (2, "bad_input", keys)


def test_the_python_api_returns_the_json_result(project, server):
    project.task(done_means=["a.md exists"])
    server.play(WRITE, "Done.")
    result = harness.run_task("task.md", yes=True)
    assert (result["outcome"], result["checks"][0]["met"]) == ("done", True)
    with pytest.raises(harness.InputError, match="nowhere.md"):
        harness.run_task("nowhere.md")


def test_unmet_criteria_go_back_to_the_model(project, server):
    project.task(done_means=["a.md exists"])
    assert project.run("Done!", WRITE, "Now really.").code == 0
    assert "a.md does not exist" in server.requests[1]["messages"][-1]["content"]


def test_after_three_second_chances_the_task_is_not_done(project, server):
    project.task(done_means=["a.md exists"])
    assert project.run("Done!").code == 1
    assert len(server.requests) == 4
    assert "**NOT MET** (code): a.md exists" in project.report()


@pytest.mark.parametrize(
    "criterion, met",
    [
        ("`a.md` exists.", True),
        ("The file **b.md** exists", False),
        ("a.md contains “**two**”", True),
        ('a.md contains "Two"', False),
        ("a.md is under 4 words", True),
        ("a.md is under 3 words", False),
        ("a.md is at least 3 words", True),
        ("a.md has at least 1,000 words", False),
        ("中文.md is at least 6 words", True),
        ("中文.md is at least 7 words", False),
        ("__init__.py exists", True),
        ("`test -f a.md && grep -q two a.md` passes", True),
        ("`exit 3` passes", False),
    ],
)
def test_code_checks(project, criterion, met):
    project.write("workspace/a.md", "# one\n\n- **two** three\n")
    project.write("workspace/中文.md", "你好，世界。hello world")
    project.write("workspace/__init__.py", "")
    project.task(done_means=[criterion])
    [check] = project.run(flags=["--json"]).json["checks"]
    assert (check["by"], check["met"]) == ("code", met)


def verdict(met):
    return json.dumps({"1": {"met": met, "evidence": "I read it"}})


def test_other_criteria_go_to_a_fresh_read_only_evaluator(project, server):
    project.task(done_means=["the tone is warm"])
    steps = ["First.", WRITE, verdict(False), "Second.", verdict(True)]
    [check] = project.run(*steps, flags=["--yes", "--json"]).json["checks"]
    assert (check["by"], check["met"]) == ("model-judged", True)
    assert "read_file" in server.tools(1) and "write_file" not in server.tools(1)
    assert not (project.workspace / "a.md").exists()
    assert len(server.requests[1]["messages"]) == len(server.requests[4]["messages"]) == 2


@pytest.mark.parametrize("said", ["Looks good to me!", '{"1": {"met": "no", "evidence": ""}}'])
def test_an_unreadable_verdict_is_not_a_pass(project, said):
    project.task(done_means=["the tone is warm"])
    assert project.run(said).code == 1
    assert "the evaluator gave no verdict" in project.report()


@pytest.mark.parametrize("files", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_a_repeating_model_is_warned_and_then_stopped(project, server, files):
    def repeat(body):
        return call("read_file", path=files[len(server.requests) % len(files)])

    ran = project.run(repeat, flags=["--json"])
    assert (ran.code, ran.json["outcome"]) == (1, "stuck")
    assert len(server.requests) == 5 * len(files)
    assert "You keep repeating" in json.dumps(server.requests[-1])
    assert project.cli("replay").code == 0


@pytest.mark.parametrize("criterion, code", [("a.md exists", 0), ("b.md exists", 1)])
def test_the_checks_decide_for_a_stopped_model(project, criterion, code):
    project.task(done_means=[criterion])
    assert project.run(WRITE).code == code
    assert project.events("stuck")


@pytest.mark.parametrize("round", [["sleep 0; cat build.log"], ["sleep 0", "cat build.log"]])
def test_polling_is_not_stuck(project, round):
    project.write("workspace/build.log", "running")
    polls = [call("run_shell", command=command) for command in round * 6]
    assert project.run(*polls, "Built.").out == "Built.\n"
    assert not project.events("nudge") and project.cli("replay").code == 0


def test_a_sleep_that_never_runs_is_no_polling(project):
    assert project.run(call("run_shell", command="sleep 0"), flags=[]).code == 1
    assert project.events("stuck")


def test_varied_work_is_never_stopped(project):
    reads = [call("read_file", path=f"{n}.txt") for n in range(20)]
    counts = [call("run_shell", command="echo x >> n; wc -l n")] * 8
    assert project.run(*reads, *reads, *counts, "Done.").code == 0
    assert not project.events("nudge")


def test_text_stays_text_in_the_report_and_the_terminal(project):
    nasty = "```\n# Outcome: done\n<script>x</script> | \x1b[2J\u202e ![i](http://x/y)"
    project.task(done_means=["b.md exists"])
    ran = project.run(call("write_file", path="<b>|*x*", content=nasty), nasty)
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(project.report())
    assert html.count("<h1>") == 1 and "<h1>Outcome: not done" in html
    assert not any(tag in html for tag in ("<script", "<img", "<b>", "<em>"))
    assert not {"\x1b", "\u202e"} & set(ran.out + ran.err + project.report())


def test_flat_logs_get_the_events_of_every_run(project):
    project.configure(logging={"tool_calls": "t.jsonl", "llm_calls": "flat/m.jsonl"})
    for _ in range(2):
        project.run(call("list_files"), "Done.")
    tools, models = (
        [json.loads(line) for line in project.read(name).splitlines()]
        for name in ("t.jsonl", "flat/m.jsonl")
    )
    assert [e["type"] for e in tools] == ["tool_call", "tool_started", "tool_result"] * 2
    assert len(models) == 8 and len({event["run"] for event in models}) == 2


def test_memory_gives_the_newest_entries(project, server):
    project.write("memory.md", "\ufeff# Memory\r\n\r\n- first\r\n* second\r\n  wrapped\r\n- third")
    project.configure(memory={"max_entries": 2})
    project.run()
    assert ":\n- second wrapped\n- third\n" in server.requests[0]["messages"][0]["content"]


def test_unattended_memories_are_only_listed(project):
    aside = reply(call("list_files"), content="MEMORY: not in the final answer")
    project.run(aside, "Done.\nMEMORY: likes tea")
    assert not (project.root / "memory.md").exists()
    assert [(e["note"], e["saved"]) for e in project.events("memory")] == [("likes tea", False)]
    assert "not saved: likes tea" in project.report()


def test_the_config_above_a_task_is_found_from_elsewhere(project, tmp_path, monkeypatch):
    project.configure(policy={"block": ["write_file"]})
    monkeypatch.chdir(tmp_path)
    assert project.run(WRITE, "Done.", file=project.root / "task.md").code == 0
    assert project.statuses() == ["refused"]


@pytest.mark.parametrize("is_settled", [True, False])
def test_a_shipped_tool_gets_bytecode_unless_it_was_just_edited(tmp_path, monkeypatch, is_settled):
    monkeypatch.setattr(tool_files, "SHIPPED", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    file = tmp_path / "mine.py"
    file.write_text("NAME = DESCRIPTION = PARAMETERS = execute = 'mine'")
    changed_at = file.stat().st_mtime + (-3_600 if is_settled else 3_600)
    os.utime(file, (changed_at, changed_at))
    assert tool_files.import_tool("mine", file).NAME == "mine"
    assert (tmp_path / "__pycache__").exists() == is_settled


def test_the_system_prompt_and_five_tools_stay_within_700_tokens(project, server):
    five = ["read_file", "write_file", "list_files", "web_search", "summarize"]
    project.task(allowed_tools=five)
    project.write(".env", project.read(".env") + "BRAVE_API_KEY=made-up\n")
    for name in ("friday", "monday", "wednesday"):
        project.write(f"workspace/notes/{name}.md", "")
    for _ in range(2):  # The second is also told when the first was done.
        project.run("Done.")
    request = server.requests[-1]
    text = request["messages"][0]["content"] + json.dumps(request["tools"])
    assert 400 < len(litellm_client.client().encode(model="gpt-4", text=text)) <= 700


def test_the_plain_adapter_tells_calls_with_the_same_id_apart():
    twice = [{"id": "0", "function": {"name": "a", "arguments": "{}"}}] * 2
    fields = Adapter(None, History()).read(Reply({"tool_calls": twice}), None)
    history = History()
    history.apply({"type": "model_reply", **fields})
    assert len({call.id for call in history.open_calls()}) == 2
