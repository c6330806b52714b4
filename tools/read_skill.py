"""Read one of the task's skills, or a further file in its folder."""

import os

from harness.errors import InputError, ToolError
from harness.formats.inputs import read_text, suggest
from harness.runs.context import Context
from harness.workspace import Workspace

NAME = "read_skill"
DESCRIPTION = "Read a skill's instructions."
PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "file": {"type": "string", "description": "A further file that the skill names"},
    },
    "required": ["name"],
}
READ_ONLY = True


def execute(context: Context, name: str, file: str = "") -> str:
    skills = {skill.name: skill for skill in context.plan.skills}
    if name not in skills:
        raise ToolError(f"there is no skill '{name}'; {suggest(name, skills)}")
    skill = skills[name]
    if not file or file == "SKILL.md":
        return skill.body
    try:
        path = Workspace(skill.folder, hidden=context.plan.workspace.hidden).resolve(file)
    except ToolError:
        raise ToolError(f"{file} is not a file of this skill; leave `file` out") from None
    if context.plan.policy.withholds("read_file", path, context.plan.workspace):
        raise ToolError(f"a rule keeps {file} from being read")
    if not os.path.isfile(path):
        raise ToolError(f"the skill has no file {file}; leave `file` out to read the skill itself")
    try:
        return read_text(path)
    except InputError as error:
        raise ToolError(str(error)) from None
