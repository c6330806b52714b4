"""A run in a thread of its own, for a caller in Python. Every method is safe from any thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any

from harness.approval import Person
from harness.errors import Halt, InputError
from harness.events import Event
from harness.runs import report
from harness.runs.options import Options, Origin
from harness.runs.plan import Plan
from harness.runs.prepare import prepare
from harness.runs.recorded import RecordedRun
from harness.runs.services import Services
from harness.runs.supervise import Supervisor, open_run

# Entered each time that the run starts or goes on, as to put a console on it, and left at its end.
Around = Callable[[Services], AbstractContextManager[object]]


class RunHandle:
    """What `harness.start` returns. `await handle` is `handle.result()` for asyncio."""

    def __init__(
        self,
        options: Options,
        environment: Mapping[str, str],
        person: Person,
        around: Around,
        past: RecordedRun | None = None,
    ) -> None:
        """A new run starts at once. A `past` one waits for `say`."""
        self._environment = environment
        self._person = person
        self._around = around
        self._changed = threading.Condition()
        self._speaking = threading.Lock()
        self._events: list[Event] = []
        plan = prepare(options, environment)
        # By the time of a follow-up, the caller may be in another folder.
        self.options = replace(
            options,
            file=options.file and plan.file,
            config=None,
            origin=Origin(plan.project.file, plan.project.is_trusted, plan.workspace.root),
        )
        plan.project.make_folders(plan.workspace.root)
        self._project = plan.project
        self._folder = past.folder if past else plan.project.new_run()
        self.id = self._folder.name
        self._outcome: Future[dict[str, Any]] = Future()
        if past:
            self._outcome.set_result(report.result(past.events))
        else:
            self._start(plan, resume=False)

    @property
    def is_running(self) -> bool:
        return not self._outcome.done()

    def events(self) -> "Events":
        """The journal's events from the first on, as they come, for `for` or `async for`."""
        return Events(self._event_at)

    def say(self, text: str) -> None:
        """Steer the run, answer it or follow up on it. `result` then waits for what follows."""
        if not text.strip():
            raise InputError("say: the text is empty")
        with self._speaking:
            if plan := self.recorded().say(text.strip(), self._environment, self._plan_again):
                self._start(plan, resume=True)

    def resume(self) -> None:
        """Go on with a run that has ended, under today's config and `options`."""
        with self._speaking:
            self._start(self._plan_again(), resume=True)

    def stop(self) -> None:
        """End the run as Ctrl-C would. This returns at once."""
        self.deadline.end(Halt("interrupted", "stopped on request"))

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait for the end, and return what `run --json` prints. Raises TimeoutError if late."""
        return self._outcome.result(timeout)

    def recorded(self) -> RecordedRun:
        """The run as its folder shows it now."""
        self._event_at(0, None)  # Until then its journal is empty.
        return RecordedRun(self._project, self._folder)

    def __await__(self) -> Generator[Any, None, dict[str, Any]]:
        return asyncio.wrap_future(self._outcome).__await__()

    def _plan_again(self) -> Plan:
        self._outcome.exception()  # The run has ended, and its thread is about to say so.
        return prepare(self.options, self._environment)

    def _start(self, plan: Plan, resume: bool) -> None:
        with ExitStack() as stack:
            self._services = stack.enter_context(open_run(plan, self._person, self._folder, resume))
            self._services.journal.subscribe(self._add)
            stack.enter_context(self._around(self._services))
            stack = stack.pop_all()  # From here on, the run's thread closes it.
        self.deadline = self._services.deadline
        self._outcome = Future()
        self._outcome.set_running_or_notify_cancel()
        # This is no daemon, so Python does not exit before the run has its report.
        threading.Thread(target=self._run, args=[stack, self._outcome], name=self.id).start()

    def _run(self, stack: ExitStack, outcome: "Future[dict[str, Any]]") -> None:
        try:
            with stack:
                events = Supervisor().supervise(self._services)
            outcome.set_result(report.result(events))
        except BaseException as error:
            outcome.set_exception(error)
        with self._changed:
            self._changed.notify_all()

    def _add(self, event: Event) -> None:
        with self._changed:
            self._events.append(event)
            self._changed.notify_all()

    def _event_at(self, index: int, timeout: float | None) -> Event | None:
        """Wait for an event. None means that the run ended before it."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: index < len(self._events) or self._outcome.done(), timeout
            ):
                raise TimeoutError
            # It is a copy, because the run's own state is made of these.
            return deepcopy(self._events[index]) if index < len(self._events) else None


class Events:
    def __init__(self, event_at: Callable[[int, float | None], Event | None]) -> None:
        self._event_at = event_at
        self._next = 0

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        event = self._take(None)
        if event is None:
            raise StopIteration
        return event

    async def __aiter__(self) -> AsyncIterator[Event]:
        while True:
            try:
                event = self._take(0)
            except TimeoutError:
                await asyncio.sleep(0.02)
                continue
            if event is None:
                return
            yield event

    def _take(self, timeout: float | None) -> Event | None:
        event = self._event_at(self._next, timeout)
        if event is not None:
            self._next += 1
        return event
