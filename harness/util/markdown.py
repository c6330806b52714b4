"""Headings and list items of a CommonMark text, as people really write them."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

from harness.errors import InputError
from harness.util.inputs import MAX_NESTING

_PARSER = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_NESTING}).disable("inline")
_COMMENT = re.compile(r"(?<!`)(`++).*?\1|(?s:<!--(?:(?!<!--).)*?-->)")
# Checkboxes, and bullets that CommonMark does not know or that lack their space.
_MARKER = re.compile(r"^(?:[•◦▪‣·–—]|[-+](?=[^\W\d]|`)|\*(?=[^*\s][^*]*$))?\s*(?:\[[ xX]?\]\s+)?")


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
    """Every line, marked as a heading or as literal. A heading's underline is left blank."""
    _check(text, where)
    marked = [Line(number, line) for number, line in enumerate(text.split("\n"), 1)]
    for token in _PARSER.parse(text):
        start, end = token.map or (0, 0)
        if token.type == "fence" or (token.type == "html_block" and token.content[:4] == "<!--"):
            marked[start:end] = [line._replace(literal=True) for line in marked[start:end]]
        elif token.type == "hr" and end < len(marked):
            marked[end] = marked[end]._replace(after_rule=True)
        elif token.type == "heading_open" and token.level == 0:
            underlined = end - start > 1
            title = end - 1 - underlined
            marked[title] = marked[title]._replace(heading=int(token.tag[1]))
            if underlined:
                marked[end - 1] = Line(end, "")
    return marked


def _check(text: str, where: object) -> None:
    """Refuse the two shapes in which a parser would silently lose the rest of the text."""
    tokens = _PARSER.parse(text + "\n\n# end\n")
    if unclosed := tokens[-1].map:
        raise InputError(f"{where}:{unclosed[0] + 1}: this code fence or comment is never closed")
    if deep := next((token.map for token in tokens if token.level >= MAX_NESTING), None):
        raise InputError(f"{where}:{deep[0] + 1}: is nested deeper than {MAX_NESTING} levels")


def items(text: str, first_line: int = 1, each_line: bool = False) -> Iterator[Item]:
    """List items, and each line outside a list. With `each_line`, wrapped items stay apart too."""
    text = _COMMENT.sub(lambda m: m[0] if m[1] else "\n" * m[0].count("\n"), text)
    in_heading = False
    for token in _PARSER.parse(textwrap.dedent(text)):
        if token.map and token.content.strip() and not in_heading:
            found: list[Item] = []
            for number, line in enumerate(token.content.split("\n"), first_line + token.map[0]):
                bare = _MARKER.sub("", line.strip(), count=1)
                if found and token.level > 1 and not each_line and bare == line.strip():
                    found[-1] = Item(found[-1].number, f"{found[-1].text} {bare}".strip())
                elif bare:
                    found.append(Item(number, bare))
            yield from found
        in_heading = token.type == "heading_open"
