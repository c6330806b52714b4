"""The report and the `--json` result. Both are made from the journal's events and nothing else."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.budget import Usage
from harness.cli.console import describe, ending_of, latest_header, model_of
from harness.logger import Event, of_type
from harness.system.workspace import write_atomically
from harness.util.text import clip, dollars, fenced, inline, table

MAX_ROWS = 40
NO_CALLS = "the model made no tool call, so it read and changed nothing for this answer"
ANSWERS = {
    "yes": "approved by a person",
    "always": "approved by a person, for the whole run",
    "--yes": "approved by --yes",
    "no": "denied by a person",
    "no_terminal": "denied, with no terminal to ask at",
}


def result(events: list[Event]) -> dict[str, Any]:
    header, ending = latest_header(events), ending_of(events)
    printed = "\n".join(event["text"] for event in of_type(events, "output"))
    return {
        "run": header["run"],
        "outcome": ending["outcome"],
        "answer": clip(printed, 20_000) if header["file"].endswith(".py") else ending["answer"],
        "checks": [{"checks": []}, *of_type(events, "checks")][-1]["checks"],
        "usage": Usage.of(events).as_json(),
        "report": header["report"],
    }


def answered_without_tools(events: list[Event]) -> bool:
    """Did the model answer from its own head, though it had tools and nothing checked it?"""
    header = latest_header(events)
    if header["criteria"] or header["file"].endswith(".py") or of_type(events, "tool_call"):
        return False
    if any(turn["steps"] for turn in of_type(events, "cli_turn_ended")):
        return False
    had_tools = any(opened["tools"] for opened in of_type(events, "conversation"))
    return had_tools and ending_of(events)["outcome"] == "done"


def write(events: list[Event]) -> None:
    write_atomically(Path(latest_header(events)["report"]), render(events).encode())


def render(events: list[Event]) -> str:
    header, facts, reason = latest_header(events), result(events), ending_of(events)["reason"]
    began = datetime.fromtimestamp(events[0]["time"], UTC)
    about = f"{Path(header['file']).name}, {model_of(events)}, {began:%Y-%m-%d %H:%M} UTC"
    top = [f"# Outcome: {facts['outcome'].replace('_', ' ')}", reason and fenced(reason)]
    timeline = [f"{e['elapsed']:.1f} s: {line}" for e in events for line in _lines(e)]
    sections = {
        "Done means": _checks(header, facts["checks"]),
        "Answer": facts["answer"]
        and "\n\n".join(
            [fenced(facts["answer"]), *[f"Note: {NO_CALLS}."] * answered_without_tools(events)]
        ),
        **{inline(e["title"]): e["markdown"] for e in of_type(events, "section")},
        "Files changed": _files(events),
        "Approvals and refusals": _bullets(_permissions(events)),
        "Failures": _bullets([describe(event) for event in events if _is_failure(event)]),
        "Warnings": _bullets([event["text"] for event in of_type(events, "warning")]),
        "Asked of the model, not enforced": _bullets(header["not_enforced"]),
        "Memory proposed": _bullets([describe(event) for event in of_type(events, "memory")]),
        "Usage": _usage(events, header["config"]["budget"]),
        "Timeline": _bullets(timeline),
    }
    body = [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(filter(None, [*top, f"Run {facts['run']}: {inline(about)}.", *body])) + "\n"


def _lines(event: Event) -> list[str]:
    return describe(event).splitlines()[: None if event["type"] == "checks" else 1]


def _checks(header: Event, checks: list[Event]) -> str:
    if not header["criteria"]:
        return "Nothing was checked: there are no criteria."
    if not checks:
        return "Not checked, as the run ended first:\n\n" + _bullets(header["criteria"])
    return "\n\n".join(
        f"**{'Met' if c['met'] else 'NOT MET'}** ({c['by']}): {inline(c['criterion'])}\n\n"
        + fenced(c["evidence"])
        for c in checks
    )


def _files(events: list[Event]) -> str:
    diffs: dict[str, list[str]] = {}
    for event in of_type(events, "file_change", "file_change_failed"):
        if event["type"] == "file_change":
            diffs.setdefault(event["name"], []).append(event["diff"])
        else:
            diffs.get(event["name"], [])[-1:] = []
    parts = [
        f"### {inline(name)}\n\n" + fenced(clip("".join(steps), 12_000), "diff")
        for name, steps in diffs.items()
        if steps
    ]
    touched = {name for event in of_type(events, "files_touched") for name in event["names"]}
    if others := sorted(touched - diffs.keys()):
        parts += ["Changed by other means than the file tools, so beyond `undo`:", _bullets(others)]
    return "\n\n".join(parts) or "None."


def _permissions(events: list[Event]) -> list[str]:
    return [
        f"{e['subject']} {e['about']}: {ANSWERS[e['answer']]}"
        if e["type"] == "approval"
        else describe(e)
        for e in of_type(events, "approval", "tool_result")
        if e["type"] == "approval" or e["status"] in ("refused", "denied")
    ]


def _is_failure(event: Event) -> bool:
    if event["type"] == "tool_result":
        return event["status"] in ("error", "invalid", "unknown")
    return event["type"] == "model_error" or bool(event.get("problem"))


def _usage(events: list[Event], limits: dict[str, Any]) -> str:
    used = Usage.of(events)
    rows = [
        ("Model calls", used.llm_calls, "max_llm_calls"),
        ("Tool calls", used.tool_calls, "max_tool_calls"),
        ("Tokens", used.tokens, "max_total_tokens"),
        ("Cost", dollars(used.as_json()["cost_usd"]), "max_cost_usd"),
        ("Seconds", f"{events[-1]['elapsed']:.1f}", "max_wall_seconds"),
    ]
    cells = [
        (name, spent, "none" if limits[key] is None else limits[key]) for name, spent, key in rows
    ]
    text = table(["", "Used", "Limit"], cells)
    if used.reserved:
        text += (
            f"\n\n{len(used.reserved)} of the requests reported no usage. They are left out above,"
            " and count against the limits at their worst case."
        )
    return text


def _bullets(lines: list[str]) -> str:
    if len(lines) > MAX_ROWS:
        half = MAX_ROWS // 2
        lines = [*lines[:half], f"({len(lines) - MAX_ROWS} more in the journal)", *lines[-half:]]
    return "\n".join(f"- {inline(line)}" for line in lines)
