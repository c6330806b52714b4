"""What the workspace and the task add to the prompt: AGENTS.md and skills. They grant nothing."""

from dataclasses import replace
from pathlib import Path

from harness.errors import InputError, ToolError
from harness.formats.inputs import read_text
from harness.formats.skill_file import Skill, find_skill
from harness.runs.plan import Plan

INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md")
MAX_INSTRUCTION_BYTES = 32_768
MAX_FILE_BYTES = 50_000_000
SKILL_FOLDERS = (".agents/skills", ".claude/skills")


def with_guidance(plan: Plan) -> Plan:
    skills = _skills(plan)
    if skills and "read_skill" not in plan.allowed:
        plan.warnings.append("the task's skills are not offered, because read_skill is blocked")
        skills = ()
    name, text = _instructions(plan)
    return replace(plan, skills=skills, instructions_file=name, instructions=text)


def _skills(plan: Plan) -> tuple[Skill, ...]:
    places = []
    for root in (plan.project.file.parent, plan.workspace.root):
        places += [root / folder for folder in SKILL_FOLDERS]
    places.append(Path.home() / SKILL_FOLDERS[0])
    return tuple(find_skill(name, places) for name in dict.fromkeys(plan.task.settings.skills))


def _instructions(plan: Plan) -> tuple[str, str]:
    """The name and text of the workspace's instructions, if the policy lets a model see them."""
    workspace = plan.workspace
    for name in INSTRUCTION_FILES:
        if not (workspace.root / name).is_file():
            continue
        try:
            file = workspace.resolve(name)
            if plan.policy.withholds("read_file", file, workspace):
                raise ToolError("a rule keeps it from read_file")
            text = read_text(file, MAX_FILE_BYTES).strip()
        except (ToolError, InputError) as problem:
            plan.warnings.append(f"{name} is not in the prompt: {problem}")
            continue
        if text:
            return name, _within_limit(plan, name, plan.secrets.redact(text))
    return "", ""


def _within_limit(plan: Plan, name: str, text: str) -> str:
    # One byte for each token of the context leaves about three quarters of that for the work.
    limit = min(MAX_INSTRUCTION_BYTES, plan.model.context_tokens)
    if len(text.encode()) <= limit:
        return text
    plan.warnings.append(f"only the first {limit:,} bytes of {name} are in the prompt")
    start = text.encode()[:limit].decode(errors="ignore")
    return f"{start}\n[cut here; the rest is in {name}]"
