"""`trust`: mark a folder as the user's own. Other commands ask the same question at a terminal."""

import math
import sys
from argparse import Namespace
from pathlib import Path

import yaml

from harness.approval import Question
from harness.cli.terminal import person_for
from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import Section
from harness.formats.inputs import MAX_FILE_BYTES, read_text
from harness.runs import trust
from harness.runs.project import (
    CONFIG_NAME,
    DEFAULT_POLICY,
    FileName,
    NotChosen,
    Project,
    read_config,
)
from harness.runs.rights import read_policy
from harness.text import one_line, printable


def main(args: Namespace) -> int:
    folder = Path(args.folder).expanduser().resolve()
    if not args.folder or not folder.is_dir():
        raise InputError(f"'{args.folder}' is not a folder")
    trust.mark(folder, not args.revoke)
    if args.revoke:
        print(printable(f"{folder} is not trusted; its files apply only if you name one of them"))
    else:
        print(printable(f"{folder} is trusted: its config, policies, tools, .env and memory apply"))
    return 0


def ask_if_needed(config: FileName | None, task: FileName | None) -> None:
    """Ask about a folder that would steer this run, and keep the answer. `--yes` has no say."""
    if task:
        read_text(Path(task))  # A misspelt name is no reason to ask.
    try:
        Project.for_task(config, task)
    except NotChosen as refusal:
        person = person_for(yes=False)
        if not person.is_present:
            raise
        lines = [f"{refusal.folder} has settings of its own. If you trust it, these apply:"]
        lines += [f"  {one_line(line, MAX_FILE_BYTES)}" for line in _grants(refusal.folder)]
        lines.append("They can run code as you, and send your keys anywhere. Trust this folder?")
        is_trusted = person.ask(Question("\n".join(lines))).choice == "yes"
        trust.mark(refusal.folder, is_trusted)
        print("`trust` and `trust --revoke` change this answer", file=sys.stderr)


def _grants(folder: Path) -> list[str]:
    """What the folder's files say. They are only read: nothing in them is run or applied."""
    lines = []
    if tools := sorted(path.name for path in folder.glob("tools/[!._]*")):
        lines.append(f"tools/ holds code: {', '.join(tools)}")
    try:
        project = Project.load(folder / CONFIG_NAME, is_trusted=True)
        if project.has_config:
            lines += _keys_of(CONFIG_NAME, read_config(project.file))
        policy = project.config.policy.file or DEFAULT_POLICY
        if project.path(policy).is_file():
            lines += _keys_of(policy, read_policy(project.path(policy)))
        if project.memory.is_file():
            lines.append(f"{project.memory} goes into every prompt")
        if names := Secrets({}, folder / ".env").from_file:
            lines.append(f".env sets {', '.join(names)}")
    except InputError as error:
        lines.append(f"and more that cannot be shown: {error}")
    return lines


def _keys_of(file: str, section: Section) -> list[str]:
    lines = []
    for key, value in section.model_dump(exclude_unset=True).items():
        shown = yaml.safe_dump({key: value}, default_flow_style=True, width=math.inf)
        lines.append(f"{file}: {shown.strip()[1:-1]}")
    return lines
