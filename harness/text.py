"""Keep other people's text as text: in a terminal, in Markdown, and within a size."""

import re
from collections.abc import Iterable

# Control characters move the cursor, and direction marks reorder what a person approves.
# A surrogate stands for a byte of a file's name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# This matches what Markdown could take for markup.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~#$]"  # These are special anywhere.
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore is only special at the edge of a word.
    r"|^[-+]"  # This would start a bulleted list.
    r"|(?<=^\d)[.)](?= )"  # This would start a numbered list.
)
NOT_UTF8 = "is not UTF-8 text (it is binary, or in another encoding such as UTF-16)"
CUT_MARK = " characters cut ...]"


def decode_text(data: bytes) -> str | None:
    """Return the text of a file's bytes, or None if they are not UTF-8 text."""
    if b"\0" in data:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def printable(text: str) -> str:
    """Replace each character that could mislead a terminal with its escape sequence."""
    return _UNPRINTABLE.sub(_escape_sequence, text.replace("\r\n", "\n"))


def _escape_sequence(character: re.Match[str]) -> str:
    return ascii(character[0]).strip("'")


def one_line(text: str, limit: int = 200) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def clip(text: str, limit: int, already_cut: int = 0) -> str:
    """Keep the head and the tail, and say how much is missing between them."""
    if len(text) <= limit and not already_cut:
        return text
    half = max(1, min(limit - 60, len(text)) // 2)
    missing = len(text) - 2 * half + already_cut
    return f"{text[:half]}\n[... {missing}{CUT_MARK}\n{text[-half:]}"


def inline(text: object, limit: int = 400) -> str:
    """Make one line that Markdown shows literally, in a table cell too."""
    return _MARKUP.sub(r"\\\g<0>", one_line(str(text), limit))


def fenced(text: str, language: str = "text") -> str:
    """Put text in a code fence that is longer than any row of backticks inside it."""
    longest = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header)]
    for row in rows:
        lines.append([inline(cell) for cell in row])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def spreadsheet_cell(text: str) -> str:
    """A spreadsheet would run a text that starts like a formula. A quote in front keeps it text."""
    text = printable(text)
    return f"'{text}" if text.lstrip(" \n").startswith(tuple("=+-@\t\r＝＋－＠")) else text


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"
