"""Give a command a time limit that starts when it does, and tell its end from a lost worker."""

import math
import re
import shlex
from pathlib import Path

from harness.errors import WorkerLost
from harness.text import one_line

from .jobs import Result

ENDING = re.compile(r"\n\[the job ended: (\d+|timeout), after (\d+) ms\]")
SANDBOX_HINT = re.compile(r" \[sandbox: .*")


def timed(command: str, seconds: float) -> str:
    script = Path(__file__).with_name("timed.sh").read_text()
    return shlex.join(["bash", "-c", script, "job", str(math.ceil(seconds * 1000)), command])


def read_ending(output: str, errors: str) -> Result:
    """Take the ending out of what a timed command printed. Raises WorkerLost if there is none."""
    endings = list(ENDING.finditer(errors))
    if not endings:
        last_words = one_line(errors.strip()[-300:], 300) or "nothing says why"
        raise WorkerLost(f"the command did not run to its end: {last_words}")
    ending = endings[-1]
    code = None if ending[1] == "timeout" else int(ending[1])
    # What follows the ending is the launcher's own, apart from any hint at a missing grant.
    hint = "".join(SANDBOX_HINT.findall(errors, ending.end()))
    return Result(code, output, errors[: ending.start()].rstrip() + hint, int(ending[2]) / 1000)
