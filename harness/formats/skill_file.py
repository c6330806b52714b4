"""Agent Skills: a folder with a SKILL.md, whose front matter says what the skill is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.formats.inputs import parse_yaml, read_text, split_front_matter

FILE_NAME = "SKILL.md"
MAX_DESCRIPTION_CHARS = 1_024
_DESCRIPTION_LINE = re.compile(r"^description:(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path


def skill_files(places: Sequence[Path]) -> dict[str, Path]:
    """Each skill's file by its name, from the first of these folders that has it."""
    files: dict[str, Path] = {}
    for place in places:
        for file in sorted(place.glob(f"*/{FILE_NAME}")):
            files.setdefault(file.parent.name, file)
    return files


def read_skill(file: Path) -> Skill:
    folder = file.parent.resolve()
    if file.resolve().parent != folder:  # It goes to a model, and could be a link to any file.
        raise InputError(f"{file}: is a link that leads out of the skill's folder")
    front, body = split_front_matter(read_text(file))
    description = _description(front, file)
    if not description:
        raise InputError(f"{file}: its front matter needs a `description`")
    return Skill(file.parent.name, description[:MAX_DESCRIPTION_CHARS], body.strip(), folder)


def _description(front_matter: str, file: Path) -> str:
    """Only this key is read. `allowed-tools` in particular grants nothing."""
    try:
        description = parse_yaml(front_matter, file).get("description") or ""
    except InputError:  # Many skills have an unquoted colon there, which other agents accept.
        line = _DESCRIPTION_LINE.search(front_matter)
        if not line:
            raise
        description = line[1]
    return " ".join(str(description).split())
