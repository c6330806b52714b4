"""Compare what a checker says about the files with the files themselves."""

import random
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

from harness.errors import ToolError
from harness.models.structured import ask_for
from harness.runs.services import Conversation
from harness.text import decode_text, one_line
from harness.workspace import Workspace

from .settings import Review

MAX_LINE_CHARS = 200


class Question(NamedTuple):
    file: str
    line: str
    next_line: str  # the right answer


def verify_finding(review: Review, workspace: Workspace, finding: dict[str, Any]) -> None:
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


def calibrate(conversation: Conversation, files: list[str], count: int, seed: str) -> None:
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
