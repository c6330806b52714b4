"""A strict OpenAI-style server on loopback that plays a script. It is no model: tests only."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)


@dataclass
class Raw:
    """An HTTP reply exactly as given. With `drip`, a space is sent that often, without end."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    drip: float = 0


def call(name, arguments=None, /, **named):
    """One tool call. `arguments` as a string is sent as it stands."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or named)
    function = {"name": name, "arguments": text}
    return {"id": f"call_{next(_ids)}", "type": "function", "function": function}


def reply(*calls, content=None, finish=None, usage=None, **extra):
    """For a reply that a plain string, one call or a list of calls cannot express."""
    message = {"role": "assistant", "content": content, **extra}
    message |= {"tool_calls": list(calls)} if calls else {}
    finish = finish or ("tool_calls" if calls else "stop")
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def error(status, text="no", **headers):
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw({"error": {"message": text, "type": "error"}}, status, names)


def protocol_fault(messages):
    roles = [message["role"] for message in messages]
    for pair in itertools.pairwise(roles):
        if pair in (("user", "user"), ("tool", "user"), ("assistant", "assistant")):
            return "user and assistant must alternate"
    waiting, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "a result without a call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return "a call without a result"
        calls = message.get("tool_calls") or []
        if message.get("content") == "" or not (calls or message.get("content")):
            return "empty content"
        for one in calls:
            if not one.get("id") or one["id"] in seen:
                return "an empty or repeated id"
            try:
                assert isinstance(json.loads(one["function"]["arguments"]), dict)
            except (ValueError, TypeError, AssertionError):
                return "arguments that are no JSON object"
            seen.add(one["id"])
            waiting.add(one["id"])
    return "a call without a result" if waiting else None


class Server:
    """Steps are played in order, and the last is repeated. A callable gets the request's body."""

    def __init__(self):
        self.steps, self.requests, self.headers, self.faults = ["Done."], [], [], []
        self.billed = []  # (prompt, completion) tokens of each reply
        self.closing = threading.Event()  # a step that hangs waits for this
        self._lock = threading.Lock()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *steps):
        self.steps = list(steps)

    def hang(self, body):
        self.closing.wait(60)
        return error(500)

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def results(self, request=-1):
        """The tool results that the model was sent."""
        return [m["content"] for m in self.requests[request]["messages"] if m["role"] == "tool"]

    def tools(self, request=0):
        return [tool["function"]["name"] for tool in self.requests[request].get("tools", [])]

    def answer(self, path, body, headers):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            if fault := path.endswith("/chat/completions") and protocol_fault(body["messages"]):
                self.faults.append(fault)
                return error(400, fault)
            step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        step = step(body) if callable(step) else step
        if isinstance(step, Raw):
            return step
        if isinstance(step, str):
            step = reply(content=step)
        elif isinstance(step, list) or "function" in step:
            step = reply(*(step if isinstance(step, list) else [step]))
        prompt = len(json.dumps([body["messages"], body.get("tools")], ensure_ascii=False)) // 4
        prompt, completion = step["usage"] or (prompt, 10)
        self.billed.append((prompt, completion))
        usage = {"prompt_tokens": prompt, "completion_tokens": completion}
        usage["total_tokens"] = prompt + completion
        return Raw({"id": "r", "model": body["model"], **step, "usage": usage})


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.script
        raw = script.answer(self.path, body, dict(self.headers))
        data = json.dumps(raw.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **raw.headers}
        try:
            self.send_response(raw.status)
            for name, value in (headers | ({"Content-Length": 10**6} if raw.drip else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            while raw.drip and not script.closing.wait(raw.drip):
                self.wfile.write(b" ")
            self.wfile.write(data)
        except OSError:  # the client gave up
            pass
        self.close_connection = bool(raw.drip)

    def log_message(self, *args):
        pass
