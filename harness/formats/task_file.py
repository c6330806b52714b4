"""Read a task's file: Markdown as people really type it, or a program, which is only checked."""

import ast
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import takewhile

import yaml

from harness.errors import InputError
from harness.formats import markdown, params
from harness.formats.config import FrontMatter, parse
from harness.formats.criteria import parse_criterion
from harness.formats.inputs import line_of, nearest, plain_spaces, split_front_matter
from harness.formats.markdown import Item, Line

SECTIONS = ("Task", "Allowed tools", "Cannot do", "Done means", "Driver")
TASK, ALLOWED, CANNOT, DONE, DRIVER = SECTIONS
LIMITS = (ALLOWED, CANNOT, DONE)
NEAR_MISS = 0.73  # "Done when" is this close to "Done means"; "Tools" is not to "Allowed tools"
Sections = dict[str, list[Line]]

_SETTING = re.compile(r"(?:model|budget|workspace|policy|skills|params|may_change) *:")
_LIST_ITEM_OR_QUOTE = re.compile(r"\s*([-+*>]|\d+[.)])\s")
# A name, perhaps in backticks, quotes or emphasis. The first group is its opening backtick.
_TOOL_NAME = re.compile(r"""[*_"']*(`?)([^\W\d_][\w-]*?)(?:\(\))?`?[*_"']*(?![\w`-]|[./']\w)""")
_BETWEEN_NAMES = re.compile(r"\s*(?:[,;/&+、，]\s*(?:and |or )?|(?:and|n?or) )\s*")
_END_OR_REMARK = re.compile(r"\s*($|[^\w\s`\"'*])")
_ONLY_SNAKE_CASE_NAMES = re.compile(r"`?\w+_\w+`?(\s+`?\w+_\w+`?)*$")


@dataclass
class TaskFile:
    """A task as its file has it, before its parameters are filled in."""

    text: str = ""
    allowed: list[Item] | None = None  # None allows every configured tool
    cannot_do: list[str] = field(default_factory=list)  # all of it goes to the model
    blocked: list[Item] = field(default_factory=list)  # the tools that it names, for the gate
    criteria: list[str] = field(default_factory=list)
    stray_criteria: list[Item] = field(default_factory=list)  # in the text, so unchecked
    driver: Item | None = None  # a tool that is called in place of the model
    settings: FrontMatter = field(default_factory=FrontMatter)

    def not_enforced(self, tools: Collection[str]) -> list[str]:
        """The part of "Cannot do" that is prose, which only the model can keep to."""
        return [text for text in self.cannot_do if not starts_with_tool(text, tools)]


def parse_task(source: str, where: object) -> TaskFile:
    """Read a task's Markdown. A misspelt heading is an InputError, since it would drop a limit."""
    settings, sections = split(source, where)
    task = TaskFile(text=prose(sections[TASK], where), settings=settings)
    if ALLOWED in sections:
        task.allowed = tool_names(sections[ALLOWED])
    for item in items(sections.get(CANNOT, []), each_line=True):
        task.cannot_do.append(item.text)
        task.blocked += leading_tool_names(item)
    for item in items(sections.get(DONE, [])):
        task.criteria.append(item.text)
    for item in checkable(sections[TASK]):
        if item.text not in task.criteria:
            task.stray_criteria.append(item)
    if DRIVER in sections:
        drivers = tool_names(sections[DRIVER])
        if len(drivers) != 1:
            raise InputError(f'{where}: "Driver" must name exactly one tool')
        task.driver = drivers[0]
    return task


