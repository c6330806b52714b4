"""How the console draws `count` events: as a live bar at a terminal, and as lines in a log."""

import io
import os
import re

import pytest
from terminal_screen import Terminal

from harness.cli.terminal import console_for

CALL = {"conversation": "main", "id": "1", "tool": "slow", "about": ""}
HALF = " 50% |##########          | 4/8 files [00:04, 00:04 left]"
WHOLE = "100% |####################| 8/8 files [00:08]"


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    return Terminal()


def count(console, *steps, total=8, title="files"):
    for done in steps:
        console({"type": "count", "title": title, "done": done, "total": total, "elapsed": done})


def test_a_terminal_has_one_bar_which_stays_once_it_is_full(terminal):
    console = console_for(terminal)
    count(console, 0, 1, 4)
    assert terminal.screen() == [HALF]
    count(console, 8)
    assert terminal.screen() == [WHOLE, ""]


def test_the_bar_steps_aside_for_other_lines(terminal):
    console = console_for(terminal)
    count(console, 0, 4)
    console({"type": "warning", "text": "careful"})
    console({"type": "output", "text": "printed"})
    assert terminal.screen() == ["warning: careful", "printed", HALF]


def test_a_question_has_the_screen_to_itself(terminal):
    console = console_for(terminal)
    count(console, 0, 1)
    with console.paused():
        assert terminal.screen() == [""]
        terminal.write("Allow? ")
        count(console, 4)  # Another thread is still at work.
        console({"type": "warning", "text": "careful"})
        assert terminal.screen() == ["Allow?"]
        terminal.write("yes\n")
    assert terminal.screen() == ["Allow? yes", "warning: careful", HALF]


def test_a_run_that_ends_during_a_question_still_says_so(terminal):
    console = console_for(terminal)
    with console.paused():
        console({"type": "run_finished", "outcome": "interrupted", "reason": ""})
        assert terminal.screen() == ["interrupted", ""]


@pytest.mark.parametrize(
    "event, line",
    [
        ({"type": "run_finished", "outcome": "budget", "reason": ""}, "budget"),
        ({"type": "tool_result", "status": "error", "content": "x", **CALL}, "slow -> error: x"),
    ],
)
def test_an_unfinished_bar_ends_with_its_tool_or_run(terminal, event, line):
    console = console_for(terminal)
    count(console, 0, 4)
    console(event)
    assert terminal.screen() == [line, ""]


@pytest.mark.parametrize("stream_type", [io.StringIO, Terminal])
def test_a_pipe_or_a_dumb_terminal_gets_four_plain_lines(stream_type, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    stream = stream_type()
    count(console_for(stream), *range(109), total=108)
    text = stream.getvalue()
    assert re.findall(r"(\d+)/108", text) == ["27", "54", "81", "108"]
    assert text.count("\n") == 4 and "\r" not in text and "\033" not in text


def test_a_job_that_starts_again_is_counted_afresh():
    log = io.StringIO()
    count(console_for(log), 0, 6, 0, 4, 8)
    assert log.getvalue().splitlines()[1:] == [HALF, WHOLE]


def test_an_empty_job_with_an_odd_title_is_one_harmless_line():
    log = io.StringIO()
    count(console_for(log), 0, total=0, title="a\n\033[2Jb")
    assert log.getvalue().count("\n") == 1 and "\033" not in log.getvalue()


@pytest.mark.parametrize("other_group, screen", [(0, [HALF]), (1, [""])])
def test_a_background_job_draws_no_footer(terminal, monkeypatch, other_group, screen):
    monkeypatch.setattr(Terminal, "fileno", lambda self: 2)
    monkeypatch.setattr(os, "tcgetpgrp", lambda descriptor: os.getpgrp() + other_group)
    count(console_for(terminal), 0, 4)
    assert terminal.screen() == screen
