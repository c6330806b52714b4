"""AGENTS.md and skills, as their own conventions describe them."""

import json

import pytest
from scripted import call

from harness.runs import trust

FRONT = "---\nname: tea\ndescription: Use for: tea\nallowed-tools: run_shell\n---\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def system_prompt(server):
    return server.requests[-1]["messages"][0]["content"]


def times_sent(server, text):
    """For each request, how often it held the text."""
    return [json.dumps(request["messages"]).count(text) for request in server.requests]


def test_agents_md_goes_into_the_prompt_within_its_size(project, server):
    project.write("workspace/AGENTS.md", b"\xef\xbb\xbfUse tabs.\r\n" + b"x" * 40_000)
    assert "Instructions: AGENTS.md" in project.run(flags=["--dry-run"]).out
    assert "first 32,768 bytes" in project.run().err
    assert "Use tabs.\n" in system_prompt(server) and len(system_prompt(server)) < 34_000


@pytest.mark.parametrize("how", ["link", "rule"])
@pytest.mark.parametrize("name", ["workspace/AGENTS.md", "AGENTS.md"])
def test_agents_md_shows_nothing_that_a_tool_could_not_read(project, server, name, how):
    (project.root / ".git").mkdir()
    if how == "link":
        (project.root / name).symlink_to(project.write("outside", "Private."))
    else:
        project.write(name, "Private.")
        project.configure(policy={"rules": [{"tool": "*", "action": "deny", "path": "*.md"}]})
    assert "is not in the prompt" in project.run().err and "Private." not in system_prompt(server)


def test_the_files_from_the_git_root_down_apply(project, server):
    project.write("../AGENTS.md", "Beyond the repository.")
    project.write("AGENTS.md", "@CLAUDE.md\n")
    project.write("CLAUDE.md", "Use tabs.")
    project.write("workspace/CLAUDE.md", "Be brief.")
    project.run()
    assert "Be brief." in system_prompt(server) and "Use tabs." not in system_prompt(server)
    (project.root / ".git").mkdir()
    project.run()
    prompt = system_prompt(server)
    assert prompt.index("Use tabs.") < prompt.index("Be brief.") and "Beyond" not in prompt
    project.write("workspace/AGENTS.md", "Be kind.")
    project.run()
    assert "Be kind." in system_prompt(server) and "Be brief." not in system_prompt(server)


def test_a_line_brings_in_a_file_that_the_model_may_read(project, server):
    names = ["docs/style.md", ".env", "../notes.md", "closed.md", "gone.md", "dataclass"]
    project.write("workspace/AGENTS.md", "".join(f"@{name}\n" for name in names))
    project.write("workspace/docs/style.md", "Use tabs.\n@../AGENTS.md\n@more.md")
    project.write("workspace/docs/more.md", "Be brief.")
    for name in ("workspace/.env", "notes.md", "workspace/closed.md"):
        project.write(name, "X=Private")
    project.configure(policy={"rules": [{"tool": "*", "action": "deny", "path": "closed.md"}]})
    ran = project.run()
    assert [times_sent(server, text) for text in ("Use tabs.", "Be brief.")] == [[1], [1]]
    assert "Private" not in system_prompt(server) and "@dataclass" in system_prompt(server)
    assert all(name in ran.err for name in (".env", "notes.md", "closed.md", "gone.md"))
    project.task(cannot_do=["read_file"])
    assert "style.md is not in the prompt" in project.run().err
    assert "Use tabs." not in system_prompt(server)


def test_the_file_beside_a_touched_one_is_shown_once(project, server):
    project.write("workspace/api/AGENTS.md", "Keep the API stable.")
    project.write("workspace/web/AGENTS.md", "Never shown.")
    project.write("workspace/api/v1/app.py", "")
    touch = call("write_file", path="api/new.py", content="")
    project.run(call("list_files"), call("read_file", path="api/v1/app.py"), touch, "Done.")
    assert times_sent(server, "Keep the API stable.") == [0, 0, 1, 1]
    server.play("Still done.")
    assert project.cli("say", "Go on.", "--yes").code == 0
    assert times_sent(server, "Keep the API stable.")[-1] == 1
    assert not any(times_sent(server, "Never shown.")) and project.cli("replay").code == 0


def test_a_follow_up_sees_todays_text(project, server):
    file = project.write("workspace/AGENTS.md", "Use tabs.\nBe brief.")
    project.run("Done.")
    for change in (lambda: None, lambda: file.write_text("Use tabs."), file.unlink):
        change()
        server.play("Done.")
        assert project.cli("say", "Go on.", "--yes").code == 0
    assert times_sent(server, "Be brief.") == [1, 1, 0, 0]
    assert times_sent(server, "Use tabs.") == [1, 1, 1, 0]
    assert len(project.events("system_prompt")) == 2 and project.cli("replay").code == 0


