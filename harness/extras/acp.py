"""The Agent Client Protocol, version 1: each session of an editor is a conversation with a run."""

import asyncio
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from acp import Client, RequestError, schema

from harness.approval import BY_NOBODY, Answer, Question
from harness.deadline import POLL_SECONDS
from harness.errors import InputError
from harness.events import Event
from harness.report import describe, is_failed_command
from harness.runs.live_replies import LiveReplies
from harness.runs.options import Options, Origin
from harness.runs.project import CONFIG_NAME
from harness.runs.services import Services
from harness.runs.session import Session
from harness.version import __version__

KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read",
    "list_files": "search",
    "search_files": "search",
    "write_file": "edit",
    "edit_file": "edit",
    "run_shell": "execute",
    "web_search": "fetch",
}
OPTIONS: dict[str, schema.PermissionOptionKind] = {
    "yes": "allow_once",
    "always": "allow_always",
    "no": "reject_once",
}
TOLD_IN_WORDS = ("warning", "progress", "checks", "stuck", "model_error", "memory")
FAILURES = ("bad_input", "model_failure", "error")
FAILED = -32603  # JSON-RPC's code for an error on our side


class Agent:
    """The SDK calls these methods, with the parameters that the client sent."""

    def __init__(self, options: Options, environment: Mapping[str, str], yes: bool) -> None:
        self._options, self._environment, self._yes = options, environment, yes
        self._chats: dict[str, _Chat] = {}

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_capabilities=schema.AgentCapabilities(load_session=False),
            agent_info=schema.Implementation(name="agent-harness", version=__version__),
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        folder = Path(cwd)
        if not folder.is_absolute() or not folder.is_dir():
            raise RequestError.invalid_params({"cwd": f"{cwd} is no absolute path of a folder"})
        folder = folder.resolve()
        setting, variables = _servers(mcp_servers or [])
        options = replace(
            self._options,
            workspace=folder,
            origin=Origin(folder / CONFIG_NAME, is_trusted=False),  # unless the user marked it
            settings=(*self._options.settings, setting),
        )
        try:
            chat = _Chat(self._client, options, {**self._environment, **variables}, self._yes)
        except InputError as error:
            raise RequestError(FAILED, str(error)) from None
        self._chats[chat.id] = chat
        return schema.NewSessionResponse(session_id=chat.id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        if session_id not in self._chats:
            raise RequestError.session_not_found(session_id)
        text = "\n".join(map(_words_of, prompt)).strip()
        if not text:
            raise RequestError.invalid_params({"prompt": "it is empty"})
        try:
            return schema.PromptResponse(stop_reason=await self._chats[session_id].turn(text))
        except InputError as error:
            raise RequestError(FAILED, str(error)) from None

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._chats:
            self._chats[session_id].session.stop()

    def close(self) -> None:
        for chat in self._chats.values():
            chat.session.close()


def _servers(servers: list[Any]) -> tuple[str, dict[str, str]]:
    """A setting that names the servers. It is recorded, so their variables' values stay apart."""
    config, variables = {}, {}
    for number, server in enumerate(servers):
        if not isinstance(server, schema.McpServerStdio):
            raise RequestError.invalid_params({"mcpServers": f"{server.name} has no command"})
        env = {}
        for variable in server.env:
            name = re.sub(r"\W", "_", f"ACP_{number}_{variable.name}")
            variables[name], env[variable.name] = variable.value, f"${{{name}:-}}"
        name = re.sub(r"[^A-Za-z0-9-]+", "_", server.name)
        config[name] = {"command": server.command, "args": server.args, "env": env}
    return f"mcp={json.dumps(config, ensure_ascii=False)}", variables


def _words_of(block: Any) -> str:
    """A link is only named. The model reads the file through the gate, as it would any other."""
    if block.type == "resource_link":
        return unquote(block.uri.removeprefix("file://"))
    if block.type != "text":
        raise RequestError.invalid_params({"prompt": f"a block of type {block.type} is not taken"})
    return str(block.text)


class _Chat:
    """One session: tells the client what its run does, and asks it what the gate asks."""

    def __init__(
        self, client: Client, options: Options, environment: Mapping[str, str], yes: bool
    ) -> None:
        self.id = uuid.uuid4().hex
        self.session = Session(options, environment, yes, self._around)
        self._client = client
        self._replies: LiveReplies | None = None
        self._is_in_turn = False
        self._sent = ""  # of the reply that is being written
        self._calls: dict[str, schema.ToolCallUpdate] = {}  # those without a result

    @contextmanager
    def _around(self, services: Services) -> Iterator[None]:
        self._replies = LiveReplies(services)
        yield

    async def turn(self, text: str) -> schema.StopReason:
        if self._is_in_turn:
            raise RequestError.invalid_request({"prompt": "the last one is still open"})
        self._is_in_turn = True
        self.session.say(text)
        try:
            await self._follow()
        finally:  # The client may have withdrawn its request.
            self._is_in_turn = False
            self.session.stop()
        ending = self.session.finish_turn()
        if ending["outcome"] in FAILURES:
            raise RequestError(FAILED, ending["reason"])
        if ending["outcome"] == "interrupted":
            return "cancelled"
        if ending["reason"]:
            await self._say(ending["reason"], is_whole=True)
        if ending["outcome"] == "budget":
            return "max_tokens" if "tokens" in ending["reason"] else "max_turn_requests"
        return "end_turn"

    async def _follow(self) -> None:
        news = self.session.news
        while self.session.is_busy or news:
            replies = dict(self._replies.so_far()) if self._replies else {}
            if not news:
                await self._say(replies.get("main", self._sent))
                await asyncio.sleep(POLL_SECONDS)
            elif isinstance(item := news.popleft(), Question):
                asking = asyncio.create_task(self._ask(item))
                while self.session.is_busy and not asking.done():  # A cancel needs no answer.
                    await asyncio.wait([asking], timeout=POLL_SECONDS)
                if not asking.cancel():
                    asking.result()
            else:
                await self._tell(item)

    async def _say(self, text: str, is_whole: bool = False) -> None:
        """Send what the client lacks of a text. What it has cannot be taken back."""
        new = text.removeprefix(self._sent) if text.startswith(self._sent) else f"\n\n{text}"
        self._sent = "" if is_whole else text
        if is_whole and text:
            new += "\n\n"
        if new:
            await self._send(schema.AgentMessageChunk(content=_text(new)))

    async def _tell(self, event: Event) -> None:
        if event["type"] == "model_reply" and event["conversation"] == "main":
            text = (event["message"] or {}).get("content") or event.get("then_answer")
            await self._say(text or "", is_whole=True)
        elif event["type"] in TOLD_IN_WORDS and describe(event):
            await self._say(describe(event), is_whole=True)
        elif event["type"] == "tool_call":
            title, kind = f"{event['tool']} {event['about']}", KINDS.get(event["tool"], "other")
            call = {"tool_call_id": event["id"], "title": title, "kind": kind, "status": "pending"}
            self._calls[event["id"]] = schema.ToolCallUpdate(**call)
            await self._send(schema.ToolCallStart(**call))
        elif event["type"] == "tool_started":
            await self._send(
                schema.ToolCallProgress(tool_call_id=event["id"], status="in_progress")
            )
        elif event["type"] == "tool_result" and self._calls.pop(event["id"], None):
            has_worked = event["status"] == "ok" and not is_failed_command(event)
            update = schema.ToolCallProgress(
                tool_call_id=event["id"],
                status="completed" if has_worked else "failed",
                content=[schema.ContentToolCallContent(content=_text(event["content"]))],
            )
            await self._send(update)

    async def _ask(self, question: Question) -> None:
        if not question.choices:  # The turn ends with the question, and the next prompt answers.
            self.session.answer(question, Answer(BY_NOBODY))
            return
        call = schema.ToolCallUpdate(tool_call_id=uuid.uuid4().hex, title=question.text)
        if question.subject and self._calls:
            call = list(self._calls.values())[-1]
        call.content = [schema.ContentToolCallContent(content=_text(question.text))]
        call.content += _diffs(question.text, self.session.plan.workspace.root, call.kind)
        names = {"yes": "Allow", "always": f"Always allow {question.scope}".strip(), "no": "Reject"}
        options = [
            schema.PermissionOption(option_id=choice, name=names[choice], kind=OPTIONS[choice])
            for choice in question.choices
        ]
        response = await self._client.request_permission(
            session_id=self.id, tool_call=call, options=options
        )
        if response.outcome.outcome == "cancelled":
            self.session.stop()
        else:
            choice = response.outcome.option_id
            self.session.answer(question, Answer(choice if choice in question.choices else "no"))

    async def _send(self, update: Any) -> None:
        await self._client.session_update(session_id=self.id, update=update)


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _diffs(preview: str, root: Path, kind: str | None) -> list[schema.FileEditToolCallContent]:
    """Each hunk of an edit's preview as its old and new text, for the editor to compare."""
    name = re.search(r"^\+\+\+ b/(.*)$", preview, re.MULTILINE)
    if kind != "edit" or not name:
        return []
    diffs = []
    for hunk in re.split(r"(?m)^@@ .*\n", preview)[1:]:
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] in " -")
        new = "".join(line[1:] for line in lines if line[0] in " +")
        path = str(root / name[1])
        diffs.append(schema.FileEditToolCallContent(path=path, old_text=old or None, new_text=new))
    return diffs
