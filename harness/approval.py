"""Questions for a person. With nobody there, the answer is no at once, or else the run waits."""

import hashlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness.errors import BoundToFail, Halt
from harness.events import Event
from harness.logger import Journal
from harness.tools import Verdict

# The answers that no person gave. The journal keeps them apart from a real yes or no.
BY_FLAG = "--yes"
BY_FUNCTION = "function"
BY_NOBODY = "no_terminal"
NO_TERMINAL = "it needs approval, and there is no terminal to ask at; --yes would give it"
NO_PERSON = "no person is there to grant that, and --yes does not"
# A word, its punctuation, perhaps a lone dash, and the rest, which may start with `-1` or `.env`.
_CHOICE_AND_REASON = re.compile(r"\s*(\w*)[,.:;!-]*(?:\s+-(?!\S))?\s*(.*)", re.DOTALL)


class Answer(NamedTuple):
    choice: str  # one of the question's choices, "text" if it has none, or a BY_ answer
    text: str = ""  # the reason for a no, or the answer to an open question
    message: str | None = None  # the id of the message that gave it, if one did


@dataclass(frozen=True)
class Question:
    text: str
    choices: tuple[str, ...] = ("yes", "no")  # With none, any text is an answer.
    needs_person: bool = False  # `--yes` does not answer it
    subject: str = ""  # of an approval, as a rule the tool's name
    about: str = ""  # of an approval, the call's main argument
    scope: str = ""  # the leading words of the commands that "always" would cover

    def read(self, typed: str) -> Answer | None:
        """What a person means by these words, if that is clear. "yes, but..." is not."""
        if not self.choices:
            return Answer("text", typed.strip()) if typed.strip() else None
        found = _CHOICE_AND_REASON.fullmatch(typed)
        word, reason = found.groups() if found else ("", "")
        for choice in self.choices:
            if word.lower() in (choice, choice[0]) and (choice == "no" or not reason):
                return Answer(choice, reason.strip())
        return None


@dataclass(frozen=True)
class Message:
    """Something that the user says to a run. By its id, it is heard exactly once."""

    id: str
    text: str
    answers: str | None = None  # the key of the question that the run was waiting on


class Person:
    """Whoever stands for the user: someone at a terminal, `--yes`, nobody, or a run's inbox."""

    is_present = False  # whether anybody reads the questions
    approves_all = False
    can_grant = False  # whether anybody answers a question that needs a person

    def ask(self, question: Question) -> Answer:
        raise NotImplementedError

    def messages(self) -> list[Message]:
        """All that the user has said unasked. This never blocks."""
        return []

    def hold_messages(self, hold: bool) -> None:
        """Make a new message wait, because the run is about to end and would not hear it."""


class AlwaysYes(Person):
    approves_all = True

    def ask(self, question: Question) -> Answer:
        """`--yes` approves. It never answers an open question, or widens the sandbox."""
        return Answer(BY_FLAG if question.choices and not question.needs_person else BY_NOBODY)


class Nobody(Person):
    def ask(self, question: Question) -> Answer:
        return Answer(BY_NOBODY)


class Approver:
    """Asks one question at a time, records each answer, and remembers "always"."""

    def __init__(self, person: Person, journal: Journal, waits: bool) -> None:
        self.person = person
        self.waits = waits  # whether an approval that nobody can give ends the run as waiting
        self._journal = journal
        self._always: set[tuple[str, str]] = set()
        self._heard: set[str] = set()
        self._one_at_a_time = threading.Lock()

    def apply(self, event: Event) -> None:
        if event["type"] == "approval" and event["answer"] == "always":
            self._always.add((event["subject"], event.get("scope", "")))
        if event.get("by_user"):
            self._heard.add(event["by_user"])

    def unheard(self) -> list[Message]:
        return [message for message in self.person.messages() if message.id not in self._heard]

    def has_an_answer_waiting(self) -> bool:
        """Was the user's last word the answer to a question, and not a new instruction?"""
        return any(message.answers for message in self.unheard()[-1:])

    def ask(
        self,
        subject: str,
        about: str,
        preview: Callable[[], str],
        needs_person: bool = False,
        scope: str = "",
    ) -> Verdict:
        """Get approval. "always" holds for the same subject, such as a tool, and the same scope."""
        with self._one_at_a_time:
            if (subject, scope) in self._always:
                answer = Answer("always")
            else:
                # A preview runs the tool's code and may be slow, so make it only for a reader.
                has_reader = self.person.is_present or self.waits or needs_person
                try:
                    shown = preview() if has_reader else about
                except BoundToFail as error:
                    return Verdict("invalid", str(error))
                text = f"{subject} needs approval:\n{shown.rstrip()}\nAllow?"
                choices = ("yes", "no", "always")
                question = Question(text, choices, needs_person, subject, about, scope)
                answer = self._get(question, may_wait=self.waits)
            if needs_person and answer.choice == BY_NOBODY:  # No approval was lacking for `--yes`.
                return Verdict("denied", NO_PERSON)
            fields = {"answer": answer.choice, "reason": answer.text, "by_user": answer.message}
            self._journal.write("approval", subject=subject, about=about, scope=scope, **fields)
        if answer.choice in ("yes", "always", BY_FLAG, BY_FUNCTION):
            return Verdict("allowed")
        if answer.choice == BY_NOBODY:
            return Verdict("denied", NO_TERMINAL)
        return Verdict("denied", f"the user said no: {answer.text}".removesuffix(": "))

    def ask_openly(self, text: str) -> Answer:
        """Get an answer in the user's own words, or end the run as waiting for one."""
        with self._one_at_a_time:
            return self._get(Question(text, choices=()), may_wait=True)

    def put(self, question: Question) -> Answer:
        """Put any question to the person. The wait is not charged to the wall limit."""
        with self._journal.clock.paused():
            return self.person.ask(replace(question, text=self._journal.redact(question.text)))

    def _get(self, question: Question, may_wait: bool) -> Answer:
        """An answer that `say` has left counts only for the very question that was shown."""
        key = hashlib.sha256(ascii(self._journal.redact(question.text)).encode()).hexdigest()
        for message in self.unheard():
            if message.answers == key:
                answer = question.read(message.text) or Answer("no", message.text)
                return answer._replace(message=message.id)
        answer = self.put(question)
        if answer.choice == BY_NOBODY and may_wait:
            self._journal.write("waiting", text=question.text, choices=question.choices, key=key)
            raise Halt("waiting", question.text)
        return answer
