"""One line for each event that a person cares about: live, in `log`, and in the report."""

import re

from harness.events import Event
from harness.text import one_line, printable

HELD_BEFORE = "already held before the run"
NO_CALLS = "the model made no tool call, so it read and changed nothing for this answer"


def describe(event: Event) -> str:
    """Return the event's line, or an empty text if it is not worth one."""
    text = _text(event)
    speaker = event.get("conversation", "main")
    if text and speaker not in ("main", "driver"):
        return f"[{one_line(speaker)}] {text}"
    return text


def _text(event: Event) -> str:
    match event["type"]:
        case "run_started" | "run_resumed":
            line = (
                f"{event['type'].replace('_', ' ')}: {event['run']} on {one_line(event['model'])}"
            )
            if event["chosen_by_auto"]:
                line += " (chosen by `provider: auto`)"
            return line
        case "tool_result":
            call = one_line(f"{event['tool']} {event['about']}", 60)
            detail = one_line(event["content"], 70 if event["status"] == "ok" else 300)
            return (
                f"{call} -> {'failed' if is_failed_command(event) else event['status']}: {detail}"
            )
        case "turn" if "by_user" in event:
            return f"you said: {one_line(event['text'], 90)}"
        case "model_reply" if event["problem"]:
            return f"unusable reply: {event['problem']}"
        case "model_reply" if "tool_calls" not in event["message"]:
            return f"answer: {one_line(event['message']['content'], 90)}"
        case "model_reply" if event.get("not_run"):
            return f"one call at a time, so not run: {one_line(', '.join(event['not_run']))}"
        case "model_error":
            line = f"model error: {one_line(event['error'], 300)}"
            if event.get("retry_in"):
                line += f"; trying again in {event['retry_in']:g} s"
            return line
        case "checks":
            return "\n".join(_check(check) for check in event["checks"])
        case "nudge":
            return f"told the model: {event['text']}"
        case "stuck":
            return "stopped the model: it only repeats itself"
        case "compaction":
            return "shortened or dropped earlier steps to fit the context"
        case "memory" if event["saved"]:
            return f"memory saved: {event['note']}"
        case "memory":
            return f"memory proposed, not saved: {event['note']}"
        case "warning":
            return f"warning: {one_line(event['text'], 600)}"
        case "progress":
            return one_line(event["text"], 300)
        case "run_finished":
            line = event["outcome"].replace("_", " ")
            if event["reason"]:
                line += f": {printable(event['reason']).rstrip()}"
            return str(line)
    return ""


def is_failed_command(result: Event) -> bool:
    """For the model such a command is an ordinary result, but a person should see it as failed."""
    is_command = result["tool"] == "run_shell" and result["status"] == "ok"
    return is_command and re.match(r"exit code (?!0\b)", result["content"]) is not None


def _check(check: Event) -> str:
    verdict = "met" if check["met"] else "NOT MET"
    return f"{verdict} ({check['by']}): {one_line(check['criterion'])}"
