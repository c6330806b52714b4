"""The console at a terminal, on rich: colours, Markdown, and a footer of what is under way.

The footer is erased before each new line, and leaves nothing behind.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

import rich.console
from rich.live_render import LiveRender
from rich.text import Text

from harness.cli.console import (
    Console,
    calls_in_words,
    is_in_background,
    last_lines,
    minutes_and_seconds,
)
from harness.events import Event
from harness.report import is_failed_command
from harness.text import dollars, one_line, printable

if TYPE_CHECKING:
    from harness.runs.services import Services

REFRESH_SECONDS = 0.05
SPARE_ROWS = 4  # What has scrolled off the screen cannot be erased.
DIFF_STYLES = {r"\+": "green", "-": "red", "@@": "cyan", r"(\+\+\+|---|diff|\$) ": "bold"}


class Screen(Console):
    def __init__(self, progress: TextIO, program_output: TextIO | None = None) -> None:
        super().__init__(progress, program_output)
        self.rich = rich.console.Console(file=progress, force_terminal=True)
        self._footer = LiveRender("")
        self._drawn: list[Text] = []
        self._bar = ""
        self._services: Services | None = None
        self._so_far: Callable[[], list[tuple[str, str]]] = list
        self._working: set[tuple[str, str]] = set()  # a conversation, and its call's id or "model"

    def show(self, event: Event) -> None:
        work = (event.get("conversation", ""), event.get("id", "model"))
        if event["type"] in ("model_request", "tool_started") or event.get("retry_in"):
            self._working.add(work)
        elif event["type"] in ("model_reply", "model_error", "tool_result"):
            self._working.discard(work)
        elif event["type"] == "run_finished":
            self._working.clear()
        # After one of these the job that was counting may be over, even if it did not finish.
        if event["type"] in ("count", "tool_result", "run_finished", "run_resumed"):
            self._bar = ""
        super().show(event)

    def write(self, line: str, event: Event | None = None) -> None:
        if line:
            self._draw([])
            self.rich.print(Text(line, _style(event)), soft_wrap=True)

    def write_output(self, text: str) -> None:
        self._draw([])
        super().write_output(text)

    def write_answer(self, markdown: str) -> None:
        self._draw([])
        self.rich.print(_rendered(printable(markdown)))

    def write_diff(self, text: str) -> None:
        coloured = Text(printable(text))
        for start, style in DIFF_STYLES.items():
            coloured.highlight_regex(f"(?m)^{start}.*", style)
        self.rich.print(coloured, end="", soft_wrap=True)

    def name_command(self, command: str) -> None:
        if not self._services:  # The footer names it otherwise.
            super().name_command(command)

    def show_bar(self, line: str, is_news: bool) -> None:
        self._bar = line

    @contextmanager
    def watching(self, services: "Services") -> Iterator[None]:
        from harness.runs.live_replies import LiveReplies

        self._services, self._so_far = services, LiveReplies(services).so_far
        is_over = threading.Event()

        def keep_fresh() -> None:
            while not is_over.wait(REFRESH_SECONDS):
                self.refresh()

        threading.Thread(target=keep_fresh, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            with self._lock:
                self._services, self._bar = None, ""
                self.refresh()

    def refresh(self) -> None:
        with self._lock, suppress(OSError):
            self._draw([] if self._pauses else self.under_way())

    def under_way(self) -> list[Text]:
        """The footer's rows: the replies as they are written, the commands, a bar and the spend."""
        services = self._services
        rows = self._replies() + _commands(services) if services else []
        if self._bar:
            rows.append(Text(self._bar))
        # While nothing is at work, a program may be using the terminal.
        if services and (rows or self._working):
            rows.append(Text(status_line(services), "dim"))
        for row in rows:
            row.expand_tabs(4)
            row.truncate(self.rich.width - 1, overflow="ellipsis")
        return rows[-max(1, self.rich.height - SPARE_ROWS) :]

    def _replies(self) -> list[Text]:
        """A lone reply gets all the rows. Of several, each gets one, with its newest words."""
        rows: list[Text] = []
        replies = self._so_far()
        for conversation, text in replies:
            label = "" if conversation == "main" else f"[{one_line(conversation, 30)}] "
            if len(replies) == 1:
                ending = "\n".join(printable(label + text).split("\n")[-self.rich.height :])
                return list(Text(ending).wrap(self.rich, self.rich.width - 1))
            room = max(1, self.rich.width - 1 - len(label))
            rows.append(Text(label + one_line(text[-room:])))
        return rows

    def _draw(self, rows: list[Text]) -> None:
        if is_in_background(self._progress):  # The last line is the shell's prompt by now.
            self._footer, self._drawn = LiveRender(""), []
        elif rows != self._drawn:
            with self.rich:  # It is written in one piece, so nothing flickers.
                self.rich.control(self._footer.position_cursor())
                self._footer, self._drawn = LiveRender(Text("\n").join(rows)), rows
                if rows:
                    self.rich.print(self._footer, end="")


def status_line(services: "Services") -> str:
    used = services.budget.used
    cost = "cost unknown" if used.unpriced else dollars(used.cost_usd)
    time = minutes_and_seconds(services.deadline.clock.elapsed())
    return (
        f"{time}  {cost}, {calls_in_words(used.llm_calls, used.tool_calls)}, {used.tokens} tokens"
    )


def _commands(services: "Services") -> list[Text]:
    rows = []
    for output, command in list(services.processes.commands.items()):
        rows.append(Text(f"$ {one_line(command)}", "bold"))
        rows += [Text(line, "dim") for line in last_lines(output.so_far())]
    return rows


def _style(event: Event | None) -> str:
    if event is None:
        return "dim"
    if event["type"] == "run_finished":
        return {"done": "green", "waiting": "yellow"}.get(event["outcome"], "red")
    if event["type"] == "tool_result" and (event["status"] != "ok" or is_failed_command(event)):
        return "yellow"
    return "yellow" if event["type"] in ("warning", "model_error", "stuck") else ""


def _rendered(text: str) -> rich.console.RenderableType:
    """Only the Markdown that loses nothing: rich would drop `<T>`, and cut a table's cells."""
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    rules = "heading list fence code blockquote hr backticks emphasis link newline".split()
    markdown.parsed = MarkdownIt("zero").enable(rules).parse(text)
    for block in markdown.parsed:
        for token in block.children or []:
            if token.type == "softbreak":
                token.type = "hardbreak"
            elif token.markup in ("_", "__"):  # as in __init__.py
                token.type, token.content = "text", token.markup
    return markdown
