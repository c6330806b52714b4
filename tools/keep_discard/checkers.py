"""Ask independent checkers about a candidate, each in a fresh conversation and its own copy.

What a checker says about the files is compared with the files themselves.
"""

import random
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from harness.deadline import run_in_parallel
from harness.errors import ModelFailure, ToolError
from harness.globs import matches
from harness.models.small.json_answers import verdict_in_words
from harness.models.structured import ask_for, extract_json
from harness.runs.services import Conversation
from harness.text import clip, decode_text, one_line
from harness.workspace import Workspace

from . import prompts
from .records import Discard, save_artifact
from .settings import Review
from .study import Study
from .worker import Worker

Check = dict[str, Any]  # One checker's answer has a role, an id, a verdict and findings.
FINDING: dict[str, Any] = {
    "type": "object",
    "properties": {
        "file": {"type": "string"},
        "line": {"type": ["integer", "null"]},
        "quote": {"type": "string"},
        "problem": {"type": "string"},
    },
    "required": ["problem"],
}
FILE_SIZE = {"file_lines": {"type": "integer", "description": "how many lines that file has"}}
VERDICTS = {"PASS": "PASS", "ISSUES": "ISSUES", "REJECT": "REJECT", "FAIL": "REJECT"}
MAX_LINE_CHARS = 200
MAX_CONTRACT_CHARS = 4_000


def reply_schema(review: Review) -> dict[str, Any]:
    finding = FINDING
    if review.verify_sizes:
        finding = {**FINDING, "properties": FINDING["properties"] | FILE_SIZE}
    properties = {
        "verdict": {"type": "string", "description": "PASS, ISSUES or REJECT"},
        "findings": {"type": "array", "items": finding},
    }
    return {"type": "object", "properties": properties, "required": ["verdict"]}


def reviewers_for(review: Review, changed: Collection[str]) -> list[str]:
    """Choose the reviewers for these changed files. The strictest rule that matches wins."""
    reviewers = list(review.reviewers)
    all_reduced = True
    for name in changed:
        rules = [rule for rule in review.per_file if matches(name, [rule.pattern])]
        if not rules:
            all_reduced = False
        for rule in rules:
            reviewers += rule.extra_reviewers
            if not rule.reduced:
                all_reduced = False
    if all_reduced:
        return list(review.reviewers[:1])
    return list(dict.fromkeys(reviewers))