def check_program(source: str, where: object) -> None:
    """Raise InputError unless the source compiles and has an `async def main` of one argument."""
    try:
        tree = ast.parse(source, str(where))
        compile(tree, str(where), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{where}:{error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{where}: is nested too deeply to compile") from None
    main = None
    for node in tree.body:
        if isinstance(node, ast.AsyncFunctionDef) and node.name == "main":
            main = node  # The last definition counts, as it does in Python.
    if main is None:
        raise InputError(f"{where}: a program needs `async def main(auto):` at its top level")
    positional = len(main.args.posonlyargs) + len(main.args.args)
    required = positional - len(main.args.defaults)
    takes_an_argument = positional > 0 or main.args.vararg is not None
    if not takes_an_argument or required > 1:
        raise InputError(f"{where}:{main.lineno}: `main` must take one argument, `auto`")


def split(source: str, where: object) -> tuple[FrontMatter, Sections]:
    """Return the front matter, and the lines of each section that the file has."""
    source = textwrap.dedent(plain_spaces(source).replace("\u200b", ""))
    settings = FrontMatter()
    front, body = split_front_matter(source)
    if front:
        settings = _front_matter(front, where)
        # Blank lines take its place, so that line numbers in errors stay right.
        source = "\n" * front.count("\n") + body
    elif source.lstrip().startswith("---"):
        raise InputError(f"{where}:1: the front matter is never closed by a line `---`")
    return settings, _sections(markdown.lines(source, where), where)


def _front_matter(text: str, where: object) -> FrontMatter:
    """A parameter's default is text as it was typed, so `1.10` and `no` stay what they are."""
    settings = parse(FrontMatter, text, where)
    if not settings.params:
        return settings
    defaults: dict[str, str | None] = {}
    as_typed = yaml.load(text, yaml.BaseLoader)["params"]
    for (name, typed), value in zip(as_typed.items(), settings.params.values(), strict=False):
        if not params.NAME.fullmatch(name) or not isinstance(typed, str):
            line = line_of(text, ["params", name])
            raise InputError(f"{where}:{line}: params: write `name: text`, or `name: null`")
        defaults[name] = None if value is None else typed
    return settings.model_copy(update={"params": defaults})


def prose(lines: list[Line], where: object) -> str:
    """The text of the "Task" section, which must hold more than headings."""
    below_headings = "\n".join(line.text for line in lines if not line.heading)
    if not any(markdown.items(below_headings)):
        raise InputError(f"{where}: the task is empty; say what to do under a `# Task` heading")
    return "\n".join(line.text for line in lines).strip()


def items(lines: list[Line], each_line: bool = False) -> list[Item]:
    """The items of a section, without "none" and without a lead-in that ends in a colon."""
    by_number = {line.number: line.text for line in lines if not line.heading}
    last = max(by_number, default=0)
    text = "\n".join(by_number.get(number, "") for number in range(1, last + 1))
    found = []
    for item in markdown.items(text, each_line=each_line):
        means_none = item.text.lower().strip("().*_") in ("none", "nothing", "n/a")
        is_lead_in = item.text.endswith(":") and by_number[item.number] == item.text
        if not means_none and not is_lead_in:
            found.append(item)
    return found


def tool_names(lines: list[Line]) -> list[Item]:
    """Read a section in which every item names a tool, so its first word counts in any case."""
    names = []
    for item in items(lines):
        names += leading_tool_names(item) or [Item(item.number, item.text.split()[0])]
    return names


def leading_tool_names(item: Item) -> list[Item]:
    """The tool names that an item starts with. A remark may follow them."""
    names = []
    rest = item.text
    while found := _TOOL_NAME.match(rest):
        in_backticks, name = found.groups()
        rest = rest[found.end() :]
        separator = _BETWEEN_NAMES.match(rest)
        # An ordinary word that goes on into a sentence is prose, unless it is in backticks.
        if not (in_backticks or "_" in name or separator or _END_OR_REMARK.match(rest)):
            break
        names.append(Item(item.number, name))
        if separator:
            rest = rest[separator.end() :]
            continue
        rest = rest.lstrip()
        if not _ONLY_SNAKE_CASE_NAMES.match(rest):
            break
    # "Delete, move or rename files" is prose too, though it starts like a list of names.
    goes_on_as_prose = re.match(r"\s*\w", rest) and "`" not in item.text[:3]
    if goes_on_as_prose and not any("_" in name.text for name in names):
        return []
    return names


def starts_with_tool(text: str, tools: Collection[str]) -> bool:
    names = leading_tool_names(Item(0, text))
    return any(name.text in tools or "_" in name.text for name in names)


def _sections(lines: list[Line], where: object) -> Sections:
    """Sort the lines into sections. A title and any other heading belong to the task's text."""
    sections: Sections = {TASK: []}
    current, level, keeps_subheadings = TASK, 0, False
    for index, line in enumerate(lines):
        opened = _section_opened_by(line, where)
        if opened:
            current, first_words = opened
            level = line.heading or 6
            keeps_subheadings = current == CANNOT
            sections.setdefault(current, []).append(Line(line.number, first_words))
            continue
        if line.heading:
            if not any(earlier.text.strip() for earlier in sections[current]):
                keeps_subheadings = True  # The section opens with one.
            has_criteria = current == DONE and checkable(_up_to_next_heading(lines[index + 1 :]))
            if line.heading <= level or not (keeps_subheadings or has_criteria):
                current = TASK
        sections[current].append(line)
    return sections


def _up_to_next_heading(lines: list[Line]) -> list[Line]:
    return list(takewhile(lambda line: not line.heading, lines))


def checkable(lines: list[Line]) -> list[Item]:
    """The items among these lines that have the form of a criterion which code can check."""
    shown = [line for line in lines if not line.literal]
    return [item for item in items(shown) if parse_criterion(item.text).kind != "judged"]


def _section_opened_by(line: Line, where: object) -> tuple[str, str] | None:
    """If the line opens a section, return its name and what follows a colon on the same line."""
    if _SETTING.match(line.text) and line.after_rule:
        raise InputError(f"{where}:{line.number}: front matter must stand at the very top")
    if line.literal or (not line.heading and _LIST_ITEM_OR_QUOTE.match(line.text)):
        return None
    title, colon, rest = line.text.replace("：", ":").partition(":")
    rest = re.sub(r"^[*_]+(?=\s|$)|\s#+$", "", rest.rstrip()).strip()
    without_brackets = re.sub(r"\([^()]*\)", "", title)
    words = " ".join(re.findall(r"[^\W\d_]+", without_brackets)).lower()
    # People also mark a section by a bold line, a closing colon, or `#` without its space.
    ends_in_colon = colon and not rest
    looks_like_heading = line.heading or title.strip().startswith(("#", "*", "_")) or ends_in_colon
    for name in SECTIONS:
        if words == name.lower() and (looks_like_heading or " " in name):
            return name, rest
    meant = _nearly(words, bool(line.heading)) if looks_like_heading else None
    if meant:
        found = title.strip("#*_ \t")
        raise InputError(f"{where}:{line.number}: no section '{found}'; did you mean '{meant}'?")
    return None


def _nearly(words: str, is_heading: bool) -> str | None:
    """The section that a heading just misses. Read as text, it would silently drop a limit."""
    for name in LIMITS:
        is_first_word = is_heading and words == name.lower().split()[0]
        if is_first_word or words.startswith(name.lower()):
            return name
    return nearest(words, LIMITS, NEAR_MISS) or nearest(words, [DRIVER], 0.8)
