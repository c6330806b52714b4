"""The parts of the emoji benchmark that need no model: formula, emoji, cases, back ends, skill."""

import random
import re
from dataclasses import replace

import pytest
import yaml
from conftest import ROOT
from emoji_players import verdict

from harness.errors import InputError
from tools.emoji_benchmark import backends, cases, report, score, skill
from tools.emoji_benchmark.score import Answer, Puzzle
from tools.emoji_benchmark.settings import SHARED_PARAMETERS, Settings
from tools.emoji_benchmark.symbols import is_one_emoji

DESIGN = {"emoji": list("🐙🏯🚇🧭"), "rationale": ["r"] * 4, "difficulty_comment": "d"}
GAPS = ("total_gap", "alignment_gap", "difficulty_gap")
DEFAULTS = {name: p["default"] for name, p in SHARED_PARAMETERS.items() if "default" in p}


def puzzle(case, full, mini):
    """Each verdict is four scores, with a fifth item for a collapse warning. None has failed."""
    answers = [
        Answer(f"{tier}{n}", tier, {}, one and verdict(one[:4], collapse=len(one) > 4))
        for tier, verdicts in (("full", full), ("mini", mini))
        for n, one in enumerate(verdicts)
    ]
    return Puzzle(cases.choose(case)[0], DESIGN, tuple(answers))


def test_the_objective_is_the_formulas():
    osaka = puzzle("osaka", [(2, 4, 3, 1), (2, 2, 2, 0, "collapse")], [(2, 1, 1, 0)])
    guabao = puzzle("guabao", [(2, 3, 2, 1), (2, 3, 2, 1)], [(1, 2, 2, 0, "collapse")])
    undesigned = Puzzle(cases.choose("ghibli")[0], None, error="five emoji")
    summary = score.summarize([[osaka, guabao, undesigned]])
    expected = {
        **{"full_total_avg": 8, "mini_total_avg": 4.5, "total_gap": 3.5},
        **{"full_alignment_avg": 3, "mini_alignment_avg": 1.5, "alignment_gap": 1.5},
        **{"full_difficulty_avg": 0.75, "mini_difficulty_avg": 0, "difficulty_gap": 0.75},
        **{"sentinel_bonus": 2 + 0.5 * 0.5, "control_penalty": 0.5 + 1},
        **{"invalid_cases": 1, "total_cases": 3, "full_correct_rate": 1},
        "objective": 2 * 1.5 + 3.5 + 0.75 * 0.75 + 0.75 * 2.25 - 1.5 * 1.5 - 2,
    }
    assert {name: summary[name] for name in expected} == expected
    assert summary["floor"]["objective"] == summary["objective"] == 4.5
    # The gaps are 4 and 3, so the standard error is 0.5.
    assert summary["intervals"]["total_gap"] == pytest.approx([3.5 - 6.353, 3.5 + 6.353])


def test_repeats_are_averaged_and_are_not_more_cases():
    samples = [[puzzle("guabao", [(2, n, 0, 0)], [(2, 0, 0, 0)])] for n in (1, 4)]
    summary = score.summarize(samples)
    assert (summary["alignment_gap"], summary["objective"]) == (2.5, 7.5)
    assert summary["intervals"]["alignment_gap"] is None


@pytest.mark.parametrize(
    "full, mini, gap",
    [
        ([(2, 4, 3, 1), (1, 1, 0, 0)], [(0, 0, 0, 0), (2, 2, 2, 0)], 6 - 3),
        ([(2, 4, 3, 1), None], [(0, 0, 0, 0), (2, 2, 2, 0)], 5 - 3),
        ([(2, 4, 3, 1), (1, 1, 0, 0)], [(0, 0, 0, 0), None], 6 - 5),
    ],
)
def test_losing_the_worst_full_or_the_best_mini_solver_narrows_the_gap(full, mini, gap):
    summary = score.summarize([[puzzle("guabao", full, mini)]])
    assert (summary["total_gap"], summary["invalid_cases"]) == (gap, 0)