class Panel:
    """The checkers of one candidate."""

    def __init__(self, worker: Worker, review: Review, base: str, tree: str) -> None:
        self._worker = worker
        self._review = review
        self._tree = tree
        self._changed = list(worker.study.repository.changed(base, tree))
        self.reviewers = reviewers_for(self._review, self._changed)
        self.before_commit = list(dict.fromkeys([*self._review.pre_commit, *self.reviewers]))

    def ask(self, roles: Collection[str], prompt: str) -> list[Check]:
        """Ask one checker for each role, all at the same time."""
        conversations = {}
        for position, role in enumerate(roles):
            conversations[role] = self._open_conversation(role, position)

        def ask_role(role: str) -> Check:
            return self._ask_checker(role, conversations[role], prompt)

        return run_in_parallel(ask_role, list(roles))

    def commit_records(self, checks: list[Check]) -> str:
        """Write the two records that eARA wants in a commit message.

        The fixed answers are true, because only a candidate that every checker passed gets here.
        """
        passed = {check["role"]: check["id"] for check in checks if check["verdict"] == "PASS"}
        lines = [
            "REVIEW GATE VERIFICATION",
            f"Strictness: {self._review.strictness}",
            f"Tree: {self._tree}",
            f"Required reviewers: {', '.join(self.reviewers)}",
        ]
        for role in self.reviewers:
            lines.append(f"{role}: PASS ({passed[role]})")
        lines += [
            "All dispatched: YES",
            "All returned: YES",
            "Any REJECT: NO",
            "Decision: COMMIT",
            "",
            "AGENT COUNT GATE",
            f"Mode: {self._worker.study.settings.mode}",
            f"Strictness: {self._review.strictness}",
        ]
        for role in self.before_commit:
            lines.append(f"{role}: DISPATCHED + RETURNED ({passed[role]})")
        lines += [
            f"Required: {len(self.before_commit)}",
            f"Dispatched: {len(checks)}",
            "Decision: PASS",
        ]
        return "\n".join(lines)

    def _open_conversation(self, role: str, position: int) -> Conversation:
        context, review = self._worker.study.context, self._review
        folders = self._worker.folders
        workspace = folders.workspace_for(f"checker-{position}", self._tree, review.model)
        tools = context.read_only_tools()
        if role == "smoke_test":
            tools.append("run_shell")
        instructions = review.instructions.get(role, "")
        return context.conversation(
            role,
            system=prompts.checker_system(role, instructions, review.full_protocol),
            model=review.model,
            tools=tools,
            workspace=replace(workspace, editable=()),
        )

    def _ask_checker(self, role: str, conversation: Conversation, prompt: str) -> Check:
        """Get one verdict. It is MISSING if the checker gives no usable reply.

        An outage or a bad key is no fault of the candidate. It ends the run, and `resume` asks
        about the same candidate again.
        """
        question_count = self._review.calibration_questions
        verify = partial(self._verify_reply, conversation.workspace)
        try:
            if role in self.reviewers and question_count:
                _calibrate(conversation, self._changed, question_count, seed=self._tree)
            schema, read = reply_schema(self._review), partial(_read_reply, conversation)
            reply = ask_for(conversation, prompt, schema, check=verify, read=read)
            verdict = VERDICTS[reply["verdict"].upper()]
            findings = reply.get("findings", [])
        except (ValueError, ModelFailure) as failure:
            errors = conversation.history.failures
            if errors and errors[-1].get("kind") in ("retryable", "fatal"):
                raise
            verdict = "MISSING"
            findings = [{"problem": str(failure)}]
        return {"role": role, "id": conversation.name, "verdict": verdict, "findings": findings}

    def _verify_reply(self, workspace: Workspace, reply: dict[str, Any]) -> None:
        """Raise ValueError for an unusable reply. The checker is told why, and asked again."""
        verdict = reply["verdict"].upper()
        if verdict not in VERDICTS:
            raise ValueError("the verdict must be PASS, ISSUES or REJECT")
        if verdict == "ISSUES" and not reply.get("findings"):
            raise ValueError("ISSUES needs at least one finding")
        for finding in reply.get("findings", []):
            _verify_finding(self._review, workspace, finding)


def _read_reply(conversation: Conversation, reply: str) -> Any:
    in_words = verdict_in_words(conversation, reply, VERDICTS)
    if not in_words:
        return extract_json(reply)
    verdict, reason = in_words
    findings = [] if verdict == "PASS" or not reason else [{"problem": reason}]
    return {"verdict": verdict, "findings": findings}


def open_issues(checks: list[Check]) -> list[str]:
    """Return the findings that go back for a fix. Raises Discard if no fix can help."""
    rejections = _findings_with("REJECT", checks)
    if rejections:
        raise Discard("rejected", "; ".join(rejections))
    failures = _findings_with("MISSING", checks)
    if failures:
        raise Discard("no_verdict", "; ".join(failures), "checkers")
    return _findings_with("ISSUES", checks)


def _findings_with(verdict: str, checks: list[Check]) -> list[str]:
    lines = []
    for check in checks:
        if check["verdict"] != verdict:
            continue
        findings = check["findings"] or [{"problem": "no reason given"}]
        for finding in findings:
            lines.append(f"{check['role']}: {_describe_finding(finding)}")
    return lines


def _describe_finding(finding: dict[str, Any]) -> str:
    """Put a finding on one line, such as "a.py:3 `x[0]` x may be empty"."""
    parts = []
    location = [str(finding[key]) for key in ("file", "line") if finding.get(key)]
    if location:
        parts.append(":".join(location))
    if finding.get("quote"):
        parts.append(f"`{finding['quote']}`")
    if finding["problem"]:
        parts.append(finding["problem"])
    return " ".join(parts)


