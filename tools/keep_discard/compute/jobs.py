"""The one way to run a gate or a metric. Whoever uses it cannot tell where the command ran.

A checkout, a command and limits go in. The exit code and the output come out, and the log and the
files that the command wrote are then on this machine.
"""

import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from harness.errors import WorkerLost
from harness.runs.context import Context
from harness.sandbox.processes import Finished
from harness.text import one_line

OUTPUT_END_CHARS = 2_000
ENDING = re.compile(r"\n\[the job ended: (\d+|timeout), after (\d+) ms\]")
SANDBOX_HINT = re.compile(r" \[sandbox: .*")


@dataclass(frozen=True)
class Job:
    command: str
    folder: Path  # a commit's files; what one job builds there is still there for the next
    timeout: float  # It counts from the command's own start.
    log: Path  # The output is appended to it.
    seed: int | None = None  # the value of SEED
    is_metric: bool = False
    results: tuple[str, ...] = ()  # files that this job must write anew, if git ignores them too

    @property
    def env(self) -> dict[str, str]:
        return {} if self.seed is None else {"SEED": str(self.seed)}

    def append_to_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(text)

    def run_on(self, executor: "Executor", context: Context) -> "Result":
        """Run the command to its end, in a log that names it and says how it ended."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_text(context.redact(f"$ {self.command}\n"), "utf-8")
        result = executor.run(self)
        self.append_to_log(f"\n{result.ending}\n")
        return result


@dataclass(frozen=True)
class Result(Finished):
    seconds: float = 0.0  # of the command alone, without any queue or transfer


class Executor:
    """Runs jobs on one device or machine. Only values from the same one are ever compared."""

    place: str  # where it is, for people

    def run(self, job: Job) -> Result:
        """Raises WorkerLost if the job has no result, through no fault of its command."""
        raise NotImplementedError

    def forget(self, folder: Path) -> None:
        """Drop any copy of this folder, because it was filled anew."""

    def linked_changes(self) -> list[str]:
        """Name the files in any copy of the linked data that changed since the last call."""
        return []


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
