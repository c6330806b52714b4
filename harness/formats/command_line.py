"""Take apart a command line that the user wrote, if it keeps to the everyday part of the shell.

That is words, quotes, `$NAME`, `$(...)`, redirections, pipes and lists. Anything else, such as
arithmetic or a loop, is not guessed at.
"""

import re
from dataclasses import dataclass, field

# These run nothing that they are given.
TEXT_PROGRAMS = {
    *("grep", "egrep", "fgrep", "cat", "head", "tail", "wc", "cut", "tr", "sort", "uniq"),
    *("cmp", "diff", "ls", "stat", "test", "[", "echo", "printf"),
}
_PIECE = re.compile(r"\\.|\$\(+|\$\{\w+\}|\$[{\['\"]|&&|\|\||\d?>&\d|&>>?|\d?>>?|<+|.", re.DOTALL)
_EXPANSION = re.compile(r"`|\$[{\[]|\$\(\(+")
_OTHER_SYNTAX = ("(", ")", "&", "<<", "$'", '$"')
_SEPARATORS = ("&&", "||", "|", ";", "\n")
_REDIRECTION = re.compile(r"[\d&]?>>?|<|<<<")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_KEYWORDS = {"[[", "{", "if", "for", "while", "until", "case", "select", "function", "coproc"}


@dataclass
class SimpleCommand:
    """One program and what belongs to it. Words have lost their quotes, and are not expanded."""

    words: list[str] = field(default_factory=list)  # the program, and then its arguments
    files: list[str] = field(default_factory=list)  # what it is redirected to or from
    assignments: list[str] = field(default_factory=list)  # as in `A=1 make`
    ends_with: str = ""  # one of the separators, or `)`
    is_split: bool = False  # whether the shell makes several words of what a `$(...)` prints


class _Reader:
    """Reads the line itself, or the inside of one `$(...)`."""

    def __init__(self) -> None:
        self.command = SimpleCommand()
        self.word: str | None = None
        self.quote = ""
        self.is_redirected = False

    def add(self, text: str) -> None:
        self.word = (self.word or "") + text

    def end_word(self) -> None:
        word, self.word = self.word, None
        if word is None or (word == "!" and not self.command.words):
            return
        if self.is_redirected:
            self.command.files.append(word)
        elif _ASSIGNMENT.fullmatch(word) and not self.command.words:
            self.command.assignments.append(word)
        else:
            self.command.words.append(word)
        self.is_redirected = False

    def end_command(self, ending: str) -> SimpleCommand:
        self.end_word()
        command, self.command = self.command, SimpleCommand()
        command.ends_with = ending
        return command


def simple_commands(line: str) -> list[SimpleCommand] | None:
    """The line's commands, each `$(...)` before the one around it. None if it has other syntax."""
    commands = []
    readers = [_Reader()]
    for piece in _PIECE.findall(line):
        reader = readers[-1]
        if reader.quote and piece.endswith(reader.quote) and piece != r"\"":
            reader.add(piece[:-1])
            reader.quote = ""
        elif reader.quote == "'":
            reader.add(piece)
        elif _EXPANSION.fullmatch(piece):
            return None
        elif piece == "$(":
            reader.add("$()")
            reader.command.is_split |= not reader.quote
            readers.append(_Reader())
        elif reader.quote:
            reader.add(piece)
        elif piece in ("'", '"'):
            reader.add("")
            reader.quote = piece
        elif piece == ")" and len(readers) > 1:
            commands.append(readers.pop().end_command(piece))
        elif piece in _OTHER_SYNTAX or (piece == "#" and reader.word is None):
            return None
        elif piece in _SEPARATORS:
            commands.append(reader.end_command(piece))
        elif piece.isspace() or ">&" in piece:
            reader.end_word()
        elif _REDIRECTION.fullmatch(piece):
            reader.end_word()
            reader.is_redirected = True
        else:
            reader.add(piece.removeprefix("\\"))
    commands.append(readers[0].end_command(""))
    has_keyword = any(command.words[0] in _KEYWORDS for command in commands if command.words)
    if len(readers) > 1 or readers[0].quote or has_keyword:
        return None
    return commands


def programs_needed(line: str) -> list[str]:
    """The programs that a line is sure to look for on the PATH that it starts with."""
    commands = simple_commands(line) or []
    if "PATH=" in line or any(command.ends_with == "||" for command in commands):
        return []
    programs = []
    for program, *arguments in (command.words for command in commands if command.words):
        if re.fullmatch(r"\w[\w.+-]*", program):
            programs.append(program)
        if program in (".", "source", "eval") or {"activate", "install", "use"} & set(arguments):
            break  # From here on, there may be other programs.
    return programs
