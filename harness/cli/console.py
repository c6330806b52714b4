"""One line for each event that a person cares about: live, in `log`, and in the report."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from harness.logger import Event, of_type
from harness.util.text import one_line, printable

RED, GREEN, YELLOW = 31, 32, 33


def latest_header(events: list[Event]) -> Event:
    return of_type(events, "run_started", "run_resumed")[-1]


def ending_of(events: list[Event]) -> Event:
    """For a run that is not running."""
    last = of_type(events, "run_started", "run_resumed", "run_finished")[-1]
    crashed = {"outcome": "crashed", "answer": "", "reason": "its process died without a last word"}
    return last if last["type"] == "run_finished" else crashed


def model_of(events: list[Event]) -> str:
    """The run's model: the planned one, unless another had to take its place."""
    label = ""
    for event in of_type(events, "run_started", "run_resumed", "model_replaced"):
        if event["type"] != "model_replaced" or event["planned"] == label:
            label = event["model"]
    return label


def describe(event: Event) -> str:
    speaker = event.get("conversation", "main")
    text = _text(event)
    return f"[{one_line(speaker)}] {text}" if text and speaker not in ("main", "driver") else text


def _text(e: Event) -> str:
    match e["type"]:
        case "run_started" | "run_resumed":
            how = " (chosen by `provider: auto`)" * e["chosen_by_auto"]
            return f"{e['type'].replace('_', ' ')}: {e['run']} on {one_line(e['model'])}{how}"
        case "tool_result":
            call = one_line(f"{e['tool']} {e['about']}", 60)
            detail = one_line(e["content"], 70 if e["status"] == "ok" else 300)
            return f"{call} -> {e['status']}: {detail}"
        case "model_reply" if e["problem"]:
            return f"unusable reply: {e['problem']}"
        case "model_reply" if "tool_calls" not in e["message"]:
            return f"answer: {one_line(e['message']['content'], 90)}"
        case "model_error":
            retry = f"; trying again in {e['retry_in']:g} s" if e.get("retry_in") else ""
            return f"model error: {one_line(e['error'], 300)}{retry}"
        case "checks" if e["checks"]:
            return "\n".join(
                f"{'met' if c['met'] else 'NOT MET'} ({c['by']}): {one_line(c['criterion'])}"
                for c in e["checks"]
            )
        case "nudge":
            return f"told the model: {e['text']}"
        case "stuck":
            return "stopped the model: it only repeats itself"
        case "compaction":
            return "dropped or cut earlier steps to fit the context"
        case "memory":
            return f"memory {'saved' if e['saved'] else 'proposed, not saved'}: {e['note']}"
        case "warning":
            return f"warning: {one_line(e['text'], 600)}"
        case "progress":
            return one_line(e["text"], 300)
        case "run_finished":
            reason = f": {printable(e['reason']).rstrip()}" if e["reason"] else ""
            return e["outcome"].replace("_", " ") + reason
    return ""


def paint(text: str, colour: int | None, stream: TextIO) -> str:
    wanted = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\033[{colour}m{text}\033[0m" if colour and wanted else text


class Console:
    """A journal listener. What a program prints goes to `program_output`."""

    def __init__(
        self, progress: TextIO | None = None, program_output: TextIO | None = None
    ) -> None:
        self._progress = progress or sys.stderr
        self._output = program_output or self._progress

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # a closed pipe or terminal must not end the run
            if event["type"] == "output":
                print(printable(event["text"]), file=self._output, flush=True)
            elif line := describe(event):
                print(paint(line, _colour(event), self._progress), file=self._progress, flush=True)


def _colour(event: Event) -> int | None:
    if event["type"] == "run_finished":
        return GREEN if event["outcome"] == "done" else RED
    troubled = event["type"] == "tool_result" and event["status"] != "ok"
    return YELLOW if troubled or event["type"] in ("warning", "model_error", "stuck") else None
