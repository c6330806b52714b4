"""A task's `{{name}}` parameters. Values go in after the task is parsed, so they stay text.

Quoting keeps a value from the shell, but not from a program that runs its arguments, as awk does.
So the more a value could say, the fewer places in a command it may have. One plain word may stand
anywhere, and a path wherever a file's name can. Any other text goes only to the task's own script,
or to one of a few programs that are known to run nothing.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from harness.errors import InputError
from harness.evaluator import WORD_LIMITS
from harness.formats.command_line import TEXT_PROGRAMS, SimpleCommand, parse
from harness.formats.inputs import suggest
from harness.task import Criterion

Values = Mapping[str, str]
NAME = re.compile(r"[^\W\d][\w -]*")
# With a backslash before them, two braces are only text.
PLACEHOLDER = re.compile(rf"(?<!\\)\{{\{{ *({NAME.pattern}?) *\}}\}}")
_ESCAPE_OR_PLACEHOLDER = re.compile(rf"\\\{{\{{|{PLACEHOLDER.pattern}")
MAX_CHARS_IN_A_COMMAND = 30_000
HERE = "\0"  # marks the place of one value in a command
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_PLAIN_WORD = re.compile(r"\w[\w.-]*")
_PATH = re.compile(r"[\w./][\w./:@+-]*")
_FILE_NAME = re.compile(r"[\w./][\w./:@+,() -]*")  # A value like this must name a real file.
# The value starts the word, or is in its last part. In `/HERE/p`, a slash would close a pattern.
_PLACE_OF_A_PATH = re.compile(rf"{HERE}[\w./-]*|[\w./=:${{}}-]*{HERE}[\w.-]*")
_RUNS_A_SCRIPT = re.compile(r"python[\d.]*|node|ruby|perl|bash|sh")
_OWN_SCRIPT = re.compile(r".*\.(py|sh)|(\.|\$\{?HARNESS_TASK_DIR\}?)/[^/]+")


def resolve(declared: Mapping[str, str | None], given: Values, where: object) -> dict[str, str]:
    """Lay the given values over the defaults. Raises InputError for a missing or unknown one."""
    for name, value in given.items():
        if name not in declared:
            hint = suggest(name, declared) if declared else "declare it under `params`"
            raise InputError(f"{where}: the task has no parameter '{name}'; {hint}")
        if "\0" in value:
            raise InputError(f"{where}: the parameter '{name}' holds a NUL character")
    values = {}
    for name, default in declared.items():
        chosen = given.get(name, default)
        if chosen is None:
            raise InputError(
                f"{where}: the parameter '{name}' has no value; give one with `run --var"
                f" {name}=...`, or in the inputs of a batch"
            )
        values[name] = chosen
    return values


def fill(text: str, values: Values, spell: Callable[[str], str] = str) -> str:
    """Replace each placeholder, in one pass, so that none in a value is replaced in its turn."""

    def value_of(found: re.Match[str]) -> str:
        if found[1] is None:
            return "{{"
        if found[1] not in values:
            hint = f"{suggest(found[1], values)} (for the braces themselves, write \\{found[0]})"
            raise InputError(f"{found[0]} is not under `params`; {hint}")
        return spell(values[found[1]])

    return _ESCAPE_OR_PLACEHOLDER.sub(value_of, text)


def fill_criterion(criterion: Criterion, values: Values, workspace: Path) -> Criterion:
    """The criterion keeps the kind that it was written with, whatever the values say."""
    if criterion.kind == "passes":
        return _fill_command(criterion, values, workspace)
    parts = {part: fill(getattr(criterion, part), values) for part in ("text", "subject", "value")}
    if criterion.kind in WORD_LIMITS and not parts["value"].isdecimal():
        raise InputError(f"{criterion.text}: '{parts['value']}' is no number of words")
    for part in ("subject", "value"):
        if getattr(criterion, part) and not parts[part].strip():
            raise InputError(f"`{criterion.text}` would check nothing, as the value is empty")
    return Criterion(parts["text"], criterion.kind, parts["subject"], parts["value"])


def _fill_command(criterion: Criterion, values: Values, workspace: Path) -> Criterion:
    """The shell gets each value in a variable, which it never reads as syntax."""
    text = fill(criterion.text, values, shlex.quote)
    variables = {}
    command = criterion.subject
    for found in reversed(list(PLACEHOLDER.finditer(command))):
        if len(values[found[1]]) > MAX_CHARS_IN_A_COMMAND:
            raise InputError(f"{found[0]} is too long for a command; put it into a file")
        before, after = criterion.subject[: found.start()], criterion.subject[found.end() :]
        marked = PLACEHOLDER.sub("_", before + HERE + after)
        if problem := _why_not_text(values[found[1]], marked, workspace):
            refused = f"{found[0]} cannot be {values[found[1]]!r:.60}"
            raise InputError(f"in `{criterion.subject}`, {refused}: {problem}")
        variable = f"HARNESS_PARAM_{list(values).index(found[1])}"
        variables[variable] = values[found[1]]
        quote = parse(before).open_quote
        # Close any open quotes, give the variable double ones, and open the first ones again.
        use = f'{quote}"${{{variable}}}"{quote}'
        command = before + use + command[found.end() :]
    command = command.replace("\\{{", "{{")
    return replace(criterion, text=text, subject=command, variables=tuple(variables.items()))


def _why_not_text(value: str, line: str, workspace: Path) -> str | None:
    """Why the value might be more than text at the place in the line that HERE marks."""
    if not value or _NUMBER.fullmatch(value) or _PLAIN_WORD.fullmatch(value):
        return None
    parsed = parse(line)
    if _is_a_path(value, workspace) and any(map(_PLACE_OF_A_PATH.fullmatch, parsed.words)):
        return None
    commands = parsed.commands if parsed.is_plain else []
    for command in commands:
        is_beside = any(HERE in word for word in command.files + command.assignments)
        if is_beside and _all_only_read(commands):
            return None
        for index, word in enumerate(command.words):
            if HERE in word and _is_only_read(command.words[:index], commands):
                if word.startswith(HERE) and _is_an_option(value, command.words[:index]):
                    return "it would be taken for an option; put `--` before it"
                return None
    return (
        "it might be run as code there; pass it to a script of yours, as in"
        " `python check.py {{name}}`"
    )


def _is_a_path(value: str, workspace: Path) -> bool:
    if _PATH.fullmatch(value):
        return True
    return bool(_FILE_NAME.fullmatch(value)) and os.path.exists(workspace / value)


def _is_only_read(before: list[str], line: list[SimpleCommand]) -> bool:
    """Is the argument that comes after these words known to be data?"""
    if before == ["printf"] or before[:2] == ["printf", "-v"]:
        return False  # It would be a format, or go into a variable.
    if before[:1] in (["test"], ["["]) and before[-1] in ("-v", "-R"):
        return False  # It would be a variable's name, in which bash runs a subscript.
    if before[:1] in (["echo"], ["printf"]):  # These hand it on, as in `echo {{name}} | sh`.
        return _all_only_read(line)
    return _runs_no_argument(before)


def _all_only_read(line: list[SimpleCommand]) -> bool:
    return all(_runs_no_argument(command.words) and not command.is_split for command in line)


def _runs_no_argument(words: list[str]) -> bool:
    """Do these words start one of the text programs, or a script that the task has chosen?"""
    if words[:2] == ["uv", "run"]:
        words = words[2:]
    if not words:
        return False
    if words[0] in (*TEXT_PROGRAMS, "cd") or _OWN_SCRIPT.fullmatch(words[0]):
        return True
    if not _RUNS_A_SCRIPT.fullmatch(os.path.basename(words[0])):
        return False
    if "python" in words[0] and words[1:2] == ["-c"]:
        return len(words) > 2
    return len(words) > 1 and not words[1].startswith("-")


def _is_an_option(value: str, before: list[str]) -> bool:
    if "--" in before or before[-1] == "-e" or before[0] == "printf":
        return False
    if before[0] in TEXT_PROGRAMS:
        return value.startswith("-")
    return bool(re.match(r"--?[A-Za-z]", value))  # A script may be given a list, as in "- milk".
