"""The shipped task on the real agent CLIs (against the loopback mock) and on the embedded model."""

import json
import subprocess
from pathlib import Path

import pytest
from cli_mocks import Use, offline_clis
from conftest import TINY
from emoji_players import SCORES, TASK, Players, copy_task, flags, role_of

from tools.emoji_benchmark import cases, skill

pytestmark = pytest.mark.real
PATCH = "*** Begin Patch\n*** Update File: SKILL.md\n@@\n ## 示範\n+STYLE=1\n*** End Patch"
# Name the tiny model, because the default of `local` is a 6 GB download and far slower.
TINY_SOLVERS = [f"local:full:a:{TINY}", f"local:mini:b:{TINY}"]


def scores(model, case, style):
    return SCORES["m-weak"] if "-mini" in model else (2, 4, 3, 1) if style else SCORES["m-strong"]


def artifact(project, name):
    [file] = project.root.glob(f".autoresearch-runs/{skill.NAME}/*/{name}")
    return json.loads(file.read_text())


def test_the_default_back_ends_measure_mutate_and_keep(project, tmp_path, monkeypatch):
    folder, players = copy_task(project), Players(scores)
    # A CLI looks for instructions and skills in the repository around its folder.
    subprocess.run(["git", "init", "--quiet", project.root], check=True)
    for name in ("AGENTS.md", "GEMINI.md"):
        project.write(name, "The answer is 大阪旅遊.")

    def answer(asked):
        if role_of(asked.text) != "mutator":
            return players.answer(asked.model, asked.prompt)
        edit = Use("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}))")
        return "My hypothesis." if asked.result else edit

    with offline_clis(tmp_path / "home", monkeypatch) as mock:
        mock.answer = answer
        words = ["--cases", "osaka", "--iterations", "1", "--samples", "2"]
        unattended = project.run(file=TASK, flags=words)
        assert unattended.code == 2 and "add --yes" in unattended.err and not mock.requests
        ran = project.run(file=TASK, flags=[*words, "--yes"])
    assert ran.code == 0, ran.err
    assert artifact(project, "baseline/summary.json")["objective"] == 10.625
    assert artifact(project, "iteration-001/decision.json")["decision"] == "keep"
    assert "STYLE=1" in skill.read(folder)["SKILL.md"]

    by_role = {role: [] for role in ("generator", "solver", "judge", "mutator")}
    for asked in mock.requests:
        by_role[role_of(asked.text)].append(asked)
    assert [len(requests) for requests in by_role.values()] == [7, 28, 28, 2]
    assert {asked.body["reasoning"]["effort"] for asked in by_role["judge"]} == {"high"}
    assert {"gpt-5.4", "gpt-5.4-mini"} < {asked.model for asked in by_role["solver"]}
    for asked in by_role["solver"]:
        assert "大阪" not in asked.text and skill.NAME not in asked.text
        assert asked.api == "responses" or not asked.tools  # Codex cannot drop all of its own
    turns = project.events("cli_turn")
    folders = {Path(turn["folder"]) for turn in turns if "solver" in turn["conversation"]}
    assert folders and not any(list(folder.glob("*")) for folder in folders)
    assert not any(cases.held_out_name_in(asked.text) for asked in by_role["mutator"])


def test_the_embedded_model_is_scored_only_if_its_case_is_valid(project):
    # The shipped skill is 6,000 of this model's tokens, which take minutes to read on a CPU.
    folder = copy_task(project)
    for name in skill.FILES:
        (folder / name).write_text("用四個 emoji 出題。")
    project.configure(model={"max_tokens": 30})
    roles = dict.fromkeys(("generator_backend", "judge_backend"), f"local:full:tiny:{TINY}")
    words = flags(**roles, solver_backend=TINY_SOLVERS, cases="osaka")
    ran = project.run(file=TASK, flags=[*words, "--baseline-only"])
    assert ran.code == 0, ran.err
    design = artifact(project, "baseline/osaka/generator.json")
    assert design["outcome"] in ("ok", "unusable") and project.events("model_reply")
    invalid = artifact(project, "baseline/summary.json")["invalid_cases"] == 1
    assert invalid or design["outcome"] == "ok"
    assert ("every case is invalid" in ran.out) == ("**Invalid:**" in project.report()) == invalid
    assert ("| Total gap |" in project.report()) != invalid


def test_embedded_solvers_take_turns(project):
    copy_task(project)
    project.configure(model={"max_tokens": 2})
    words = flags(solver_backend=TINY_SOLVERS, cases="osaka")
    assert project.run(Players(), file=TASK, flags=[*words, "--baseline-only"]).code == 0
    solved = [artifact(project, f"baseline/osaka/solver-{label}.json") for label in "ab"]
    assert [record["outcome"] for record in solved] == ["unusable"] * 2
