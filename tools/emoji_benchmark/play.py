"""One sample: design a puzzle for each case, have every solver try it, judge every answer."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.context import Context
from harness.errors import ModelFailure
from harness.models.structured import ask_for
from harness.util.deadline import run_in_parallel
from harness.util.files import write_atomically

from . import progress, prompts, score
from .backends import Backend
from .cases import Case
from .prompts import Reply, Role
from .score import Answer, Puzzle
from .settings import Settings

Record = dict[str, Any]  # of one call; its outcome is ok, unusable, late or failed
NOTE = "emoji_call"
FINISHED = ("ok", "unusable")  # the model replied. A resumed run tries the others again.


def play(
    context: Context, settings: Settings, skill: dict[str, str], folder: Path, key: str
) -> list[Puzzle]:
    """`folder` gets the replies. With a `key` used before, finished calls come from the journal.

    Raises ModelFailure if a back end that is down leaves nothing to score.
    """
    with progress.counting(context, folder.name, settings.calls) as advance:
        slots, earlier = threading.Semaphore(settings.concurrency), _records(context, key)
        game = _Game(context, settings, skill, folder, key, earlier, slots, advance)
        run_in_parallel(game.design, settings.cases, at_once=len(settings.cases))
    puzzles = recall(context, settings, key)
    save(context, folder / "summary.json", score.summarize([puzzles]))
    for backend in settings.backends:
        calls = [one for one in _records(context, key).values() if one["backend"] == backend.spec]
        if calls and all(call["outcome"] == "failed" for call in calls):
            silence = f"{backend.spec} answered no call: {calls[0]['error']}"
            if all(puzzle.why_invalid for puzzle in puzzles):
                raise ModelFailure(silence)
            context.run.warn(silence)
    return puzzles


def recall(context: Context, settings: Settings, key: str) -> list[Puzzle]:
    """A sample that was played to its end, from the journal."""
    records = _records(context, key)

    def answer(case: Case, solver: Backend) -> Answer:
        label, tier = solver.label, solver.tier
        if not (solved := records[f"{case.id}/solver-{label}"])["reply"]:
            return Answer(label, tier, None, None, f"solver: {solved['error']}")
        judged = records[f"{case.id}/judge-{label}"]
        error = judged["error"] and f"judge: {judged['error']}"
        return Answer(label, tier, solved["reply"], judged["reply"], error)

    def puzzle(case: Case) -> Puzzle:
        made = records[f"{case.id}/generator"]
        answers = [answer(case, solver) for solver in settings.solvers if made["reply"]]
        return Puzzle(case, made["reply"], tuple(answers), made["error"])

    return [puzzle(case) for case in settings.cases]


def save(context: Context, file: Path, value: object) -> None:
    text = json.dumps(context.run.secrets.redact(value), ensure_ascii=False, indent=2)
    write_atomically(file, f"{text}\n".encode())


def _records(context: Context, key: str) -> dict[str, Record]:
    key = context.run.secrets.redact(key)
    return {note["name"]: note["record"] for note in context.logged(NOTE) if note["key"] == key}


@dataclass(frozen=True)
class _Game:
    """Each case and each solver has a thread, so a call waits only for its input and a slot."""

    context: Context
    settings: Settings
    skill: dict[str, str]
    folder: Path
    key: str
    earlier: dict[str, Record]
    slots: threading.Semaphore
    advance: Callable[[int], None]
    # The embedded model takes one call at a time. Waiting here is not counted in the timeout.
    embedded: threading.Lock = field(default_factory=threading.Lock)

    def design(self, case: Case) -> None:
        generator, solvers = self.settings.generator, self.settings.solvers
        prompt = prompts.for_generator(self.skill, case)
        if design := self._call(prompts.GENERATOR, generator, prompt, f"{case.id}/generator"):
            run_in_parallel(lambda solver: self._solve(case, design, solver), solvers, len(solvers))
        else:
            self.advance(2 * len(solvers))

    def _solve(self, case: Case, design: Reply, solver: Backend) -> None:
        prompt, label = prompts.for_solver(design), solver.label
        if answer := self._call(prompts.SOLVER, solver, prompt, f"{case.id}/solver-{label}"):
            prompt = prompts.for_judge(case, design, answer)
            self._call(prompts.JUDGE, self.settings.judge, prompt, f"{case.id}/judge-{label}")
        else:
            self.advance(1)

    def _call(self, role: Role, backend: Backend, prompt: str, name: str) -> Reply | None:
        asked = hashlib.sha256(ascii([backend.spec, prompt]).encode()).hexdigest()[:16]
        record = self.earlier.get(name, {})
        if record.get("prompt_hash") != asked or record["outcome"] not in FINISHED:
            with self.embedded if backend.provider == "local" else nullcontext(), self.slots:
                record = self._ask(role, backend, prompt, name) | {"prompt_hash": asked}
                self.context.log(NOTE, key=self.key, name=name, record=record)
        save(self.context, self.folder / f"{name}.json", record)
        self.advance(1)
        reply: Reply | None = self.context.run.secrets.redact(record["reply"])  # as in the journal
        return reply

    def _ask(self, role: Role, backend: Backend, prompt: str, name: str) -> Record:
        context, reply, outcome, error = self.context, None, "ok", None
        context.deadline.check()
        talk = context.conversation(name, system=role.system, model=backend.model, tools=())
        try:
            whole = ask_for(talk, prompt, role.schema, self.settings.timeout, role.check)
            reply = {key: whole[key] for key in role.fields}
        except ValueError as unusable:
            outcome, error = "unusable", str(unusable)
        except TimeoutError:
            outcome, error = "late", f"timed out after {self.settings.timeout:g} s"
        except ModelFailure as failure:  # also raised for replies that are empty or cut off
            outcome, error = "unusable" if talk.history.unusable_replies else "failed", str(failure)
        facts = {"backend": backend.spec, "outcome": outcome, "reply": reply, "error": error}
        said = [
            one["content"] for one in talk.history.transcript.messages if one["role"] == "assistant"
        ]
        return facts | {"raw": said}
