"""Hide secret files in such a way that git still works.

Git would take a blanked file for a change. So a tracked file appears as git's index has it, which
a command could ask git for anyway, and git is told to ignore the others.
"""

import base64
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

# This prints the user's own ignore patterns. Then, for each file, it prints a line that is empty
# if the file is untracked. A repository's config can make git run commands, so this runs confined.
QUESTION = r"""
encoded() { base64 | tr -d '\n'; }
patterns=$(git config --path core.excludesFile)
cat "${patterns:-${XDG_CONFIG_HOME:-$HOME/.config}/git/ignore}" | encoded
echo
for file do
  name=./${file##*/}
  if cd "${file%/*}/" && staged=$(git rev-parse -q --verify ":$name"); then
    committed=$(git rev-parse -q --verify "HEAD:$name")
    printf '%s,%s,' "$staged" "$committed"
    git cat-file --filters ":$name" | encoded
  fi
  echo
done
"""
_SPECIAL_IN_A_PATTERN = re.compile(rb"[\\*?\[!# ]")


@dataclass(frozen=True)
class Tracked:
    content: bytes  # as the index has it
    is_committed: bool  # Does the last commit have the same?

    def is_all_of(self, file: Path) -> bool:
        """Does the file hold just what is committed, and so nothing to hide or to lose?"""
        try:
            if not self.is_committed or file.stat().st_size != len(self.content):
                return False
            return file.read_bytes() == self.content
        except OSError:
            return False


def question(files: Iterable[Path]) -> list[str]:
    return ["/bin/sh", "-c", QUESTION, "sh", *map(str, files)]


def read_answer(answer: str, files: list[Path]) -> tuple[bytes, dict[Path, Tracked]]:
    """Return the user's ignore patterns and the tracked files. With no sound answer, none are."""
    first, *lines = answer.removesuffix("\n").split("\n")
    tracked = {}
    try:
        for file, line in zip(files, lines, strict=True):
            if line:
                staged, committed, content = line.split(",")
                tracked[file] = Tracked(base64.b64decode(content), staged == committed)
        return base64.b64decode(first), tracked
    except ValueError:
        return b"", {}


def ignore_patterns(users_own: bytes, files: Iterable[Path]) -> bytes:
    lines = [users_own]
    for name in sorted({file.name for file in files if file.is_file()}):
        lines.append(_SPECIAL_IN_A_PATTERN.sub(rb"\\\g<0>", os.fsencode(name)))
    return b"\n".join(lines) + b"\n"


def ignoring(patterns: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make git use these patterns, beside the settings in `env`."""
    count = env.get("GIT_CONFIG_COUNT", "")
    number = int(count) if count.isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": "core.excludesFile",
        f"GIT_CONFIG_VALUE_{number}": patterns,
    }


def refreshing(files: list[Path]) -> list[str]:
    """Return the words that show git the stand-ins before a command, without staging anything.

    `git reset --hard` goes by time stamps alone, and would try to replace a file with a new one.
    """
    if not files:
        return []
    lines = []
    for file in files:
        refresh = ["git", "-C", str(file.parent), "add", "--refresh", "--", file.name]
        lines.append(f"{shlex.join(refresh)} >/dev/null 2>&1")
    lines.append('exec "$@"')
    return ["/bin/sh", "-c", "\n".join(lines), "sh"]
