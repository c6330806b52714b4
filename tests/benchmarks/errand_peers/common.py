"""What the peers share: the job from the runner, and plain versions of the harness's six tools.

The current folder is the workspace. The tools' docstrings are what the model reads.
"""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

JOB = SimpleNamespace(**json.loads(sys.argv[1]))
WORKSPACE = Path.cwd().resolve()


def finish(calls: int, tokens: int, outcome: str, transcript: list[str]) -> None:
    """Save the transcript, and print the line that the runner reads."""
    Path(JOB.transcript).write_text("\n\n".join([*transcript, f"[outcome] {outcome}\n"]))
    print(json.dumps({"calls": calls, "tokens": tokens, "outcome": outcome}))


def errors_as_text(function):
    """Hand a tool's failure to the model, so that it never ends the agent."""

    @functools.wraps(function)
    def guarded(*arguments, **named):
        try:
            return function(*arguments, **named)
        except Exception as error:
            return f"Error: {error}".replace(f"{WORKSPACE}/", "")

    return guarded


def confined(path: str | Path) -> Path:
    place = (WORKSPACE / path).resolve()
    if not place.is_relative_to(WORKSPACE):
        raise ValueError(f"{path} is outside the workspace")
    return place


def files(path: str) -> list[Path]:
    place = confined(path)
    if not place.exists():
        raise ValueError(f"{path} does not exist")
    found = [place] if place.is_file() else sorted(place.rglob("*"))
    names = [file.relative_to(WORKSPACE) for file in found if file.is_file()]
    return [name for name in names if "__pycache__" not in name.parts]


@errors_as_text
def read_file(path: str) -> str:
    """Read a text file. A long file comes in pages.

    Args:
        path: The file.
    """
    # No errand has a file long enough to need a second page.
    return confined(path).read_text() or "(the file is empty)"


@errors_as_text
def write_file(path: str, content: str) -> str:
    """Write a text file, replacing it if it exists.

    Args:
        path: The file.
        content: The text.
    """
    file = confined(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)
    return f"Wrote {len(content)} characters to {path}."


@errors_as_text
def edit_file(path: str, old: str, new: str) -> str:
    """Replace one piece of a text file. `old` must occur exactly once.

    Args:
        path: The file.
        old: The text to replace.
        new: The replacement.
    """
    text = confined(path).read_text()
    if old not in text:
        raise ValueError(
            "`old` does not occur in the file; read it again and copy the text exactly"
        )
    if text.count(old) > 1:
        raise ValueError("`old` occurs more than once; include more of the text around it")
    confined(path).write_text(text.replace(old, new))
    return f"Edited {path}."


@errors_as_text
def list_files(path: str = ".") -> str:
    """List the files in a folder and below it.

    Args:
        path: The folder.
    """
    return "\n".join(map(str, files(path))) or "(no files)"


@errors_as_text
def search_files(query: str, path: str = ".") -> str:
    """Find the lines that hold a text, in any letter case, in a file or below a folder.

    Args:
        query: The text.
        path: The file or folder.
    """
    found = [
        f"{name}:{number}: {line.strip()}"
        for name in files(path)
        for number, line in enumerate(confined(name).read_text(errors="replace").split("\n"), 1)
        if query.lower() in line.lower()
    ]
    return "\n".join(found) or "(no matches)"


@errors_as_text
def run_shell(command: str) -> str:
    """Run a shell command in the workspace. It has no keyboard; background jobs end with it.

    Args:
        command: The command.
    """
    # The output goes to a file, since a background job would keep a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, shell=True, start_new_session=True, **streams)
        try:
            code = process.wait(600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return f"exit code {code}\n{output.read(16_000)}"


TOOLS = [read_file, write_file, edit_file, list_files, search_files, run_shell]
