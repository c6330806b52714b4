"""A project is its folder. If that was moved or copied, a journal's paths are read as today's."""

import os
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.events import Event
from harness.formats import task_file

Moves = list[tuple[str, str]]  # an old folder and today's, the most specific first
CALLS = ("model_reply", "code_call")


def relocated(events: list[Event], home: Path, calls_too: bool = False) -> list[Event]:
    """The events with each path in the project's old folder turned into the same in `home`.

    A call is left as it was made, unless `calls_too`: a replay judges calls, and runs none.
    """
    moves: Moves = []
    header: Event = {}
    result = []
    for event in events:
        if event["type"] in ("run_started", "run_resumed"):
            header = event
            moves = _moves(header, home)
        elif event["type"] == "cleared_up":  # The project may have been in yet another place then.
            moves = _moves(header | event, home)
        if moves and (calls_too or event["type"] not in CALLS):
            event = _moved(event, moves, in_json=event["type"] == "model_reply")
        result.append(event)
    return result


def _moves(header: Event, home: Path) -> Moves:
    old_home = Path(header["config_file"]).parent
    if old_home == home:
        return []
    moves = [(str(old_home), str(home))]
    # A workspace that is named from the project, such as `../app`, is where that name leads today.
    old_workspace = header["workspace"]["root"]
    if not Path(old_workspace).is_relative_to(old_home) and (name := _workspace_name(header)):
        moves.append((old_workspace, os.path.realpath(home / os.path.expanduser(name))))
    return moves


def _workspace_name(header: Event) -> str | None:
    if header.get("workspace_flag"):
        return None
    names = [layer.get("workspace_root") for layer in header["policy"].values()]
    if not header["file"].endswith(".py"):
        try:
            names.insert(0, task_file.split(header["source"], header["file"])[0].workspace)
        except InputError:
            return None
    return next(filter(None, names), "workspace")


def _moved(value: Any, moves: Moves, in_json: bool) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, moves, in_json) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, moves, in_json) for item in value]
    if not isinstance(value, str):
        return value
    for old, new in moves:
        if value == old or value.startswith(f"{old}/"):
            return new + value.removeprefix(old)
        if in_json and f'"{old}/' in value:
            return value.replace(f'"{old}/', f'"{new}/')
    return value
