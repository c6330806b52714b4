"""The report, and the line that stands for each event. Both are made from the journal alone."""

import re
from collections.abc import Sequence
from typing import Any

from harness.budget import Usage
from harness.events import Event, ending_of, latest_header, of_type
from harness.text import dollars, fenced, inline, one_line, printable, table

MAX_ROWS = 40
APPROVALS = {
    "yes": "approved by a person",
    "always": "approved by a person, for the whole run",
    "--yes": "approved by --yes",
    "function": "approved by the caller's function",
    "no": "denied by a person",
    "no_terminal": "denied, with no terminal to ask at",
}


def result(events: list[Event]) -> dict[str, Any]:
    ending, evaluations = ending_of(events), of_type(events, "checks")
    return {
        "run": latest_header(events)["run"],
        "outcome": ending["outcome"],
        "answer": ending["answer"],
        "checks": evaluations[-1]["checks"] if evaluations else [],
        "usage": usage_of(events).totals(),
    }


def usage_of(events: list[Event]) -> Usage:
    usage = Usage()
    for event in events:
        usage.apply(event)
    return usage


def markdown(events: list[Event], bodies: dict[str, str], lead: Sequence[str] = ()) -> str:
    """The report opens with the outcome, and leaves out the sections that are empty."""
    ending = ending_of(events)
    parts = [f"# Outcome: {ending['outcome'].replace('_', ' ')}"]
    if ending["reason"]:
        parts.append(fenced(ending["reason"]))
    parts += lead
    parts += [f"## {title}\n\n{body}" for title, body in bodies.items() if body]
    return "\n\n".join(parts) + "\n"


def sections(events: list[Event]) -> dict[str, str]:
    """Each section's Markdown, by its title. Text from users, models and tools stays text."""
    summary = result(events)
    return {
        "Done means": _checks(summary["checks"]),
        "Answer": fenced(summary["answer"]) if summary["answer"] else "",
        "Approvals and refusals": _approvals_and_refusals(events),
        "Failures": bullets([describe(event) for event in events if _is_failure(event)]),
        "Warnings": warnings(events),
        "Usage": _usage(events),
        "Timeline": _timeline(events),
    }


def _checks(checks: list[Event]) -> str:
    parts = []
    for check in checks:
        verdict = "Met" if check["met"] else "NOT MET"
        parts.append(f"**{verdict}** ({check['by']}): {inline(check['criterion'])}")
        parts.append(fenced(check["evidence"]))
    return "\n\n".join(parts) or "Nothing was checked."


def _approvals_and_refusals(events: list[Event]) -> str:
    lines = []
    for event in of_type(events, "approval", "tool_result"):
        if event["type"] == "approval":
            line = f"{event['subject']} {event['about']}: {APPROVALS[event['answer']]}"
            lines.append(f"{line} ({event['reason']})" if event.get("reason") else line)
        elif event["status"] in ("refused", "denied"):
            lines.append(describe(event))
    return bullets(lines)


def _is_failure(event: Event) -> bool:
    if event["type"] == "tool_result":
        return event["status"] in ("error", "invalid", "unknown")
    return event["type"] == "model_error" or bool(event.get("problem"))


def warnings(events: list[Event]) -> str:
    return bullets([event["text"] for event in of_type(events, "warning")])


def _usage(events: list[Event]) -> str:
    """A table of the spend against the limits."""
    usage = usage_of(events)
    used, unreported = usage.totals(), len(usage.reserved)
    limits = latest_header(events)["config"]["budget"]
    rows = []
    for name, spent, key in [
        ("Model calls", used["llm_calls"], "max_llm_calls"),
        ("Tool calls", used["tool_calls"], "max_tool_calls"),
        ("Tokens", used["tokens"], "max_total_tokens"),
        ("Cost", dollars(used["cost_usd"]), "max_cost_usd"),
        ("Seconds", f"{events[-1]['elapsed']:.1f}", "max_wall_seconds"),
    ]:
        rows.append((name, spent, "none" if limits[key] is None else limits[key]))
    text = table(["", "Used", "Limit"], rows)
    if unreported:
        text += (
            f"\n\n{unreported} of the requests reported no usage. They are left out above,"
            " and count against the limits at their worst case."
        )
    return text


def _timeline(events: list[Event]) -> str:
    rows = []
    for event in events:
        lines = describe(event).splitlines()
        if event["type"] != "checks":  # Each check has a line. Other long texts stand elsewhere.
            lines = lines[:1]
        rows += [f"{event['elapsed']:.1f} s: {line}" for line in lines]
    return bullets(rows)


def bullets(lines: list[str], line_chars: int = 400) -> str:
    """A Markdown list, with its middle left out if it is long."""
    if len(lines) > MAX_ROWS:
        half = MAX_ROWS // 2
        lines = [*lines[:half], f"({len(lines) - MAX_ROWS} more in the journal)", *lines[-half:]]
    return "\n".join(f"- {inline(line, line_chars)}" for line in lines)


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
            if event.get("chosen_by_auto"):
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
            return f"told the model: {event.get('about') or event['text']}"
        case "stuck":
            return "stopped the model: it only repeats itself"
        case "compaction" if event.get("afresh"):
            return "left out the earlier steps, for a fresh attempt"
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
