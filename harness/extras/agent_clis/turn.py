"""Prepare a CLI's next turn: where it runs, in which session, and what it is told."""

from dataclasses import dataclass
from pathlib import Path

from harness.deadline import Deadline
from harness.events import Event, of_type
from harness.extras.agent_clis.rights import Cli, Level, Scope, level_for
from harness.files.writing import write_atomically
from harness.history import Message
from harness.model import Request

UNKNOWN = (
    "An earlier attempt was interrupted and its outcome is unknown: it may have changed files."
    " Check before you repeat any of it."
)
NO_ANSWER = "Your last reply was not usable. Do not redo any work; give your answer as plain text."


@dataclass(frozen=True)
class Turn:
    scope: Scope
    deadline: Deadline
    prompt: str
    level: Level
    folder: Path
    setting: list[str | None]  # A session can go on only while all of this stays the same.
    session: str | None  # None starts a new session.
    session_tokens: tuple[int, int] | None  # The CLI counted these at the session's last turn.


def prepare_turn(cli: Cli, scope: Scope, request: Request) -> Turn:
    level = level_for(scope, cli)
    folder = scope.workspace.root
    if level == "no tools":
        folder = _empty_folder(scope.services.folder)
    folder.mkdir(parents=True, exist_ok=True)
    setting = [cli.label, cli.config.api_base, cli.config.reasoning_effort, level, str(folder)]

    # A session is tied to its folder and rights, and a failure leaves it in an unknown state.
    last_reply, unfinished = _since_last_reply(scope)
    previous = last_reply.get("cli", {})
    session = None
    if not unfinished and previous.get("setting") == setting:
        session = previous["session"]
    session_tokens = previous.get("counted") if session else None

    was_unusable = bool(last_reply.get("problem"))
    parts = _prompt_parts(request.messages, session, was_unusable)
    if any(attempt["level"] == "edit" for attempt in unfinished):
        warning = f"a turn of {scope.name} with edit rights did not finish; it is told so"
        scope.services.warn(warning)
        parts.append(UNKNOWN)
    prompt = "\n\n".join(parts)
    return Turn(scope, request.deadline, prompt, level, folder, setting, session, session_tokens)


def _empty_folder(run_folder: Path) -> Path:
    """Return a folder with a `.git` above it, where a CLI stops looking for instructions."""
    git_head = run_folder / "cli" / ".git" / "HEAD"
    if not git_head.exists():
        write_atomically(git_head, b"ref: refs/heads/none\n")
    return run_folder / "cli" / "empty"


def _since_last_reply(scope: Scope) -> tuple[Event, list[Event]]:
    """Return the conversation's last reply, and the turns that began after it and brought none."""
    unfinished: list[Event] = []
    for event in reversed(of_type(scope.services.journal.events, "model_reply", "cli_turn")):
        if event["conversation"] != scope.name:
            continue
        if event["type"] == "model_reply":
            return event, unfinished
        unfinished.append(event)
    return {}, unfinished


def _prompt_parts(messages: list[Message], session: str | None, was_unusable: bool) -> list[str]:
    """A session that goes on needs only what is new. A new session needs everything."""
    if session and was_unusable:
        return [NO_ANSWER]
    if session:
        return [messages[-1]["content"]]

    system, *past, newest = messages
    parts = [system["content"]]
    if past:
        parts.append("The conversation so far, for context only. Act on the newest message.")
        for message in past:
            content = message.get("content") or message.get("tool_calls")
            parts.append(f"[{message['role']}]\n{content}")
        parts.append(f"[newest message, {newest['role']}]")
    parts.append(newest["content"])
    if was_unusable:
        parts.append(NO_ANSWER)
    return parts
