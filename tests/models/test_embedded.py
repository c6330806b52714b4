"""The embedded model's choice, download and quantizing, with stand-ins for the engine and the hub.

tests/models/test_real_models.py runs the real ones.
"""

import json
import shutil
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
from scripted import call

from harness.models import embedded, engine, weights
from harness.models.call_format import CallFormat
from harness.models.embedded import DEFAULT, TINY
from harness.models.next_calls import next_calls
from harness.models.prompts import files_named, system_prompt
from harness.sandbox.processes import Finished, Processes

GIGABYTE = weights.GIGABYTE
SIZES = {DEFAULT: 6 * GIGABYTE, TINY: 0.3 * GIGABYTE}
COMMIT = "c0ffee"


class Machine:
    """Stands in for the hub, the quantizing process and the engine, and notes what each did."""

    def __init__(self, folder):
        self.folder, self.did = folder, []
        self.memory = self.disk = 100 * GIGABYTE
        self.used_memory, self.quantize_code, self.absent = 0, 0, []
        self.bytes_a_reply = 20 * GIGABYTE

    def hf_hub_download(self, name, file, **options):
        if name in self.absent:
            raise OSError("404: no such model")
        return f"{self.folder}/snapshots/{COMMIT}/{file}"

    def snapshot_download(self, name, tqdm_class, dry_run=False, revision=None, **options):
        if revision != COMMIT:
            raise OSError("404: this mirror lists only the commit that its files come from")
        folder = self.folder / name
        if dry_run:
            return [SimpleNamespace(file_size=SIZES[name], will_download=not folder.exists())]
        if not folder.exists():
            self.did.append(f"download {name}")
            folder.mkdir(parents=True)
            (folder / "config.json").write_text("{}")
            with (folder / "model.safetensors").open("w") as sparse:
                sparse.truncate(int(SIZES[name]))
            tqdm_class(unit="B", name="bytes").update(SIZES[name] / 2)
        return str(folder)

    def quantize(self, argv, *arguments, **options):
        self.did.append("quantize")
        for name in ("config.json", "model-0.uqff"):
            (self.folder / argv[-1] / name).write_text("{}")
        return Finished(self.quantize_code, "the engine's last words")

    def start_engine(self, which, token_source):
        self.did.append("start quantized" if "from_uqff" in which else "start")
        return SimpleNamespace(send_chat_completion_request=self.reply)

    def reply(self, request):
        self.used_memory += self.bytes_a_reply
        message = SimpleNamespace(content="Done.")
        usage = SimpleNamespace(prompt_tokens=9, completion_tokens=1)
        choices = [SimpleNamespace(message=message, finish_reason="stop")]
        return SimpleNamespace(choices=choices, usage=usage)


@pytest.fixture
def machine(project, tmp_path, monkeypatch):
    made = Machine(tmp_path / "hub")
    mistralrs = SimpleNamespace(
        Which=SimpleNamespace(Plain=dict),
        ModelDType=SimpleNamespace(F32="F32"),
        Runner=made.start_engine,
        ChatCompletionRequest=dict,
    )
    monkeypatch.setitem(sys.modules, "mistralrs", mistralrs)
    monkeypatch.setattr(embedded, "find_spec", lambda name: True)
    monkeypatch.setattr(embedded, "available_memory", lambda: made.memory)
    monkeypatch.setattr(engine, "available_memory", lambda: made.memory)
    monkeypatch.setattr(engine, "used_memory", lambda: made.used_memory)
    monkeypatch.setattr(weights, "version", lambda name: "1")
    monkeypatch.setattr(weights, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=made.disk))
    monkeypatch.setattr(Processes, "run", made.quantize)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", made.hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", made.snapshot_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(made.folder))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    project.write("harness.yaml", "tools: {}")
    project.write(".env", "")
    return made


def test_the_default_is_downloaded_and_quantized_once(project, machine):
    first = project.run()
    assert machine.did == [f"download {DEFAULT}", "quantize", "start quantized"]
    said = first.err
    assert said.index("once: 6.0 GB") < said.index("downloaded 3.0 GB of 6.0 GB")
    assert "quantizing" in said and "\r" not in said and first.out == "Done.\n"

    machine.did.clear()
    machine.absent, machine.memory = [DEFAULT], 8 * GIGABYTE  # no hub, and less memory, will do
    assert "warning" not in project.run().err
    assert machine.did == ["start quantized"] and DEFAULT in project.report()


@pytest.mark.parametrize(
    "lack, cause",
    [
        ({"memory": 8 * GIGABYTE}, "of memory, and 8.0 GB is available"),
        ({"disk": 7 * GIGABYTE}, "it needs 7.8 GB in"),
        ({"absent": [DEFAULT]}, "404: no such model"),
        ({"quantize_code": -9}, "most likely for lack of memory"),
        ({"quantize_code": 1}, "the engine's last words"),
    ],
)
def test_auto_takes_the_tiny_model_and_says_why(project, machine, lack, cause):
    vars(machine).update(lack)
    ran = project.run()
    assert ran.code == 0 and cause in ran.err and "cannot do real jobs" in ran.err
    assert machine.did[-2:] == [f"download {TINY}", "start"]
    assert f"task.md, local/{TINY}," in project.report()
    assert f"on local/{TINY}" in project.cli("status").out
    assert not list(weights.quantized_folder(DEFAULT).parent.glob("*/*"))


@pytest.mark.parametrize("lack", [{"disk": GIGABYTE}, {"absent": [DEFAULT]}, {"quantize_code": 1}])
def test_a_named_model_is_never_swapped(project, machine, lack):
    vars(machine).update(lack)
    ran = project.run(flags=["--model", f"local/{DEFAULT}"])
    assert ran.code == 2 and TINY not in ran.err and "start" not in machine.did


