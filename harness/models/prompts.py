"""What the harness says to a model when a task begins.

Small models copy any sample text that they are shown, so these prompts hold none. Measure every
change with the errands (docs/errands.md): wording that reads better often works worse.
"""

import json
from collections import Counter

from harness.util.text import one_line

SYSTEM_PROMPT = (
    "You carry out the user's task with the tools that you are given. "
    "You work in one folder, and all paths are relative to it. "
    "Read a file before you use or change what is in it. "
    "When the task is done, reply with a short final answer."
)
MEMORY_PROMPT = (
    "If the user asks you to remember something, or later runs must know it, "
    "add it to that answer on a line that starts with MEMORY and a colon."
)
MAX_NAMES_SHOWN = 20
MAX_FILES_LOOKED_AT = 500


def system_prompt(files: list[str] | None, memories: list[str], offer_memory: bool = True) -> str:
    parts = [SYSTEM_PROMPT]
    if offer_memory:
        parts.append(MEMORY_PROMPT)
    if files is not None:
        parts.append(describe_files(files))
    if memories:
        parts.append("Notes from earlier runs:\n- " + "\n- ".join(memories))
    return "\n".join(parts)


def describe_files(files: list[str]) -> str:
    """Name every file if there are few, and else only the top level."""
    if not files:
        return "Your folder is empty."
    names = files
    if len(files) > MAX_NAMES_SHOWN:
        top_level = Counter("".join(name.partition("/")[:2]) for name in files)
        names = list(top_level)
    shown = [json.dumps(one_line(name, 80), ensure_ascii=False) for name in names[:MAX_NAMES_SHOWN]]
    if len(names) > MAX_NAMES_SHOWN or len(files) >= MAX_FILES_LOOKED_AT:
        shown.append("and more")
    return f"Your folder holds: {', '.join(shown)}"