def test_losing_a_poor_case_lifts_neither_the_floor_nor_a_verdict():
    good = puzzle("guabao", [(2, 3, 2, 1)], [(2, 1, 1, 0)])
    whole = score.summarize([[good, puzzle("ghibli", [(0, 0, 0, 0)], [(2, 3, 2, 1)])]])
    lost = score.summarize([[good, puzzle("ghibli", [(0, 0, 0, 0)], [None])]])
    assert (whole["total_gap"], lost["invalid_cases"], lost["floor"]["total_gap"]) == (-2, 1, -3)
    assert "| Total gap | 4.00 | needs two cases | \\-3.00 | ≥ 1.5 | no |" in report.figures(lost)


def test_no_failure_ever_raises_the_floor():
    chance = random.Random(0)

    def some(count):
        scores = ([chance.randint(0, top) for top in (2, 4, 3, 1)] for _ in range(count))
        return [(*four, *["collapse"] * (chance.random() < 0.3)) for four in scores]

    def failing(whole):
        kept = [replace(a, verdict=None) if chance.random() < 0.3 else a for a in whole.answers]
        return replace(whole, answers=tuple(kept))

    for _ in range(300):
        sample = [puzzle(id, some(3), some(chance.randint(1, 2))) for id in ("osaka", "ghibli")]
        before, after = score.summarize([sample]), score.summarize([[*map(failing, sample)]])
        assert all(after["floor"][name] <= before[name] for name in (*GAPS, "objective"))
        assert after["invalid_cases"] or all(after[name] <= before[name] for name in GAPS)


@pytest.mark.parametrize(
    "change, said",
    [
        ({"objective": 0.41}, None),
        ({"objective": 0.4}, "must rise by more than 0.1"),
        ({"objective": 9, "invalid_cases": 1}, None),
        ({"objective": 9, "invalid_cases": 2}, "invalid cases rose by 1"),
        ({"objective": 9, "control_penalty": 1.5}, None),
        ({"objective": 9, "control_penalty": 2}, "control penalty rose by 1"),
    ],
)
def test_the_keep_rule(change, said):
    best = {"objective": 0.3, "invalid_cases": 1, "control_penalty": 1}
    reason = score.rejection_reason(best | change, best)
    assert said in reason if said else reason is None


def test_a_gap_whose_interval_reaches_below_its_target_says_so():
    def shown(*alignments):
        played = zip(("guabao", "ghibli", "jiufen"), alignments, strict=True)
        sample = [puzzle(id, [(2, n, 0, 0)], [(2, 0, 0, 0)]) for id, n in played]
        return report.figures(score.summarize([sample]))

    assert "| Alignment gap | 2.00 | \\[2.00, 2.00\\] | ≥ 1 | yes |" in shown(2, 2, 2)
    assert "| 2.00 | \\[-2.97, 6.97\\] | ≥ 1 | yes, within noise |" in shown(0, 2, 4)


SCOTLAND = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "text",
    [
        *"🐙❤",
        "❤️",
        "👍🏽",
        "👩🏽‍🍳",
        "👨‍👩‍👧‍👦",
        "👩🏻‍❤️‍💋‍👨🏿",
        "🏳️‍🌈",
        "🐻‍❄️",
        "7️⃣",
        "#⃣",
        "🇹🇼",
        SCOTLAND,
    ],
)
def test_one_emoji(text):
    assert is_one_emoji(text)


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "7", "#", "A", "阪", ":octopus:", "🐙🏯", "🐙 ", "🐙\n", "🐙大阪", "🇹", "🏽"),
        *("🐙\u200d", "🐙\u200d🏯", "🐙🏽", SCOTLAND.replace("\U000e0073", "\U000e006f")),
    ],
)
def test_not_one_emoji(text):
    assert not is_one_emoji(text)