class Question(NamedTuple):
    file: str
    line: str
    next_line: str  # the right answer


def _verify_finding(review: Review, workspace: Workspace, finding: dict[str, Any]) -> None:
    """Raise ValueError if the finding's line, quote or size does not fit the file that it names."""
    name = finding.get("file", "")
    line = int(finding.get("line") or 0)
    quote = finding.get("quote", "").strip()
    lines = _read_lines(workspace, name)
    where = f"'{name}'"
    if review.verify_sizes:
        # A last newline leaves an empty line here, which a checker may count or not.
        sizes = {len(lines), len(lines) - lines[-1:].count("")}
        if not lines or finding.get("file_lines") not in sizes:
            raise ValueError(f"`file_lines` must be the number of lines in '{name}'")
    if review.verify_lines:
        if not 1 <= line <= len(lines):
            raise ValueError(f"'{name}' has no line {line}")
        last_line = line + quote.count("\n")
        lines = lines[line - 1 : last_line]
        where += f" at line {line}"
    if review.verify_quotes:
        text = _single_spaced(" ".join(lines))
        if not quote or _single_spaced(quote) not in text:
            raise ValueError(f"the quote '{one_line(quote, 80)}' is not in {where}")


def _calibrate(conversation: Conversation, files: list[str], count: int, seed: str) -> None:
    """Have a reviewer copy `count` lines from the files. One miss raises ValueError.

    This shows that the reviewer reads the files. It does not show that it judges them well.
    """
    possible = []
    for name in files:
        possible += _questions_about(conversation.workspace, name)
    questions = random.Random(seed).sample(possible, min(count, len(possible)))
    if not questions:
        return
    prompt = "Calibration. Read the files, and copy the next non-blank line after each of these:"
    for question in questions:
        prompt += f"\n- in {question.file}, after: {question.line[:MAX_LINE_CHARS]}"
    reply = ask_for(conversation, prompt, {"answers": ["str"]})
    answers = [answer.strip() for answer in reply["answers"]]
    expected = [question.next_line for question in questions]
    if answers != expected:
        raise ValueError("it failed calibration: it misquoted the files")


def _questions_about(workspace: Workspace, name: str) -> list[Question]:
    """Ask only about lines that occur once, so that each question has one right answer."""
    lines = [line for line in _read_lines(workspace, name) if line]
    occurrences = Counter(lines)
    questions = []
    for line, next_line in pairwise(lines):
        if occurrences[line] == 1 and len(next_line) < MAX_LINE_CHARS:
            questions.append(Question(name, line, next_line))
    return questions


def _read_lines(workspace: Workspace, name: str) -> list[str]:
    """Return the stripped lines. A file that is missing, binary or off limits has none."""
    try:
        text = decode_text(workspace.resolve(name).read_bytes())
    except (ToolError, OSError):
        return []
    if not text:
        return []
    return [line.strip() for line in text.removeprefix("\ufeff").split("\n")]


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def contract_for(study: Study, goal: str, folder: Path) -> str:
    """Agree once on a goal's acceptance criteria: one conversation drafts, and another amends."""
    context, review = study.context, study.settings.review
    if not review or not review.negotiates_contract:
        return ""

    def ask(role: str, prompt: str) -> str:
        system = prompts.contract_system(role, review.full_protocol)
        conversation = context.conversation(role, system=system, model=review.model)
        return clip(conversation.ask(prompt).strip(), MAX_CONTRACT_CHARS)

    def negotiate() -> dict[str, str]:
        context.progress("agreeing on a contract")
        draft = ask("contract_author", goal)
        text = ask("contract_reviewer", f"{goal}\n\nThe draft:\n{draft}")
        save_artifact(context, folder / "contract.md", text + "\n")
        return {"text": text}

    with study.negotiating:
        return str(study.recall("contract", negotiate, goal=goal)["text"])
