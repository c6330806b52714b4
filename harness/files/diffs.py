"""Unified diffs in about linear time.

difflib finds the neatest diff, but can take minutes on long or repetitive files. So the texts are
read side by side, and difflib sees only the short stretches in which they differ.
"""

import difflib
from collections.abc import Iterator

ANCHOR_LINES = 3  # This many equal lines in a row show that the texts are in step again.
SHORT_STRETCH = 40  # lines


def unified_diff(name: str, before: str, after: str) -> str:
    lines = hunks(before.splitlines(keepends=True), after.splitlines(keepends=True))
    if lines:
        lines[:0] = [f"--- a/{name}", f"+++ b/{name}"]
    return "".join(line if line.endswith("\n") else line + "\n" for line in lines)


def hunks(old: list[str], new: list[str]) -> list[str]:
    """The lines of a diff below the files' names. Each keeps the ending that it came with."""
    lines = []
    for hunk in _Matcher(old, new).get_grouped_opcodes():
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        lines.append(f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                lines += [f" {line}" for line in old[old_start:old_end]]
            else:
                lines += [f"-{line}" for line in old[old_start:old_end]]
                lines += [f"+{line}" for line in new[new_start:new_end]]
    return lines


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1 if end > start else start},{end - start}"


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib's grouping into hunks, over our own matches."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._blocks = [*_matches(old, new), difflib.Match(len(old), len(new), 0)]

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def _matches(old: list[str], new: list[str]) -> Iterator[difflib.Match]:
    head = _equal_lines(old, new, 0, 0)
    tail = _equal_lines(old[head:][::-1], new[head:][::-1], 0, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    i = j = 0
    while i < len(old) and j < len(new):
        if size := _equal_lines(old, new, i, j):
            yield difflib.Match(i, j, size)
            i, j = i + size, j + size
            continue
        next_i, next_j = _next_anchor(old, new, i, j)
        if max(next_i - i, next_j - j) <= SHORT_STRETCH:
            matcher = difflib.SequenceMatcher(None, old[i:next_i], new[j:next_j])
            for match in matcher.get_matching_blocks()[:-1]:
                yield difflib.Match(i + match.a, j + match.b, match.size)
        i, j = next_i, next_j
    if tail:
        yield difflib.Match(len(old), len(new), tail)


def _equal_lines(old: list[str], new: list[str], i: int, j: int) -> int:
    count = 0
    most = min(len(old) - i, len(new) - j)
    while count < most and old[i + count] == new[j + count]:
        count += 1
    return count


def _next_anchor(old: list[str], new: list[str], i: int, j: int) -> tuple[int, int]:
    """The nearest places, from lines `i` and `j` on, at which the texts agree again."""
    seen_old: dict[tuple[str, ...], int] = {}
    seen_new: dict[tuple[str, ...], int] = {}
    for step in range(max(len(old) - i, len(new) - j)):
        old_lines = tuple(old[i + step : i + step + ANCHOR_LINES])
        new_lines = tuple(new[j + step : j + step + ANCHOR_LINES])
        seen_old.setdefault(old_lines, i + step)
        seen_new.setdefault(new_lines, j + step)
        if old_lines and old_lines in seen_new:
            return i + step, seen_new[old_lines]
        if new_lines and new_lines in seen_old:
            return seen_old[new_lines], j + step
    return len(old), len(new)
