"""`chat`: a line prompt for a conversation with one run.

The prompt stays open during a turn, below what is under way. Only this thread writes to the screen.
"""

import asyncio
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.text import Text

from harness.approval import Question
from harness.cli import run, trust, undo
from harness.cli.main import command_for
from harness.cli.process import exit_on_signals, owned_by, stdout_kept_clear
from harness.cli.screen import REFRESH_SECONDS, Screen, status_line
from harness.cli.terminal import Terminal
from harness.errors import InputError
from harness.events import Event, of_type
from harness.files.secrets import Secrets
from harness.runs.options import Options
from harness.runs.recorded import RecordedRun
from harness.runs.services import Services
from harness.runs.session import Session
from harness.sandbox.environment import own_folder
from harness.text import one_line, printable

QUIET_SECONDS = 1.0  # A question waits until nothing has been typed for this long.
HELP = """\
Enter     send, or steer a turn
Alt-Enter a new line, as \\ then Enter
Ctrl-C    end the turn
Ctrl-D    leave
/diff     show the changes to files
/undo     take back the last turn
/model    show the model, or set it
/help     show this"""


def main(args: Namespace) -> int:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("chat needs a terminal; without one, use `run -p` and `say`")
    past = None
    if args.run:
        past = RecordedRun.find_own(args.config, args.run)
        past.check_that_it_listens()
        if past.state == "running":
            raise InputError(f"{past.id} is running; `stop` it first, or steer it with `say`")
        if args.workspace:
            raise InputError("-C: a run keeps its workspace; start a new one")
        options = run.options_again(args, past)
    else:
        trust.ask_if_needed(args.config, None)
        options = Options(
            prompt="",
            config=args.config,
            workspace=args.workspace,
            is_guest=True,
            settings=tuple(args.settings),
        )
    with stdout_kept_clear():  # A tool file may print as it is imported.
        options = run.with_shared_flags(replace(options, model=args.model or options.model), args)
        chat = Chat(options, args.yes, past)
    exit_on_signals()
    return chat.hold(args.prompt or "")


