"""What all agent CLIs share. A whole turn of a CLI, tools and all, is one model call."""

import json
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config import ModelConfig
from harness.errors import ModelError
from harness.extras.agent_clis import report as cli_report
from harness.extras.agent_clis.rights import Level, Scope, level_for
from harness.models.base import Model, Reply, Request
from harness.services import Services
from harness.system.processes import Finished
from harness.system.workspace import Workspace, changed
from harness.util.deadline import Deadline
from harness.util.events import Event, of_type
from harness.util.files import write_atomically
from harness.util.secrets import Secrets
from harness.util.text import one_line
from harness.util.transcript import Message

MAX_OUTPUT_CHARS = 50_000_000  # events carry whole files, and a cut line cannot be parsed
WIND_UP_SECONDS = 3
UNKNOWN = (
    "An earlier attempt was interrupted and its outcome is unknown: it may have changed files."
    " Check before you repeat any of it."
)
NO_ANSWER = "Your last reply was not usable. Do not redo any work; give your answer as plain text."
LOGGED_OUT = re.compile(
    r"\b401\b|unauthori[sz]ed|not logged in|no authentication|auth method|API[_ ]key", re.IGNORECASE
)


@dataclass(frozen=True)
class Turn:
    scope: Scope
    deadline: Deadline
    prompt: str
    level: Level
    folder: Path
    session: str | None  # None starts one


@dataclass
class Outcome:
    text: str = ""
    session: str | None = None
    tokens: tuple[int, int] | None = None  # in and out
    steps: list[str] = field(default_factory=list)
    error: str | None = None


class AgentCli(Model):
    obeys_max_tokens = False
    program: str
    package: str  # on npm
    how_to_log_in: str
    variables: tuple[str, ...] = ()  # all that it gets of our keys and of .env
    folder_settings: tuple[str, ...] = ()  # files in its folder that can name commands to run
    also_uses: tuple[str, ...] = ()  # our tools whose work it does in order to read
    counts_whole_session = True  # its token counts include the earlier turns

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        self._busy: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def bound_to(
        self, services: Services, name: str, tools: list[str], workspace: Workspace
    ) -> Model:
        """This CLI as the model of one conversation, whose rights set its level."""
        with services.journal.transaction():
            busy = self._busy[name]
        return _Bound(self, Scope(services, name, tools, workspace), busy)

    def take_turn(self, turn: Turn) -> Outcome:
        raise NotImplementedError

    @property
    def context_tokens(self) -> int:
        return 10**9  # the CLI keeps and compacts its own history

    def problem(self) -> str | None:
        if shutil.which(self.program):
            return None
        return f"{self.label} needs `{self.program}` on PATH; run `npm install -g {self.package}`"

    def reply_in(self, scope: Scope, request: Request, busy: threading.Lock) -> Reply:
        with busy:  # a turn that timed out may still be winding up
            request.deadline.check()
            if self.config.temperature is not None:
                scope.services.warn(f"{self.label} has no setting for model.temperature")
            turn, earlier = self._prepare(scope, request)
            outcome = self._watched(turn)
        if outcome.error is not None:
            # Never worth another attempt: the CLI has retried, and it may have changed files.
            raise ModelError(self._explained(outcome.error), may_be_billed=True)
        return self._reply(turn, outcome, earlier)

    def close(self) -> None:
        """Lets a turn that was just stopped write down what it changed."""
        for busy in list(self._busy.values()):
            if busy.acquire(timeout=WIND_UP_SECONDS):
                busy.release()

    def _prepare(self, scope: Scope, request: Request) -> tuple[Turn, Event]:
        """Also returns the last reply's facts, if its session goes on."""
        messages = request.messages
        level = level_for(scope, self)
        folder = (
            _empty_folder(scope.services.folder) if level == "no tools" else scope.workspace.root
        )
        folder.mkdir(parents=True, exist_ok=True)
        reply, unfinished = _since_last_reply(scope)
        earlier = reply.get("cli", {})
        # A session is tied to its folder and rights, and a failure leaves it in an unknown state.
        goes_on = not unfinished and earlier.get("setting") == self._setting(level, folder)
        session = earlier["session"] if goes_on else None
        parts = [messages[-1]["content"]] if session else _introduction(messages)
        if reply.get("problem"):
            parts = [NO_ANSWER] if session else [*parts, NO_ANSWER]
        if any(attempt["level"] == "edit" for attempt in unfinished):
            scope.services.warn(
                f"a turn of {scope.name} with edit rights did not finish; it is told so"
            )
            parts.append(UNKNOWN)
        prompt = "\n\n".join(parts)
        return Turn(
            scope, request.deadline, prompt, level, folder, session
        ), earlier if session else {}

    def _setting(self, level: Level, folder: Path) -> list[str | None]:
        config = self.config
        return [self.label, config.api_base, config.reasoning_effort, level, str(folder)]

    def _watched(self, turn: Turn) -> Outcome:
        """Announces the turn, and records its effects however it ends."""
        scope, journal = turn.scope, turn.scope.services.journal
        before = scope.workspace.snapshot() if turn.level == "edit" else None
        with journal.transaction():
            number = len(of_type(journal.events, "cli_turn")) + 1
            scope.record(
                "cli_turn", turn=number, model=self.label, level=turn.level, folder=turn.folder
            )
            cli_report.update(journal)
        steps = None
        try:
            outcome = self.take_turn(turn)
            steps = outcome.steps
        except OSError as error:
            outcome = Outcome(error=f"it could not be run: {error}")
        except (LookupError, TypeError, ValueError) as error:
            outcome = Outcome(error=f"its output is not what this harness knows: {error!r}")
        finally:
            files = [] if before is None else changed(before, scope.workspace.snapshot())
            scope.record("cli_turn_ended", turn=number, steps=steps, changed=files)
            cli_report.update(journal)
        return outcome

    def _explained(self, error: str) -> str:
        if LOGGED_OUT.search(error):
            return f"not logged in; {self.how_to_log_in} ({one_line(error, 120)})"
        return one_line(error, 600)

    def _reply(self, turn: Turn, outcome: Outcome, earlier: Event) -> Reply:
        message = {"role": "assistant", "content": outcome.text}
        setting = self._setting(turn.level, turn.folder)
        facts = {"cli": {"session": outcome.session, "setting": setting, "counted": outcome.tokens}}
        if not outcome.tokens or not any(outcome.tokens):
            return Reply(message, details=facts)
        before = (self.counts_whole_session and earlier.get("counted")) or (0, 0)
        read, written = (max(0, a - b) for a, b in zip(outcome.tokens, before, strict=True))
        cost = self.price.of(read, written) if self.price else None
        return Reply(message, None, read, written, cost, facts)

    def quoted(self, prompt: str) -> str:
        """Text for its model, which the CLI must not take for a command to itself."""
        is_plain = prompt.strip() and not prompt.lstrip().startswith(("/", "!"))
        return prompt if is_plain else f"The user says:\n{prompt}"

    def environment(self) -> dict[str, str]:
        return {name: value for name in self.variables if (value := self.secrets.get(name))}

    def launch(self, turn: Turn, arguments: Sequence[str], env: Mapping[str, str]) -> Finished:
        return turn.scope.services.processes.run(
            [shutil.which(self.program) or self.program, *arguments],
            turn.folder,
            turn.deadline,
            env=self.environment() | dict(env),
            stdin=self.quoted(turn.prompt),
            stderr_apart=True,
            max_chars=MAX_OUTPUT_CHARS,
        )


