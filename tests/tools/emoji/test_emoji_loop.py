"""The shipped task, through the real keep/discard loop, against scripted players."""

import itertools
import json
import re
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT
from emoji_players import SCORES, TASK, Players, asked, copy_task, flags, role_of, text_of
from scripted import call, error

from tools.emoji_benchmark import cases, skill
from tools.emoji_benchmark.settings import DEFAULT_SOLVERS

HEADING = "## 示範"
STRONGER, WEAKER = (2, 4, 3, 1), (2, 2, 1, 0)


def add(text):
    return call("edit_file", path="SKILL.md", old=HEADING, new=f"{text}\n\n{HEADING}")


def by_style(model, case, style):
    """Style 1 helps the strong solver, and style 2 hinders it."""
    changed = {1: STRONGER, 2: WEAKER}.get(style) if model == "m-strong" else None
    return changed or SCORES[model]


class Night:
    def __init__(self, project, server):
        self.project, self.players, self.edits = project, Players(by_style), iter(())
        self.skill = copy_task(project)
        self.original = skill.read(self.skill)
        server.play(self.step)

    def step(self, body):
        if role_of(text_of(body)) != "mutator":
            return self.players(body)
        return "My hypothesis." if body["messages"][-1]["role"] == "tool" else next(self.edits)

    def run(self, *edits, pool="osaka,okinawa", more=(), **changed):
        self.edits = iter(edits)
        chosen = {"mutation_backend": "openai:full:editor:m-mutator", "iterations": len(edits)}
        chosen |= ({"cases": pool} if pool else {}) | ({"samples": 2} if edits else {})
        return self.project.run(file=TASK, flags=[*flags(**chosen | changed), *more])

    @property
    def folder(self):
        [only] = (self.project.root / ".autoresearch-runs" / skill.NAME).iterdir()
        return only

    def artifact(self, name):
        return json.loads((self.folder / name).read_text())

    def decision(self, number=1):
        record = self.artifact(f"iteration-{number:03}/decision.json")
        return f"{record['decision']}, {record['verdict']}: {record['reason']}"

    def limit_calls(self, count):
        limited = re.sub(r"max_llm_calls: \d+", f"max_llm_calls: {count}", self.project.read(TASK))
        self.project.write(TASK, limited)


