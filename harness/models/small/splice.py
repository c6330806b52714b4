"""Put code that a model wrote into its file, whether that is a whole file or a few functions.

Asked for a function, a small model adds examples of its use. Asked for a file, it leaves parts
out. So only definitions are taken from its code, and all else in the file stays as it is.
"""

import difflib
import re
import textwrap

_FUNCTION = re.compile(r"\s*(?:\w+ )*?(?:def|function|func|fn) (\w+)")
_CONSTANT = re.compile(r"(?:\w+ )*?(\w+)(?::[^=]+)? = ")
_IMPORT = re.compile(r"(?:import|from|use) .*?(\w+)\W*$")
_CLOSER = re.compile(r"\s*(?:[)\]}]|end$)")
_COMMENT = re.compile(r"\s*(?:#|//)")
_NO_CODE = re.compile(r"\s*(?:#|//|(?:pass|\.\.\.|\})?\s*$)")
_LONG_QUOTE = re.compile(r'"""|\'\'\'')


def spliced(old: str, code: str, wanted: str = "") -> str:
    """The file's text with that code in it. It is unchanged if the code has no place there.

    A new definition or import is taken if the changed code uses it, or the text `wanted` names it.
    """
    lines, written = old.split("\n"), code.split("\n")
    present, offered = _definitions(lines), _definitions(written)
    used = ""
    for name in sorted(shared_names(old, code), key=lambda name: -present[name].start):
        place, block = present[name], written[offered[name]]
        is_example = not _FUNCTION.match(block[0]) and has_functions(
            "\n".join(written[: offered[name].start])
        )
        if is_example or _is_stub(block) or _runs_on(lines[place]):
            continue
        lines[place] = _indented_as(lines[place.start], block)
        used += "\n".join([*block, ""])

    for name, place in reversed(offered.items()):
        is_asked_for = _FUNCTION.match(written[place.start]) and _has_word(wanted, name)
        if name not in present and (_has_word(used, name) or is_asked_for):
            text = textwrap.dedent("\n".join(written[place]))
            lines[_first_statement(lines) : _first_statement(lines)] = [*text.split("\n"), "", ""]
            used += f"{text}\n"
    if "\n".join(lines) == old:
        return code if _is_whole(old, code) else old
    for line in reversed(written):
        imported = _IMPORT.match(line)
        if imported and line not in lines and _has_word(used, imported[1]):
            lines.insert(_first_statement(lines, or_import=True), line)
    return "\n".join(lines)


def shared_names(old: str, code: str) -> set[str]:
    """The functions and constants that both texts define."""
    return _definitions(old.split("\n")).keys() & _definitions(code.split("\n")).keys()


def has_functions(text: str) -> bool:
    return any(map(_FUNCTION.match, text.split("\n")))


def _is_stub(block: list[str]) -> bool:
    """A model writes a function that it means to leave as it is with a comment for its body."""
    return len(block) > 1 and all(map(_NO_CODE.match, block[1:]))


def _runs_on(block: list[str]) -> bool:
    """Has a stray quote made this block take in the definitions after it?"""
    outer = [line for line in block[1:] if _depth(line) <= _depth(block[0])]
    return any(_FUNCTION.match(line) or line.startswith("class ") for line in outer)


def _indented_as(line: str, block: list[str]) -> list[str]:
    indent = line[: _depth(line)]
    if block[0][: _depth(block[0])] == indent:
        return block
    return textwrap.indent(textwrap.dedent("\n".join(block)), indent).split("\n")


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"\b{word}\b", text) is not None


def _is_whole(old: str, code: str) -> bool:
    """Can the code stand for the file? Each line that it lacks must have a changed twin in it."""
    before, after = ({line.strip() for line in text.split("\n")} - {""} for text in (old, code))
    missing, added = before - after, after - before
    has_twins = all(difflib.get_close_matches(line, added) for line in missing)
    return bool(missing) and has_twins and len(added) >= len(missing)


def _definitions(lines: list[str]) -> dict[str, slice]:
    """The lines of each outermost function and constant whose name is defined only once."""
    places: dict[str, list[slice]] = {}
    start = 0
    while start < len(lines):
        end = _end_of_block(lines, start)
        if found := _FUNCTION.match(lines[start]) or _CONSTANT.match(lines[start]):
            places.setdefault(found[1], []).append(slice(start, end))
            start = end
        else:
            start += 1
    return {name: found[0] for name, found in places.items() if len(found) == 1}


def _end_of_block(lines: list[str], start: int) -> int:
    """A block goes on through deeper lines, closing brackets and the rest of a long string."""
    depth, end = _depth(lines[start]), start + 1
    quotes = len(_LONG_QUOTE.findall(lines[start]))
    for index, line in enumerate(lines[start + 1 :], start + 1):
        is_margin_note = _COMMENT.match(line) and _depth(line) <= depth and not quotes % 2
        if not line.strip() or is_margin_note:
            continue
        closes = _depth(line) == depth and _CLOSER.match(line)
        if not (_depth(line) > depth or closes or quotes % 2):
            break
        quotes += len(_LONG_QUOTE.findall(line))
        end = index + 1
    return end


def _first_statement(lines: list[str], or_import: bool = False) -> int:
    """Where something new can go: above the first definition or class, or the first import."""
    for index, line in enumerate(lines):
        if line.startswith("from __future__"):
            continue
        if line.startswith(("class ", "@")) or _FUNCTION.match(line):
            return index
        if or_import and _IMPORT.match(line):
            return index
    return 0


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
