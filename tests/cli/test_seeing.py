"""What a person sees of a run: on the screen, in `log`, in `status` and in the report."""

import os
import select
import subprocess

import pytest
from scripted import call, reply
from terminal_screen import AtTerminal, Terminal

from harness.cli.screen import Screen

WARNING = "Careful. " * 60 + "This drops the users table."


def shell(command):
    return call("run_shell", command=command)


def test_the_prompt_and_the_words_beside_a_call_are_shown_and_kept(project, server, keyboard):
    keyboard.write("n\n")
    server.play(reply(shell("migrate"), content=WARNING), "Left alone.")
    ran = project.cli("run", "-p", "Tidy the schema")
    assert ran.err.index(WARNING) < ran.err.index("Allow?")
    for text in (project.cli("log").out, project.report()):
        assert WARNING in text and "Tidy the schema" in text


def test_a_long_command_is_named_with_its_last_lines(project, server):
    command = "seq 100 120; until [ -e go ]; do sleep 0.02; done"
    server.play(shell(command), "It is **built**.")
    run = AtTerminal(project, "run", "task.md", "--yes")
    run.shows("  | 120")
    assert f"$ {command}" in run.screen() and "115" not in run.screen()
    assert f"running: run_shell {command}" in project.cli("status").out

    run.type("rm -rf precious\r")  # The user's shell would read this after the run.
    project.write("workspace/go", "")
    assert run.process.wait(60) == 0 and not select.select([run.theirs], [], [], 0)[0]
    run.shows("\nIt is built.")
    log = project.cli("log").out
    assert f"running: {command}" in log and "exit code 0\n  | 116\n" in log and "\033" not in log


def test_the_full_log_has_all_that_was_sent_and_received(project, server):
    project.write("workspace/a", "many words " * 200 + "\033[2J")
    project.task(done_means=["b exists"])
    project.run(reply(call("read_file", path="a"), content=WARNING), "No. " * 99)
    log = project.cli("log", "--full").out
    for message in server.requests[-1]["messages"]:
        assert message["content"].replace("\033", "\\x1b") in log
    assert '{"path": "a"}' in log and "\033" not in log
    assert all(tool["function"]["description"][:60] in log for tool in server.requests[0]["tools"])


@pytest.mark.parametrize("prompt, is_named", [("Review this diff", True), ("-", False)])
def test_piped_input_is_used_or_named(project, server, prompt, is_named):
    said = project.spawn("run", "-p", prompt, stdin=subprocess.PIPE).communicate("+a new line")[1]
    assert ("is not read" in said) == is_named != ("+a new line" in str(server.requests))


def test_always_covers_a_commands_leading_words(project, keyboard):
    keyboard.write("a\n" + "n\n" * 4 + "a\nn\n")
    allowed = ["git status", "git status -s"]
    others = ["git clean -n", "git status; touch a", "git status > a", "touch a"]
    piped = ["ls | wc", "ls | wc", "ls | tee a"]
    ran = project.run(*map(shell, allowed + others + piped), "Done.", flags=[])
    assert project.statuses() == ["ok"] * 2 + ["denied"] * 4 + ["ok", "ok", "denied"]
    assert "[a]lways for `git status`" in ran.err and not os.listdir(project.workspace)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Terminal()


def test_markdown_loses_no_text(terminal):
    lines = ["List<T> in __init__.py", "<div>", "&#x202e; [red] C:\\*", "![i](u", "[a]: b", "|x|y|"]
    Screen(terminal).write_answer("\n".join(["# Title", *lines, "`a` [b](http://c) \033[2J"]))
    assert terminal.screen()[2:] == [*lines, "a b (http://c) \\x1b[2J", ""]


def test_a_diff_is_coloured_and_stays_text(terminal):
    Screen(terminal).write_diff("-old\n+[bold]new\033[2K\n")
    assert terminal.getvalue() == "\033[31m-old\033[0m\n\033[32m+[bold]new\\x1b[2K\033[0m\n"