class Chat:
    def __init__(self, options: Options, yes: bool, past: RecordedRun | None) -> None:
        self._screen = _ChatScreen(sys.stderr)
        self._session = Session(options, dict(os.environ), yes, self._around, past)
        self._yes = yes
        self._is_in_turn = False
        self._exit_code = 0
        self._spent = ""
        self._draft = ""
        self._typed_at = 0.0

    def hold(self, first_words: str) -> int:
        """Talk until the user leaves, and return the exit code of the last turn that ran out."""
        self._prompt = _prompt(self._session.plan.secrets)
        self._prompt.default_buffer.on_text_changed += self._note_typing
        try:
            self._greet(first_words)
            while True:
                try:
                    self._step()
                except KeyboardInterrupt:
                    self._session.stop()
                except InputError as error:
                    self._screen.write(f"error: {printable(str(error))}", {"type": "warning"})
        except EOFError:
            return self._exit_code
        finally:
            self._leave()

    def _greet(self, first_words: str) -> None:
        plan, handle = self._session.plan, self._session.handle
        self._screen.write(one_line(f"{plan.model.label} in {plan.workspace.root}; see /help", 400))
        if handle:
            past = handle.recorded()
            for reply in of_type(past.events, "model_reply")[-1:]:
                self._screen.show(reply)
            if past.state == "waiting":  # Its question is asked again.
                self._session.resume()
                self._is_in_turn = True
                self._draft, first_words = first_words, ""
        if first_words.strip():
            self._take(first_words.strip())

    def _leave(self) -> None:
        self._session.close()
        if handle := self._session.handle:
            again = command_for(
                ["chat", handle.id], str(self._session.plan.project.file), self._yes
            )
            with suppress(OSError):  # The terminal may be gone.
                self._screen.write(f"to come back, run: {again}")

    def _step(self) -> None:
        draft, self._draft = self._draft, ""
        text = self._prompt.prompt(self._above_the_cursor, default=draft, pre_run=self._watch)
        if text is not None:
            if text.strip():
                self._take(text.strip())
        elif not self._session.is_busy:
            self._end_turn()
        elif self._session.news and isinstance(question := self._session.news[0], Question):
            self._session.news.popleft()
            self._session.answer(question, Terminal().ask(question))

    def _take(self, text: str) -> None:
        self._screen.rich.print(Text(f"\n> {printable(text)}\n", "bold"))
        command, _, argument = text.partition(" ")
        if not (command.startswith("/") and command[1:].isalpha()):  # It may be a path.
            if self._is_in_turn:
                self._screen.write("(heard before the next model call)")
            self._session.say(text)
            self._is_in_turn = True
        elif command not in ("/diff", "/undo", "/model"):
            self._screen.write(HELP, {"type": "help"})
        elif self._is_in_turn:
            raise InputError(f"{command} must wait for the end of the turn; Ctrl-C ends it")
        elif command == "/model":
            if argument:
                self._session.change(model=argument.strip())
            self._screen.write(one_line(self._session.plan.model.label))
        elif not self._session.handle:
            raise InputError("nothing has been changed yet")
        elif command == "/diff":
            undo.show_diff(self._session.handle.recorded())
        else:
            undo.take_back(self._session.handle.recorded(), last=True, yes=self._yes)

    def _end_turn(self) -> None:
        self._is_in_turn = False
        self._show_news()
        ending = self._session.finish_turn()
        self._exit_code = 0 if ending["outcome"] == "interrupted" else ending.get("exit_code", 1)
        self._screen.rich.print(
            Text(f"so far: {self._spent}", "dim"), no_wrap=True, overflow="ellipsis"
        )
        if ending["outcome"] == "budget":
            self._offer_more(ending["reason"].partition(" ")[0])

    def _offer_more(self, limit: str) -> None:
        """Each yes adds what the run had at first. `--yes` has no say in that."""
        assert self._session.handle
        headers = of_type(self._session.handle.recorded().events, "run_started", "run_resumed")
        amounts = [header["config"]["budget"].get(limit) for header in headers]
        more = next(filter(None, amounts), None)
        if not more or Terminal().ask(Question(f"Go on, with {more:g} more?")).choice != "yes":
            return
        if limit == "max_cost_usd":
            self._session.change(max_cost=amounts[-1] + more)
        else:
            self._session.change(f"budget.{limit}={amounts[-1] + more}")
        self._session.resume()
        self._is_in_turn = True

    @contextmanager
    def _around(self, services: Services) -> Iterator[None]:
        with self._screen.watching(services), owned_by(services):
            yield
        self._spent = status_line(services)

    # While the prompt is open

    def _above_the_cursor(self) -> ANSI:
        with self._screen.rich.capture() as captured:
            for row in self._screen.under_way() if self._is_in_turn else []:
                self._screen.rich.print(row)
        return ANSI(f"{captured.get()}\n\033[1m> ")

    def _watch(self) -> None:
        if self._is_in_turn:
            self._prompt.app.create_background_task(self._follow_turn())

    async def _follow_turn(self) -> None:
        """Show the news, and close the prompt when the turn ends or has a question."""
        app, news = self._prompt.app, self._session.news
        while self._session.is_busy:
            if news and not isinstance(news[0], Question):
                await run_in_terminal(self._show_news)
            elif news and time.monotonic() > self._typed_at + QUIET_SECONDS:
                break
            app.invalidate()
            await asyncio.sleep(REFRESH_SECONDS)
        if not app.is_done:
            self._draft = self._prompt.default_buffer.text
            app.exit(result=None)

    def _show_news(self) -> None:
        """Up to a question that is still open."""
        news = self._session.news
        while news and not (self._is_in_turn and isinstance(news[0], Question)):
            if isinstance(event := news.popleft(), dict):
                self._screen.show(event)

    def _note_typing(self, buffer: object) -> None:
        self._typed_at = time.monotonic() if self._prompt.default_buffer.text else 0


class _ChatScreen(Screen):
    """It shows answers whole, and leaves out what the user has just typed."""

    def show(self, event: Event) -> None:
        super().show(event | {"prompt": None})

    def write(self, line: str, event: Event | None = None) -> None:
        match event:
            case {"type": "run_started" | "run_resumed" | "turn"} | {
                "outcome": "done",
                "reason": "",
            }:
                pass
            case {"conversation": "main", "message": {"content": str(answer), **message}} if (
                "tool_calls" not in message
            ):
                self.write_answer(answer)
            case _:
                super().write(line, event)

    def refresh(self) -> None:
        """The prompt draws what is under way."""


class _History(FileHistory):
    """It lies in the user's own folder, which no tool can read, and holds no key."""

    def __init__(self, file: Path, secrets: Secrets) -> None:
        super().__init__(file)
        self._file, self._secrets = file, secrets

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
            super().store_string(self._secrets.redact(string))


def _prompt(secrets: Secrets) -> "PromptSession[str | None]":
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def send(event: KeyPressEvent) -> None:
        if event.current_buffer.document.text_before_cursor.endswith("\\"):
            event.current_buffer.delete_before_cursor()
            new_line(event)
        else:
            event.current_buffer.validate_and_handle()

    output = create_output()
    if isinstance(output, Vt100_Output):  # Asking where the cursor is would hold up each line.
        output.enable_cpr = False
    history = _History(own_folder() / "chat_history", secrets)
    return PromptSession(
        history=history,
        key_bindings=keys,
        multiline=True,
        erase_when_done=True,
        enable_suspend=True,
        output=output,
    )
