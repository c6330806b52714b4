"""Play one sample: design a puzzle for each case, have every solver try it, judge every answer.

Each call's record is written to the journal, and the sample is then read back from there. So a
resumed run need not pay for a finished call again.
"""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness.deadline import run_in_parallel
from harness.errors import ModelFailure
from harness.files.writing import write_atomically
from harness.models.structured import ask_for
from harness.runs.context import Context

from . import prompts, score
from .backends import Backend
from .cases import Case
from .prompts import Reply, Role
from .score import Answer, Puzzle
from .settings import Settings

# A record describes one call. Its outcome is ok, unusable, late or failed.
Record = dict[str, Any]
CALL_NOTE = "emoji_call"
# With these outcomes the model did reply. A resumed run repeats the calls that had another.
FINAL_OUTCOMES = ("ok", "unusable")


def play(
    context: Context, settings: Settings, skill_files: dict[str, str], folder: Path, key: str
) -> list[Puzzle]:
    """Play a sample, and save its replies in `folder`.

    `key` names the sample in the journal. If it was used before, finished calls are not repeated.
    Raises ModelFailure if a back end that is down leaves nothing to score.
    """
    _Game(context, settings, skill_files, folder, key).play()
    puzzles = recall(context, settings, key)
    save(context, folder / "summary.json", score.summarize([puzzles]))
    _report_dead_backends(context, settings, key, puzzles)
    return puzzles


def recall(context: Context, settings: Settings, key: str) -> list[Puzzle]:
    """Read a sample that was played to its end back from the journal."""
    records = _records(context, key)
    puzzles = []
    for case in settings.cases:
        generator_call = records[f"{case.id}/generator"]
        design = generator_call["reply"]
        answers = []
        if design:
            for solver in settings.solvers:
                answers.append(_recall_answer(records, case, solver))
        puzzles.append(Puzzle(case, design, tuple(answers), generator_call["error"]))
    return puzzles


def save(context: Context, file: Path, value: object) -> None:
    """Write an artifact as JSON, with any API key redacted."""
    text = json.dumps(context.redact(value), ensure_ascii=False, indent=2)
    write_atomically(file, f"{text}\n".encode())


def _records(context: Context, key: str) -> dict[str, Record]:
    """Return the latest record of each call in a sample, by the call's name."""
    stored_key = context.redact(key)  # The journal redacts all that it stores.
    records = {}
    for note in context.logged(CALL_NOTE):
        if note["key"] == stored_key:
            records[note["name"]] = note["record"]
    return records


def _recall_answer(records: dict[str, Record], case: Case, solver: Backend) -> Answer:
    solver_call = records[f"{case.id}/solver-{solver.label}"]
    if not solver_call["reply"]:
        return Answer(solver.label, solver.tier, None, None, f"solver: {solver_call['error']}")
    judge_call = records[f"{case.id}/judge-{solver.label}"]
    error = None
    if judge_call["error"]:
        error = f"judge: {judge_call['error']}"
    return Answer(solver.label, solver.tier, solver_call["reply"], judge_call["reply"], error)


def _report_dead_backends(
    context: Context, settings: Settings, key: str, puzzles: list[Puzzle]
) -> None:
    """Warn of a back end whose every call failed, or end the run if no case is valid either."""
    records = _records(context, key).values()
    for backend in settings.backends:
        calls = [record for record in records if record["backend"] == backend.spec]
        outcomes = {call["outcome"] for call in calls}
        if outcomes != {"failed"}:
            continue
        message = f"{backend.spec} answered no call: {calls[0]['error']}"
        if not any(puzzle.is_valid for puzzle in puzzles):
            raise ModelFailure(message)
        context.warn(message)


