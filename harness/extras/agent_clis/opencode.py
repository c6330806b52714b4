"""OpenCode, through its HTTP server: the one at `api_base`, else one that we start and stop."""

import itertools
import json
import os
import re
import shutil
import threading
import uuid
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import IO, Any

import httpx

from harness.config import ModelConfig
from harness.errors import InputError
from harness.extras.agent_clis.base import AgentCli, Outcome, Turn, step
from harness.util.deadline import POLL_SECONDS, in_background
from harness.util.secrets import Secrets

STATUS_SECONDS = 1
MAX_ABORTS = 3
MAX_RETRIES = 3  # left alone, it would retry a failing provider for ever


class _Failed(Exception):
    pass


class OpenCode(AgentCli):
    program, package = "opencode", "opencode-ai"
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
        given = secrets.get("OPENCODE_SERVER_PASSWORD") or ""
        self._password = given if config.api_base else uuid.uuid4().hex
        self._server, self._starting = ExitStack(), threading.Lock()

    def problem(self) -> str | None:
        return None if self.config.api_base else super().problem()

    def close(self) -> None:
        super().close()
        self._server.close()

    def take_turn(self, turn: Turn) -> Outcome:
        try:
            self._start(turn)
            session = turn.session or turn.deadline.run(lambda: self._new_session(turn))
            reply = self._send(turn, session)
            used = self._ask(turn, "GET", f"/session/{session}")["tokens"]
            messages = self._ask(turn, "GET", f"/session/{session}/message")
        except _Failed as error:
            return Outcome(error=str(error))
        info = reply["info"]
        read = used["input"] + used["cache"]["read"] + used["cache"]["write"]
        text = "".join(part["text"] for part in reply["parts"] if part["type"] == "text")
        outcome = Outcome(text, session, (read, used["output"] + used["reasoning"]))
        for message in messages:
            if message["info"].get("parentID") == info["parentID"]:
                calls = [part for part in message["parts"] if part["type"] == "tool"]
                outcome.steps += [step(call["tool"], call["state"].get("input")) for call in calls]
        if failed := info.get("error"):
            data = failed.get("data", {})
            outcome.error = f"{failed['name']} {data.get('statusCode', '')}: {data.get('message')}"
        return outcome

    def _start(self, turn: Turn) -> None:
        with self._starting:
            if self._url:
                return
            settings = json.loads(self.secrets.get("OPENCODE_CONFIG_CONTENT") or "{}")
            settings |= {"formatter": False, "lsp": False}  # both run programs from the folder
            env = self.environment() | {
                "OPENCODE_SERVER_USERNAME": "opencode",
                "OPENCODE_SERVER_PASSWORD": self._password,
                "OPENCODE_DISABLE_AUTOUPDATE": "1",
                "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
                "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            }
            program = shutil.which(self.program) or self.program
            argv = [program, "serve", "--pure", "--hostname=127.0.0.1", "--port=0"]
            run = turn.scope.services
            process = self._server.enter_context(run.processes.started(argv, run.folder, env))
            assert process.stdout
            address: Future[str] = Future()
            threading.Thread(target=_listen, args=(process.stdout, address), daemon=True).start()
            self._url = turn.deadline.run(address.result)

    def _new_session(self, turn: Turn) -> str:
        project = self._ask(turn, "GET", "/path")["worktree"]
        title = (
            f"{turn.scope.services.id} {turn.scope.name}"  # without one, a model call makes one up
        )
        body = {"title": title, "permission": _permissions(turn, project)}
        return str(self._ask(turn, "POST", "/session", body)["id"])

    def _send(self, turn: Turn, session: str) -> Any:
        body: dict[str, Any] = {"parts": [{"type": "text", "text": self.quoted(turn.prompt)}]}
        if self._model:
            body["model"] = {"providerID": self._provider, "modelID": self._model}
        if self.config.reasoning_effort:
            body["variant"] = self.config.reasoning_effort
        turn.deadline.check()
        path = f"/session/{session}"
        reply = in_background(lambda: self._ask(turn, "POST", f"{path}/message", body, None))
        try:
            for tick in itertools.count(1):
                if wait([reply], POLL_SECONDS).done:
                    break
                turn.deadline.check()
                if tick % round(STATUS_SECONDS / POLL_SECONDS) == 0:
                    status = self._ask(turn, "GET", "/session/status").get(session, {})
                    if status.get("attempt", 0) > MAX_RETRIES:
                        raise _Failed(f"gave up after {MAX_RETRIES} retries: {status['message']}")
        finally:
            # The server would work on without us. An abort that overtakes the message is lost.
            for _ in range(MAX_ABORTS):
                if not reply.done():
                    with suppress(_Failed):
                        self._ask(turn, "POST", f"{path}/abort")
                    wait([reply], STATUS_SECONDS)
        return reply.result()

    def _ask(
        self, turn: Turn, method: str, path: str, body: Any = None, timeout: float | None = 120
    ) -> Any:
        try:
            response = httpx.request(
                method,
                f"{str(self._url).rstrip('/')}{path}",
                params={"directory": str(turn.folder)},
                json=body,
                auth=("opencode", self._password),
                timeout=timeout,
                trust_env=False,  # it works on our files, so no proxy lies between us
                verify=str(self._url).startswith("https"),  # loading certificates is slow
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            hint = "; start `opencode serve` there, or remove model.api_base"
            raise _Failed(
                f"no reply from {self._url} ({error})" + hint * bool(self.config.api_base)
            ) from None
        if response.status_code == 401:
            raise _Failed(f"{self._url} wants its password; set OPENCODE_SERVER_PASSWORD")
        if response.is_error:
            hint = "; is the model in `opencode models`?" * (response.status_code == 500)
            raise _Failed(f"its server answered {response.status_code}{hint} {response.text}")
        return response.json()


def _listen(output: IO[bytes], address: "Future[str]") -> None:
    """Reads to the end, because a full pipe would stall the server."""
    last = ""
    with output:
        for line in output:
            last = line.decode(errors="replace").strip() or last
            if not address.done() and (found := re.search(r"listening on (http\S+)", last)):
                address.set_result(found[1])
    if not address.done():
        address.set_exception(_Failed(f"`opencode serve` did not start: {last}"))


def _permissions(turn: Turn, project: str) -> list[dict[str, str]]:
    """The last rule that matches decides."""
    rules = [("*", "*", "deny")]
    # Its own boundary is the whole git repository, and paths in rules start there.
    inside = os.path.relpath(turn.folder, project)
    patterns = ["*"] if inside == "." else [inside, f"{inside}/*"]
    if turn.level != "no tools":
        rules += [("read", pattern, "allow") for pattern in patterns]
        if inside == "." or project == "/":  # no rule can keep a search within a subfolder
            rules += [("glob", "*", "allow"), ("grep", "*", "allow")]
    if turn.level == "edit":
        rules += [("edit", pattern, "allow") for pattern in patterns]
        rules += [("edit", pattern, "deny") for pattern in (".git", ".git/*", "*/.git", "*/.git/*")]
    return [dict(zip(("permission", "pattern", "action"), rule, strict=True)) for rule in rules]
