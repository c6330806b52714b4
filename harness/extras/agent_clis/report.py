"""The report's section on what agent CLIs did beyond our gate. Made from the journal alone."""

from harness.events import Event, of_type
from harness.logger import Journal
from harness.text import inline

TITLE = "Steps that the gate did not see"
MAX_TURNS = 20
MAX_ITEMS = 20
INTRO = (
    "An agent CLI runs its own tools. The gate and `max_tool_calls` do not cover them."
    " Steps are as the CLI told them; changed files come from comparing its folder."
)


def update(journal: Journal) -> None:
    """Write the section again, unless it would be the same as the last time."""
    with journal.transaction():
        markdown = _render(journal.events)
        shown = None
        for section in of_type(journal.events, "section"):
            if section["title"] == TITLE:
                shown = section["markdown"]
        if markdown != shown:
            journal.write("section", title=TITLE, markdown=markdown)


def _render(events: list[Event]) -> str:
    endings = {event["turn"]: event for event in of_type(events, "cli_turn_ended")}
    turns = []
    for turn in of_type(events, "cli_turn"):
        ending = endings.get(turn["turn"], {})
        if turn["level"] != "no tools" or ending.get("steps"):
            turns.append(turn)
    if not turns:
        return "None: every turn of an agent CLI ran with its tools off, in an empty folder."

    parts = [INTRO]
    earlier = turns[:-MAX_TURNS]
    if earlier:
        files = set()
        for turn in earlier:
            files.update(endings.get(turn["turn"], {}).get("changed", []))
        parts.append(f"{len(earlier)} earlier turns are in the journal.")
        parts.append(_list("Changed", sorted(files)))
    for turn in turns[-MAX_TURNS:]:
        parts.append(_render_turn(turn, endings.get(turn["turn"])))
    return "\n\n".join(parts)


def _render_turn(turn: Event, ending: Event | None) -> str:
    about = f"{turn['conversation']} on {turn['model']}, {turn['level']}, in {turn['folder']}"
    lines = [f"Turn {turn['turn']}: {inline(about)}", ""]
    if ending is None:
        lines.append("- It was cut off, and what it did is unknown.")
        return "\n".join(lines)
    if ending["steps"] is None:
        lines.append("- Steps: unknown, as it did not finish")
    else:
        lines.append(_list("Steps", ending["steps"]))
    if turn["level"] == "edit":
        lines.append(_list("Changed", ending["changed"]))
    return "\n".join(lines)


def _list(title: str, items: list[str]) -> str:
    shown = [inline(item) for item in items[:MAX_ITEMS]]
    if len(items) > MAX_ITEMS:
        shown.append(f"{len(items) - MAX_ITEMS} more in the journal")
    return f"- {title}: {'; '.join(shown) or 'none'}"
