"""`chat` at a real pseudo-terminal. The model is a scripted server."""

import signal
import threading
import time

import pytest
from conftest import KEY, wait_until
from loopback import running
from scripted import call, reply
from terminal_screen import AtTerminal

CTRL_C, CTRL_D, UP, ALT_ENTER = "\x03", "\x04", "\x1b[A", "\x1b\r"


def write(content):
    return call("write_file", path="a", content=content)


def from_user(server):
    return [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "user"]


class Chat(AtTerminal):
    def __init__(self, project, *words, **options):
        super().__init__(project, "chat", *words, **options)
        self.turns = 0
        self.shows("\n>")

    def send(self, text):
        self.type(f"{text}\r")
        self.ends_turn()

    def ends_turn(self):
        self.turns += 1
        self.shows("so far: ", self.turns)
        self.is_at_prompt()

    def is_at_prompt(self):
        wait_until(lambda: self.screen().endswith("\n>"), 60)

    def leave(self):
        self.type(CTRL_D)
        return self.process.wait(60)


def test_a_conversation_is_one_run_to_come_back_to(project, server, own_folder):
    server.play("It is **four**.", "Five.", "Six.")
    chat = Chat(project)
    chat.send(f"Two and two?{ALT_ENTER}Be\\\rbrief. {KEY}")
    assert from_user(server)[0].startswith("Two and two?\nBe\nbrief. [redacted]")
    chat.send("/one/more")
    assert chat.leave() == 0 and chat.screen().count("It is four.") == 1
    [run] = (folder.name for folder in project.root.glob("logs/*"))
    chat.shows(f"chat {run}")
    assert KEY not in (own_folder / "chat_history").read_text()

    chat = Chat(project, run)
    chat.shows("Five.")
    chat.type(UP)
    chat.shows("> /one/more")
    chat.send("")
    assert from_user(server)[1:] == ["/one/more", "/one/more"]
    assert chat.leave() == 0 and project.cli("replay").code == 0


def test_words_steer_a_turn_and_ctrl_c_ends_it_with_its_command(project, server):
    command = "echo waiting; until [ -e go ]; do sleep 0.02; done"
    server.play(call("run_shell", command=command), call("run_shell", command="sleep 987.6"), "Hi.")
    chat = Chat(project, "--yes", "-p", "Build it", columns=40)
    chat.shows("$ echo waiting; until")
    chat.shows("  | waiting")
    chat.type("Use tea\r")
    wait_until(lambda: "Use tea" in project.journal.with_name("inbox.jsonl").read_text())
    project.write("workspace/go", "")
    wait_until(lambda: running("987.6"))
    assert from_user(server)[-1] == "Use tea"
    chat.type(CTRL_C)
    chat.ends_turn()
    assert not running("987.6") and "cut short: sleep 987.6" in chat.screen()
    chat.send("Still there?")
    assert "Use tea" in from_user(server) and "Hi." in chat.screen() and chat.leave() == 0


def test_nothing_typed_before_a_question_answers_it(project, server):
    go = threading.Event()
    warned = reply(call("run_shell", command="touch gone"), content="This drops the users table.")
    server.play(lambda body: go.wait(60) and warned, "Left alone.")
    chat = Chat(project, "-p", "Tidy up")
    chat.type("y")
    chat.shows("> y")
    go.set()
    chat.shows("Allow?")
    assert "This drops the users table." in chat.screen()
    chat.type("\r")
    chat.shows("not understood")
    chat.type("n\r")
    chat.shows("so far: ")
    wait_until(lambda: chat.screen().endswith("> y"))  # The draft is back.
    assert project.statuses() == ["denied"]


def test_ctrl_c_at_a_question_runs_nothing_and_keeps_the_conversation(project, server):
    server.play(call("run_shell", command="touch gone"), "Fine.")
    chat = Chat(project, "-p", "Tidy up")
    chat.shows("Allow?")
    time.sleep(0.3)  # A signal that comes just before the read begins does not interrupt it.
    chat.type(CTRL_C)
    chat.ends_turn()
    chat.send("yes")
    assert project.statuses() == ["skipped"] and chat.leave() == 0


def test_the_commands(project, server):
    server.play(write("one\n"), "Done.", write("two\n"), "Done.")
    chat = Chat(project, "--yes")
    chat.type("/hlep\r")
    chat.shows("take back the last turn")
    chat.send("One")
    chat.send("Two")
    chat.type("/diff\r")
    chat.shows("+two")
    chat.type("/undo\r")
    chat.shows("kept in")
    assert project.read("workspace/a") == "one\n"
    chat.type("/model scripted/missing.py\r")
    chat.shows("error: ")
    chat.type("/model openai/other\r")
    chat.send("Three")
    assert server.requests[-1]["model"] == "other" and "`undo`" in from_user(server)[-1]


def test_a_spent_limit_is_raised_by_a_person_alone(project, server):
    server.play(call("list_files"))
    chat = Chat(project, "--yes", "--set", "budget.max_llm_calls=2", "-p", "Look")
    chat.shows("Go on, with 2 more?")
    chat.type("y\r")
    chat.shows("Go on, with 2 more?", 2)
    chat.type("n\r")
    chat.is_at_prompt()
    assert chat.leave() == 3 and len(server.requests) == 4


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_closed_chat_ends_its_turn(project, server, number):
    server.play(server.hang)
    chat = Chat(project, "-p", "Wait")
    wait_until(lambda: server.requests)
    chat.process.send_signal(number)
    assert chat.process.wait(60) == 128 + number
    assert project.events()[-1]["outcome"] == "interrupted"


def test_chat_needs_a_terminal(project):
    ran = project.cli("chat")
    assert ran.code == 2 and "run -p" in ran.err
