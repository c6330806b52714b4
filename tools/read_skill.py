"""Read one of the task's skills, or a further file in its folder, one page at a time."""

from harness import Context, ToolError

NAME = "read_skill"
DESCRIPTION = "Read a skill's instructions."
PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "file": {"type": "string", "description": "A further file that the skill names"},
        "page": {"type": "integer", "minimum": 1},
    },
    "required": ["name"],
}
READ_ONLY = True
PAGE_CHARS = 16_000


def execute(context: Context, name: str, file: str = "", page: int = 1) -> str:
    skills = {skill.name: skill for skill in context.plan.skills}
    if name not in skills:
        raise ToolError(f"there is no skill '{name}'; choose from: {', '.join(skills) or 'none'}")
    skill = skills[name]
    if file in ("", "SKILL.md"):
        text = f"[This skill's paths, as of its scripts, start at {skill.folder}]\n{skill.body}"
    else:
        try:
            text = context.read_in(context.workspace_at(skill.folder), file)
        except ToolError as error:
            raise ToolError(f"{error}; leave `file` out to read the skill itself") from None

    # Redact API keys before cutting the text into pages, or a key cut in half would escape.
    pages = _pages(context.redact(text))
    if page > len(pages):
        raise ToolError(f"the last page is {len(pages)}")
    shown = pages[int(page) - 1]
    if page == len(pages):
        return shown
    return f"{shown}\n[page {page} of {len(pages)}; go on with page={page + 1}]"


def _pages(text: str) -> list[str]:
    """A page ends with a whole line, unless one line is longer than a page."""
    pages = []
    while len(text) > PAGE_CHARS:
        end = text.rfind("\n", 0, PAGE_CHARS) + 1 or PAGE_CHARS
        pages.append(text[:end])
        text = text[end:]
    return [*pages, text]