class _Bound(Model):
    """An agent CLI within one conversation. Like any model, it gets only the request."""

    obeys_max_tokens = False

    def __init__(self, cli: AgentCli, scope: Scope, busy: threading.Lock) -> None:
        super().__init__(cli.config, cli.secrets)
        self._cli, self._scope, self._busy = cli, scope, busy

    @property
    def context_tokens(self) -> int:
        return self._cli.context_tokens

    def problem(self) -> str | None:
        return self._cli.problem()

    def complete(self, request: Request) -> Reply:
        return self._cli.reply_in(self._scope, request, self._busy)


def _empty_folder(run_folder: Path) -> Path:
    """A CLI looks for instructions and skills upwards as far as a `.git`, so we put one there."""
    fence = run_folder / "cli" / ".git" / "HEAD"
    if not fence.exists():
        write_atomically(fence, b"ref: refs/heads/none\n")
    return run_folder / "cli" / "empty"


def _since_last_reply(scope: Scope) -> tuple[Event, list[Event]]:
    """The conversation's last reply, and the turns that began after it and brought none."""
    unfinished: list[Event] = []
    for event in reversed(of_type(scope.services.journal.events, "model_reply", "cli_turn")):
        if event["conversation"] == scope.name:
            if event["type"] == "model_reply":
                return event, unfinished
            unfinished.append(event)
    return {}, unfinished


def _introduction(messages: list[Message]) -> list[str]:
    """A new session knows nothing: it gets the system prompt, and all that was said so far."""
    system, *past, newest = messages
    parts = [system["content"]]
    if past:
        parts.append("The conversation so far, for context only. Act on the newest message.")
        parts += [f"[{m['role']}]\n{m.get('content') or m.get('tool_calls')}" for m in past]
        parts.append(f"[newest message, {newest['role']}]")
    return [*parts, newest["content"]]


def json_lines(output: str) -> list[Event]:
    events = []
    for line in output.split("\n"):  # not splitlines, which also splits inside a JSON string
        with suppress(ValueError):
            events.append(json.loads(line))
    return [event for event in events if isinstance(event, dict) and "type" in event]


def failure(done: Finished) -> str | None:
    """For a CLI that named no error in its events."""
    lines = done.errors.strip().split("\n")
    named = [line for line in lines if re.match(r"\W*error\b", line, re.IGNORECASE)]
    return f"{done.ending}: {' '.join(named[:1] or lines[-3:])}" if done.code else None


def step(tool: str, arguments: Any) -> str:
    """One line for a tool call of the CLI's own."""
    if isinstance(arguments, dict):
        keys = ("command", "pattern", "path", "file_path", "filePath", "dir_path")
        arguments = next((arguments[key] for key in keys if arguments.get(key)), "")
    return one_line(f"{tool} {arguments or ''}", 160)