@pytest.fixture
def night(project, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # drawing charts would double the time
    return Night(project, server)


def test_a_loop_with_a_keep_and_a_discard(project, server):
    night = Night(project, server)
    ran = night.run(add("STYLE=1"), add("STYLE=2"))
    assert ran.code == 0, ran.err
    assert night.decision(1).startswith("keep") and night.decision(2).startswith("discard")
    kept = night.original["SKILL.md"].replace(HEADING, f"STYLE=1\n\n{HEADING}")
    assert skill.read(night.skill) == night.original | {"SKILL.md": kept}
    assert len([path for path in night.skill.rglob("*") if path.is_file()]) == 5

    places = ("baseline", "iteration-001/benchmark", "iteration-002/benchmark")
    objectives = [night.artifact(f"{place}/summary.json")["objective"] for place in places]
    assert objectives == [10.625, 15.375, 3.75]
    for place, role in itertools.product(places, ("generator", "solver-big", "judge-little")):
        assert night.artifact(f"{place}/osaka/{role}.json")["outcome"] == "ok"
    assert night.artifact("iteration-001/mutation.json")["hypothesis"] == "My hypothesis."
    assert night.artifact("config.json")["cases"] == ["osaka", "okinawa"]
    assert night.artifact("run-summary.json")["best"] == 15.375

    report = project.report()
    assert "### 沖繩自由行 (okinawa, held out)" in report and "| Total /10 | 10 | 4 |" in report
    assert (
        "15.38 on the cases that the mutator is shown" in report and "12.75 on the held" in report
    )
    assert (project.root / "reports" / re.search(r"\]\((.+png)\)", report)[1]).is_file()
    assert project.cli("undo", "--yes").code == 0 and skill.read(night.skill) == night.original


def test_the_mutator_learns_nothing_of_a_held_out_case(night, server):
    design, solve = night.players.generator, night.players.solver
    night.players.generator = lambda *told: design(*told) | {"rationale": ["像周星馳"] * 4}
    night.players.solver = lambda *told: solve(*told) | {"guess": "是 Okinawa 或沖繩"}
    looks = [call("read_file", path=name) for name in (*skill.FILES, "../../../journal.jsonl")]
    assert night.run([call("list_files"), *looks, add("STYLE=1")], add("STYLE=2")).code == 0
    seen = json.dumps(asked(server, "mutator"), ensure_ascii=False)
    assert "大阪旅遊: 🐙" in seen and "guessed 是 … 或…" in seen and "outside the workspace" in seen
    assert not cases.held_out_name_in(seen) and "🌺" not in seen


def test_a_gain_that_hurts_the_held_out_cases_is_discarded(night):
    night.players.scores = lambda m, case, style: by_style(m, case, style * (1 + (case != "osaka")))
    night.run(add("STYLE=1"))
    assert night.decision().startswith("discard, holdout")
    assert skill.read(night.skill) == night.original


@pytest.mark.parametrize("lucky_samples, outcome", [(1, "discard, noise"), (99, "keep")])
def test_a_noisy_gain_must_hold_on_fresh_samples(night, lucky_samples, outcome):
    wobble, candidates = itertools.cycle([(2, 3, 2, 1), (2, 3, 1, 1)]), itertools.count()

    def scores(model, case, style):
        if model == "m-weak":
            return SCORES[model]
        if not style:
            return next(wobble)
        return STRONGER if next(candidates) < lucky_samples else (2, 3, 1, 1)

    night.players.scores = scores
    ran = night.run(add("STYLE=1"), pool="osaka")
    assert night.decision().startswith(outcome) and "none will confirm a keep" in ran.err


def test_a_gain_with_more_collapse_warnings_is_discarded(night):
    judge = night.players.judge

    def warning(model, case, text):
        return judge(model, case, text) | {"collapse_warning": "1\ufe0f\u20e3" in text}

    night.players.judge = warning
    night.run(add("STYLE=1"), pool="osaka")
    assert night.artifact("iteration-001/benchmark/summary.json")["objective"] > 10.625 + 0.1
    assert night.decision() == "discard, vetoed: the control penalty rose by 1.5, more than 0.5"


def test_a_solver_that_fails_on_the_worst_case_buys_no_keep(night):
    """The baseline has an invalid case too, so that the count of them does not rise."""
    players, solve = night.players, night.players.solver
    players.scores = lambda m, case, style: (0, 0, 0, 0) if case == "ghibli" else SCORES[m]

    def solver(model, case, text):
        lost = "ghibli" if "1\ufe0f\u20e3" in text else "jiufen"
        return {} if (model, case) == ("m-weak", lost) else solve(model, case, text)

    players.solver = solver
    night.run(add("STYLE=1"), pool="guabao,jiufen,ghibli")
    places = ("baseline", "iteration-001/benchmark")
    before, after = (night.artifact(f"{place}/summary.json") for place in places)
    assert after["objective"] > before["objective"] + 0.1
    assert night.decision().startswith("discard, no_gain")


@pytest.mark.parametrize(
    "edit, said",
    [
        (call("write_file", path="prompts.py", content="x"), "no file was changed"),
        (add("STYLE=1 例如鹹酥雞"), "an example that the skill may not use"),
        (call("write_file", path="SKILL.md", content="STYLE=1"), "its front matter needs"),
    ],
)
def test_a_mutation_that_breaks_a_rule_is_not_even_measured(night, server, edit, said):
    assert night.run(edit, pool="osaka").code == 0
    assert night.decision().startswith("discard") and said in night.decision()
    assert said in night.artifact("iteration-001/benchmark/summary.json")["not_measured"]
    assert len(asked(server, "generator")) == 2 and skill.read(night.skill) == night.original


def test_baseline_only_takes_one_sample_of_all_twelve(night, project, server):
    solvers = [f"openai:full:s{n}:m-strong" for n in range(3)] + ["openai:mini:w:m-weak"]
    settings = {"pool": None, "solver_backend": solvers, "iterations": 10}
    dry = night.run(more=["--baseline-only", "--dry-run"], **settings)
    assert "108 model calls" in dry.out and not server.requests
    assert night.run(more=["--baseline-only"], **settings).code == 0
    summary = night.artifact("baseline/summary.json")
    assert (len(server.requests), summary["total_cases"], summary["samples"]) == (108, 12, 1)
    assert "smoke" not in project.report() and project.report().count("| Total /10 |") == 12


def test_more_samples_and_another_output_folder(night, project):
    night.run(pool="osaka", samples=3, output_dir="elsewhere", more=["--baseline-only"])
    [summary] = project.root.glob("elsewhere/*/baseline/summary.json")
    assert json.loads(summary.read_text())["samples"] == 3


@pytest.mark.parametrize("limit", [3, 25, 29, 49])  # baseline, screening, pairs, holdout
def test_a_resumed_run_pays_for_no_call_twice(night, project, server, limit):
    night.limit_calls(limit)
    assert night.run(add("STYLE=1")).code == 3 and len(server.requests) == limit
    night.limit_calls(1000)
    assert project.cli("resume").code == 0
    baseline, mutator, screening, two_fresh_pairs = 2 * 10, 2, 5, 4 * 10
    assert len(server.requests) == baseline + mutator + screening + two_fresh_pairs
    assert night.decision().startswith("keep")


def test_a_resume_asks_again_only_the_back_end_that_was_down(night, project, server):
    night.players.instead = lambda role, model, case: model == "m-weak" and error(401)
    assert night.run(pool="osaka").code == 4 and len(server.requests) == 4
    night.players.instead = lambda role, model, case: None
    assert project.cli("resume").code == 0
    assert [body["model"] for body in server.requests[4:]] == ["m-weak", "m-judge"]


def test_the_shipped_budget_covers_ten_iterations(night):
    dry = night.project.run(file=TASK, flags=["--dry-run"])
    assert dry.code == 0 and all(spec in dry.out for spec in DEFAULT_SOLVERS)
    assert "1350 to 12150 model calls" in dry.out and "max_llm_calls is" not in dry.err
    night.limit_calls(12149)
    assert "max_llm_calls is 12149" in night.project.run(file=TASK, flags=["--dry-run"]).err


@pytest.mark.parametrize(
    "changed, said",
    [
        ({"judge_backend": "openai:judge"}, "write provider:tier:label"),
        ({"mutation_backend": "ollama:full:editor"}, "needs a name"),
        ({"generator_backend": "anthropic:full:maker"}, "needs ANTHROPIC_API_KEY"),
        ({"solver_backend": ["openai:full:a", "openai:mini:A"]}, "two solvers have the label 'a'"),
        ({"solver_backend": ["openai:full:a", "openai:full:b"]}, "no solver has the tier mini"),
        ({"pool": "osaak"}, "did you mean 'osaka'"),
        ({"pool": "okinawa"}, "all of these are held out"),
        ({"samples": 1}, "the noise rule needs 2"),
        ({"timeout": "nan"}, "--timeout must be a number"),
        ({"concurrency": 0}, "concurrency"),
        ({"output_dir": f"{skill.FOLDER}/runs"}, "where the mutator would read it"),
        ({"output_dir": "harness.yaml/runs"}, "cannot be written"),
    ],
)
def test_bad_flags_cost_nothing(night, project, server, changed, said):
    ran = night.run(add("x"), **changed)
    assert ran.code == 2 and said in ran.err
    assert not server.requests and not (project.root / "logs").exists()


def test_every_missing_cli_is_named_before_anything_is_spent(night, project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.workspace))
    ran = project.run(file=TASK, flags=[])
    assert ran.code == 2 and all(cli in ran.err for cli in ("codex", "copilot", "gemini"))
    assert not (project.root / "logs").exists()


