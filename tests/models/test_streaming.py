"""What a terminal shows while a reply is written. The model is a scripted server."""

import re
import threading
from types import SimpleNamespace

import pytest
from conftest import KEY, wait_until
from scripted import DONE, Stream, call, chunk
from terminal_screen import Terminal

from harness.budget import Usage
from harness.cli import launch
from harness.cli.console import Console, calls_in_words
from harness.cli.screen import Screen
from harness.files.secrets import Secrets
from harness.runs.live_replies import LiveReplies

STATUS = r"\d\d:\d\d  \$0\.0000, 1 model call, 0 tool calls, 0 tokens"


@pytest.fixture
def terminal(monkeypatch):
    """The terminal of a run's console."""
    made = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    consoles = iter([Screen(made)])  # The answer's own goes to stdout.
    monkeypatch.setattr(launch, "console_for", lambda to: next(consoles, None) or Console(to))
    return made


def until_shown(terminal, text):
    """A piece of a stream that holds the rest back until a person could read the text."""
    return lambda: wait_until(lambda: any(text in line for line in terminal.screen()), 30)


def test_the_answer_appears_as_it_is_written_and_is_left_only_once(project, terminal, client):
    seen = []
    pieces = [chunk(content="First line.\nSec"), until_shown(terminal, "Sec")]
    pieces += [until_shown(terminal, "1 model call"), lambda: seen.extend(terminal.screen())]
    ran = project.run(Stream([*pieces, chunk("stop", content="ond line."), DONE]))
    assert seen[1:3] == ["First line.", "Sec"] and re.fullmatch(STATUS, seen[3])
    assert terminal.screen()[1:] == ["answer: First line. Second line.", "done", ""]
    assert ran.out == "First line.\nSecond line.\n" and len(project.events("model_reply")) == 1


def test_a_key_in_two_pieces_never_reaches_the_terminal(project, terminal):
    pieces = [chunk(content=f"It is {KEY[:20]}"), until_shown(terminal, "It is")]
    pieces += [chunk(content=f"{KEY[20:]}, I hear"), until_shown(terminal, "It is [redacted], I")]
    assert project.run(Stream([*pieces, chunk("stop"), DONE])).code == 0
    assert KEY[:4] not in terminal.getvalue() and KEY[20:] not in terminal.getvalue()


def test_a_broken_stream_leaves_the_screen(project, terminal):
    half = Stream([chunk(content="Half an"), until_shown(terminal, "Half an")], broken=True)
    assert project.run(half, "Whole.").code == 0
    assert "Half an" in terminal.getvalue() and "Half an" not in str(terminal.screen())


@pytest.mark.parametrize("setting, is_streamed", [(None, True), (False, False)])
def test_a_terminal_streams_unless_told_not_to(project, server, terminal, setting, is_streamed):
    project.configure(model={"stream": setting})
    project.run()
    assert ("stream" in server.requests[0]) == is_streamed


@pytest.mark.parametrize("setting, is_streamed", [(None, False), (True, True)])
def test_a_pipe_gets_plain_lines(project, server, setting, is_streamed):
    project.configure(model={"stream": setting})
    ran = project.run()
    assert ("stream" in server.requests[0]) == is_streamed
    assert "\033" not in ran.err and "\r" not in ran.err and ran.err.count("Done.") == 1


def test_nothing_is_drawn_while_a_person_is_asked(project, terminal, monkeypatch):
    """The question comes from inside a tool, so the status line is on the screen at the time."""
    source = "NAME = DESCRIPTION = 'outer'\nPARAMETERS = {}\nimport sys\ndef execute(context):\n"
    project.write("tools/outer.py", source + " sys.stdin.wait(); context.call('list_files')")
    project.configure(tools={"outer": None, "list_files": None})
    project.configure(policy={"require_approval": ["list_files"]})
    seen = []

    def readline():
        seen.append(terminal.screen()[-1])
        return "y\n"

    wait = until_shown(terminal, "1 tool call")
    keyboard = SimpleNamespace(closed=False, isatty=lambda: True, wait=wait)
    monkeypatch.setattr("harness.cli.terminal.is_in_background", lambda terminal: True)
    monkeypatch.setattr("harness.cli.terminal._read_line", readline)
    monkeypatch.setattr("sys.stdin", keyboard)
    project.run(call("outer"), "Done.", flags=[])
    assert seen == [""] and project.statuses() == ["ok", "ok"]


def test_parallel_conversations_get_a_line_each(project, terminal):
    both_shown = threading.Barrier(2)

    def summary(body):
        word = "apricot" if "apricot" in str(body) else "pear"
        pieces = [chunk(content=f"On\n{word}"), until_shown(terminal, f"] On {word}")]
        return Stream([*pieces, lambda: both_shown.wait(30), chunk("stop"), DONE])

    calls = [call("summarize", text=word) for word in ("apricot", "pear")]
    assert project.run(calls, summary, summary, "Done.").code == 0
    assert project.statuses() == ["ok", "ok"] and not project.events("model_error")


def shown_after_each_character(text, keys=()):
    secrets = Secrets({f"N{number}_KEY": key for number, key in enumerate(keys)})
    run = SimpleNamespace(secrets=secrets, budget=SimpleNamespace(used=Usage(in_flight={1})))
    live, screens = LiveReplies(run), []
    for character in text:
        run.show_text({"request": 1, "conversation": "main"}, character)
        screens.append([shown for _, shown in live.so_far()])
    return screens


@pytest.mark.parametrize(
    "text", ["<think>Hm, so.</think>\nYes", "[THINK]Hm[/THINK]Yes", "<thinking>\nHm</thinking>Yes"]
)
def test_a_thought_is_never_shown_as_the_answer(text):
    assert [lines for lines in shown_after_each_character(text) if lines] == [
        ["Y"],
        ["Ye"],
        ["Yes"],
    ]


@pytest.mark.parametrize("keys", [["abcd-1234-abc"], ["abcd-1234", "abcd-1234-5678"]])
def test_no_part_of_a_key_is_shown_wherever_it_is_split(keys):
    screens = shown_after_each_character(f"Use {keys[-1]} now", keys)
    assert screens[-1] == ["Use [redacted] now"]
    assert all("Use [redacted] now".startswith(line) for (line,) in screens)


def test_live_text_is_printable_and_fits_its_room(project, terminal):
    text = "\n".join(["old"] * 99 + ["a\033[2Jb\u202e[red]", "茶" * 45])
    seen, last = [], until_shown(terminal, "1 model call")
    pieces = [chunk(content=text), until_shown(terminal, "茶"), last]
    project.run(Stream([*pieces, lambda: seen.extend(terminal.screen()), chunk("stop"), DONE]))
    assert seen[-4:-1] == ["ab\\u202e[red]", "茶" * 39, "茶" * 6] and len(seen) < 25
    assert "old" not in terminal.screen()


def test_one_call_is_singular():
    assert calls_in_words(1, 1) == "1 model call, 1 tool call"
    assert calls_in_words(2, 0) == "2 model calls, 0 tool calls"
