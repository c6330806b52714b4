"""What all agent CLIs share. A whole turn of a CLI, tools and all, is one model call.

`AgentCli` knows how to run one program, and has a subclass for each. `ConversationCli` is that CLI
within one conversation, and is the model that the loop calls.
"""

import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from harness.errors import ModelError
from harness.events import of_type
from harness.extras.agent_clis import report as cli_report
from harness.extras.agent_clis.output import Outcome
from harness.extras.agent_clis.rights import Scope
from harness.extras.agent_clis.turn import Turn, prepare_turn
from harness.files import tree
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig
from harness.model import OnText, Reply, Request
from harness.models.base import Model
from harness.runs.services import Services
from harness.sandbox.processes import Finished
from harness.text import one_line
from harness.workspace import Workspace

MAX_OUTPUT_CHARS = 50_000_000  # Events carry whole files, and a cut line cannot be parsed.
WIND_UP_SECONDS = 3
# This matches the ways in which the CLIs say that a login is missing or was refused.
LOGGED_OUT = re.compile(
    r"\b401\b|unauthori[sz]ed|not logged in|no authentication|auth method|API[_ ]key", re.IGNORECASE
)


class AgentCli(Model):
    """A subclass fills in these attributes and implements `take_turn`."""

    obeys_max_tokens = False
    program: str
    package: str  # This is its name on npm.
    how_to_log_in: str
    variables: tuple[str, ...] = ()  # It gets only these of our keys and of `.env`.
    folder_settings: tuple[str, ...] = ()  # These files in its folder can name commands to run.
    also_uses: tuple[str, ...] = ()  # To read, it also does the work of these tools of ours.
    counts_whole_session = True  # Its token counts include the earlier turns.

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        # Each conversation has a lock, which is held while one of its turns runs.
        self._turn_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def bound_to(
        self, services: Services, name: str, tools: list[str], workspace: Workspace
    ) -> Model:
        """Return this CLI as the model of one conversation, whose rights set its level."""
        with services.journal.transaction():
            turn_lock = self._turn_locks[name]
        return ConversationCli(self, Scope(services, name, tools, workspace), turn_lock)

    def take_turn(self, turn: Turn) -> Outcome:
        """Run the CLI on the turn's prompt, with no more rights than the turn's level."""
        raise NotImplementedError

    @property
    def context_tokens(self) -> int:
        return 10**9  # The CLI keeps and compacts its own history.

    def problem(self) -> str | None:
        if shutil.which(self.program):
            return None
        return f"{self.label} needs `{self.program}` on PATH; run `npm install -g {self.package}`"

    def close(self) -> None:
        """Wait a moment, so that a turn that was just stopped can record what it changed."""
        for turn_lock in list(self._turn_locks.values()):
            if turn_lock.acquire(timeout=WIND_UP_SECONDS):
                turn_lock.release()

    def quoted(self, prompt: str) -> str:
        """Make a prompt safe to send, so that the CLI cannot take it for a command to itself."""
        if not prompt.strip() or prompt.lstrip().startswith(("/", "!")):
            return f"The user says:\n{prompt}"
        return prompt

    def environment(self) -> dict[str, str]:
        """Return those of the CLI's own variables that are set."""
        env = {}
        for name in self.variables:
            value = self.secrets.get(name)
            if value:
                env[name] = value
        return env

    def executable(self) -> str:
        return shutil.which(self.program) or self.program

    def launch(self, turn: Turn, arguments: Sequence[str], env: Mapping[str, str]) -> Finished:
        """Run the program in the turn's folder, with the prompt on its stdin."""
        return turn.scope.services.processes.run(
            [self.executable(), *arguments],
            turn.folder,
            turn.deadline,
            env=self.environment() | dict(env),
            stdin=self.quoted(turn.prompt),
            stderr_apart=True,
            max_chars=MAX_OUTPUT_CHARS,
        )


class ConversationCli(Model):
    """An agent CLI within one conversation. Like any model, it is given only the request."""

    obeys_max_tokens = False

    def __init__(self, cli: AgentCli, scope: Scope, turn_lock: threading.Lock) -> None:
        super().__init__(cli.config, cli.secrets)
        self._cli = cli
        self._scope = scope
        self._turn_lock = turn_lock

    @property
    def context_tokens(self) -> int:
        return self._cli.context_tokens

    def problem(self) -> str | None:
        return self._cli.problem()

    def complete(self, request: Request, on_text: OnText) -> Reply:
        with self._turn_lock:  # A turn that timed out may still be winding up.
            request.deadline.check()
            if self.config.temperature is not None:
                self._scope.services.warn(f"{self.label} has no setting for model.temperature")
            turn = prepare_turn(self._cli, self._scope, request)
            outcome = self._run_and_record(turn)
        if outcome.error is not None:
            # This is never retried: the CLI has retried already, and it may have changed files.
            raise ModelError(self._explain(outcome.error), may_be_billed=True)
        return self._as_reply(turn, outcome)

    def _run_and_record(self, turn: Turn) -> Outcome:
        """Announce the turn, run it, and record its effects however it ends."""
        scope = self._scope
        journal = scope.services.journal
        before = None
        if turn.level == "edit":
            before = tree.scan_workspace(scope.workspace)
        with journal.transaction():
            number = len(of_type(journal.events, "cli_turn")) + 1
            scope.record(
                "cli_turn", turn=number, model=self.label, level=turn.level, folder=turn.folder
            )
            cli_report.update(journal)
        steps = None
        try:
            with nullcontext() if before is None else scope.services.watching(scope.workspace):
                outcome = self._cli.take_turn(turn)
            steps = outcome.steps
        except OSError as error:
            outcome = Outcome(error=f"it could not be run: {error}")
        except (LookupError, TypeError, ValueError) as error:
            outcome = Outcome(error=f"its output is not what this harness knows: {error!r}")
        finally:
            files = []
            if before is not None:
                files = tree.written(before, tree.scan_workspace(scope.workspace))
            scope.record("cli_turn_ended", turn=number, steps=steps, changed=files)
            cli_report.update(journal)
        return outcome

    def _explain(self, error: str) -> str:
        if LOGGED_OUT.search(error):
            return f"not logged in; {self._cli.how_to_log_in} ({one_line(error, 120)})"
        return one_line(error, 600)

    def _as_reply(self, turn: Turn, outcome: Outcome) -> Reply:
        message = {"role": "assistant", "content": outcome.text}
        # These go into the journal, where the next turn finds them, even after `resume`.
        details = {
            "cli": {"session": outcome.session, "setting": turn.setting, "counted": outcome.tokens}
        }
        if not outcome.tokens or not any(outcome.tokens):
            return Reply(message, details=details)
        input_tokens, output_tokens = outcome.tokens
        if self._cli.counts_whole_session and turn.session_tokens:
            input_tokens -= turn.session_tokens[0]
            output_tokens -= turn.session_tokens[1]
        input_tokens = max(0, input_tokens)
        output_tokens = max(0, output_tokens)
        cost = self.price.of(input_tokens, output_tokens) if self.price else None
        return Reply(message, None, input_tokens, output_tokens, cost, details)
