"""A task file: what to do, with which tools, what never to do, and what done means."""

from collections.abc import Collection
from dataclasses import dataclass, field

from harness.errors import InputError
from harness.formats import task_file
from harness.formats.config import FrontMatter
from harness.formats.markdown import Item  # a list item's text, with its line number for errors
from harness.formats.task_file import ALLOWED, CANNOT, DONE, DRIVER, TASK


@dataclass
class Task:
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
        return [text for text in self.cannot_do if not task_file.starts_with_tool(text, tools)]


def parse_task(source: str, where: object) -> Task:
    """Read a task's Markdown. A misspelt heading is an InputError, since it would drop a limit."""
    settings, sections = task_file.split(source, where)
    task = Task(text=task_file.prose(sections[TASK], where), settings=settings)
    if ALLOWED in sections:
        task.allowed = task_file.tool_names(sections[ALLOWED])
    for item in task_file.items(sections.get(CANNOT, []), each_line=True):
        task.cannot_do.append(item.text)
        task.blocked += task_file.leading_tool_names(item)
    for item in task_file.items(sections.get(DONE, [])):
        task.criteria.append(item.text)
    for item in task_file.checkable(sections[TASK]):
        if item.text not in task.criteria:
            task.stray_criteria.append(item)
    if DRIVER in sections:
        drivers = task_file.tool_names(sections[DRIVER])
        if len(drivers) != 1:
            raise InputError(f'{where}: "Driver" must name exactly one tool')
        task.driver = drivers[0]
    return task
