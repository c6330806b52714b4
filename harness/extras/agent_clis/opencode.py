"""OpenCode, through its HTTP server: the one at `api_base`, else one that we start and stop."""

import json
import os
import re
import threading
import uuid
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import IO, Any

import httpx

from harness.deadline import POLL_SECONDS, in_background
from harness.errors import InputError
from harness.extras.agent_clis.base import AgentCli
from harness.extras.agent_clis.output import Outcome, describe_step
from harness.extras.agent_clis.turn import Turn
from harness.files.secrets import Secrets
from harness.formats.config import ModelConfig

STATUS_SECONDS = 1
MAX_ABORTS = 3
MAX_RETRIES = 3  # Left alone, it would retry a failing provider for ever.
_LISTENING = re.compile(r"listening on (http\S+)")


class _ServerError(Exception):
    """The server could not do what was asked. The message is meant for the user."""


class OpenCode(AgentCli):
    program = "opencode"
    package = "opencode-ai"
    how_to_log_in = "run `opencode auth login`, or set the provider's key"
    folder_settings = (".opencode", "opencode.json", "opencode.jsonc")

    def __init__(self, config: ModelConfig, secrets: Secrets) -> None:
        super().__init__(config, secrets)
        self._provider, _, self._model = (config.name or "").partition("/")
        if config.name and not (self._provider and self._model):
            raise InputError(f"model: write opencode/PROVIDER/MODEL, not {self.label}")
        if config.api_base and not re.match(r"https?://[^/]", config.api_base):
            raise InputError("model.api_base: give the http:// address of `opencode serve`")
        key = f"{self._provider.upper().replace('-', '_')}_API_KEY"
        self.variables = ("OPENCODE_API_KEY", key)
        self._url = config.api_base
        if config.api_base:
            self._password = secrets.get("OPENCODE_SERVER_PASSWORD") or ""
        else:
            self._password = uuid.uuid4().hex
        self._server = ExitStack()  # Closing this ends the server, if we started one.
        self._start_lock = threading.Lock()

    def problem(self) -> str | None:
        if self.config.api_base:
            return None  # The user's server is running, so we do not need the program.
        return super().problem()

    def close(self) -> None:
        super().close()
        self._server.close()

    def take_turn(self, turn: Turn) -> Outcome:
        try:
            self._start(turn)
            session = turn.session or turn.deadline.run(lambda: self._new_session(turn))
            reply = self._send(turn, session)
            usage = self._request(turn, "GET", f"/session/{session}")["tokens"]
            messages = self._request(turn, "GET", f"/session/{session}/message")
        except _ServerError as error:
            return Outcome(error=str(error))
        texts = [part["text"] for part in reply["parts"] if part["type"] == "text"]
        input_tokens = usage["input"] + usage["cache"]["read"] + usage["cache"]["write"]
        output_tokens = usage["output"] + usage["reasoning"]
        outcome = Outcome("".join(texts), session, (input_tokens, output_tokens))
        outcome.steps = _steps_of(reply, messages)
        failure = reply["info"].get("error")
        if failure:
            data = failure.get("data", {})
            outcome.error = f"{failure['name']} {data.get('statusCode', '')}: {data.get('message')}"
        return outcome

    def _start(self, turn: Turn) -> None:
        """Start a server for the rest of the run, unless there is one already."""
        with self._start_lock:
            if self._url:
                return
            settings = json.loads(self.secrets.get("OPENCODE_CONFIG_CONTENT") or "{}")
            settings |= {"formatter": False, "lsp": False}  # Both run programs from the folder.
            env = self.environment() | {
                "OPENCODE_SERVER_USERNAME": "opencode",
                "OPENCODE_SERVER_PASSWORD": self._password,
                "OPENCODE_DISABLE_AUTOUPDATE": "1",
                "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
                "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            }
            argv = [self.executable(), "serve", "--pure", "--hostname=127.0.0.1", "--port=0"]
            services = turn.scope.services
            started = services.processes.started(argv, services.folder, env)
            process = self._server.enter_context(started)
            assert process.stdout
            address: Future[str] = Future()
            threading.Thread(target=_listen, args=(process.stdout, address), daemon=True).start()
            self._url = turn.deadline.run(address.result)

    def _new_session(self, turn: Turn) -> str:
        project = self._request(turn, "GET", "/path")["worktree"]
        # Without a title, it would spend a model call on making one up.
        title = f"{turn.scope.services.id} {turn.scope.name}"
        body = {"title": title, "permission": _permissions(turn, project)}
        return str(self._request(turn, "POST", "/session", body)["id"])

    def _send(self, turn: Turn, session: str) -> Any:
        """Send the prompt and wait for the reply. If we stop waiting, abort the server's work."""
        body: dict[str, Any] = {"parts": [{"type": "text", "text": self.quoted(turn.prompt)}]}
        if self._model:
            body["model"] = {"providerID": self._provider, "modelID": self._model}
        if self.config.reasoning_effort:
            body["variant"] = self.config.reasoning_effort
        turn.deadline.check()
        path = f"/session/{session}/message"
        reply = in_background(lambda: self._request(turn, "POST", path, body, timeout=None))
        try:
            self._wait_for(reply, turn, session)
        finally:
            self._abort_unless_done(reply, turn, session)
        return reply.result()

    def _wait_for(self, reply: "Future[Any]", turn: Turn, session: str) -> None:
        """Wait until the reply comes, the deadline passes, or the server has retried too often."""
        polls_per_status = round(STATUS_SECONDS / POLL_SECONDS)
        polls = 0
        while not wait([reply], POLL_SECONDS).done:
            turn.deadline.check()
            polls += 1
            if polls % polls_per_status == 0:
                status = self._request(turn, "GET", "/session/status").get(session, {})
                if status.get("attempt", 0) > MAX_RETRIES:
                    raise _ServerError(f"gave up after {MAX_RETRIES} retries: {status['message']}")

    def _abort_unless_done(self, reply: "Future[Any]", turn: Turn, session: str) -> None:
        """Abort more than once if need be, because an abort that overtakes the message is lost."""
        for _ in range(MAX_ABORTS):
            if reply.done():
                return
            with suppress(_ServerError):
                self._request(turn, "POST", f"/session/{session}/abort")
            wait([reply], STATUS_SECONDS)

    def _request(
        self, turn: Turn, method: str, path: str, body: Any = None, timeout: float | None = 120
    ) -> Any:
        """Make one HTTP request to the server, and return its JSON."""
        try:
            response = httpx.request(
                method,
                f"{str(self._url).rstrip('/')}{path}",
                params={"directory": str(turn.folder)},
                json=body,
                auth=("opencode", self._password),
                timeout=timeout,
                trust_env=False,  # It works on our files, so no proxy lies between us.
                verify=str(self._url).startswith("https"),  # Loading certificates is slow.
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            message = f"no reply from {self._url} ({error})"
            if self.config.api_base:
                message += "; start `opencode serve` there, or remove model.api_base"
            raise _ServerError(message) from None
        if response.status_code == 401:
            raise _ServerError(f"{self._url} wants its password; set OPENCODE_SERVER_PASSWORD")
        if response.is_error:
            hint = ""
            if response.status_code == 500:
                hint = "; is the model in `opencode models`?"
            raise _ServerError(f"its server answered {response.status_code}{hint} {response.text}")
        return response.json()


def _steps_of(reply: Any, messages: list[Any]) -> list[str]:
    """Describe the tool calls in those of the session's messages that answer the same prompt."""
    steps = []
    for message in messages:
        if message["info"].get("parentID") != reply["info"]["parentID"]:
            continue
        for part in message["parts"]:
            if part["type"] == "tool":
                steps.append(describe_step(part["tool"], part["state"].get("input")))
    return steps


def _listen(output: IO[bytes], address: "Future[str]") -> None:
    """Find the server's address in its output. Read on to the end, or a full pipe stalls it."""
    last_line = ""
    with output:
        for line in output:
            last_line = line.decode(errors="replace").strip() or last_line
            found = _LISTENING.search(last_line)
            if found and not address.done():
                address.set_result(found[1])
    if not address.done():
        address.set_exception(_ServerError(f"`opencode serve` did not start: {last_line}"))


def _permissions(turn: Turn, project: str) -> list[dict[str, str]]:
    """Turn the level into OpenCode's rules, of which the last that matches decides."""
    rules = [_rule("*", "*", "deny")]
    if turn.level == "no tools":
        return rules
    # Its own boundary is the whole git repository, and paths in rules start there.
    subfolder = os.path.relpath(turn.folder, project)
    patterns = ["*"] if subfolder == "." else [subfolder, f"{subfolder}/*"]
    for pattern in patterns:
        rules.append(_rule("read", pattern, "allow"))
    if subfolder == "." or project == "/":  # No rule can keep a search within a subfolder.
        rules.append(_rule("glob", "*", "allow"))
        rules.append(_rule("grep", "*", "allow"))
    if turn.level == "edit":
        for pattern in patterns:
            rules.append(_rule("edit", pattern, "allow"))
        for pattern in (".git", ".git/*", "*/.git", "*/.git/*"):
            rules.append(_rule("edit", pattern, "deny"))
    return rules


def _rule(permission: str, pattern: str, action: str) -> dict[str, str]:
    return {"permission": permission, "pattern": pattern, "action": action}
