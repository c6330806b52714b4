"""Run a gate or a metric's command on a worker, keep its log, and say how it failed."""

from pathlib import Path

from harness.runs.context import Context
from harness.sandbox.processes import Finished

from .compute.jobs import Executor, Job, Result
from .records import save_artifact

OUTPUT_END_CHARS = 2_000


def run(context: Context, executor: Executor, job: Job) -> Result:
    """Run the command to its end. The result has stdout and stderr apart."""
    save_artifact(context, job.log, f"$ {job.command}\n")
    result = executor.run(job)
    append_to_log(context, job.log, result.ending)
    return result


def append_to_log(context: Context, log: Path, text: str) -> None:
    with log.open("a", encoding="utf-8") as stream:
        stream.write(f"\n{context.redact(text)}\n")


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
