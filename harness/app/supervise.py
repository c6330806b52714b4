"""A run from its first event to its report, however it ends."""

import io
import os
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness import __version__, logger, report
from harness.app import modes as drive
from harness.app.modes import Ending
from harness.app.prepare import Plan
from harness.errors import EXIT_CODES, Halt, InputError, ModelFailure
from harness.logger import Event, Journal, Listener
from harness.services import Run
from harness.system import liveness, workspace
from harness.util.deadline import Clock, let_workers_finish

UNWIND_SECONDS = 0.3


def start(
    plan: Plan,
    yes: bool = False,
    listeners: Sequence[Listener] = (),
    folder: Path | None = None,
    resume: bool = False,
) -> list[Event]:
    """Run the plan, or go on with the run in `folder`. Returns all of the run's events."""
    plan.workspace.root.mkdir(parents=True, exist_ok=True)
    folder = folder or plan.project.new_run()
    plan.project.report(folder.name).parent.mkdir(parents=True, exist_ok=True)
    with liveness.owning(folder):
        liveness.stop_request(folder).unlink(missing_ok=True)
        run = _open(plan, folder, yes, resume)
        run.journal.listeners += listeners
        with _signals_end(run):
            run.journal.write("run_resumed" if resume else "run_started", **_header(run))
            for warning in plan.warnings:
                run.warn(warning)
            ending = _noting_denials(run, _supervise(run))
            with run.journal.lock:
                code = ending.exit_code or EXIT_CODES[ending.outcome]
                run.journal.write("run_finished", **ending._replace(exit_code=code)._asdict())
                run.journal.close()
            report.write(run.journal.events)
    return run.journal.events


def _open(plan: Plan, folder: Path, yes: bool, resume: bool) -> Run:
    path = folder / logger.FILE_NAME
    past = logger.read(path) if resume else []
    if resume and logger.drop_torn_line(path):
        plan.warnings.append("the journal's last line was cut short, and is dropped")
    clock = Clock(past[-1]["elapsed"] if past else 0)
    journal = Journal(path, plan.secrets, clock)
    run = Run(plan, folder, journal, clock, yes)
    for event in past:
        journal.apply(event)
    flat_logs = {"tool_": plan.config.logging.tool_calls, "model_": plan.config.logging.llm_calls}
    for prefix, name in flat_logs.items():
        if name:
            journal.listeners.append(logger.flat_log(plan.project.path(name), prefix, run.id))
    return run


def _header(run: Run) -> dict[str, Any]:
    """Enough to replay the run without any of its files."""
    plan = run.plan
    return {
        "format": logger.FORMAT,
        "version": __version__,
        "run": run.id,
        "file": plan.file,
        "source": plan.source,
        "cwd": os.getcwd(),
        "config_file": plan.project.file,
        "report": plan.project.report(run.id),
        "model": plan.model.label,
        "chosen_by_auto": plan.config.model.provider.lower() == "auto",
        "model_flag": plan.model_flag,
        "driver_arguments": plan.driver_arguments,
        "config": plan.config.model_dump(exclude={"mcp": {"__all__": {"env"}}}),
        "policy": {
            k: v.model_dump(exclude={"file"}, exclude_none=True)
            for k, v in plan.policy.layers.items()
        },
        "workspace": asdict(plan.workspace),
        "sandbox": asdict(plan.sandbox),
        "tools": [tool.facts() for tool in plan.tools.values()],
        "criteria": plan.task.criteria,
        "not_enforced": plan.task.not_enforced(plan.configured_tools),
    }


def _supervise(run: Run) -> Ending:
    """The work is done in another thread. This one only watches, so nothing can keep it."""

    def notice_stop_request() -> None:
        if liveness.stop_request(run.folder).exists():
            run.deadline.end(Halt("interrupted", "stopped on request"))

    run.processes.end_all()
    before = run.plan.workspace.snapshot()
    printed = _Printed(run.journal)
    with redirect_stdout(io.TextIOWrapper(printed, "utf-8", "replace", write_through=True)):
        try:
            ending = run.deadline.run(lambda: _work(run), meanwhile=notice_stop_request)
        except Halt as halt:
            ending = Ending(halt.outcome, reason=str(halt), exit_code=halt.exit_code)
        except InputError as error:
            ending = Ending("bad_input", reason=str(error))
        except ModelFailure as error:
            ending = Ending("model_failure", reason=str(error))
        except Exception:
            ending = Ending("error", reason=traceback.format_exc())
        run.deadline.end(Halt("interrupted", "the run has ended"))
        let_workers_finish(UNWIND_SECONDS)
        for model in list(run.models.values()):
            model.close()
        run.processes.end_all()
        printed.finish()
    place = run.plan.workspace
    changed = workspace.changed(before, place.snapshot())
    if touched := [name for name in changed if not place.protects(place.root / name)]:
        run.journal.write("files_touched", names=touched[:200], count=len(touched))
    return ending


def _noting_denials(run: Run, ending: Ending) -> Ending:
    answers = [event["answer"] for event in logger.of_type(run.journal.events, "approval")]
    if "no_terminal" not in answers or run.approver.yes:
        return ending
    note = "calls were denied for want of a terminal to ask at; --yes would allow them"
    return ending._replace(reason="; ".join(filter(None, [ending.reason, note])))


def _work(run: Run) -> Ending:
    with ExitStack() as stack:
        if run.plan.config.mcp:
            from harness.extras import mcp as mcp_tools

            stack.enter_context(mcp_tools.connected(run))
        if run.plan.is_program:
            from harness.extras.programs.execute import by_program

            return by_program(run)
        driver = run.plan.task.driver
        return drive.by_tool(run, driver.text) if driver else drive.by_model(run)


@contextmanager
def _signals_end(run: Run) -> Iterator[None]:
    def end(number: int, frame: object) -> None:
        run.deadline.end(Halt("interrupted", signal.Signals(number).name, 128 + number))

    wanted = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        wanted.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, end) for number in wanted if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Printed(io.BytesIO):
    """What programs and tools print goes through the journal, like all else that is shown."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._unfinished = journal, b""

    def write(self, data: Any) -> int:
        with self._journal.lock:
            lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            if newline:
                self._journal.write("output", text=lines.decode(errors="replace"))
        return len(data)

    def finish(self) -> None:
        if self._unfinished:
            self.write(b"\n")
