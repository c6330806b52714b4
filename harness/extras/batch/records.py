"""What an item's journal says, in the few fields that the batch keeps for each attempt."""

from itertools import dropwhile
from pathlib import Path
from typing import Any

from harness import logger, report
from harness.approval import BY_NOBODY
from harness.errors import InputError
from harness.events import Event, ending_of, latest_header, of_type
from harness.models import faults
from harness.text import one_line

TOO_MANY_REQUESTS = 429
NO_ACCESS = (401, 402)


def events_of(folder: Path) -> list[Event]:
    """An item's events. There are none if it never began."""
    journal = folder / logger.FILE_NAME
    if not journal.exists() or b"\n" not in journal.read_bytes():
        return []
    return logger.read(journal)


def summary(folder: Path) -> dict[str, Any]:
    events = events_of(folder)
    if not events:
        raise InputError(f"the item {folder.name} left no journal")
    ending, used = ending_of(events), report.usage_of(events)
    checks = of_type(events, "checks")[-1:]
    criteria = latest_header(events)["criteria"]  # as written, so that all inputs group together
    verdicts = checks[0]["checks"] if checks and ending["outcome"] in ("not_done", "stuck") else []
    held = [text for event in of_type(events, "held_before")[:1] for text in event["criteria"]]
    approvals = [event["answer"] for event in of_type(events, "approval")]
    unmet = [f"{each['criterion']}: {each['evidence']}" for each in verdicts if not each["met"]]
    return {
        "outcome": ending["outcome"],
        "answer": ending["answer"],
        "reason": "; ".join(one_line(text, 300) for text in [ending["reason"], *unmet] if text),
        "held_up_by": held_up_by(events),
        "usage": used.totals(),
        "at_most_usd": at_most_usd(events),
        "seconds": events[-1]["elapsed"],
        "unmet": [
            text for text, check in zip(criteria, verdicts, strict=False) if not check["met"]
        ],
        "second_chances": _second_chances(events),
        "held_before": bool(held) and len(held) == len(criteria),
        "lacked_approval": BY_NOBODY in approvals,
        "got_replies": bool(of_type(events, "model_reply")),
        "rate_limited": seconds_rate_limited(events[events.index(latest_header(events)) :]) > 0,
    }


def held_up_by(events: list[Event]) -> str | None:
    """Why the item has no result of its own, if it has none. Another attempt may then get one."""
    ending = ending_of(events)
    outcome, reason = ending["outcome"], ending["reason"]
    header = latest_header(events)
    if outcome in ("crashed", "interrupted") or ending.get("disk_fault"):
        return "interruption"
    if outcome == "bad_input":
        return "set-up"
    if outcome == "budget" and reason.startswith("max_cost_usd") and header.get("rationed"):
        return "allowance"
    is_late = outcome == "budget" and reason.startswith("max_wall_seconds")
    if is_late and seconds_rate_limited(events[events.index(header) :]):
        return "rate limit"
    last = of_type(events, "model_reply", "model_error")[-1:]
    if not last or last[0]["type"] == "model_reply":
        return None  # Unusable replies are the model's own failure.
    error = last[0]
    if outcome != "model_failure" and not (is_late and error.get("retry_in")):
        return None
    if _is_rate_limit(error):
        return "rate limit"
    is_spent_quota = error.get("status") == TOO_MANY_REQUESTS
    if error.get("status") in NO_ACCESS or is_spent_quota:
        return "set-up"
    if error.get("kind") == "too_long":
        return None  # Left out, the hardest inputs would not count against a small context.
    is_fatal = error.get("kind") == "fatal"
    if is_fatal and not faults.is_about_the_content(error.get("status"), error["error"]):
        return "refusal"
    return "service"


def is_over(events: list[Event]) -> bool:
    return held_up_by(events) is None


def at_most_usd(events: list[Event]) -> float:
    """What the item has cost, with each request of unknown usage at its worst case."""
    used = report.usage_of(events)
    return used.cost_usd + sum(event["cost_usd"] or 0 for event in used.reserved.values())


def seconds_rate_limited(events: list[Event]) -> float:
    waits = [error.get("retry_in") for error in filter(_is_rate_limit, events)]
    return sum(filter(None, waits))


def _is_rate_limit(event: Event) -> bool:
    is_busy = event["type"] == "model_error" and event.get("status") == TOO_MANY_REQUESTS
    return is_busy and event.get("kind") == "retryable"


def _second_chances(events: list[Event]) -> int:
    """How often the checks sent the model back to work after an answer."""
    main = [event for event in events if event.get("conversation") == "main"]
    since_a_reply = dropwhile(lambda event: event["type"] != "model_reply", main)
    return sum(event["type"] == "turn" and "by_user" not in event for event in since_a_reply)
