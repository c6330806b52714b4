"""What a failing check has to tell: the lines that matter, and the files that it concerns."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath

from harness.models.prompts import mentions
from harness.text import one_line

MAX_FILES = 5
_TELLING = re.compile(r"assert|error|exception|panic|expected|\bgot\b|\bwhere\b|^>|!=", re.I)
# Test runners and linters sum up what they have shown.
_SAID_BEFORE = re.compile(r"\S+:\d+: \w+$|FAILED|.*\b\d+ errors?\b")
_PLACE = re.compile(r'([\w./-]+\.\w+)(?::\d|", line \d|\(\d)')
_BRINGS_IN = re.compile(r"^.*\b(?:import|from|require\w*|include|use|source)\b.*", re.M)
_FILE_NAME = re.compile(r"[\w/-]{2,}\.[a-z]{1,4}\b(?![(.]\w|\()")


def telling_lines(output: str) -> list[str]:
    """The lines that say what went wrong, each once. If none stands out, the last few do."""
    lines = [one_line(line, 160) for line in output.splitlines() if line.strip()]
    telling = [line for line in lines if _TELLING.search(line) and not _SAID_BEFORE.match(line)]
    return list(dict.fromkeys(telling or lines[-5:]))


def gist(output: str, most_chars: int) -> str:
    kept = ""
    for line in telling_lines(output):
        if len(kept) + len(line) > most_chars:
            break
        kept += f"{line}\n"
    return kept.strip()


def files_concerned(
    task: str,
    output: str,
    names: Sequence[str],
    judges: Collection[str],
    read: Callable[[str], str],
) -> list[str]:
    """The source files that a task with a failing check is about, the likeliest first.

    They are those that the task names, or else those to which the output and the tests' imports
    lead. A traceback starts at a test, but files that judge are never among them. There are none
    if the task speaks of a file that is not there yet, since it is then about more than code.
    """
    named = [name for name in names if mentions(task, PurePosixPath(name).name)]
    known = {PurePosixPath(name).name for name in named}
    if any(PurePosixPath(word).name not in known for word in _FILE_NAME.findall(task)):
        return []
    if sources := [name for name in named if name not in judges]:
        return sources[:MAX_FILES]

    places = set(_PLACE.findall(output))
    found = [name for name in names if any(f"/{place}".endswith(f"/{name}") for place in places)]
    found = (found or named or list(judges))[:MAX_FILES]
    for name in found:  # The list grows as imports are followed.
        words = set(re.findall(r"\w+", "\n".join(_BRINGS_IN.findall(read(name)))))
        for other in map(PurePosixPath, names):
            is_imported = other.stem in words and other.suffix == PurePosixPath(name).suffix
            if is_imported and str(other) not in found and len(found) < 2 * MAX_FILES:
                found.append(str(other))
    return [name for name in found if name not in judges][:MAX_FILES]