@pytest.fixture
def skilled(project):
    project.write(".agents/skills/tea/SKILL.md", FRONT + "Boil water.")
    project.write(".agents/skills/tea/references/kinds.md", "Oolong")
    project.write(".agents/skills/other/SKILL.md", FRONT + "Not offered.")
    project.write("task.md", "---\nskills: [tea]\n---\n# Task\nBrew.\n")
    return project


def test_a_skill_is_offered_by_name_and_read_on_demand(skilled, server):
    skilled.write("task.md", skilled.read("task.md") + "# Allowed tools\n- read_file")
    assert "Skills: tea: Use for: tea" in skilled.run(flags=["--dry-run"]).out
    files = ["references/kinds.md", "../other/SKILL.md", "../../../.env"]
    reads = [call("read_skill", name="tea", file=file) for file in files]
    reads += [call("read_skill", name=name) for name in ("tea", "other")]
    skilled.run([*reads, call("run_shell", command="ls")], "Done.")
    assert "tea: Use for: tea" in system_prompt(server) and "Boil" not in system_prompt(server)
    results = server.results()
    assert results[0] == "Oolong" and results[3].endswith("\nBoil water.")
    assert [text.startswith("Error") for text in results] == [0, 1, 1, 0, 1, 1]


def test_a_block_or_a_misspelt_skill_is_named(skilled, server):
    skilled.configure(policy={"block": ["read_skill"]})
    assert "not offered" in skilled.run().err and "tea" not in system_prompt(server)
    skilled.write("task.md", "---\nskills: [teaa]\n---\nBrew.")
    assert "did you mean 'tea'" in skilled.run().err


def test_a_long_skill_arrives_whole_in_pages(skilled, server):
    lines = [f"Step {number}: stir the pot once more." for number in range(1_000)]
    skilled.write(".agents/skills/tea/SKILL.md", FRONT + "\n".join(lines))
    skilled.run([call("read_skill", name="tea", page=page) for page in (1, 2, 3, 4)], "Done.")
    *pages, beyond = server.results()
    assert [line for line in "\n".join(pages).split("\n") if line.startswith("Step")] == lines
    assert pages[1].endswith("go on with page=3]") and "the last page is 3" in beyond


def test_a_skills_script_is_found_and_runs_in_the_sandbox(skilled, server):
    folder = skilled.root / ".agents/skills/tea"
    skilled.write(folder / "scripts/brew.sh", 'cat "${0%/*}/../references/kinds.md"')
    skilled.write(folder / ".env", "POT=private")
    skilled.configure(policy={"sandbox": "required"})
    commands = [f"sh {folder}/scripts/brew.sh", f"touch {folder}/new"]
    commands.append(f"cat {folder}/.env {folder}/../other/SKILL.md")
    calls = [call("run_shell", command=command) for command in commands]
    skilled.run([call("read_skill", name="tea"), *calls], "Done.")
    skill, brewed, _, others = server.results()
    assert str(folder) in skill and brewed == "exit code 0\nOolong"
    assert "private" not in others and "Not offered" not in others
    assert not (folder / "new").exists()


def test_a_skill_and_a_subfolders_instructions_outlive_compactions(skilled, server):
    skilled.configure(model={"context_tokens": 6_000, "max_tokens": 500})
    skilled.write("workspace/pots/AGENTS.md", "Warm the pot.")
    reads = []
    for number in range(12):
        skilled.write(f"workspace/pots/{number}.txt", f"leaf {number} " * 400)
        reads.append(call("read_file", path=f"pots/{number}.txt"))
        reads.append(call("write_file", path=f"{number}.txt", content="steam " * 300))
    assert skilled.run(call("read_skill", name="tea"), *reads, "Done.").code == 0
    assert any(cut["start"] for cut in skilled.events("compaction"))
    assert set(times_sent(server, "Boil water.")[1:]) == {1}
    assert set(times_sent(server, "Warm the pot.")[2:]) == {1}
    assert skilled.cli("replay").code == 0


def test_a_prompt_is_offered_the_users_skills_and_those_of_a_trusted_folder(project, server, home):
    def offered(*flags):
        ran = project.cli("run", "-p", "Brew.", "--dry-run", *flags)
        return {name for name in ("mine", "ours", "theirs") if f"{name}: Use for" in ran.out}

    assert not offered()
    project.write(home / ".agents/skills/mine/SKILL.md", FRONT + "Boil water.")
    project.write(home / ".agents/skills/broken/SKILL.md", "No front matter.")
    project.write(".claude/skills/ours/SKILL.md", FRONT)
    project.write("../clone/.agents/skills/theirs/SKILL.md", FRONT)
    assert offered("-C", "../clone") == {"mine", "ours"}
    trust.mark(project.root.parent / "clone")
    assert offered("-C", "../clone") == {"mine", "ours", "theirs"}
    server.play(call("read_skill", name="mine"), "Done.")
    ran = project.cli("run", "-p", "Brew.")
    assert "Boil water." in server.results()[0] and "broken is not offered" in ran.err
