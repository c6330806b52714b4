"""The one way to run a gate or a metric. Whoever uses it cannot tell where the command ran.

A checkout, a command and limits go in. The exit code and the output come out, and the log and the
files that the command wrote are then on this machine.
"""

import math
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.errors import WorkerLost
from harness.runs import judges
from harness.sandbox.processes import Finished
from harness.text import one_line

OUTPUT_END_CHARS = 2_000
ENDING = re.compile(r"\n\[the job ended: (\d+|timeout), after (\d+) ms\]")
SANDBOX_HINT = re.compile(r" \[sandbox: .*")
HOOKS_SIGNS = re.compile(r"\n?\[python: ([a-z ]*)\]\n?")
LONGEST_SECONDS = 1800  # for a command that has no timeout of its own


@dataclass(frozen=True)
class Job:
    command: str
    folder: Path  # a commit's files
    timeout: float | None  # from the command's own start; None follows the baseline's time
    log: Path  # The output is appended to it.
    role: str  # metric, or a gate's name
    env: dict[str, str] = field(default_factory=dict)
    results: tuple[str, ...] = ()  # files that this job must write anew, if git ignores them too

    @property
    def limit(self) -> float:
        return self.timeout or LONGEST_SECONDS

    def append_to_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(text)


@dataclass(frozen=True)
class Result(Finished):
    seconds: float = 0.0  # of the command alone, without any queue or transfer
    signs: tuple[str, ...] = ()  # that it did its work
    failure: str = ""  # how it ended, if its code does not say

    @property
    def ending(self) -> str:
        return self.failure or super().ending


class Executor:
    """Runs jobs on one device or machine. Only values from the same one are ever compared."""

    place: str  # where it is, for people

    def run(self, job: Job) -> Result:
        """Raises WorkerLost if the job has no result, through no fault of its command."""
        raise NotImplementedError

    def run_with_hook(self, job: Job) -> Result:
        """Run the job with hook.py in each Python that it starts, and collect that one's signs."""
        env = {
            "HARNESS_HOOK_SH": Path(__file__).with_name("hook.sh").read_text(),
            "HARNESS_HOOK_PY": Path(__file__).with_name("hook.py").read_text(),
        }
        command = re.sub(r"\bPYTHONPATH=", r"\g<0>$HARNESS_HOOK:", job.command)
        command = f'eval "$HARNESS_HOOK_SH"; {command}'
        result = self.run(replace(job, command=command, env=job.env | env))
        signs = " ".join(HOOKS_SIGNS.findall(result.errors)).split()
        return replace(result, errors=HOOKS_SIGNS.sub("", result.errors), signs=tuple(signs))

    def forget(self, folder: Path) -> None:
        """Drop any copy of this folder, because it was filled anew."""

    def linked_changes(self) -> list[str]:
        """Name the files in any copy of the linked data that changed since the last call."""
        return []


def runs_code(command: str) -> bool:
    """Is it more than `cat`, `wc` and the like? Those have no test settings to be judged by."""
    return bool(judges.among(["conftest.py"], command))


def output_end(finished: Finished) -> str:
    """Return the end of each stream, which is where results and errors are."""
    ends = [text.strip()[-OUTPUT_END_CHARS:] for text in (finished.output, finished.errors)]
    return "\n".join(ends).strip()


def failure_reason(finished: Finished) -> str:
    """Return how the command ended, and its last line. A traceback names its cause there."""
    lines = output_end(finished).splitlines()
    if not lines:
        return finished.ending
    return f"{finished.ending}: {lines[-1].strip()}"


def timed(command: str, seconds: float) -> str:
    """Give a command a time limit that starts when it does, wherever that is."""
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
