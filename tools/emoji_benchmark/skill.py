"""Find the skill that is measured, and read it."""

from pathlib import Path

from harness.errors import InputError
from harness.formats.inputs import parse_yaml, read_text, split_front_matter
from harness.runs.plan import Plan

NAME = "emoji-witty-zh-tw"
FOLDER = f".agents/skills/{NAME}"
FILES = ("SKILL.md", f"references/{NAME}/test-cases.md", f"references/{NAME}/target-metrics.md")
FRONT_MATTER_KEYS = {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}
MAX_DESCRIPTION_CHARS = 1024


def find(plan: Plan) -> Path:
    """Return the skill's folder: the workspace itself, a copy inside it, or else the project's."""
    workspace = plan.workspace.root
    in_project = plan.project.path(FOLDER)
    candidates = [workspace / FOLDER, in_project]
    if workspace.name == NAME:
        candidates.insert(0, workspace)
    for folder in candidates:
        if (folder / "SKILL.md").is_file():
            return folder
    raise InputError(f"there is no {in_project / 'SKILL.md'}; `init` makes a project that has it")


def read(folder: Path) -> dict[str, str]:
    """Return each file's text. It goes to a model, so a link must not lead out of the folder."""
    for name in FILES:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / name}: is a link that leads out of the skill's folder")
    return {name: read_text(folder / name) for name in FILES}


def check_front_matter(text: str) -> None:
    """Raise InputError if the front matter of SKILL.md would stop agents from loading the skill."""
    front = split_front_matter(text)[0] if text.startswith("---") else ""
    front_matter = parse_yaml(front, "SKILL.md")
    description = front_matter.get("description")
    if not isinstance(description, str):
        description = ""
    if front_matter.get("name") != NAME or not description.strip():
        raise InputError(f"SKILL.md: its front matter needs `name: {NAME}` and a `description`")
    unknown_keys = front_matter.keys() - FRONT_MATTER_KEYS
    if unknown_keys or len(description) > MAX_DESCRIPTION_CHARS:
        raise InputError("SKILL.md: its front matter has an unknown key or is too long")
