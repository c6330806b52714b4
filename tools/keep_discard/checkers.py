"""Independent checkers: fresh conversations, each in a copy of its own, side by side."""

import random
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Any

from harness import changes
from harness.context import Context
from harness.errors import ModelFailure, ToolError
from harness.models.structured import ask_for
from harness.services import Conversation
from harness.system.workspace import Workspace, matches
from harness.util.deadline import run_in_parallel
from harness.util.text import decode_text, one_line

from . import prompts
from .proposer import workspace_for
from .records import Discard
from .repository import Repository
from .settings import Review, Settings

Check = dict[str, Any]  # role, id, verdict, findings
FINDING = {
    "type": "object",
    "properties": {
        "file": {"type": "string"},
        "line": {"type": ["integer", "null"]},
        "quote": {"type": "string"},
        "problem": {"type": "string"},
    },
    "required": ["problem"],
}
REPLY = {
    "type": "object",
    "properties": {
        "verdict": {"type": "string", "description": "PASS, ISSUES or REJECT"},
        "findings": {"type": "array", "items": FINDING},
    },
    "required": ["verdict"],
}
VERDICTS = {"PASS": "PASS", "ISSUES": "ISSUES", "REJECT": "REJECT", "FAIL": "REJECT"}


def reviewers_for(review: Review, changed: Collection[str]) -> list[str]:
    """The strictest rule that matches wins."""
    rules = [[rule for rule in review.per_file if matches(n, [rule.pattern])] for n in changed]
    if all(found and all(rule.reduced for rule in found) for found in rules):
        return list(review.reviewers[:1])
    extra = [role for found in rules for rule in found for role in rule.extra_reviewers]
    return list(dict.fromkeys([*review.reviewers, *extra]))


