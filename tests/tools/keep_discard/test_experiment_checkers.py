"""Independent checkers, at both strictnesses."""

import re
import threading

import pytest
from experiment_lab import NORMAL, PASS, lab_fixture, role_of, shell, verdict, write  # noqa: F401

from tools.keep_discard import prompts
from tools.keep_discard.checkers import reviewers_for
from tools.keep_discard.settings import FileRule, Review

BEFORE_COMMIT = [*NORMAL, "plan_compliance", "code_quality"]
AFTER_COMMIT = ["analysis", "research_grounding", "plan_compliance_post", "documentation"]


def only(role, *replies):
    """This role gives these replies, the last for ever. The others pass."""
    waiting = list(replies)

    def answer(asked, request):
        return PASS if asked != role else waiting.pop(0) if waiting[1:] else waiting[0]

    return answer


def test_checkers_are_fresh_side_by_side_and_cannot_change_the_candidate(lab):
    everyone = threading.Barrier(4, timeout=60)

    def checker(role, request):
        if len(request["messages"]) > 2:
            return PASS
        everyone.wait()
        return [write(1), shell("echo 1 > value.txt")]

    lab.checker = checker
    lab.run(5, flags=["--checker-model", "openai/other"])
    assert lab.on_branch("show", "@:value.txt") == "5\n"
    assert sorted(lab.project.statuses()) == ["ok"] * 3 + ["refused"] * 7
    models = {role_of(request): request["model"] for request in lab.server.requests}
    assert models == {"proposer": "scripted"} | dict.fromkeys(NORMAL, "other")
    system, text = (message["content"] for message in lab.asked("research")[0]["messages"])
    assert "Lower the cost." in text and "-10\n+5" in text and "My hypothesis" not in text
    assert "(R26)" in system and "THE PROTOCOL" not in system
    message = lab.on_branch("log", "-1", "--format=%B", "@")
    assert "REVIEW GATE VERIFICATION" in message and "AGENT COUNT GATE" in message
    assert f"Tree: {lab.on_branch('rev-parse', '@^{tree}')}" in message
    called = {event["conversation"] for event in lab.project.events("model_reply")}
    assert set(re.findall(r"RETURNED \((.*)\)", message)) == called - {"proposer#1"}


@pytest.mark.parametrize(
    "reply, expected",
    [
        (verdict("REJECT"), "rejected"),
        ({"verdict": "fail"}, "rejected"),
        ("Looks fine. PASS", "no_verdict"),
        ({"verdict": "ISSUES", "findings": []}, "no_verdict"),
    ],
)
def test_one_rejection_or_missing_verdict_discards(lab, reply, expected):
    lab.checker = only("self_critique", reply)
    assert lab.run(5).code == 0
    assert lab.verdicts() == [expected] and len(lab.asked("proposer")) == 1
    assert lab.on_branch("show", "@:value.txt") == "10\n"


def test_issues_go_back_and_the_fix_takes_every_step_again(lab):
    lab.checker = only("research", verdict("ISSUES"), verdict("ISSUES"), verdict("ISSUES"), PASS)
    lab.run(5, 11, 5, [], 5, 6, iterations=3)
    assert lab.verdicts() == ["no_gain", "issues_left", "kept"]
    assert "research: value.txt:1 it smells" in lab.asked("proposer")[1]["messages"][1]["content"]
    assert lab.decisions()[2]["value"] == 6 and lab.on_branch("show", "@:value.txt") == "6\n"
    assert len(lab.asked("smoke_test")) == 4


def test_after_three_fixes_leftover_issues_discard(lab):
    lab.checker = only("research", verdict("ISSUES"))
    lab.run(5, 4, 3, 2, 1, iterations=1)
    assert (lab.verdicts(), lab.decisions()[0]["fixes"], lab.proposals) == (["issues_left"], 3, [1])


