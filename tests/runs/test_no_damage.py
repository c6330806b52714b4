"""Redaction alters nothing that the run does, no edit is lost, and a full disk is named as one."""

import errno
import os
import random
import re
import shutil
import threading

import pytest
from conftest import KEY
from scripted import call, error, reply

import harness
from harness import logger
from harness.events import encode
from harness.files.diffs import unified_diff

COMPOSE = "image: postgres:16\nport: 1\n"


@pytest.fixture
def weak(project, monkeypatch):
    """A project whose password is an ordinary word, which is also in its folder's name."""
    project.write(".env", f"OPENAI_API_KEY={KEY}\nPOSTGRES_PASSWORD=postgres\n")
    project.root = shutil.move(project.root, project.root.with_name("postgres-app"))
    project.workspace = project.root / "workspace"
    monkeypatch.chdir(project.root)
    return project


def test_what_the_model_wrote_is_what_is_written_and_undone(weak, server):
    writes = call("write_file", path="postgres/a.yml", content=COMPOSE)
    ran = weak.run(writes, call("run_shell", command="echo postgres > postgres.txt"), "Done.")
    assert ran.code == 0 and weak.read("workspace/postgres/a.yml") == COMPOSE
    assert weak.read("workspace/postgres.txt") == "postgres\n"
    assert os.listdir(weak.root.parent) == ["postgres-app"] and "[redacted]:16" in weak.report()
    assert "postgres" not in weak.journal.read_text().replace("postgres-app", "")
    assert "postgres" not in str(server.requests)
    assert weak.cli("replay").code == 0
    assert weak.cli("undo", "--yes").code == 0 and not os.listdir(weak.workspace)


def test_the_gate_judges_the_call_as_it_was_made(weak):
    weak.configure(policy={"rules": [{"tool": "write_file", "action": "deny", "path": "postgres"}]})
    weak.run(call("write_file", path="postgres", content=""), "Done.")
    assert weak.statuses() == ["refused"]


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_mark_is_never_written_back(weak, server, interrupted):
    weak.write("workspace/a.yml", COMPOSE)
    back = [
        call("write_file", path="a.yml", content="image: [redacted]:16\nport: 2\n"),
        call("run_shell", command="echo '[redacted]' > a.yml"),
        call("edit_file", path="a.yml", old="port: 1", new="port: 2"),
    ]
    weak.run(call("read_file", path="a.yml"), *[error(401)] * interrupted, back, "Done.")
    assert weak.cli("resume", "--yes").code == 0
    assert weak.statuses() == ["ok", "invalid", "invalid", "ok"]
    assert "stands for a secret" in server.results()[1]
    assert weak.read("workspace/a.yml") == COMPOSE.replace("t: 1", "t: 2")
    assert weak.cli("replay").code == 0


def test_the_mark_is_ordinary_text_where_nothing_was_hidden(project):
    project.run(call("write_file", path="a", content="Dear [redacted]"), "Done.")
    assert project.read("workspace/a") == "Dear [redacted]"


def test_after_a_resume_a_redacted_call_is_refused_and_not_altered(weak, server):
    weak.configure(budget={"max_tool_calls": 0})
    calls = [call("write_file", path=name, content=name) for name in ("postgres", "plain")]
    assert weak.run(calls, "Done.").code == 3
    weak.configure(budget={"max_tool_calls": 9})
    assert weak.cli("resume", "--yes").code == 0 and weak.statuses() == ["invalid", "ok"]
    assert os.listdir(weak.workspace) == ["plain"] and weak.cli("replay").code == 0


def test_a_program_gets_the_answer_as_it_was_given(weak):
    weak.write("p.py", "async def main(auto):\n    open('out', 'w').write(await auto.remind('x'))")
    assert weak.run("Use postgres.", file="p.py").code == 0 and weak.read("out") == "Use postgres."


