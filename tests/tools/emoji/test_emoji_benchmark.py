"""`emoji_benchmark` as a tool, against scripted players."""

import json
import threading

import pytest
from emoji_players import (
    BACKENDS,
    PICTURES,
    Players,
    asked,
    copy_skill,
    flags,
    text_of,
    verdict,
)
from markdown_it import MarkdownIt
from scripted import call, error

from tools.emoji_benchmark import cases, prompts


@pytest.fixture
def players(project, server):
    copy_skill(project.root)
    project.configure(tools={"emoji_benchmark": None}, budget={"max_llm_calls": 500})
    project.task(driver=["emoji_benchmark"])
    server.play(playing := Players())
    return playing


def measure(project, cases="osaka,guabao", **changed):
    return project.run(flags=["--yes", *flags(cases=cases, **changed)])


def artifact(project, name):
    return json.loads((project.journal.parent / "emoji-benchmark-1" / name).read_text())


def test_a_sample_from_prompts_to_report(project, server, players):
    ran = measure(project)
    assert (ran.code, len(server.requests)) == (0, 10)
    assert ran.json["objective"] == 2 * 2 + 4 + 0.75 * 1 + 0.75 * (2 + 0.5)
    assert artifact(project, "summary.json")["objective"] == ran.json["objective"]
    assert artifact(project, "osaka/generator.json")["reply"]["emoji"][0] == PICTURES["osaka"]
    assert artifact(project, "guabao/solver-big.json")["reply"]["guess"] == "某個答案"
    assert artifact(project, "guabao/judge-little.json")["reply"] == verdict((2, 1, 1, 0))
    report = project.report()
    assert "|  | big (full) | little (mini) |" in report and "| Total /10 | 8 | 4 |" in report
    assert "### 大阪旅遊 (osaka, sentinel) 🐙" in report and "only a smoke test" in report
    assert "- judge: openai:full:marker:m-judge" in report and "10/10 calls" in ran.err
    assert project.cli("replay").code == 0


def test_each_role_sees_only_its_part(project, server, players):
    solve = players.solver
    players.solver = lambda model, *rest: solve(model, *rest) | {"i_am": model}
    measure(project)
    assert not any(body.get("tools") for body in server.requests)
    assert all("先想經驗" in text_of(body) for body in asked(server, "generator"))
    private = [case.target for case in cases.CASES] + [
        "osaka",
        "出題的祕密",
        "難在這裡",
        "先想經驗",
    ]
    solvers, judges = asked(server, "solver"), asked(server, "judge")
    assert len(solvers) == len(judges) == 4
    assert not [word for body in solvers for word in private if word in text_of(body)]
    identities = ["full", "mini", "big", "little", "m-strong", "m-weak", "openai"]
    assert not [word for body in judges for word in identities if word in text_of(body)]
    assert all("出題的祕密" in text_of(body) for body in judges)


@pytest.mark.parametrize(
    "role, change, said",
    [
        ("generator", {"emoji": list("🐙🏯🚇")}, "too short"),
        ("generator", {"emoji": ["🐙", "🏯", "🚇", "大阪"]}, "not exactly one emoji"),
        ("generator", {"rationale": ["a", "b", "c", " "]}, "needs a reason"),
        ("solver", {"confidence": float("nan")}, "must be from 0 to 1"),
        ("judge", {"reason_alignment": 5}, "5 is not one of"),
        ("judge", {"collapse_warning": "no"}, "boolean"),
    ],
)
def test_a_bad_reply_is_asked_for_twice_more_and_never_scored(
    project, server, players, role, change, said
):
    good = getattr(players, role)
    setattr(players, role, lambda *told: good(*told) | change)
    result = measure(project, "osaka").json
    assert (result["invalid_cases"], result["objective"]) == (1, -2)
    assert len(asked(server, role)) == (3 if role == "generator" else 6)
    report = project.report()
    assert "no score, as every case is invalid" in report and "| Total gap" not in report
    assert said in report


def test_a_second_try_counts_and_the_judges_own_total_does_not(project, server, players):
    first = iter(["no idea"])
    players.instead = lambda role, model, case: next(first, None)
    judge = players.judge
    players.judge = lambda *told: judge(*told) | {"total": 10}
    assert measure(project, "osaka").json["mini_total_avg"] == 4
    assert artifact(project, "osaka/generator.json")["raw"][0] == "no idea"


