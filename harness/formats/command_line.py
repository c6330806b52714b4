"""Take apart a command line that the user wrote. The gate reads a model's in shell_words.py.

The everyday part of the shell is read exactly: words, quotes, `$NAME`, `$(...)`, redirections,
pipes and lists. A line with anything else, such as arithmetic or a loop, is marked as not plain.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

# These run nothing that they are given.
TEXT_PROGRAMS = {
    *("grep", "egrep", "fgrep", "cat", "head", "tail", "wc", "cut", "tr", "sort", "uniq"),
    *("cmp", "diff", "ls", "stat", "test", "[", "echo", "printf"),
}
_PIECE = re.compile(r"\\.|\$\(+|\$\{\w+\}|\$[{\['\"]|&&|\|\||\d?>&\d|&>>?|\d?>>?|<+|.", re.DOTALL)
_OTHER_OPERATORS = ("(", ")", "&", "<<", "`")
_SEPARATORS = ("&&", "||", "|", ";", "\n")
_REDIRECTION = re.compile(r"[\d&]?>>?|<|<<<")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_KEYWORDS = "[[ { if then elif else for while until do case select function coproc".split()


@dataclass
class SimpleCommand:
    """One program and what belongs to it. Words have lost their quotes, and are not expanded."""

    words: list[str] = field(default_factory=list)  # the program, and then its arguments
    files: list[str] = field(default_factory=list)  # what it is redirected to or from
    assignments: list[str] = field(default_factory=list)  # as in `A=1 make`
    ends_with: str = ""  # one of the separators, or `)`
    is_split: bool = False  # whether the shell makes several words of what a `$(...)` prints


class CommandLine(NamedTuple):
    commands: list[SimpleCommand]  # each `$(...)` before the one around it
    is_plain: bool  # If not, the commands are only a good guess.
    open_quote: str  # the one that is open at the end, if any; `$(` starts afresh

    @property
    def words(self) -> list[str]:
        return [w for each in self.commands for w in (*each.assignments, *each.words, *each.files)]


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


def parse(line: str) -> CommandLine:
    commands = []
    readers = [_Reader()]
    is_plain = True
    for piece in _PIECE.findall(line):
        reader = readers[-1]
        if reader.quote and piece.endswith(reader.quote) and piece != r"\"":
            reader.add(piece[:-1])
            reader.quote = ""
        elif reader.quote == "'":
            reader.add(piece)
        elif piece.startswith("$("):
            is_plain &= piece == "$("
            reader.add("$()")
            reader.command.is_split |= not reader.quote
            readers.append(_Reader())
        elif reader.quote or piece in ("${", "$["):
            is_plain &= piece not in ("${", "$[", "`")
            reader.add(piece)
        elif piece in ("'", '"', "$'", '$"'):
            is_plain &= len(piece) == 1
            reader.add("")
            reader.quote = piece[-1]
        elif piece == ")" and len(readers) > 1:
            commands.append(readers.pop().end_command(piece))
        elif piece in (*_SEPARATORS, *_OTHER_OPERATORS) or (piece == "#" and reader.word is None):
            is_plain &= piece in _SEPARATORS
            commands.append(reader.end_command(piece))
        elif piece.isspace() or ">&" in piece:
            reader.end_word()
        elif _REDIRECTION.fullmatch(piece):
            reader.end_word()
            reader.is_redirected = True
        else:
            reader.add(piece.removeprefix("\\"))
    commands.append(readers[0].end_command(""))
    for command in commands:
        while command.words and command.words[0] in _KEYWORDS:
            del command.words[0]
            is_plain = False
    is_closed = len(readers) == 1 and not readers[0].quote
    return CommandLine(commands, is_plain and is_closed, readers[-1].quote)


def programs_needed(line: str) -> list[str]:
    """The programs that a line is sure to look for on the PATH that it starts with."""
    commands, is_plain, _ = parse(line)
    if not is_plain or "PATH=" in line or any(each.ends_with == "||" for each in commands):
        return []
    programs = []
    for program, *arguments in (command.words for command in commands if command.words):
        if re.fullmatch(r"\w[\w.+-]*", program):
            programs.append(program)
        if program in (".", "source", "eval") or {"activate", "install", "use"} & set(arguments):
            break  # From here on, there may be other programs.
    return programs