def test_ultra_has_ten_checkers_who_all_get_the_protocol(lab):
    lab.eara(strictness="ultra", gates={"test": {"command": "true"}})
    lab.checker = only("analysis", verdict("REJECT", quote="5", file_lines=1), PASS)
    lab.run(5, 4)
    assert lab.verdicts() == ["rejected", "kept"]
    assert lab.on_branch("rev-list", "--count", "@") == "2\n"
    roles = [role_of(request) for request in lab.server.requests[-10:]]
    assert (set(roles[:6]), set(roles[6:])) == (set(BEFORE_COMMIT), set(AFTER_COMMIT))
    protocol = prompts.data("prompts")["protocol"].strip()
    assert all(protocol in request["messages"][0]["content"] for request in lab.server.requests)
    assert (lab.output / "iteration-002/benchmark/gates/committed-1-test.log").exists()
    assert [row["experiment_id"] for row in lab.rows()] == ["E000", *["E001"] * 11, *["E002"] * 11]
    assert lab.rows()[11]["review_findings"] == "it smells"


@pytest.mark.parametrize(
    "finding, expected",
    [
        ({"line": 2, "quote": "5"}, "rejected"),
        ({"line": 1, "quote": "5"}, "no_verdict"),
        ({"line": 2, "quote": "6"}, "no_verdict"),
        ({"file": "../../../../../task.md", "line": 1, "quote": "Task"}, "no_verdict"),
    ],
)
def test_quotes_are_compared_with_the_files(lab, finding, expected):
    evidence = {"require_quotes": True, "require_line_numbers": True}
    lab.eara(review={"evidence_requirements": evidence})
    lab.checker = only("research", verdict("REJECT", **finding))
    lab.run("first\n5")
    assert lab.verdicts() == [expected]


@pytest.mark.parametrize(
    "small, reply, expected",
    [
        (True, "PASS: it sorts each word once.", "kept"),
        (True, "REJECT: it drops the last word.", "rejected"),
        (True, verdict("REJECT"), "rejected"),
        (True, 'PASS: at first sight. {"verdict": "reject"}', "no_verdict"),
        (True, "PASS: nothing needs to change. REJECT: it is wrong.", "no_verdict"),
        (True, "I cannot say PASS: it drops the last word.", "no_verdict"),
        (False, "PASS: it sorts each word once.", "no_verdict"),
    ],
)
def test_a_small_checker_may_give_one_plain_verdict_in_words(lab, small, reply, expected):
    lab.project.configure(model={"small": small})
    lab.checker = only("self_critique", reply)
    lab.run(5)
    assert lab.verdicts() == [expected]


def test_a_reviewer_that_misquotes_the_files_fails_calibration(lab):
    lab.eara(review={"reviewers": {"calibration": {"enabled": True}}})
    lab.checker = only("spec_compliance", {"answers": ["6"]}, {"answers": ["4"]}, PASS)
    lab.run("first\n\n5", "first\n\n4")
    assert lab.verdicts() == ["no_verdict", "kept"]
    assert "failed calibration" in lab.decisions()[0]["reason"]


@pytest.mark.parametrize(
    "changed, expected",
    [
        (["a.py"], ["spec", "quality"]),
        (["a.test.js"], ["spec"]),
        (["a.test.js", "a.py"], ["spec", "quality"]),
        (["auth/a.test.js"], ["spec", "quality", "security"]),
    ],
)
def test_the_strictest_file_rule_wins(changed, expected):
    rules = (FileRule("**/*.test.*", reduced=True), FileRule("**/auth/**", False, ("security",)))
    review = Review("ultra", (), ("spec", "quality"), per_file=rules)
    assert reviewers_for(review, changed) == expected


@pytest.mark.parametrize("is_small", [True, False])
def test_a_small_checker_is_shown_an_outline_and_still_held_to_the_schema(lab, is_small):
    lab.project.configure(model={"small": is_small})
    lab.checker = only("research", {"verdict": "PASS", "findings": [{"line": "one"}]}, PASS)
    lab.run(5)
    outline = (
        '{"verdict": <PASS, ISSUES or REJECT>, "findings": [{"file": <string>, "line": <integer'
    )
    assert (outline in lab.told()) == is_small == ("JSON Schema" not in lab.told())
    assert lab.verdicts() == ["kept"] and "That reply cannot be used" in lab.told()
