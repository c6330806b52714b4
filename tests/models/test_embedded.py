"""The embedded model's download and start, with stand-ins for the engine and the hub.

tests/models/test_real_models.py runs the real ones.
"""

import json
import os
import shutil
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest

from harness.cli.process import owned_by
from harness.models import local
from harness.models.local import embedded, weights
from harness.models.local.embedded import DEFAULT, Embedded
from harness.models.local.engine import Engine
from harness.runs.options import Options
from harness.runs.session import Session

GIGABYTE = weights.GIGABYTE
OTHER = "someone/other"
COMMIT = "c0ffee"


class Machine:
    """Stands in for the hub, the converter and the engine, and notes what each did."""

    def __init__(self, folder):
        self.folder, self.did = folder, []
        self.memory = self.disk = 100 * GIGABYTE
        self.absent, self.conversion_fails = [], False

    def hf_hub_download(self, name, file, **options):
        if name in self.absent:
            raise OSError("404: no such model")
        path = self.folder / "snapshots" / COMMIT / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
        return str(path)

    def snapshot_download(self, name, tqdm_class, dry_run=False, revision=None, **options):
        assert revision == COMMIT
        folder = self.folder / name
        if dry_run:
            return [SimpleNamespace(file_size=6 * GIGABYTE, will_download=not folder.exists())]
        self.did.append(f"download {name}")
        folder.mkdir(parents=True)
        tqdm_class(unit="B", name="bytes").update(3 * GIGABYTE)
        return str(folder)

    def convert(self, folder, target, meanwhile):
        self.did.append("convert")
        target.write_text("half")
        if self.conversion_fails:
            raise OSError("No space left on device")


@pytest.fixture
def machine(project, server, tmp_path, monkeypatch):
    made = Machine(tmp_path / "hub")

    def start(engine, file, context_tokens, env):
        engine.socket, made.env = None, env
        made.memory -= 3 * GIGABYTE
        made.did.append(f"start {file.name.partition('-')[0]}")

    converter = SimpleNamespace(check=lambda config: None, convert=made.convert)
    monkeypatch.setitem(sys.modules, "harness.models.local.convert", converter)
    monkeypatch.setattr(local, "convert", converter, raising=False)
    monkeypatch.setattr(Engine, "__init__", start)
    monkeypatch.setattr(Embedded, "address", server.url)
    monkeypatch.setattr(embedded, "find_spec", lambda name: True)
    monkeypatch.setattr(embedded, "available_memory", lambda: made.memory)
    monkeypatch.setattr(weights, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=made.disk))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", made.hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", made.snapshot_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(made.folder))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    project.write("harness.yaml", "tools: {}")
    project.write(".env", "")
    return made


def test_the_default_is_downloaded_and_converted_once(project, machine):
    first = project.run()
    assert machine.did == [f"download {DEFAULT}", "convert", "start SmolLM3"]
    assert first.err.index("once: 6.0 GB") < first.err.index("downloaded 3.0 GB of 6.0 GB")
    assert "converting" in first.err and "\r" not in first.err and first.out == "Done.\n"

    machine.did.clear()
    machine.absent = [DEFAULT]
    assert "warning" not in project.run().err
    assert machine.did == ["start SmolLM3"] and DEFAULT in project.report()


@pytest.mark.parametrize(
    "lack, cause",
    [
        ({"memory": 2 * GIGABYTE}, "needs 3.0 GB of memory, and 2.0 GB is available"),
        ({"disk": 7 * GIGABYTE}, "it needs 7.9 GB in"),
        ({"absent": [DEFAULT]}, "404: no such model"),
        ({"conversion_fails": True}, "No space left"),
    ],
)
def test_a_machine_that_cannot_run_the_default_says_why(project, machine, lack, cause):
    vars(machine).update(lack)
    ran = project.run()
    assert ran.code == 2 and cause in ran.err and "OPENAI_API_KEY=" in ran.err
    assert machine.did == ([f"download {DEFAULT}", "convert"] if machine.conversion_fails else [])
    left = weights.converted_file(DEFAULT).parent.glob("*")
    assert not [file for file in left if file.suffix != ".lock"]


def test_a_dry_run_downloads_nothing(project, machine):
    assert DEFAULT in project.run(flags=["--dry-run"]).out and not machine.did


@pytest.mark.parametrize("name", ["mine.gguf", f"{OTHER}/mine.gguf"])
def test_a_gguf_file_is_used_as_it_is(project, machine, name):
    project.write("mine.gguf", "")
    machine.memory = GIGABYTE  # Only the default's needs are known.
    assert project.run(flags=["--model", f"local/{name}"]).code == 0
    assert machine.did == ["start mine.gguf"]


def test_a_missing_file_is_named(project, machine):
    ran = project.run(flags=["--model", "local/absent.gguf"])
    assert ran.code == 2 and "no such file" in ran.err


def test_the_tasks_of_a_batch_share_one_engine_until_the_batch_ends(project, machine):
    machine.memory = 4 * GIGABYTE
    project.write("a.md", "Say hello.")
    project.write("b.md", "---\nmodel: {max_tokens: 50}\n---\nSay goodbye.")
    assert project.cli("batch", "a.md", "b.md").code == 0
    assert machine.did == [f"download {DEFAULT}", "convert", "start SmolLM3"]
    assert not Engine.is_any_running()


def test_the_turns_of_a_chat_share_one_engine_which_no_turn_ends(project, server, machine):
    machine.memory = 4 * GIGABYTE
    session = Session(Options(prompt=""), dict(os.environ), yes=True, around=owned_by)
    for words in ("Hello", "Again"):
        session.say(words)
        assert session.finish_turn()["outcome"] == "done"
    assert machine.did.count("start SmolLM3") == 1 and "HARNESS_JOB" not in machine.env
    session.change(model=f"local/{OTHER}")
    assert not Engine.is_any_running()


def test_a_model_with_other_settings_shares_the_engine_and_other_weights_do_not(project, machine):
    program = f"""
async def main(auto):
    await auto.remind("?")
    auto.agent("warm", model={{"temperature": 0.5}})
    auto.agent("other", model="local/{OTHER}")
    await auto.task("?", to="warm")
    await auto.task("?", to="other")
"""
    project.write("p.py", program)
    assert project.run(file="p.py").code == 0
    assert [did for did in machine.did if "start" in did] == ["start SmolLM3", "start other"]


def test_its_tools_are_in_the_prompt_and_a_grammar_holds_its_calls(project, server, machine):
    project.write("harness.yaml", "tools: {read_file: }")
    project.write("workspace/a.txt", "text")
    read = {"name": "read_file", "arguments": {"path": "a.txt"}}
    answer = {"name": "final_answer", "arguments": {"text": "Read."}}
    tagged = [f"\n<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in (read, answer)]
    assert project.run(*tagged).out == "Read.\n"
    last = server.requests[-1]
    assert not last.keys() & {"tools", "response_format"} and "read_file" in last["grammar"]
    system, _, call, result = (message["content"] for message in last["messages"])
    assert "<tools>" in system and call == tagged[0].strip() and '"content": "text"' in result


def test_an_answer_does_not_start_with_the_prompts_line_break(project, machine):
    assert project.run("\nOne.\n\nTwo.", flags=["--json"]).json["answer"] == "One.\n\nTwo."
