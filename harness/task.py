"""A task: what to do, what never to do, and what done means."""

from collections.abc import Sequence
from dataclasses import dataclass

# A file can be under, at most or at least so many words. A command passes, and a model judges.
OF_A_FILE = ("exists", "written", "contains", "under", "at most", "at least")
OF_THE_ANSWER = ("answer is", "answer contains")
KINDS = (*OF_A_FILE, *OF_THE_ANSWER, "passes", "judged")


@dataclass(frozen=True)
class Criterion:
    """One item of "Done means", as in `Criterion("a.md exists", "exists", "a.md")`."""

    text: str  # as the user wrote it
    kind: str = "judged"
    subject: str = ""  # the file or the command
    value: str = ""  # the text to contain, or the number of words
    variables: tuple[tuple[str, str], ...] = ()  # for the command's environment
    masked: str = ""  # what the model is told in its place, if the text gives the result away

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"a criterion's kind is one of {', '.join(KINDS)}, not {self.kind!r}")


@dataclass(frozen=True)
class Task:
    text: str
    criteria: Sequence[Criterion] = ()
    cannot_do: Sequence[str] = ()  # This only asks. What must never happen belongs in the policy.

    def prompt(self) -> str:
        """The first message of the task's conversation."""
        parts = [self.text]
        if self.cannot_do:
            parts.append(listed("Cannot do", self.cannot_do))
        if self.criteria:
            title = "Done means (this is checked for you after your final answer)"
            parts.append(listed(title, [each.masked or each.text for each in self.criteria]))
        return "\n\n".join(parts)


def listed(title: str, items: Sequence[str]) -> str:
    return "\n- ".join([f"{title}:", *items])