def test_each_kind_has_a_case_held_out_and_the_sentinel_is_visible():
    held_out = [case for case in cases.CASES if case.held_out]
    assert len(cases.CASES) == 12 and [case.kind for case in held_out] == list(cases.KINDS)
    assert [(c.id, c.held_out) for c in cases.CASES if c.sentinel] == [("osaka", False)]
    for case in cases.CASES:
        assert bool(cases.held_out_name_in(case.target)) == case.held_out
        assert bool(cases.held_out_name_in(case.id)) == case.held_out


def test_cases_are_chosen_by_id_or_target():
    assert [case.id for case in cases.choose("Osaka, 九份，osaka")] == ["osaka", "jiufen"]
    with pytest.raises(InputError, match="did you mean 'hongkong'"):
        cases.choose("osaka,honkong")
    with pytest.raises(InputError, match="names no case"):
        cases.choose(" , ")


def test_a_small_or_lopsided_pool_is_a_smoke_test():
    assert not cases.is_smoke_test(cases.choose("osaka,jiufen,guabao,bubbletea,ghibli,miyazaki"))
    assert cases.is_smoke_test(cases.CASES[:9])


@pytest.mark.parametrize(
    "spec, model",
    [
        ("codex:full:a::high", ("codex", None, "high")),
        ("gemini:full:a", ("gemini-cli", None, None)),
        ("gemini-api:mini:a:flash", ("gemini", "flash", None)),
        ("copilot:mini:a:gpt-5.4-mini:low", ("copilot", "gpt-5.4-mini", "low")),
        ("ollama:mini:a:qwen3:4b", ("ollama", "qwen3:4b", None)),
        ("ollama:mini:a:phi3:mini", ("ollama", "phi3:mini", None)),
        ("ollama:full:a:gpt-oss:20b:high", ("ollama", "gpt-oss:20b", "high")),
        ("ollama:full:a:phi3:medium:", ("ollama", "phi3:medium", None)),
        ("groq:mini:a:some/model", ("groq", "some/model", None)),
    ],
)
def test_back_ends(spec, model):
    keys = backends.parse(spec).model
    assert (keys["provider"], keys.get("name"), keys.get("reasoning_effort")) == model


@pytest.mark.parametrize(
    "spec, said",
    [
        ("codex:full", "write provider:tier:label"),
        ("codex::a", "write provider:tier:label"),
        ("codex:huge:a", "full or mini"),
        ("codx:full:a", "did you mean 'codex'"),
        ("codex:full:../a", "a label names files"),
        ("codex:full:a:gpt:turbo", "no reasoning effort 'turbo'"),
        ("openai:full:a::turbo", "no reasoning effort 'turbo'"),
        ("openai:full:a:gpt:hgih", "did you mean 'high'"),
    ],
)
def test_bad_back_ends(spec, said):
    with pytest.raises(InputError, match=said):
        backends.parse(spec)


def test_fewer_calls_overlap_when_a_cli_is_among_the_back_ends():
    hosted = dict.fromkeys(["generator_backend", "judge_backend"], "openai:full:a")
    hosted["solver_backend"] = ["openai:full:a", "ollama:mini:b:qwen3:4b"]
    assert (Settings.of(**DEFAULTS).calls, Settings.of(**DEFAULTS).concurrency) == (108, 4)
    assert Settings.of(**DEFAULTS | hosted).concurrency == 16
    assert Settings.of(**DEFAULTS, concurrency=9).concurrency == 9


def test_the_skill_is_a_valid_agent_skill_that_names_no_held_out_target():
    folder = ROOT / skill.FOLDER
    files = skill.read(folder)
    _, front, body = files["SKILL.md"].split("---\n", 2)
    front_matter = yaml.safe_load(front)
    assert (
        front_matter.keys() == {"name", "description", "license"}
        and front_matter["name"] == folder.name
    )
    assert 0 < len(front_matter["description"]) <= 1024 and body.count("\n") < 500
    assert set(re.findall(r"\]\((.+?)\)", body)) == set(skill.FILES[1:])
    assert not cases.held_out_name_in("".join(files.values()))
