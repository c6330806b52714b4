"""A person at a terminal."""

import sys

from harness.approval import AlwaysYes, Nobody, Person, Question
from harness.util.text import printable


class Terminal:
    is_present = True

    def ask(self, question: Question) -> str:
        """Take a choice or its first letter. Anything else is a no."""
        choices = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in question.choices)
        if "always" in question.choices:
            choices += " in this run"
        print(f"{printable(question.text)} {choices}:", end=" ", file=sys.stderr, flush=True)
        typed = sys.stdin.readline().strip().lower()
        for choice in question.choices:
            if typed in (choice, choice[0]):
                return choice
        return "no"


def person_for(yes: bool) -> Person:
    """Who answers questions: `--yes`, the terminal, or nobody if there is no terminal."""
    if yes:
        return AlwaysYes()
    if sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty():
        return Terminal()
    return Nobody()
