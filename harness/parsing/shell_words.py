"""Read a command line as a shell would, as far as a rule needs to."""

import re
import shlex
from pathlib import PurePath

# Unquoted characters and double-quoted text that no shell gives a meaning to.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")+""")
_ASSIGNMENT = re.compile(r"\w+=")
_LEADS_TO_A_COMMAND = {
    *("if", "then", "else", "elif", "while", "until", "do", "!", "{"),
    *("sudo", "env", "exec", "command", "time", "nohup", "xargs"),
}


def plain_words(command: str) -> list[str] | None:
    """The words of one simple command. None if only a shell could tell what it does."""
    command = command.strip()
    if not _PLAIN.fullmatch(command) or _ASSIGNMENT.match(command):
        return None
    return shlex.split(command)


def commands_in(line: str) -> list[list[str]]:
    """Each command that a line visibly runs. For rules that restrict, so it errs towards more."""
    if words := plain_words(line):
        chain = [words]
    else:
        unquoted = re.sub(r"""\\\n|["'\\]""", "", line)
        chain = [
            re.sub(r"\d?[<>]+ *\S*", " ", p).split() for p in re.split(r"[;&|\n()`]", unquoted)
        ]
    found = []
    for words in filter(None, chain):
        wrapped = words[0] in _LEADS_TO_A_COMMAND or _ASSIGNMENT.match(words[0])
        for start in range(min(len(words), 12) if wrapped else 1):
            found += [words[start:], [PurePath(words[start]).name, *words[start + 1 :]]]
    return found
