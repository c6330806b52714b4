"""Is the task done? The model's word does not count: each criterion is checked."""

import operator
import re
from pathlib import Path
from typing import Any

from harness.errors import InputError, ToolError
from harness.logger import Journal
from harness.task import OF_THE_ANSWER, Criterion, Task, listed
from harness.text import NOT_UTF8, clip, decode_text
from harness.workspace import Workspace

MAX_CHECKED_BYTES = 50_000_000
WORD_LIMITS = {"under": operator.lt, "at most": operator.le, "at least": operator.ge}
# Chinese and Japanese have no spaces, so each character counts as a word, as in word processors.
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_WORD = re.compile(f"[{_CJK}]|[^\\s{_CJK}]+")
Check = dict[str, Any]  # criterion, met, by and evidence
Finding = tuple[bool, str]  # whether a criterion is met, and the evidence


class Evaluator:
    """Checks the answer and the files. A subclass can fill in the three methods at the end."""

    attempts = 4  # the answers that a model may give before the task counts as not done

    def __init__(self, task: Task, workspace: Workspace, journal: Journal) -> None:
        self.task = task
        self.workspace = workspace
        self.journal = journal

    def evaluate(self, answer: str) -> list[Check]:
        """Check every criterion, and write the results to the journal."""
        findings: dict[Criterion, Finding] = {}
        to_judge = []
        for criterion in self.task.criteria:
            if criterion.kind == "judged":
                to_judge.append(criterion)
            elif criterion.kind == "passes":
                findings[criterion] = self.check_command(criterion)
            elif criterion.kind in OF_THE_ANSWER:
                findings[criterion] = _check_answer(criterion, answer)
            else:
                findings[criterion] = self.check_file(criterion)
        if to_judge:
            findings.update(zip(to_judge, self.judge(to_judge, answer), strict=True))

        checks = []
        for criterion in self.task.criteria:
            met, evidence = findings[criterion]
            by = "model-judged" if criterion.kind == "judged" else "code"
            checks.append({"criterion": criterion.text, "met": met, "by": by, "evidence": evidence})
        return self.journal.write("checks", checks=checks)["checks"]

    def feedback(self, checks: list[Check]) -> str:
        """The message, if any, that sends a model back to work. It repeats the far-off task."""
        unmet = [self.complaint(check) for check in checks if not check["met"]]
        problems = listed("The task is not done yet. These criteria are unmet", unmet)
        task = clip(self.task.text, 600)
        return f"{problems}\nWork out what went wrong, and mend it. The task was: {task}"

    def needs_a_call(self, checks: list[Check]) -> bool:
        """Is anything unmet that another answer alone could not mend?"""
        pairs = zip(self.task.criteria, checks, strict=True)
        return any(each.kind not in OF_THE_ANSWER and not check["met"] for each, check in pairs)

    def complaint(self, check: Check) -> str:
        return f"{check['criterion']}: {check['evidence']}"

    def check_file(self, criterion: Criterion) -> Finding:
        name = criterion.subject
        try:
            file = self.workspace.resolve(name)
            if not file.exists():
                return False, f"{name} does not exist"
            if criterion.kind == "written":
                if self.was_written(file):
                    return True, f"this run wrote {name}"
                return False, f"{name} is there, but what it holds was not written by this run"
            if not file.is_file():
                return criterion.kind == "exists", f"{name} is there, but is not a file"
            size = file.stat().st_size
            if criterion.kind == "exists":
                return True, f"{name} has {size} bytes"
            if size > MAX_CHECKED_BYTES:
                return False, f"{name} has {size:,} bytes; the limit is {MAX_CHECKED_BYTES:,}"
            return _check_text(criterion, decode_text(file.read_bytes()))
        except (ToolError, OSError) as error:
            return False, str(error)

    def check_command(self, criterion: Criterion) -> Finding:
        """Run the criterion's command. That runs the model's code, so it needs a sandbox."""
        raise InputError(f"{criterion.text}: this evaluator runs no commands")

    def was_written(self, file: Path) -> bool:
        """Did this run write the file, and is that what it holds now?"""
        raise InputError("this evaluator does not know which files the run wrote")

    def judge(self, criteria: list[Criterion], answer: str) -> list[Finding]:
        """Get a model's verdict on the criteria that code cannot check."""
        raise InputError(f"{criteria[0].text}: this evaluator has no model to judge that")


def outcome_of(checks: list[Check], stuck: bool) -> str:
    """A model that was stopped never said that it was done, so only real checks can say so."""
    all_met = all(check["met"] for check in checks)
    if stuck and not (checks and all_met):
        return "stuck"
    return "done" if all_met else "not_done"


def _check_answer(criterion: Criterion, answer: str) -> Finding:
    if criterion.kind == "answer contains":
        met = criterion.value in answer
        return met, f"the answer {'contains' if met else 'does not contain'} the text"
    given, wanted = (re.sub(r"[.。]$", "", text.strip()) for text in (answer, criterion.value))
    met = given.strip().casefold() == wanted.strip().casefold()
    return met, f"the answer {'is' if met else 'is not'} that text"


def _check_text(criterion: Criterion, text: str | None) -> Finding:
    name = criterion.subject
    if text is None:
        return False, f"{name} {NOT_UTF8}"
    if criterion.kind == "contains":
        if criterion.value in text:
            return True, f"{name} contains the text"
        return False, f"{name} does not contain the text"
    words = count_words(text)
    is_within = WORD_LIMITS[criterion.kind]  # under, at most or at least
    return is_within(words, int(criterion.value)), f"{name} has {words} words"


def count_words(text: str) -> int:
    """Count the words. Marks that stand alone, such as Markdown's `#` and `-`, are not words."""
    count = 0
    for piece in _WORD.finditer(text):
        if any(character.isalnum() for character in piece[0]):
            count += 1
    return count
