"""The questions that several commands ask of a run's events."""

from harness.events import Event, ending_of, latest_header, of_type
from harness.formats.criteria import parse_criterion
from harness.task import OF_THE_ANSWER


def is_program(events: list[Event]) -> bool:
    return bool(latest_header(events)["file"].endswith(".py"))


def model_of(events: list[Event]) -> str:
    """The run's model: the planned one, unless another had to take its place."""
    label = ""
    for event in of_type(events, "run_started", "run_resumed", "model_replaced"):
        if event["type"] != "model_replaced" or event["planned"] == label:
            label = event["model"]
    return label


def answered_without_tools(events: list[Event]) -> bool:
    """Did the model answer from its own head, though it had tools and nothing checked it?"""
    if latest_header(events)["criteria"] or is_program(events) or of_type(events, "tool_call"):
        return False
    if any(turn["steps"] for turn in of_type(events, "cli_turn_ended")):
        return False
    had_tools = any(opened["tools"] for opened in of_type(events, "conversation"))
    return had_tools and ending_of(events)["outcome"] == "done"


def open_question(events: list[Event]) -> Event | None:
    """The question that the run is waiting on, if it is waiting."""
    if ending_of(events)["outcome"] != "waiting":
        return None
    return of_type(events, "waiting")[-1]


def leftovers_of(events: list[Event]) -> dict[str, str]:
    """What tools made outside the run and have not cleared, by name, with their advice on each."""
    latest = {event["name"]: event["advice"] for event in of_type(events, "leftover")}
    return {name: advice for name, advice in latest.items() if advice}


def say_words(events: list[Event]) -> list[str]:
    """The arguments of the command that answers a waiting run."""
    is_approval = of_type(events, "waiting")[-1]["choices"]
    return ["say", "yes" if is_approval else "YOUR ANSWER", latest_header(events)["run"]]


def held_before(events: list[Event]) -> list[str]:
    """The criteria that code found met, and that were so before the run too."""
    evaluations = of_type(events, "checks")
    seen = [text for event in of_type(events, "held_before") for text in event["criteria"]]
    # A command cannot always be tried beforehand. But if the run only read, it passed before too.
    did_nothing = not _had_effects(events)
    held = []
    checks = evaluations[-1]["checks"] if evaluations else []
    for text, check in zip(latest_header(events)["criteria"], checks, strict=False):
        if parse_criterion(text).kind in OF_THE_ANSWER:
            continue
        if check["met"] and check["by"] == "code" and (check["criterion"] in seen or did_nothing):
            held.append(check["criterion"])
    return held


def _had_effects(events: list[Event]) -> bool:
    """Did anything run that is not read-only?"""
    read_only = {tool["name"] for tool in latest_header(events)["tools"] if tool["read_only"]}
    started = {event["tool"] for event in of_type(events, "tool_started")}
    return bool(started - read_only or of_type(events, "cli_turn"))


def words_beside_calls(event: Event) -> str:
    """What the model wrote along with its calls, such as a warning about one of them."""
    message = event["message"] if event["type"] == "model_reply" else None
    if not message or "tool_calls" not in message:
        return ""
    return str(message.get("content") or event.get("then_answer") or "").strip()


def last_turn(events: list[Event]) -> int:
    """The index at which the user's last turn begins, of those that were not wholly undone.

    A turn begins with words that start the run again. Words that steer it, or a plain `resume`,
    belong to the turn that is under way.
    """
    starts, has_just_resumed = [], False
    for index, event in enumerate(events):
        if event["type"] == "turn" and "by_user" in event and has_just_resumed:
            starts.append(index)
        elif event["type"] == "undone" and not event["left"]:
            starts = [start for start in starts if start < event.get("since", 0)]
        if event["type"] in ("run_resumed", "turn", "model_request"):
            has_just_resumed = event["type"] == "run_resumed"
    return starts[-1] if starts else 0
