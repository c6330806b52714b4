"""The `.gitignore` files in a folder and below it. The folder need not be a repository."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class _Rules:
    prefix: str  # of the names that they apply to
    spec: GitIgnoreSpec
    any_pattern: re.Pattern[str]  # Most names match no pattern, and one search shows that.


class GitIgnore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_folder: dict[str, list[_Rules]] = {}

    def ignores(self, name: str, is_folder: bool) -> bool:
        """Do the rules exclude this entry of a folder that is not itself excluded?"""
        path = f"{name}/" if is_folder else name
        for rules in self._rules_for(name.rpartition("/")[0]):
            relative = path.removeprefix(rules.prefix)
            if rules.any_pattern.search(relative):
                verdict = rules.spec.check_file(relative).include
                if verdict is not None:
                    return verdict
        return False

    def ignores_all_in(self, folder: str) -> bool:
        """Is this folder excluded, by itself, by one above it, or by a rule such as `build/*`?"""
        parts = folder.split("/")
        for length in range(1, len(parts) + 1):
            if self.ignores("/".join(parts[:length]), is_folder=True):
                return True
        return self.ignores(f"{folder}/any name", is_folder=False)

    def _rules_for(self, folder: str) -> list[_Rules]:
        """The rules that apply in a folder, the nearest first."""
        unread = []
        above = folder
        while above not in self._by_folder:
            unread.append(above)
            if not above:
                break
            above = above.rpartition("/")[0]
        rules = self._by_folder.get(above, [])
        for each in reversed(unread):
            rules = self._by_folder[each] = self._read(each) + rules
        return rules

    def _read(self, folder: str) -> list[_Rules]:
        file = self._root / folder / ".gitignore"
        try:
            if file.is_symlink() or not file.is_file():  # Git follows no link here either.
                return []
            lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        except OSError:
            return []
        patterns: list[Any] = []
        for line in lines:
            with suppress(ValueError, re.error):  # Git passes over a pattern that it cannot read.
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        expressions = [pattern.regex.pattern for pattern in patterns if pattern.regex]
        # A group's name may stand only once in an expression.
        joined = re.sub(r"\(\?P<\w+>", "(?:", "|".join(expressions))
        prefix = f"{folder}/" if folder else ""
        return [_Rules(prefix, GitIgnoreSpec(patterns), re.compile(joined))]
