"""Real models: the embedded one, and the same weights behind real Ollama and llama.cpp servers."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from conftest import KEY, ROOT, TINY, wait_until

from harness.models.base import Setup
from harness.models.local.embedded import DEFAULT
from harness.models.local.weights import download, prepare

pytestmark = pytest.mark.real

# So small a model calls a tool natively only after worked examples. These tests prove the
# wire protocol, and nothing about the quality of a prompt.
MODELFILE = '''FROM ./weights
PARAMETER temperature 0
PARAMETER repeat_penalty 1
PARAMETER stop "<|im_end|>"
TEMPLATE """{{ if .Tools }}<|im_start|>user
Read cats.txt<|im_end|>
<|im_start|>assistant
<tool_call>{"name":"read_file","arguments":{"path":"cats.txt"}}</tool_call><|im_end|>
<|im_start|>user
Result: Cats sleep a lot.<|im_end|>
<|im_start|>assistant
It says: Cats sleep a lot.<|im_end|>
<|im_start|>user
Read rain.txt<|im_end|>
<|im_start|>assistant
<tool_call>{"name":"read_file","arguments":{"path":"rain.txt"}}</tool_call><|im_end|>
<|im_start|>user
Result: The roof is wet.<|im_end|>
<|im_start|>assistant
It says: The roof is wet.<|im_end|>
{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
Result: {{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{{ json .Function }}{{ end }}</tool_call>
{{- else }}{{ .Content }}{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="module")
def weights():
    return str(download(TINY, None, Setup(print, print)))


@pytest.fixture
def clone(tmp_path):
    """The shipped project, with no key."""
    for name in ("harness", "tools", "tasks", "policies"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("agent.py", "harness.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def run_task(clone, task, *flags):
    argv = [sys.executable, "agent.py", "run", task, "--yes", *flags]
    return subprocess.run(argv, cwd=clone, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def run_hello(clone, *flags):
    return run_task(clone, "tasks/hello.md", *flags)


def test_the_default_model_does_the_readmes_job(clone):
    """The first time, this downloads 6 GB and converts it."""
    shutil.copytree(ROOT / "workspace/notes", clone / "workspace/notes")
    task = re.search(r"agent\.py run (\S+) --yes", (ROOT / "README.md").read_text())[1]
    ran = run_task(clone, task, "--json")
    assert ran.returncode == 0, ran.stderr
    assert f"on local/{DEFAULT} (chosen by `provider: auto`)" in ran.stderr
    result = json.loads(ran.stdout)
    assert result["answer"] and "MEMORY" not in result["answer"]
    assert len(result["checks"]) > 2 and all(check["by"] == "code" for check in result["checks"])


@pytest.mark.parametrize("form", ["hub name", "folder", "file"])
def test_the_embedded_model_makes_a_valid_call_and_its_engine_ends(project, weights, form):
    file = prepare(TINY, None, Setup(print, print))
    name = {"hub name": TINY, "folder": weights, "file": file}[form]
    settings = "tools: {read_file: }\nbudget: {max_llm_calls: 1}"
    project.write("harness.yaml", f"model: local/{name}\n{settings}")
    project.write("workspace/door.txt", "The door is green.")
    project.write("task.md", "Say hello to door.txt")
    env = os.environ | {"TMPDIR": str(project.root)}
    _, err = project.spawn("run", "task.md", env=env).communicate()
    assert [event["tool"] for event in project.events("tool_started")] == ["read_file"], err
    [reply] = project.events("model_reply")
    assert reply["input_tokens"] > 0 and reply["cost_usd"] == 0
    assert not list(project.root.glob("engine-*"))


def test_the_embedded_model_is_held_to_the_form_of_a_rewrite(project):
    project.write("harness.yaml", f"model: {{provider: local, name: {TINY}, max_tokens: 40}}")
    project.write("workspace/a.py", "def one():\n    return 2\n")
    project.task("Fix a.py.", done_means=["`grep 'return 1' a.py` passes"])
    project.run(flags=["--yes", "--set", "budget.max_llm_calls=1"])
    assert project.events("model_reply")[0]["rewrite"].lstrip().startswith("```")


@pytest.mark.parametrize("name, cause", [("bad.gguf", "error"), ("other", "name a .gguf file")])
def test_weights_that_cannot_be_loaded_are_bad_input(project, name, cause):
    project.write("bad.gguf", "no weights")
    project.write("other/config.json", '{"model_type": "qwen3"}')
    ran = project.run(flags=["--model", f"local/{name}", "--yes"])
    assert ran.code == 2 and cause in ran.err.partition("cannot load")[2]


def test_a_folder_without_a_model_is_bad_input(clone):
    ran = run_hello(clone, "--model", "local/tasks")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "cannot load 'tasks'" in ran.stderr and "Traceback" not in ran.stderr


def test_the_embedded_model_gives_its_answer_without_tools(project):
    project.write("harness.yaml", f"model: local/{TINY}\ntools: {{}}")
    project.write("task.md", "What is the capital of France? Answer in one word.")
    child = project.spawn("run", "task.md")
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert "Paris" in out and out.strip() == project.events()[-1]["answer"].strip()


def test_the_embedded_models_call_fits_a_schema_with_references(project):
    side = {"enum": ["left", "right"]}
    sides = {"type": "array", "items": {"$ref": "#/$defs/side"}, "maxItems": 1, "uniqueItems": True}
    schema = {"type": "object", "properties": {"sides": sides}, "$defs": {"side": side}}
    project.write(
        "tools/turn.py",
        f"NAME = 'turn'\nDESCRIPTION = 'Turn.'\nPARAMETERS = {schema}\ndef execute(sides=()): pass",
    )
    project.write(
        "harness.yaml", f"model: local/{TINY}\n" + "tools: {turn: }\nbudget: {max_llm_calls: 1}"
    )
    project.write("task.md", "Call turn.")
    _, err = project.spawn("run", "task.md").communicate()
    assert project.statuses() == ["ok"], err


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def ollama(weights, tmp_path_factory):
    """The address of a server of our own, which has the model `tiny`."""
    program = shutil.which("ollama")
    assert program, "these tests need `ollama` on PATH"
    home, address = tmp_path_factory.mktemp("ollama"), f"http://127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"]}
    env |= {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    shutil.copytree(weights, home / "weights")  # Ollama refuses links that leave the folder
    (home / "Modelfile").write_text(MODELFILE)

    with serving([program, "serve"], env, home, address):
        create = [program, "create", "tiny", "-f", "Modelfile"]
        made = subprocess.run(create, cwd=home, env=env, capture_output=True, text=True)
        assert made.returncode == 0, made.stderr
        yield address
    shutil.rmtree(home)  # two copies of the weights


@contextmanager
def serving(argv, env, folder, health_url):
    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(health_url).is_success

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(argv, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(is_up)
            yield
        finally:
            process.terminate()


def use_ollama(project, address, **settings):
    model = {"provider": "ollama", "name": "tiny", "api_base": address, "max_tokens": 60}
    model["grammar"] = False  # These tests are of native calls.
    project.configure(model=model | settings, tools={"read_file": None})
    project.write("task.md", "Read door.txt")


def test_ollama_makes_a_native_call_and_reads_its_result(project, ollama, stream):
    use_ollama(project, ollama)
    project.write("workspace/door.txt", "The door is green.")
    ran = project.run(flags=["--json"])
    assert ran.code == 0, ran.err
    assert project.statuses() == ["ok"] and "green" in ran.json["answer"]

    first, second = project.events("model_reply")
    assert first["message"]["tool_calls"][0]["function"]["name"] == "read_file"
    assert second["input_tokens"] > first["input_tokens"] > 0 and first["output_tokens"] > 0
    tokens = first["tokens"] + second["tokens"]
    assert ran.json["usage"] == {"llm_calls": 2, "tool_calls": 1, "tokens": tokens, "cost_usd": 0}
    (loaded,) = httpx.get(f"{ollama}/api/ps").json()["models"]
    assert loaded["context_length"] == 8_192  # the model's own, not the server's default


def test_ollama_refuses_an_overflow_instead_of_dropping_the_task(project, ollama, stream):
    use_ollama(project, ollama, context_tokens=1_024)
    # Each digit is a token, so this passes the harness's estimate and only the server can tell.
    project.write("task.md", "Read door.txt " + "1234567890" * 150)
    ran = project.run()
    assert ran.code == 4 and "exceeds the context length" in ran.err
    assert not project.events("model_reply")


def test_an_overflowing_result_is_cut_in_the_open_and_the_run_goes_on(project, ollama):
    use_ollama(project, ollama, context_tokens=1_536, max_tokens=40)
    project.write("workspace/door.txt", "The door is green.\n" + "1 2 3 4 5 6 7 8 9\n" * 100)
    project.configure(budget={"max_llm_calls": 2})
    project.run()
    events = project.events("model_reply", "model_error", "compaction")
    types = [event["type"] for event in events]
    assert types == ["model_reply", "model_error", "compaction", "model_reply"]
    assert "exceeds the context length" in events[1]["error"]


def test_a_model_that_ollama_lacks_is_named_and_not_retried(project, ollama):
    use_ollama(project, ollama, name="absent")
    ran = project.run()
    assert ran.code == 4 and "ollama pull absent" in ran.err
    assert len(project.events("model_request")) == 1


def test_a_server_that_is_down_is_a_model_failure(project):
    with socket.socket() as reserved:  # ours, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        use_ollama(project, address)
        ran = project.run()
    assert ran.code == 4 and f"`ollama serve` running at http://{address}" in ran.err
    assert "Traceback" not in ran.err


# The same examples as in MODELFILE, as a chat template for llama.cpp. It takes the system prompt
# and shows none of it. Otherwise the server would add it to the task, for the tiny model to copy.
TEMPLATE = """{% if tools %}EXAMPLES{% endif %}{% for message in messages %}
{%- if message.role == "user" %}{{ "<|im_start|>user\\n" + message.content + "<|im_end|>\\n" }}
{%- elif message.role == "system" %}{{ message.content if message.content == "" else "" }}
{%- elif message.role == "tool" %}
{{- "<|im_start|>user\\nResult: " + message.content + "<|im_end|>\\n" }}
{%- elif message.role == "assistant" %}{{ "<|im_start|>assistant\\n" + (message.content or "") }}
{%- for call in message.tool_calls or [] %}<tool_call>{"name":"
{{- call.function.name }}","arguments":
{{- call.function.arguments | tojson }}}</tool_call>{% endfor %}{{ "<|im_end|>\\n" }}
{%- endif %}{% endfor %}{% if add_generation_prompt %}{{ "<|im_start|>assistant\\n" }}{% endif %}"""
EXAMPLES = MODELFILE.partition("{{ if .Tools }}")[2].partition("{{ end }}")[0]


@pytest.fixture(scope="module")
def llama_cpp(ollama, tmp_path_factory):
    """The address of a llama.cpp server of our own, on the GGUF file that Ollama has made."""
    program = shutil.which("llama-server")
    assert program, "these tests need `llama-server` on PATH"
    modelfile = httpx.post(f"{ollama}/api/show", json={"model": "tiny"}).json()["modelfile"]
    gguf = Path(re.search(r"^FROM (/.*)", modelfile, re.MULTILINE)[1])
    home, port = tmp_path_factory.mktemp("llama"), free_port()
    (home / "template").write_text(TEMPLATE.replace("EXAMPLES", EXAMPLES))
    argv = [program, "-m", gguf, "--port", str(port), "--offline", "-c", "1024", "-np", "1"]
    argv += ["-t", "1", "--jinja", "--chat-template-file", home / "template", "--api-key", KEY]
    address = f"http://127.0.0.1:{port}"
    with serving(argv, {"HOME": str(home)}, home, f"{address}/health"):
        yield f"{address}/v1"


def use_llama_cpp(project, address):
    model = {"name": "tiny", "api_base": address, "max_tokens": 60, "temperature": 0, "small": True}
    model["grammar"] = False
    project.configure(model=model, tools={"read_file": None})
    project.write("task.md", "Read door.txt")


def test_llama_cpp_makes_a_native_call_and_reads_its_result(project, llama_cpp, stream):
    use_llama_cpp(project, llama_cpp)
    project.write("workspace/door.txt", "The door is green.")
    ran = project.run(flags=["--json"])
    assert ran.code == 0, ran.err
    assert project.statuses() == ["ok"] and "green" in ran.json["answer"]
    first, second = project.events("model_reply")
    assert second["input_tokens"] > first["input_tokens"] > 0 and first["output_tokens"] > 0
    assert not project.events("model_error")


@pytest.mark.parametrize(
    ("use", "served"), [(use_ollama, "ollama"), (use_llama_cpp, "llama_cpp")], ids=["ollama", "cpp"]
)
def test_a_real_server_holds_the_reply_to_the_schema(project, request, use, served, client, stream):
    use(project, request.getfixturevalue(served))
    project.configure(model={"grammar": None}, budget={"max_llm_calls": 1})
    project.write("workspace/door.txt", "The door is green.")
    # With no worked example, and asked for words, only a grammar gets a call out of this model.
    project.write("task.md", "Say hello to door.txt")
    ran = project.run()
    assert [event["tool"] for event in project.events("tool_started")] == ["read_file"], ran.err


def test_llama_cpps_overflow_is_recognized(project, llama_cpp, stream):
    use_llama_cpp(project, llama_cpp)
    project.write("task.md", "Read door.txt " + "1234567890" * 150)
    assert project.run().code == 4
    assert [event["kind"] for event in project.events("model_error")] == ["too_long"]


def test_llama_cpps_refusal_of_a_key_is_not_retried(project, llama_cpp):
    use_llama_cpp(project, llama_cpp)
    project.write(".env", "OPENAI_API_KEY=another-made-up-key")
    assert project.run().code == 4
    assert [event["status"] for event in project.events("model_error")] == [401]
