"""A task file: what to do, with which tools, what never to do, and what done means."""

import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field

from harness.config import FrontMatter, parse
from harness.errors import InputError
from harness.util import markdown
from harness.util.inputs import nearest, plain_spaces
from harness.util.markdown import Item, Line

SECTIONS = ("Task", "Allowed tools", "Cannot do", "Done means", "Driver")
TASK, ALLOWED, CANNOT, DONE, DRIVER = SECTIONS
CHECKED_FOR_YOU = "Done means (this is checked for you after your final answer)"
# Read as plain text, these headings would silently drop a limit.
MISTAKEN_FOR = {
    **dict.fromkeys(["tools", "allowed", "tools allowed", "permitted tools"], ALLOWED),
    **dict.fromkeys(["cannot", "can t do", "do not", "don t", "must not", "not allowed"], CANNOT),
    **dict.fromkeys(["forbidden", "forbidden tools", "blocked", "blocked tools"], CANNOT),
    **dict.fromkeys(["done", "done when", "done criteria", "definition of done"], DONE),
}
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(?s:.*?)^---[ \t]*$", re.MULTILINE)
_SETTING = re.compile(r"(?:model|budget|workspace|policy) *:")
_TOOL_NAME = re.compile(r"""[*_"']*(`?)([^\W\d_][\w-]*?)(?:\(\))?`?[*_"']*(?![\w`-]|[./']\w)""")
_BETWEEN_NAMES = re.compile(r"\s*(?:[,;/&+、，]\s*(?:and |or )?|(?:and|n?or) )\s*")


@dataclass
class Task:
    text: str = ""
    allowed: list[Item] | None = None  # None: every configured tool
    cannot_do: list[str] = field(default_factory=list)  # all of it goes to the model
    blocked: list[Item] = field(default_factory=list)  # the tools that it names
    criteria: list[str] = field(default_factory=list)
    driver: Item | None = None
    settings: FrontMatter = field(default_factory=FrontMatter)

    def prompt(self) -> str:
        lists = {CANNOT: self.cannot_do, CHECKED_FOR_YOU: self.criteria}
        parts = [f"{title}:\n- " + "\n- ".join(items) for title, items in lists.items() if items]
        return "\n\n".join([self.text, *parts])

    def not_enforced(self, tools: Collection[str]) -> list[str]:
        """The part of "Cannot do" that is prose, which only the model can keep to."""
        return [
            text
            for text in self.cannot_do
            if not any(n.text in tools or "_" in n.text for n in _leading_names(Item(0, text)))
        ]


def parse_task(source: str, where: object) -> Task:
    task = Task()
    source = textwrap.dedent(plain_spaces(source).replace("\u200b", ""))
    if front := _FRONT_MATTER.match(source):
        task.settings = parse(FrontMatter, front[0].rstrip().removesuffix("---"), where)
        source = "\n" * front[0].count("\n") + source[front.end() :]
    elif source.lstrip().startswith("---"):
        raise InputError(f"{where}:1: the front matter is never closed by a line `---`")
    sections = _split(markdown.lines(source, where), where)
    text = sections[TASK]
    if not any(markdown.items("\n".join(line.text for line in text if not line.heading))):
        raise InputError(f"{where}: the task is empty; say what to do under a `# Task` heading")
    task.text = "\n".join(line.text for line in text).strip()
    task.criteria = [item.text for item in _items(sections.get(DONE, []), each_line=False)]
    if ALLOWED in sections:
        task.allowed = _only_names(sections[ALLOWED])
    if DRIVER in sections:
        drivers = _only_names(sections[DRIVER])
        if len(drivers) != 1:
            raise InputError(f'{where}: "Driver" must name exactly one tool')
        task.driver = drivers[0]
    for item in _items(sections.get(CANNOT, []), each_line=True):
        task.cannot_do.append(item.text)
        task.blocked += _leading_names(item)
    return task


def _split(lines: list[Line], where: object) -> dict[str, list[Line]]:
    """The lines of each section. A title and any other heading belong to the task's text."""
    sections: dict[str, list[Line]] = {TASK: []}
    current, level, has_subheadings = TASK, 0, False
    for line in lines:
        if opened := _section_opened_by(line, where):
            current, first_words = opened
            level, has_subheadings = line.heading or 6, current == CANNOT
            sections.setdefault(current, []).append(Line(line.number, first_words))
            continue
        if line.heading:
            has_subheadings |= not any(earlier.text.strip() for earlier in sections[current])
            if line.heading <= level or not has_subheadings:
                current = TASK
        sections[current].append(line)
    return sections


def _section_opened_by(line: Line, where: object) -> tuple[str, str] | None:
    """The section's name, and what follows a colon on the same line."""
    if _SETTING.match(line.text) and line.after_rule:
        raise InputError(f"{where}:{line.number}: front matter must stand at the very top")
    if line.literal or (not line.heading and re.match(r"\s*([-+*>]|\d+[.)])\s", line.text)):
        return None
    title, colon, rest = line.text.replace("：", ":").partition(":")
    rest = re.sub(r"^[*_]+(?=\s|$)|\s#+$", "", rest.rstrip()).strip()
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"\([^()]*\)", "", title))).lower()
    # People also mark a section by a bold line, a closing colon, or `#` without its space.
    looks_like_heading = line.heading or title.strip()[:1] in ("#", "*", "_") or colon and not rest
    for name in SECTIONS:
        if words == name.lower() and (looks_like_heading or " " in name):
            return name, rest
    if looks_like_heading:
        longer = (name for name in (ALLOWED, CANNOT, DONE) if words.startswith(name.lower()))
        synonym = MISTAKEN_FOR.get(words) if line.heading else None
        if meant := nearest(words, SECTIONS, 0.8) or next(longer, synonym):
            found = title.strip("#*_ \t")
            raise InputError(
                f"{where}:{line.number}: no section '{found}'; did you mean '{meant}'?"
            )
    return None


def _items(lines: list[Line], each_line: bool) -> list[Item]:
    by_number = {line.number: "" if line.heading else line.text for line in lines}
    text = "\n".join(by_number.get(n, "") for n in range(1, max(by_number, default=0) + 1))
    return [
        item
        for item in markdown.items(text, each_line=each_line)
        if item.text.lower().strip("().*_") not in ("none", "nothing", "n/a")
        and not (item.text.endswith(":") and by_number[item.number] == item.text)  # a lead-in
    ]


def _leading_names(item: Item) -> list[Item]:
    """The tool names that an item starts with. A remark may follow them."""
    names, rest = [], item.text
    while found := _TOOL_NAME.match(rest):
        name, rest = found[2], rest[found.end() :]
        between = _BETWEEN_NAMES.match(rest)
        # An ordinary word that goes on into a sentence is prose, unless it is in backticks.
        if not (found[1] or "_" in name or between or re.match(r"\s*($|[^\w\s`\"'*])", rest)):
            break
        names.append(Item(item.number, name))
        rest = rest[between.end() :] if between else rest.lstrip()
        if not between and not re.match(r"`?\w+_\w+`?(\s+`?\w+_\w+`?)*$", rest):
            break
    # "Delete, move or rename files" is prose too.
    is_prose = re.match(r"\s*\w", rest) and "`" not in item.text[:3]
    return [] if is_prose and not any("_" in name for _, name in names) else names


def _only_names(lines: list[Line]) -> list[Item]:
    """Here every item must name a tool, so its first word counts even if prose follows."""
    return [
        name
        for item in _items(lines, each_line=False)
        for name in _leading_names(item) or [Item(item.number, item.text.split()[0])]
    ]
