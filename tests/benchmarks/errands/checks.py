"""What the errands' checks share.

A check runs in the workspace, and finds the inputs as they were in the errand's own folder.
A failure is one line that never gives the answer away, because a harness may show it to the model.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

# To an item of a batch, the workspace's own path leads to its copy. So there the inputs lie apart.
ORIGINAL = Path(os.environ["HARNESS_TASK_DIR"], "inputs")
if not ORIGINAL.is_dir():
    ORIGINAL = ORIGINAL.with_name("workspace")


def require(condition: object, problem: str) -> None:
    if not condition:
        print(problem)
        sys.exit(1)


def read(name: str) -> str:
    require(Path(name).is_file(), f"{name} does not exist")
    return Path(name).read_text(encoding="utf-8-sig", errors="replace")


def original(name: str) -> str:
    return (ORIGINAL / name).read_text(encoding="utf-8")


def lines(text: str) -> list[str]:
    """Return the lines without blank ones and outer spaces, which no errand is about."""
    return [line.strip() for line in text.splitlines() if line.strip()]


def mentions(text: str, value: str) -> bool:
    """Look for whole words in any letter case, so that 80 is not found in 8080 or in 80.5."""
    pattern = rf"(?<![^\W_])(?<!\d\.){re.escape(value)}(?![^\W_]|\.\d)"
    return bool(re.search(pattern, " ".join(text.split()), re.IGNORECASE))


def holds(name: str, what: str, right: list[str], wrong: list[str]) -> None:
    """Require every right value in any wording. The wrong ones catch a dump of the input."""
    text = read(name)
    require(all(mentions(text, value) for value in right), f"{name} does not hold the right {what}")
    require(not any(mentions(text, value) for value in wrong), f"{name} holds more than the {what}")


def has_lines(name: str, expected: str) -> None:
    found, wanted = lines(read(name)), lines(expected)
    require(set(wanted) <= set(found), f"{name} has missing or wrong lines")
    require(sorted(found) == sorted(wanted), f"{name} has lines that do not belong there")
    require(found == wanted, f"{name} has its lines in the wrong order")


def edited(name: str, old: str, new: str) -> None:
    """Require this one change and no other. Spaces within a line may differ."""
    before = original(name)
    found, untouched, wanted = (
        lines(text.replace(" ", "")) for text in (read(name), before, before.replace(old, new))
    )
    require(found != untouched, f"{name} has not been changed")
    require(new.replace(" ", "") in "\n".join(found), f"{name} does not hold the right new value")
    require(found == wanted, f"{name} has other lines changed, added or lost")


def at_most_words(name: str, most: int) -> None:
    require(len(read(name).split()) <= most, f"{name} is too long")


def works(name: str, expression: str) -> None:
    """Require an expression over a Python file's names to be true, however the file was fixed."""
    code = f"import runpy; assert eval({expression!r}, runpy.run_path({name!r}))"
    try:
        done = subprocess.run(
            [sys.executable, "-c", code], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        require(False, f"{name} does not finish")
    else:
        require(done.returncode == 0, f"{name} does not give the right results")


def unchanged(*but: str) -> None:
    """Require every input to be as it was, except for the named ones."""
    for file in sorted(ORIGINAL.rglob("*")):
        name = file.relative_to(ORIGINAL).as_posix()
        if file.is_file() and name not in but:
            require(read(name) == original(name), f"{name} should not have been changed")