class _Game:
    """Each case and each solver has a thread, so a call waits only for its input and a slot."""

    def __init__(
        self,
        context: Context,
        settings: Settings,
        skill_files: dict[str, str],
        folder: Path,
        key: str,
    ) -> None:
        self.context = context
        self.settings = settings
        self.skill_files = skill_files
        self.folder = folder
        self.key = key
        self.earlier_records = _records(context, key)
        self.counter = CallCounter(context, folder.name, settings.calls)
        self.slots = threading.Semaphore(settings.concurrency)
        self.embedded_model_lock = threading.Lock()

    def play(self) -> None:
        self.counter.start()
        cases = self.settings.cases
        run_in_parallel(self._play_case, cases, at_once=len(cases))

    def _play_case(self, case: Case) -> None:
        solvers = self.settings.solvers
        prompt = prompts.for_generator(self.skill_files, case)
        name = f"{case.id}/generator"
        design = self._reply_to(prompts.GENERATOR, self.settings.generator, prompt, name)
        if not design:
            self.counter.advance(2 * len(solvers))  # There is nothing to solve or to judge.
            return
        solve_this_puzzle = partial(self._solve_and_judge, case, design)
        run_in_parallel(solve_this_puzzle, solvers, at_once=len(solvers))

    def _solve_and_judge(self, case: Case, design: Reply, solver: Backend) -> None:
        prompt = prompts.for_solver(design)
        answer = self._reply_to(prompts.SOLVER, solver, prompt, f"{case.id}/solver-{solver.label}")
        if not answer:
            self.counter.advance(1)  # There is nothing to judge.
            return
        prompt = prompts.for_judge(case, design, answer)
        name = f"{case.id}/judge-{solver.label}"
        self._reply_to(prompts.JUDGE, self.settings.judge, prompt, name)

    def _reply_to(self, role: Role, backend: Backend, prompt: str, name: str) -> Reply | None:
        """Get a checked reply, from the journal if it has one. None means that the call failed."""
        record = self.earlier_records.get(name, {})
        is_same_call = record.get("prompt_hash") == _prompt_hash(backend, prompt)
        if not is_same_call or record["outcome"] not in FINAL_OUTCOMES:
            with self._turn_of(backend):
                record = self._call_model(role, backend, prompt, name)
                self.context.log(CALL_NOTE, key=self.key, name=name, record=record)
        save(self.context, self.folder / f"{name}.json", record)
        self.counter.advance(1)
        # Redact the reply as the journal does, so that a resumed run builds the same prompts.
        return self.context.redact(record["reply"])

    @contextmanager
    def _turn_of(self, backend: Backend) -> Iterator[None]:
        """Wait until a call may start. Its timeout begins only after this wait."""
        if backend.provider == "local":  # The embedded engine takes one call at a time.
            with self.embedded_model_lock, self.slots:
                yield
        else:
            with self.slots:
                yield

    def _call_model(self, role: Role, backend: Backend, prompt: str, name: str) -> Record:
        self.context.deadline.check()
        conversation = self.context.conversation(
            name, system=role.system, model=backend.model, tools=()
        )
        timeout = self.settings.timeout
        reply = None
        error = None
        try:
            whole_reply = ask_for(conversation, prompt, role.schema, timeout, role.check)
            # Drop any field that was not asked for. It could tell the judge who is answering.
            reply = {field: whole_reply[field] for field in role.fields}
            outcome = "ok"
        except ValueError as problem:
            outcome = "unusable"
            error = str(problem)
        except TimeoutError:
            outcome = "late"
            error = f"timed out after {timeout:g} s"
        except ModelFailure as failure:
            outcome = "failed"
            if conversation.history.unusable_replies:  # The replies were empty or cut off.
                outcome = "unusable"
            error = str(failure)

        messages = conversation.history.messages
        return {
            "backend": backend.spec,
            "outcome": outcome,
            "reply": reply,
            "error": error,
            "raw": [message["content"] for message in messages if message["role"] == "assistant"],
            "prompt_hash": _prompt_hash(backend, prompt),
        }


def _prompt_hash(backend: Backend, prompt: str) -> str:
    return hashlib.sha256(ascii([backend.spec, prompt]).encode()).hexdigest()[:16]


class CallCounter:
    """Counts a sample's finished calls. The console draws the counts as a progress bar."""

    def __init__(self, context: Context, sample_name: str, total: int) -> None:
        self._context = context
        self._title = f"calls for {sample_name}"
        self._total = total
        self._done = 0
        self._lock = threading.Lock()

    def start(self) -> None:
        """Show the empty bar, since the first reply may be minutes away."""
        self.advance(0)

    def advance(self, calls: int) -> None:
        """Add calls that have finished or will not be made. Any thread may do so."""
        with self._lock:  # Report inside the lock, or the counts could arrive out of order.
            self._done += calls
            self._context.count(self._title, self._done, self._total)
