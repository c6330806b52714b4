"""The report's section on what agent CLIs did beyond our gate. Made from the journal alone."""

from harness.logger import Journal
from harness.util.events import Event, of_type
from harness.util.text import inline

TITLE = "Steps that the gate did not see"
MAX_TURNS = 20
MAX_ITEMS = 20
INTRO = (
    "An agent CLI runs its own tools. The gate, `max_tool_calls` and `undo` do not cover them."
    " Steps are as the CLI told them; changed files come from comparing its folder."
)


def update(journal: Journal) -> None:
    with journal.transaction():
        markdown = _render(journal.events)
        shown = [e["markdown"] for e in of_type(journal.events, "section") if e["title"] == TITLE]
        if shown[-1:] != [markdown]:
            journal.write("section", title=TITLE, markdown=markdown)


def _render(events: list[Event]) -> str:
    ended = {event["turn"]: event for event in of_type(events, "cli_turn_ended")}
    turns = [
        turn
        for turn in of_type(events, "cli_turn")
        if turn["level"] != "no tools" or ended.get(turn["turn"], {}).get("steps")
    ]
    if not turns:
        return "None: every turn of an agent CLI ran with its tools off, in an empty folder."
    parts = [INTRO]
    if len(turns) > MAX_TURNS:
        earlier = [ended.get(turn["turn"], {}) for turn in turns[:-MAX_TURNS]]
        files = sorted({name for end in earlier for name in end.get("changed", [])})
        parts += [f"{len(earlier)} earlier turns are in the journal.", _list("Changed", files)]
    parts += [_turn(turn, ended.get(turn["turn"])) for turn in turns[-MAX_TURNS:]]
    return "\n\n".join(parts)


def _turn(turn: Event, end: Event | None) -> str:
    about = f"{turn['conversation']} on {turn['model']}, {turn['level']}, in {turn['folder']}"
    lines = [f"Turn {turn['turn']}: {inline(about)}", ""]
    if end is None:
        return "\n".join([*lines, "- It was cut off, and what it did is unknown."])
    told = end["steps"] is not None
    lines.append(_list("Steps", end["steps"]) if told else "- Steps: unknown, as it did not finish")
    if turn["level"] == "edit":
        lines.append(_list("Changed", end["changed"]))
    return "\n".join(lines)


def _list(title: str, items: list[str]) -> str:
    more = [f"{len(items) - MAX_ITEMS} more in the journal"] if len(items) > MAX_ITEMS else []
    return f"- {title}: {'; '.join([*map(inline, items[:MAX_ITEMS]), *more]) or 'none'}"
