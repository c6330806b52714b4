"""What a release stored must open in every later one. Never regenerate the files in stored/."""

import json

from conftest import ROOT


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