def test_a_dry_run_downloads_nothing(project, machine):
    assert DEFAULT in project.run(flags=["--dry-run"]).out and not machine.did


def test_the_engine_is_restarted_before_its_cache_fills_the_memory(project, machine):
    project.write("p.py", "async def main(auto):\n    for _ in 'abc': await auto.remind('?')")
    assert project.run(file="p.py").code == 0
    assert machine.did.count("start quantized") == 2


def batch_of_two_tasks(project):
    project.write("a.md", "Say hello.")
    project.write("b.md", "---\nmodel: {max_tokens: 50}\n---\nSay goodbye.")
    ran = project.cli("batch", "a.md", "b.md", "--json")
    assert ran.code == 0, ran.err
    return [item["model"] for item in json.loads(ran.out)["items"]]


def test_the_tasks_of_a_batch_share_one_engine_until_the_batch_ends(project, machine, monkeypatch):
    machine.bytes_a_reply = 0
    room_for_one = [10 * GIGABYTE, 3 * GIGABYTE]
    monkeypatch.setattr(embedded, "available_memory", lambda: room_for_one.pop(0))
    assert batch_of_two_tasks(project) == [f"local/{DEFAULT}"] * 2
    assert machine.did == [f"download {DEFAULT}", "quantize", "start quantized"]
    assert not engine.Engine.is_running(weights.quantized_folder(DEFAULT))


def test_a_batch_tries_the_default_once_and_a_later_run_tries_it_again(project, machine):
    machine.bytes_a_reply, machine.quantize_code = 0, -9
    assert batch_of_two_tasks(project) == [f"local/{TINY}"] * 2
    assert machine.did == [f"download {DEFAULT}", "quantize", f"download {TINY}", "start"]
    machine.quantize_code = 0
    assert batch_of_two_tasks(project) == [f"local/{DEFAULT}"] * 2


def test_a_model_with_other_settings_shares_the_engine_and_other_weights_do_not(project, machine):
    machine.bytes_a_reply = 0
    program = f"""
async def main(auto):
    await auto.remind("?")
    auto.agent("warm", model={{"temperature": 0.5}})
    auto.agent("tiny", model="local/{TINY}")
    await auto.task("?", to="warm")
    await auto.task("?", to="tiny")
"""
    project.write("p.py", program)
    assert project.run(file="p.py").code == 0
    assert [did for did in machine.did if "start" in did] == ["start quantized", "start"]


def tool(name, *parameters):
    schema = {"type": "object", "properties": dict.fromkeys(parameters, {"type": "string"})}
    return {"name": name, "description": name, "parameters": schema | {"required": parameters[:1]}}


TOOLS = [tool("read_file", "path", "limit"), tool("write_file", "path"), tool("edit_file", "path")]
TOOLS.append(tool("run_shell", "command"))
SYSTEM = system_prompt(["a.txt", "b.txt", "notes/c.txt", "big/"], [], offer_memory=False)


def conversation(task, *calls):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    for one in calls:
        messages.append({"role": "assistant", "content": None, "tool_calls": [one]})
        messages.append({"role": "tool", "tool_call_id": one["id"], "content": "a result"})
    return messages


def choices(task, *calls, require_call=False):
    """Each tool that may be called next, with the paths that it is held to."""
    allowed = next_calls(conversation(task, *calls), TOOLS, require_call, bar_repeats=True)
    return {t["name"]: t["parameters"]["properties"].get("path", {}).get("enum") for t in allowed}


@pytest.mark.parametrize(
    "task, named",
    [
        ("Merge a.txt and `b.txt`.", ["a.txt", "b.txt"]),
        ("Read c.txt, and list big/.", ["notes/c.txt", "big/"]),
        ("Sum up the notes.", ["notes/"]),
        ("Write data.txt, a.txt.bak and notes.md.", []),
    ],
)
def test_the_files_that_a_task_names(task, named):
    assert files_named(SYSTEM, task) == named


def test_no_write_and_no_answer_comes_before_a_look():
    task, read_a = "Merge a.txt and b.txt.", call("read_file", path="a.txt")
    assert choices(task).keys() == choices(task, read_a).keys() == {"read_file", "run_shell"}
    assert choices(task, read_a, call("run_shell", command="ls")) == {"read_file": ["b.txt"]}
    after = choices(task, read_a, call("run_shell", command="cat b.txt"))
    assert (after["write_file"], after["edit_file"]) == (None, ["a.txt"]) and len(after) == 5


def test_a_task_that_names_no_file_may_be_answered_at_once():
    assert choices("Say hi.").keys() == {"read_file", "write_file", "run_shell", "final_answer"}
    assert "final_answer" not in choices("Say hi.", require_call=True)


def test_a_third_identical_call_is_ruled_out():
    same, other = call("run_shell", command="ls"), call("run_shell", command="pwd")
    assert "run_shell" not in choices("Go.", same, same)
    assert "run_shell" in choices("Go.", same, other)


@pytest.mark.parametrize("tagged", [True, False])
def test_what_the_model_is_shown_of_a_call_reads_back_as_that_call(tagged):
    form, read = CallFormat(tagged), call("read_file", path="</tool_call>é")
    messages = [*conversation("Go.", read), {"role": "assistant", "content": "Done."}]
    _, _, as_call, result, as_answer = form.render(messages, TOOLS)
    [parsed] = form.parse(as_call["content"])["tool_calls"]
    assert json.loads(parsed["function"]["arguments"]) == {"path": "</tool_call>é"}
    assert result["role"] == "user" and form.parse(as_answer["content"]) == {"content": "Done."}
