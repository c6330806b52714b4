"""An event: one recorded fact, and one line of a journal.

Each has a `type`, the `time`, and the seconds that have `elapsed` of the run. An event of a
conversation names it under `conversation`. These are the types that the core writes, in the order
of a run, with their main fields:

    run_started, run_resumed  run, model, and the settings that are in force
    conversation              model, system, tools
    turn                      text; by_user if the user said it
    model_request             request, max_tokens, and the tokens and cost_usd that are reserved
    model_reply               request, message, tokens, cost_usd; problem if it is unusable
    model_error               request, error, may_be_billed, retry_in
    nudge                     text: a correction from the harness itself
    code_call                 id, tool, arguments: a call that code makes, and no model
    tool_call                 id, tool, and the gate's action and reason
    approval                  subject, answer
    waiting                   text: a question that nobody is there to answer
    tool_started              id, tool
    tool_result               id, tool, status, content
    stuck                     the model only repeats itself
    checks                    checks: each with criterion, met, by and evidence
    warning                   text
    run_finished              outcome, answer, reason, exit_code
"""

import json
from typing import Any

from harness.errors import InputError

FORMAT = 1
Event = dict[str, Any]


def encode(event: Event) -> bytes:
    return json.dumps(event, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"


def decode(line: bytes, where: str) -> Event:
    """Read one line of a journal. Raises InputError if it is damaged, or from a newer release."""
    try:
        event = json.loads(line)
    except ValueError:
        event = None
    if not isinstance(event, dict) or not {"type", "time", "elapsed"} <= event.keys():
        raise InputError(f"{where}: this line of the journal is damaged")
    if event["type"] == "run_started" and event.get("format") != FORMAT:
        raise InputError(f"{where}: journal format {event.get('format')} needs a newer release")
    return event


def of_type(events: list[Event], *types: str) -> list[Event]:
    return [event for event in events if event["type"] in types]


def latest_header(events: list[Event]) -> Event:
    """The event that began the run, or its latest resume. It holds the settings in force."""
    return of_type(events, "run_started", "run_resumed")[-1]


def ending_of(events: list[Event]) -> Event:
    """How a run that is not running ended."""
    last = of_type(events, "run_started", "run_resumed", "run_finished")[-1]
    if last["type"] == "run_finished":
        return last
    return {"outcome": "crashed", "answer": "", "reason": "its process died without a last word"}
