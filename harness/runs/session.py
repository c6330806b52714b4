"""A conversation with one run, for a front end that has a loop of its own: `chat` or an editor.

Nothing here blocks that loop. The run's events and questions wait in `news` until it takes them.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from harness.approval import BY_FLAG, AlwaysYes, Answer, Person, Question
from harness.deadline import Deadline
from harness.errors import Halt
from harness.events import Event
from harness.runs.handle import Around, RunHandle
from harness.runs.options import Options
from harness.runs.plan import Plan
from harness.runs.prepare import prepare
from harness.runs.recorded import RecordedRun
from harness.runs.services import Services


class Session(Person):
    can_grant = True

    def __init__(
        self,
        options: Options,
        environment: Mapping[str, str],
        yes: bool,
        around: Around = nullcontext,
        past: RecordedRun | None = None,
    ) -> None:
        """A new run starts with the first words, which are its task."""
        self.is_present, self.approves_all = not yes, yes
        self.news: deque[Event | Question] = deque()
        self.handle: RunHandle | None = None
        self._options, self._environment, self._around = options, environment, around
        self._speaker = ThreadPoolExecutor(1)  # A run that is ending keeps a message waiting.
        self._speaking: Future[None] | None = None
        self._asked: tuple[Question | None, Future[Answer]] = (None, Future())
        self._deadline: Deadline | None = None
        self._is_stopped = False  # perhaps before the turn has a deadline to end
        self._warnings: set[str] = set()
        self._weights: object = None
        self.plan: Plan = prepare(options, environment)
        if past:
            self.handle = RunHandle(options, environment, self, self._attached, past)

    @property
    def is_busy(self) -> bool:
        if self._speaking and not self._speaking.done():
            return True
        return self.handle is not None and self.handle.is_running

    def say(self, text: str) -> None:
        """Begin a turn, or steer the one that is under way."""

        def deliver() -> None:
            if self.handle:
                self.handle.say(text)
            else:
                options = replace(self._options, prompt=text)
                self.handle = RunHandle(options, self._environment, self, self._attached)

        self._begin(deliver)

    def resume(self) -> None:
        assert self.handle
        self._begin(self.handle.resume)

    def _begin(self, work: Callable[[], None]) -> None:
        self._is_stopped = False
        self._speaking = self._speaker.submit(work)

    def stop(self) -> None:
        self._is_stopped = True
        if self._deadline:
            self._deadline.end(Halt("interrupted", "stopped on request"))

    def close(self) -> None:
        """End the turn that is under way, and wait until its report is written."""
        self.stop()
        self._speaker.shutdown()
        if self.handle and self.handle.is_running:
            self.handle.result()

    def finish_turn(self) -> Event:
        """Wait for the turn to end, and return how it did. Raises InputError if it never began."""
        if self._speaking:
            self._speaking.result()
        assert self.handle
        self.handle.result()
        return self.handle.recorded().ending

    def change(self, *settings: str, **options: Any) -> None:
        """Set other options from the next turn on. Raises InputError, and changes nothing."""
        old = self.handle.options if self.handle else self._options
        new = replace(old, settings=(*old.settings, *settings), **options)
        plan = prepare(new, self._environment)
        if plan.model.label != self.plan.model.label:
            self._weights = None
        self.plan, self._options = plan, new
        if self.handle:
            self.handle.options = new

    def answer(self, question: Question, answer: Answer) -> None:
        """If that question's turn has ended meanwhile, the answer counts for no other."""
        asked, waiting = self._asked
        if asked is question:
            with suppress(InvalidStateError):
                waiting.set_result(answer)

    # The run's threads call the rest.

    def ask(self, question: Question) -> Answer:
        if self.approves_all and AlwaysYes().ask(question).choice == BY_FLAG:
            return Answer(BY_FLAG)
        answer: Future[Answer] = Future()
        self._asked = (question, answer)
        self.news.append(question)
        return answer.result()

    @contextmanager
    def _attached(self, services: Services) -> Iterator[None]:
        def note(event: Event) -> None:
            if event["type"] == "model_request":  # Or each turn would load the model anew.
                self._weights = services.plan.model.weights or self._weights
            if event["type"] == "warning":
                if event["text"] in self._warnings:  # Each turn is a resume, which repeats them.
                    return
                self._warnings.add(event["text"])
            self.news.append(event)

        services.journal.subscribe(note)
        self._deadline = services.deadline
        if self._is_stopped:
            self.stop()
        try:
            with self._around(services):
                yield
        finally:
            with suppress(InvalidStateError):
                self._asked[1].set_exception(Halt("interrupted", "the run has ended"))
