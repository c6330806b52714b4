"""Find the skill that is measured, and read it."""

import re
from pathlib import Path

from harness.errors import InputError
from harness.services import Plan
from harness.util.inputs import parse_yaml, read_text

NAME = "emoji-witty-zh-tw"
FOLDER = f".agents/skills/{NAME}"
FILES = ("SKILL.md", f"references/{NAME}/test-cases.md", f"references/{NAME}/target-metrics.md")
FIELDS = {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}


def find(plan: Plan) -> Path:
    """The workspace itself, else the skill in the workspace, else the project's."""
    root = plan.workspace.root
    places = [root] * (root.name == NAME) + [root / FOLDER, plan.project.path(FOLDER)]
    if found := next((place for place in places if (place / FILES[0]).is_file()), None):
        return found
    raise InputError(f"there is no {places[-1] / FILES[0]}; `init` makes a project that has it")


def read(folder: Path) -> dict[str, str]:
    """The text goes to a model, so a link must not bring in a file from elsewhere."""
    for name in FILES:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / name}: is a link that leads out of the skill's folder")
    return {name: read_text(folder / name) for name in FILES}


def check_front_matter(text: str) -> None:
    """Without these two fields, agents would no longer load the skill."""
    found = re.match(r"---\n(.*?\n)---\n", text, re.DOTALL)
    facts = parse_yaml(found[1] if found else "", FILES[0])
    description = facts.get("description")
    if facts.get("name") != NAME or not (isinstance(description, str) and description.strip()):
        raise InputError(f"{FILES[0]}: its front matter needs `name: {NAME}` and a `description`")
    if len(description) > 1024 or facts.keys() - FIELDS:
        raise InputError(f"{FILES[0]}: its front matter has an unknown key or is too long")