def test_a_held_out_name_beside_the_skill_stops_a_loop_but_no_baseline(night):
    (night.skill / "notes.md").write_text("下次試試周星馳")
    ran = night.run(add("x"))
    assert ran.code == 2 and "notes.md: names the held-out target" in ran.err
    assert night.run(pool="osaka").code == 0


def test_the_mutators_tools_are_checked(night, project):
    task = project.read(TASK)
    assert "may find" not in night.run(add("x"), more=["--dry-run"]).err
    project.write(TASK, task + "- run_shell\n")
    assert "with run_shell the mutator may find" in night.run(add("x"), more=["--dry-run"]).err
    project.write(TASK, task + "\n# Cannot do\n\n- write_file\n- edit_file\n")
    assert "needs write_file or edit_file" in night.run(add("x")).err
    project.write(TASK, task + "\n# Cannot do\n\n- emoji_benchmark\n")
    assert "emoji_benchmark, is blocked" in night.run(add("x")).err


def test_a_missing_skill_is_bad_input(night):
    (night.skill / "SKILL.md").unlink()
    ran = night.run()
    assert ran.code == 2 and "SKILL.md" in ran.err


def test_the_commands_in_the_manual_are_accepted(night, project):
    manual = (ROOT / "docs/experiments.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"^python agent.py (run tasks/emoji.*)", manual, re.MULTILINE)
    codes = [project.cli(*shlex.split(line, comments=True), "--dry-run").code for line in commands]
    assert codes == [0, 0]


def test_the_skills_own_script_starts_the_task_from_any_folder(night, project, tmp_path):
    script = night.skill / "scripts/autoresearch.py"
    night.edits = iter([add("STYLE=1")])
    chosen = {"mutation_backend": "openai:full:editor:m-mutator", "cases": "osaka", "samples": 2}
    argv = [sys.executable, script, "--iterations", "1", *flags(**chosen)]
    ran = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert night.decision().startswith("keep")
    page = (night.skill / f"references/{skill.NAME}/autoresearch.md").read_text()
    assert "scripts/autoresearch.py --iterations 10" in page
