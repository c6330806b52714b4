"""Read a command line as a shell would, as far as a rule needs to."""

import re
import shlex
from pathlib import PurePath

# This matches a line made only of harmless characters, single-quoted text, and double-quoted text
# in which a shell expands nothing.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")+""")
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")  # `a=1`, and in bash `a+=1` and `a[0]=1`
_QUOTING = re.compile(r"""\\\n|\$?["']|\\""")  # a continued line, a quote, or a backslash
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")  # Bash makes two words of `{rm,x}`.
_SUBSTITUTION = re.compile(r"\$[({]|`|[<>]\(")
_SEPARATOR = re.compile(r"[;&|\n()`]")  # a character after which another command can start
_REDIRECTION = re.compile(r"\d?[<>]+ *\S*")  # such as `2> errors.txt`
_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "coproc", "function"}
_WRAPPERS = {"sudo", "env", "exec", "command", "builtin", "eval", "time", "nohup", "xargs"}
# These builtins of bash expand even a quoted argument: `test -v 'a[$(rm x)]'` runs `rm`.
_EXPANDING_BUILTINS = {
    *("test", "printf", "let", "read", "mapfile", "readarray", "getopts", "wait", "compgen"),
    *("declare", "typeset", "local", "export", "readonly", "unset"),
    *("command", "builtin", "time"),  # These can lead to one of the others.
}
_LEADS_TO_A_COMMAND = _KEYWORDS | _WRAPPERS
MAX_WRAPPER_WORDS = 12


def plain_words(command: str) -> list[str] | None:
    """Split one simple command into words. Return None if only a shell could tell what it does."""
    command = command.strip()
    if not _PLAIN.fullmatch(command) or _ASSIGNMENT.match(command):
        return None
    words = shlex.split(command)
    if words[0] in _EXPANDING_BUILTINS and _SUBSTITUTION.search(" ".join(words)):
        return None
    return words


def leading_words(command: str) -> str:
    """The program and its words up to the first that is no option. Shell syntax is kept whole."""
    words = plain_words(command)
    if not words:
        return command
    first = next((n for n, word in enumerate(words) if n and not word.startswith("-")), len(words))
    return shlex.join(words[: first + 1])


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
        expanded = _without_braces(words)
        if expanded and expanded != words:
            commands.append(expanded)
    return commands


def _without_braces(words: list[str]) -> list[str]:
    """Expand the first list in braces of each word, as bash does."""
    expanded = []
    for word in words:
        braces = _BRACES.search(word)
        if braces is None:
            expanded.append(word)
            continue
        for choice in braces[1].split(","):
            expanded.append(word[: braces.start()] + choice + word[braces.end() :])
    return [word for word in expanded if word]
