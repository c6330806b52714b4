"""The report and the `--json` result. Both are made from the journal's events and nothing else."""

from pathlib import Path
from typing import Any

from harness import report_sections as sections
from harness.budget import Usage
from harness.events import Event, ending_of, is_program, latest_header, of_type, open_question
from harness.files.writing import write_atomically
from harness.text import clip


def usage_of(events: list[Event]) -> Usage:
    usage = Usage()
    for event in events:
        usage.apply(event)
    return usage


def result(events: list[Event]) -> dict[str, Any]:
    header, ending = latest_header(events), ending_of(events)
    answer = ending["answer"]
    if is_program(events):  # A program's answer is what it printed.
        answer = clip("\n".join(event["text"] for event in of_type(events, "output")), 20_000)
    evaluations = of_type(events, "checks")
    summary = {
        "run": header["run"],
        "outcome": ending["outcome"],
        "answer": answer,
        "checks": evaluations[-1]["checks"] if evaluations else [],
        "usage": usage_of(events).totals(),
        "report": header["report"],
    }
    if question := open_question(events):
        summary["question"] = question["text"]
    return summary


def write(events: list[Event]) -> None:
    """Write the Markdown report. It opens with the outcome, and leaves out empty sections."""
    header, summary = latest_header(events), result(events)
    bodies = {
        "Done means": sections.checks(header["criteria"], summary["checks"], events),
        "Answer": sections.answer(summary["answer"], events),
        "Conversation": sections.conversation(events),
        **sections.added_by_tools(events),
        "Files changed": sections.files_changed(events),
        "Approvals and refusals": sections.approvals_and_refusals(events),
        "Failures": sections.failures(events),
        "Warnings": sections.warnings(events),
        "Asked of the model, not enforced": sections.bullets(header["not_enforced"]),
        "Memory proposed": sections.memory(events),
        "Usage": sections.usage(summary["usage"], len(usage_of(events).reserved), events),
        "Timeline": sections.timeline(events),
    }
    parts = [sections.heading(events)]
    for title, body in bodies.items():
        if body:
            parts.append(f"## {title}\n\n{body}")
    write_atomically(Path(header["report"]), ("\n\n".join(parts) + "\n").encode())