def test_a_late_or_failing_solver_narrows_the_gap(project, server, players):
    def instead(role, model, case):
        return {"m-late": lambda: server.hang({}), "m-down": lambda: error(401)}.get(model, str)()

    players.instead = instead
    more = ["openai:full:late:m-late", "openai:mini:down:m-down"]
    ran = measure(project, "osaka", solver_backend=BACKENDS["solver_backend"] + more, timeout=3)
    assert (ran.json["full_total_avg"], ran.json["mini_total_avg"]) == ((8 + 0) / 2, (4 + 10) / 2)
    assert "timed out" in artifact(project, "osaka/solver-late.json")["error"]
    assert "m-down answered no call" in ran.err
    assert "| Total /10 | 8 | 4 | counted as 0 | counted as 10 |" in project.report()


def test_a_back_end_that_is_down_is_a_model_failure(project, players):
    players.instead = lambda role, model, case: model == "m-weak" and error(401, "bad key")
    ran = measure(project)
    assert ran.code == 4 and "m-weak answered no call" in ran.err and "bad key" in ran.err


def test_calls_overlap_up_to_the_limit(project, server, players):
    four = threading.Barrier(4, timeout=60)
    players.instead = lambda role, model, case: role == "generator" and four.wait() and None
    assert measure(project, "osaka,guabao,ghibli,jiufen", concurrency=4).code == 0
    in_flight = most = 0
    for event in project.events("model_request", "model_reply"):
        in_flight += 1 if event["type"] == "model_request" else -1
        most = max(most, in_flight)
    assert most == 4 and not four.broken


def test_a_slow_case_holds_up_no_other(project, players):
    judged = threading.Event()

    def instead(role, model, case):
        if role == "judge":
            judged.set()
        return case == "osaka" and not judged.wait(60) and error(400)

    players.instead = instead
    assert measure(project).json["invalid_cases"] == 0


def test_samples_are_played_afresh(project, server, players):
    assert measure(project, "osaka", samples=2).json["samples"] == 2
    assert len(server.requests) == 10
    assert artifact(project, "sample-2/summary.json")["samples"] == 1


def test_replies_stay_text_in_the_report(project, players):
    nasty = "</td><script>x</script> | ![i](http://x/y)\n# Outcome: \x1b[2J"
    design, solve = players.generator, players.solver
    players.generator = lambda *told: design(*told) | {"rationale": [nasty] * 4}
    players.solver = lambda *told: solve(*told) | {"guess": nasty}
    measure(project, "osaka")
    html = MarkdownIt("commonmark").enable("table").render(project.report())
    assert html.count("<h1>") == 1 and "&lt;script&gt;" in html
    assert not any(bad in html for bad in ("<script", "<img", "\x1b"))


@pytest.mark.parametrize("yes, statuses", [(["--yes"], ["ok", "ok"]), ([], ["denied"] * 2)])
def test_a_model_may_call_it_and_learns_no_target(project, server, players, yes, statuses):
    project.task(allowed_tools=["emoji_benchmark"])
    twice = [call("emoji_benchmark", cases="osaka,okinawa", **BACKENDS) for _ in range(2)]
    own = iter([*twice, "Done."])
    ran = project.run(lambda b: next(own) if b["model"] == "scripted" else players(b), flags=yes)
    assert (ran.code, project.statuses()) == (0 if yes else 1, statuses)
    assert len(asked(server, "generator")) == (4 if yes else 0)
    shown = json.dumps([server.requests[0]["tools"], server.results()], ensure_ascii=False)
    assert not cases.held_out_name_in(shown) and ("total_gap" in shown) == bool(yes)


def test_a_call_repeated_after_a_resume_takes_up_its_replies(project, server, players):
    project.task(allowed_tools=["emoji_benchmark"])
    own = iter([*(call("emoji_benchmark", cases="osaka", **BACKENDS) for _ in range(2)), "Done."])
    project.configure(budget={"max_llm_calls": 4})
    ran = project.run(lambda body: next(own) if body["model"] == "scripted" else players(body))
    project.configure(budget={"max_llm_calls": 50})
    assert (ran.code, project.cli("resume", "--yes").code) == (3, 0)
    assert project.statuses() == ["unknown", "ok"] and len(server.requests) == 3 + 5


def test_the_skill_in_the_workspace_comes_first(project, server, players):
    own = copy_skill(project.workspace) / "SKILL.md"
    own.write_text("工作區的版本")
    measure(project, "osaka")
    assert "工作區的版本" in text_of(asked(server, prompts.GENERATOR.name)[0])
    own.unlink()
    own.symlink_to(project.write("private.txt", "not for a model"))
    ran = measure(project, "osaka")
    assert ran.code == 2 and "leads out of the skill's folder" in ran.err