def test_a_drivers_flags_and_notes_survive_a_resume_exactly(weak):
    weak.write(
        "tools/d.py",
        """import harness
NAME = DESCRIPTION = "d"
PARAMETERS = {"type": "object", "properties": {"db": {"type": "string"}}}
DRIVER_ONLY = True
def execute(context, db):
    if not context.logged("n"):
        context.log("n", db=db)
        raise harness.InputError("not yet")
    context.write("out", db + " " + context.logged("n")[0]["db"])
""",
    )
    weak.configure(tools={"d": None})
    weak.task(driver=["d"])
    assert weak.run(flags=["--db", "postgres"]).code == 2 and weak.cli("resume").code == 0
    assert weak.read("workspace/out") == "postgres postgres"


def test_concurrent_edits_each_land_or_are_refused(project):
    project.write("workspace/f", "".join(f"<{n}>\n" for n in range(80)))
    landed = []

    def work(first):
        def script(messages):
            step = sum(message["role"] == "tool" for message in messages)
            if step and not messages[-1]["content"].startswith("Error"):
                landed.append(first + step - 1)
            n = first + step
            return (
                "Done."
                if step == 20
                else ("edit_file", {"path": "f", "old": f"<{n}>", "new": f"[{n}]"})
            )

        harness.run_task("task.md", model=harness.scripted_model(script), yes=True)

    threads = [threading.Thread(target=work, args=[first]) for first in range(0, 80, 20)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    in_file = re.findall(r"\[(\d+)\]", project.read("workspace/f"))
    assert len(landed) >= 20 and sorted(landed) == list(map(int, in_file))


def test_a_read_only_file_is_not_replaced(project):
    project.write("workspace/a", "old").chmod(0o444)
    project.run(
        [call("write_file", path="a", content="x"), call("edit_file", path="a", old="o", new="x")],
        "Done.",
    )
    assert project.statuses() == ["error", "error"] and project.read("workspace/a") == "old"


def test_the_journal_is_synced_before_an_effect_and_not_for_a_read(project, monkeypatch):
    synced_after, sync = [], logger.Journal.sync

    def note(journal):
        synced_after.append(journal.events[-1]["type"])
        sync(journal)

    monkeypatch.setattr(logger.Journal, "sync", note)
    project.run(call("list_files"), "Done.")
    assert synced_after == []
    project.run(call("write_file", path="a", content="x"), "Done.")
    assert synced_after == ["tool_started", "file_change"]


@pytest.mark.parametrize("full_at", ["model_reply", "tool_started", "file_change", "run_finished"])
def test_a_full_disk_is_named_and_the_run_can_go_on(project, server, monkeypatch, full_at):
    def encode_until_full(event):
        if event["type"] == full_at:
            with project.journal.open("ab") as file:
                file.write(encode(event)[:20])
            raise OSError(errno.ENOSPC, "No space left on device")
        return encode(event)

    with monkeypatch.context() as patch:
        patch.setattr(logger, "encode", encode_until_full)
        ran = project.run(
            call("write_file", path="a", content="x"), "Done.", flags=["--yes", "--json"]
        )
    assert (ran.code, ran.json["outcome"]) == (1, "error")
    assert "the disk is full" in ran.err and "make room on the disk, then run" in ran.err
    assert (project.workspace / "a").exists() == (full_at == "run_finished")
    assert project.cli("resume", "--yes").code == 0


def test_keys_typed_before_a_question_approve_nothing(project, server, keyboard):
    project.write("workspace/a", "")

    def impatient(body):
        keyboard.type_now("y\n")
        return call("run_shell", command="rm a")

    keyboard.write("no, keep it for now\n")
    project.run(impatient, "Done.", flags=[])
    assert (project.workspace / "a").exists()
    assert server.results() == ["Error (denied): the user said no: keep it for now"]


def test_without_a_config_a_write_asks_first(project):
    (project.root / "harness.yaml").unlink()
    write = "'write_file', {'path': 'a', 'content': ''}"
    project.write("m.py", f"def reply(m):\n    return 'Done.' if len(m) > 2 else ({write})")
    for flags, status in ([], "denied"), (["--yes"], "ok"):
        project.run(flags=["--model", "scripted/m.py", *flags])
        assert project.statuses() == [status]


def test_the_model_is_told_of_an_edit_to_its_task_once(project, server):
    project.run(call("list_files"), error(401))
    assert "edited" not in project.cli("resume").err
    project.task("Do another job.")
    assert "the task was edited" in project.cli("resume").err
    server.play("Done.")
    assert project.cli("resume").code == 0 and project.cli("replay").code == 0
    assert str(server.requests[-1]).count("Do another job.") == 1


PEEK = """NAME = DESCRIPTION = "peek"
PARAMETERS = {"type": "object", "properties": {
    "file": {"type": "string", "description": "Path of a file", MARK},
    "url_path": {"type": "string", "x-path": False}}}
def execute(file="usual.txt", url_path=""):
    return f"{file} {url_path}"
"""


@pytest.mark.parametrize("by", ["nothing", "schema", "config"])
def test_a_schema_or_the_config_says_what_is_a_path(project, server, by):
    project.write("tools/peek.py", PEEK.replace("MARK", '"x-path": True' if by == "schema" else ""))
    project.configure(tools={"peek": {"paths": ["file"]} if by == "config" else None})
    project.configure(policy={"rules": [{"tool": "peek", "action": "deny", "path": "*.pem"}]})
    ran = project.run([call("peek", file="a.pem"), call("peek", url_path="/v1/users")], "Done.")
    if by == "nothing":
        assert ran.code == 2 and "tools.peek.paths" in ran.err
    else:
        assert project.statuses() == ["refused", "ok"]
        assert server.results()[1] == f"{project.root}/workspace/usual.txt /v1/users"
        assert "x-path" not in str(server.requests) and project.cli("replay").code == 0


def test_checkable_items_below_done_means_are_checked_or_warned_of(project):
    below = (
        "\n# Done means\n- a exists\n## Quality\n- b exists\n## Notes\nBe kind.\n# More\n- c exists"
    )
    project.write("task.md", f"# Task\nWork.{below}")
    ran = project.run(flags=["--dry-run"])
    assert "b exists  [code" in ran.out and "Be kind" not in ran.out
    assert 'not under "Done means": c exists' in ran.err


def test_a_check_whose_program_is_missing_is_a_set_up_problem(project, server):
    project.task(done_means=["`no-such-program -q` passes"])
    ran = project.run("Done.")
    assert ran.code == 2 and "no-such-program is not on the PATH" in ran.err
    assert not server.requests
    project.task(done_means=["`./yet-to-be-written` passes"])
    assert project.run("Done.").code == 1


def test_requests_within_the_cap_finish_when_another_agent_meets_it(project, server):
    project.configure(budget={"max_llm_calls": 4})
    program = "await asyncio.gather(*(auto.task('x', to=str(n)) for n in range(5)))"
    project.write("p.py", f"import asyncio\nasync def main(auto):\n    {program}")
    ran = project.run(lambda body: (server.closing.wait(0.5), "Done.")[1], file="p.py")
    assert ran.code == 3 and len(project.events("model_reply")) == 4


def test_a_pydantic_class_is_a_schema(project, server):
    project.write(
        "p.py",
        """from pydantic import BaseModel, field_validator
class Score(BaseModel):
    points: int
    @field_validator("points")
    @classmethod
    def even(cls, points):
        assert points % 2 == 0, "must be even"
        return points
async def main(auto):
    print(await auto.remind("x", schema=Score))
""",
    )
    ran = project.run('{"other": 1}', '{"points": 3}', reply(content='{"points": 4}'), file="p.py")
    assert ran.out == "{'points': 4}\n" and "must be even" in str(server.requests[-1])


def test_every_diff_turns_the_old_text_into_the_new():
    chance = random.Random(1)
    for _ in range(300):
        old = [f"{chance.randrange(6)}\n" for _ in range(chance.randrange(120))]
        new = list(old)
        for _ in range(chance.randrange(5)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randrange(60)] = chance.choices(
                ["x\n", "1\n"], k=chance.randrange(60)
            )
        patched, used = [], 0
        for line in unified_diff("f", "".join(old), "".join(new)).splitlines(True)[2:]:
            if hunk := re.match(r"@@ -(\d+)(,0)?", line):
                start = int(hunk[1]) - (not hunk[2])
                patched, used = patched + old[used:start], start
                continue
            if line[0] != "+":
                assert old[used] == line[1:]
                used += 1
            if line[0] != "-":
                patched.append(line[1:])
        assert patched + old[used:] == new
