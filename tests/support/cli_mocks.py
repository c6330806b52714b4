"""One loopback server for the three wire APIs that the real agent CLIs speak. It is no model.

    with offline_clis(tmp_path / "home", monkeypatch) as mock:
        mock.answer = lambda asked: "Paris" if "capital" in asked.prompt else "?"

Enter it before the harness starts, which reads the environment once.
"""

import json
import shutil
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "made-up-key-for-the-mock"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10  # of every request
PROGRAMS = ("codex", "copilot", "gemini", "opencode")
CODEX_CONFIG = """\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.api_key_model_discovery = false
features.daemon_auto_start = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
OPENCODE_OFF = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD CLAUDE_CODE EXTERNAL_SKILLS"


@dataclass
class Use:
    """An answer that calls one of the CLI's own tools. Text arguments make it a custom tool."""

    tool: str
    arguments: dict | str


@dataclass
class Fail:
    status: int
    text: str = "scripted failure"


@dataclass
class Asked:
    """A request from a CLI."""

    api: str  # responses, chat or gemini
    model: str
    body: dict
    headers: dict

    @property
    def text(self):
        """All of it: system prompt, history and tool results."""
        return "\n".join(_strings(self.body))

    @property
    def prompt(self):
        """The newest message from the user."""
        said = [m for m in self._messages if m.get("role") == "user" and not _is_result(m)]
        return "\n".join(_strings(said[-1].get("content") or said[-1]["parts"]))

    @property
    def result(self):
        """What the tool just returned, or None at the start of a turn."""
        last = self._messages[-1]
        return "\n".join(_strings(last)) if _is_result(last) else None

    @property
    def tools(self):
        listed = self.body.get("tools") or []
        listed = [one for t in listed for one in t.get("functionDeclarations", [t])]
        return [tool.get("function", tool).get("name", tool.get("type")) for tool in listed]

    @property
    def _messages(self):
        return self.body.get("input") or self.body.get("messages") or self.body["contents"]


def _strings(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "type"]
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _is_result(message):
    in_parts = any("functionResponse" in part for part in message.get("parts", []))
    return in_parts or message.get("role") == "tool" or message.get("type", "").endswith("_output")


def _responses(answer, id):
    if isinstance(answer, str):
        content = [{"type": "output_text", "text": answer}]
        item = {"type": "message", "id": id, "role": "assistant", "content": content}
    elif isinstance(answer.arguments, str):
        item = {"type": "custom_tool_call", "input": answer.arguments}
    else:
        item = {"type": "function_call", "arguments": json.dumps(answer.arguments)}
    if isinstance(answer, Use):
        item |= {"call_id": id, "name": answer.tool}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "output": [item], "usage": usage}},
    ]


def _chat(answer, id):
    delta, finish = {"role": "assistant", "content": answer}, "stop"
    if isinstance(answer, Use):
        function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
        calls = [{"index": 0, "id": id, "type": "function", "function": function}]
        delta, finish = {"role": "assistant", "tool_calls": calls}, "tool_calls"
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return [{"id": id, "choices": [choice], "usage": usage}, "[DONE]"]


def _gemini(answer, id):
    part = {"text": answer}
    if isinstance(answer, Use):
        part = {"functionCall": {"name": answer.tool, "args": answer.arguments}}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


class Mock:
    """`answer` gets an Asked and returns text, a Use or a Fail. Threads call it side by side."""

    def __init__(self):
        self.answer = lambda asked: "Done."
        self.requests = []
        self.closing = threading.Event()  # an answer that hangs waits for this
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *steps):
        """Answer with these in order, and then repeat the last. A step may be a callable."""
        left = list(steps)

        def answer(asked):
            step = left.pop(0) if len(left) > 1 else left[0]
            return step(asked) if callable(step) else step

        self.answer = answer

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def respond(self, path, body, headers):
        """The status, content type and text of the reply."""
        if ":generateContent" in path:  # Gemini, given no model, first asks which one to use
            choice = json.dumps({"complexity_reasoning": "easy", "complexity_score": 10})
            return 200, "application/json", json.dumps(_gemini(choice, "")[0])
        api = "responses" if "input" in body else "chat" if "messages" in body else "gemini"
        asked = Asked(api, body.get("model") or path.split("/")[-1].split(":")[0], body, headers)
        self.requests.append(asked)
        answer = self.answer(asked)
        if isinstance(answer, Fail):
            error = {"error": {"message": answer.text, "code": answer.status}}
            return answer.status, "application/json", json.dumps(error)
        encode = {"responses": _responses, "chat": _chat, "gemini": _gemini}[api]
        events = encode(answer, f"id_{uuid.uuid4().hex[:12]}")
        lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
        return 200, "text/event-stream", "".join(f"data: {line}\n\n" for line in lines)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, kind, text = self.server.mock.respond(self.path, body, dict(self.headers))
        with suppress(OSError):  # the CLI was stopped
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


def _opencode_config(url):
    """OpenCode knows the mock as the model `mock/m1`."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"m1": {"variants": {"high": {"reasoningEffort": "high"}}}},
    }
    quiet = {"autoupdate": False, "share": "disabled", "enabled_providers": ["mock"]}
    return {**quiet, "model": "mock/m1", "provider": {"mock": provider}}


def _environment(home, url):
    return {
        "HOME": str(home),
        "CODEX_API_KEY": KEY,
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_MODEL": "m1",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": KEY,
        "GEMINI_API_KEY": KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        **{f"OPENCODE_DISABLE_{name}": "1" for name in OPENCODE_OFF.split()},
        "npm_config_offline": "true",  # OpenCode tries to install a plug-in
    }


@contextmanager
def offline_clis(home, monkeypatch):
    """All four CLIs get `home` as their home and the mock as their service.

    Copilot unpacks itself once for each home, so tests do well to share one.
    """
    missing = [name for name in PROGRAMS if not shutil.which(name)]
    assert not missing, f"not on PATH: {', '.join(missing)}; see docs/models.md"
    mock = Mock()
    files = {
        ".codex/config.toml": CODEX_CONFIG.format(url=mock.url),
        ".gemini/settings.json": json.dumps(GEMINI_SETTINGS),
        ".config/opencode/opencode.json": json.dumps(_opencode_config(mock.url)),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    # These would lead a CLI back to the real home, and to a real login.
    elsewhere = [f"XDG_{kind}_HOME" for kind in ("CONFIG", "DATA", "CACHE", "STATE")]
    elsewhere += ["CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG"]
    for name in [*elsewhere, "COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"]:
        monkeypatch.delenv(name, raising=False)
    for name, value in _environment(home, mock.url).items():
        monkeypatch.setenv(name, value)
    try:
        yield mock
    finally:
        mock.close()
