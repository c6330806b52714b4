"""Headings and list items of a CommonMark text, as people really write them."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

from harness.errors import InputError
from harness.formats.inputs import MAX_NESTING

_PARSER = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_NESTING}).disable("inline")
# This matches an HTML comment, or a code span (group 1), since a comment inside one is only text.
_CODE_OR_COMMENT = re.compile(r"(?<!`)(`++).*?\1|(?s:<!--(?:(?!<!--).)*?-->)")
# This matches what the parser leaves at the start of an item.
_MARKER = re.compile(
    r"^(?:[•◦▪‣·–—]"  # A bullet may be one that CommonMark does not know,
    r"|[-+](?=[^\W\d]|`)"  # or a dash or a plus without its space,
    r"|\*(?=[^*\s][^*]*$))?"  # or a star without its space that opens no emphasis.
    r"\s*(?:\[[ xX]?\]\s+)?"  # A checkbox may follow.
)


class Line(NamedTuple):
    number: int
    text: str
    heading: int = 0  # its level
    literal: bool = False  # in a code fence or a comment
    after_rule: bool = False  # right below a line `---`


class Item(NamedTuple):
    number: int
    text: str


def lines(text: str, where: object) -> list[Line]:
    """Return every line, marked as a heading or as literal. A heading's underline is blanked."""
    _check(text, where)
    marked = [Line(number, line) for number, line in enumerate(text.split("\n"), 1)]
    for token in _PARSER.parse(text):
        start, end = token.map or (0, 0)
        is_comment = token.type == "html_block" and token.content.startswith("<!--")
        if token.type == "fence" or is_comment:
            marked[start:end] = [line._replace(literal=True) for line in marked[start:end]]
        elif token.type == "hr" and end < len(marked):
            marked[end] = marked[end]._replace(after_rule=True)
        elif token.type == "heading_open" and token.level == 0:
            title = end - 1
            if end - start > 1:  # The last line is an underline, and the title is above it.
                marked[end - 1] = Line(end, "")
                title = end - 2
            level = int(token.tag.removeprefix("h"))
            marked[title] = marked[title]._replace(heading=level)
    return marked


def _check(text: str, where: object) -> None:
    """Refuse the two shapes in which a parser would silently lose the rest of the text."""
    # Add a heading. Its closing token has no lines, so a last token with lines has swallowed it.
    tokens = _PARSER.parse(text + "\n\n# end\n")
    unclosed = tokens[-1].map
    if unclosed:
        raise InputError(f"{where}:{unclosed[0] + 1}: this code fence or comment is never closed")
    too_deep = [token.map for token in tokens if token.level >= MAX_NESTING]
    if too_deep and too_deep[0]:
        line = too_deep[0][0] + 1
        raise InputError(f"{where}:{line}: is nested deeper than {MAX_NESTING} levels")


def items(text: str, first_line: int = 1, each_line: bool = False) -> Iterator[Item]:
    """Yield each list item, and each line outside a list.

    The lines of a wrapped item are joined, unless `each_line` is set.
    """
    text = _CODE_OR_COMMENT.sub(_blank_comment, text)
    in_heading = False
    for token in _PARSER.parse(textwrap.dedent(text)):
        if token.map and token.content.strip() and not in_heading:
            join_wrapped = token.level > 1 and not each_line
            yield from _items_of_block(token.content, first_line + token.map[0], join_wrapped)
        in_heading = token.type == "heading_open"


def _blank_comment(found: re.Match[str]) -> str:
    """Keep a code span. Of a comment keep only the line breaks, so line numbers stay right."""
    if found[1]:
        return found[0]
    return "\n" * found[0].count("\n")


def _items_of_block(block: str, first_line: int, join_wrapped: bool) -> list[Item]:
    found: list[Item] = []
    for number, line in enumerate(block.split("\n"), first_line):
        text = _MARKER.sub("", line.strip(), count=1)
        has_marker = text != line.strip()
        if found and join_wrapped and not has_marker:
            previous = found[-1]
            found[-1] = Item(previous.number, f"{previous.text} {text}".strip())
        elif text:
            found.append(Item(number, text))
    return found
