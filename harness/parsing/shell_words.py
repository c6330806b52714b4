"""Read a command line as a shell would, as far as a rule needs to."""

import re
import shlex
from pathlib import PurePath

# This matches a line made only of harmless characters, single-quoted text, and double-quoted text
# in which a shell expands nothing.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")+""")
_ASSIGNMENT = re.compile(r"\w+=")
_QUOTING = re.compile(r"""\\\n|["'\\]""")  # a quote, a backslash, or a continued line
_SEPARATOR = re.compile(r"[;&|\n()`]")  # a character after which another command can start
_REDIRECTION = re.compile(r"\d?[<>]+ *\S*")  # such as `2> errors.txt`
_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{"}
_WRAPPERS = {"sudo", "env", "exec", "command", "time", "nohup", "xargs"}
_LEADS_TO_A_COMMAND = _KEYWORDS | _WRAPPERS
MAX_WRAPPER_WORDS = 12


def plain_words(command: str) -> list[str] | None:
    """Split one simple command into words. Return None if only a shell could tell what it does."""
    command = command.strip()
    if not _PLAIN.fullmatch(command) or _ASSIGNMENT.match(command):
        return None
    return shlex.split(command)


def commands_in(line: str) -> list[list[str]]:
    """List each command that a line visibly runs, as its words.

    This serves rules that restrict, so when in doubt it lists too many.
    """
    commands = []
    for words in _split_commands(line):
        starts = 1
        if words[0] in _LEADS_TO_A_COMMAND or _ASSIGNMENT.match(words[0]):
            # In `sudo -u me rm x`, the real command could start at any word.
            starts = min(len(words), MAX_WRAPPER_WORDS)
        for start in range(starts):
            program, *arguments = words[start:]
            commands.append([program, *arguments])
            commands.append([PurePath(program).name, *arguments])  # `/bin/rm` is also `rm`.
    return commands


def _split_commands(line: str) -> list[list[str]]:
    words = plain_words(line)
    if words:
        return [words]
    commands = []
    for part in _SEPARATOR.split(_QUOTING.sub("", line)):
        words = _REDIRECTION.sub(" ", part).split()
        if words:
            commands.append(words)
    return commands