class Panel:
    """The checkers of one candidate."""

    def __init__(
        self, context: Context, settings: Settings, repository: Repository, base: str, tree: str
    ) -> None:
        assert settings.review
        self._context, self._settings, self._review = context, settings, settings.review
        self._repository, self._tree = repository, tree
        self._changed = list(repository.changed(base, tree))
        self.reviewers = reviewers_for(self._review, self._changed)
        self.before_commit = list(dict.fromkeys([*self._review.pre_commit, *self.reviewers]))

    def ask(self, roles: Collection[str], text: str) -> list[Check]:
        talks = [(role, self._open(role, position)) for position, role in enumerate(roles)]
        return run_in_parallel(lambda pair: self._verdict(*pair, text), talks)

    def commit_records(self, checks: list[Check]) -> str:
        """Made from the calls themselves. Only a commit that all of them passed gets here."""
        passed = {check["role"]: check["id"] for check in checks if check["verdict"] == "PASS"}
        mode = "execution" if self._settings.units else "loop"
        lines = ["REVIEW GATE VERIFICATION", f"Strictness: {self._review.strictness}"]
        lines += [f"Tree: {self._tree}", f"Required reviewers: {', '.join(self.reviewers)}"]
        lines += [f"{role}: PASS ({passed[role]})" for role in self.reviewers]
        lines += ["All dispatched: YES", "All returned: YES", "Any REJECT: NO", "Decision: COMMIT"]
        lines += ["", "AGENT COUNT GATE", f"Mode: {mode}", f"Strictness: {self._review.strictness}"]
        lines += [f"{role}: DISPATCHED + RETURNED ({passed[role]})" for role in self.before_commit]
        lines += [f"Required: {len(self.before_commit)}", f"Dispatched: {len(checks)}"]
        return "\n".join([*lines, "Decision: PASS"])

    def _open(self, role: str, position: int) -> Conversation:
        context, review = self._context, self._review
        copy = (self._repository, f"checker-{position}", self._tree)
        place = workspace_for(context, self._settings, *copy, review.model)
        tools = [name for name in context.run.tools if context.run.is_read_only(name)]
        return context.conversation(
            role,
            system=prompts.checker_system(
                role, review.instructions.get(role, ""), review.full_protocol
            ),
            model=review.model,
            tools=tools + ["run_shell"] * (role == "smoke_test"),
            workspace=replace(place, editable=()),
        )

    def _verdict(self, role: str, talk: Conversation, text: str) -> Check:
        try:
            if role in self.reviewers:
                self._calibrate(talk)
            reply = ask_for(talk, text, REPLY, check=lambda reply: self._verify(talk, reply))
            verdict, findings = VERDICTS[reply["verdict"].upper()], reply.get("findings", [])
        except (ValueError, ModelFailure) as failure:
            verdict, findings = "MISSING", [{"problem": str(failure)}]
        return {"role": role, "id": talk.name, "verdict": verdict, "findings": findings}

    def _verify(self, talk: Conversation, reply: dict[str, Any]) -> None:
        review, verdict = self._review, reply["verdict"].upper()
        if verdict not in VERDICTS:
            raise ValueError("the verdict must be PASS, ISSUES or REJECT")
        if verdict == "ISSUES" and not reply.get("findings"):
            raise ValueError("ISSUES needs at least one finding")
        for finding in reply.get("findings", []):
            name, line = finding.get("file", ""), int(finding.get("line") or 0)
            lines, quote = _lines(talk.workspace, name), finding.get("quote", "").strip()
            if review.verify_lines and not 1 <= line <= len(lines):
                raise ValueError(f"'{name}' has no line {line}")
            if review.verify_lines:
                lines = lines[line - 1 : line + quote.count("\n")]
            found = quote and " ".join(quote.split()) in " ".join(" ".join(lines).split())
            if review.verify_quotes and not found:
                where = f" at line {line}" * review.verify_lines
                raise ValueError(f"the quote '{one_line(quote, 80)}' is not in '{name}'{where}")

    def _calibrate(self, talk: Conversation) -> None:
        """Shows that a reviewer reads the files, not that it judges well. One miss voids it."""
        known = []
        for name in self._changed if self._review.calibration_questions else ():
            lines = [line for line in _lines(talk.workspace, name) if line]
            counts = Counter(lines)
            known += [(name, a, b) for a, b in pairwise(lines) if counts[a] == 1 and len(b) < 200]
        count = min(len(known), self._review.calibration_questions)
        if not (asked := random.Random(self._tree).sample(known, count)):
            return
        text = "Calibration. Read the files, and copy the next non-blank line after each of these:"
        text += "".join(f"\n- in {name}, after: {line[:200]}" for name, line, _ in asked)
        answers = ask_for(talk, text, {"answers": ["str"]})["answers"]
        if [answer.strip() for answer in answers] != [answer for *_, answer in asked]:
            raise ValueError("it failed calibration: it misquoted the files")


def open_issues(checks: list[Check]) -> list[str]:
    """What goes back for a fix. Raises Discard if no fix can help."""

    def findings_of(verdict: str) -> list[str]:
        return [
            f"{check['role']}: {_in_words(finding)}"
            for check in checks
            if check["verdict"] == verdict
            for finding in check["findings"] or [{"problem": "no reason given"}]
        ]

    if rejected := findings_of("REJECT"):
        raise Discard("rejected", "; ".join(rejected))
    if missing := findings_of("MISSING"):
        raise Discard("no_verdict", "; ".join(missing), "checkers")
    return findings_of("ISSUES")


def _in_words(finding: dict[str, Any]) -> str:
    place = ":".join(str(finding[key]) for key in ("file", "line") if finding.get(key))
    quote = finding.get("quote") and f"`{finding['quote']}`"
    return " ".join(filter(None, (place, quote, finding["problem"])))


def _lines(place: Workspace, name: str) -> list[str]:
    """None for a file that is missing, binary or off limits."""
    try:
        text = decode_text(changes.contents(place.resolve(name)) or b"")
    except (ToolError, OSError):
        return []
    return [line.strip() for line in text.removeprefix("\ufeff").split("\n")] if text else []
