"""The keep/discard loop: a baseline, then experiments until the stop rule says enough.

`run_loop` is the whole interface; settings.py describes what it takes and returns. Experiments
run in threads, one for each worker. Only this file journals a decision, writes the ledger and moves
the branch.
"""

import math
import time
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.errors import Halt, InputError, ModelFailure, ToolError
from harness.runs.context import Context
from harness.text import one_line

from . import apply, history, ledger, noise, summary
from .baseline import measure_baseline
from .experiment import Experiment
from .pool import Pool, end_pods_left_behind
from .probe import Probe
from .records import NOTE, Record, format_value, read_records, save_artifact
from .repository import Repository
from .settings import Result, Settings, covers
from .study import Study
from .worker import LINKED_DATA_CURE, Worker

FUNCTION_SETTINGS = ("metric", "holdout", "veto", "on_progress")
ENDINGS = (Halt, InputError, ModelFailure, ToolError)
MAX_NO_CHANGES = 5
NO_CHANGES = f"the proposer changed nothing {MAX_NO_CHANGES} times in a row"
CHART_SECONDS = 30  # Drawing is slow, and many workers may decide many times in that while.


class Paused(ToolError):
    """The same check keeps failing, and a person should look at it."""


def run_loop(context: Context, settings: Settings) -> Result:
    """Run the loop, or resume it from the journal. A run can have only one loop.

    Raises InputError if the baseline fails, and ToolError if one gate keeps failing.
    Halt and the proposer's ModelFailure pass through. The records are whole in every case.
    """
    context = context.child()  # so that the pool can end all that its workers do
    end_pods_left_behind(context)
    settings = _with_harness_files_protected(context, settings)
    repository = Repository(context, settings)
    try:
        settings = _with_nested_repositories_protected(settings, repository)
        if not context.logged(history.START_NOTE):
            _begin(context, settings, repository.branch)
        start = context.logged(history.START_NOTE)[0]
        return Loop(Study(context, settings, repository, Path(start["output"])), start).run()
    finally:
        repository.close()


class Loop:
    def __init__(self, study: Study, start: dict[str, Any]) -> None:
        self.study = study
        context, settings, repository = study.context, study.settings, study.repository
        self.history = history.History(
            start["earlier"], start.get("inherited", []), start.get("inherited_diffs", {})
        )
        self.results_file = settings.results_file or study.output / "results.tsv"
        # The origin is the workspace's commit, plus any keeps taken over from an earlier run.
        if study.records:
            self.origin = study.baseline.commit
            self.workspace_commit = study.baseline.workspace_commit or self.origin
        else:
            self.workspace_commit = repository.starting_point()
            self.origin = self.workspace_commit
            if start.get("start_from"):
                run = history.find_run(context.plan, start["start_from"])
                if tip := repository.tip_of(run.folder):
                    self.origin = history.take_over(repository, run, tip, self.workspace_commit)
                    context.progress(f"starting from the branch of run {run.folder.name}")
                else:
                    context.warn(f"the branch of run {run.folder.name} is gone, and its keeps too")
        tip = study.records[-1].commit if study.records else self.origin
        statuses = context.logged(summary.STATUS_NOTE)
        repository.open(tip, was_left_there=any(note.get("commit") == tip for note in statuses))
        study.command_to_take = repository.command_to_take(self.workspace_commit)
        self.pool = Pool(study)
        self._drawn_at = -math.inf

    def run(self) -> Result:
        try:
            with closing(self.pool):
                if self.study.records:
                    # Carry out the last decision again, because a crash may have interrupted it.
                    self._carry_out(self.study.records[-1])
                    self._probe_again()
                else:
                    self._measure_baseline()
                reason = self._reason_to_stop() or self._run_experiments()
                if summary.needs_comparison(self.study):
                    self.pool.alone(summary.compare_with_baseline)
        except ENDINGS as ending:
            if self.study.records:
                self._finish(one_line(str(ending)))
            raise
        result = self._finish(reason)
        if reason == NO_CHANGES and all(one.verdict == "no_change" for one in result.records):
            raise ToolError(f"{reason}, and never has; can it use the tools that edit?")
        return result

    def _run_experiments(self) -> str:
        """Keep every worker busy, and return the reason to stop.

        After a failure nothing new starts. What is under way may finish, since it is paid for.
        """
        self.pool.prepare(self._experiments_left())
        failure: BaseException | None = None
        while True:
            reason = self._reason_to_stop()
            if not self.study.under_way:
                if isinstance(failure, Paused):
                    self.study.context.log("loop_paused", after=len(self.study.records) - 1)
                if failure:
                    raise failure
                if reason:
                    return reason
            if self.pool.idle and not failure and not reason:
                self.pool.start(self._experiment)
                continue
            try:
                self.pool.wait(self._decide)
            except ENDINGS as error:
                failure = failure or error

    def _probe_again(self) -> None:
        """Before a `resume`, the project may have been moved, reinstalled or given other gates."""
        if not self.study.settings.probe or self._reason_to_stop():
            return
        baseline = self.study.baseline
        artifacts = baseline.folder(self.study.output) / "probe"
        self.pool.alone(lambda worker: Probe(worker, baseline, artifacts).run())

    def _measure_baseline(self) -> None:
        clock = self.study.context.deadline.clock
        began = clock.elapsed()
        self.study.context.log(summary.STATUS_NOTE, lines=[], listens=True)
        try:
            record = self.pool.alone(lambda worker: measure_baseline(worker, self.origin))
        except InputError:
            self.study.repository.delete_branch()  # There is nothing on it.
            raise
        self.pool.note_baseline()
        record.workspace_commit = self.workspace_commit
        record.seconds = round(clock.elapsed() - began, 2)
        self._journal(record)
        self._carry_out(self.study.records[-1])

    def _experiment(self, worker: Worker, number: int) -> Record:
        """This alone runs in the worker's thread."""
        clock = self.study.context.deadline.clock
        began = clock.elapsed()
        record = Experiment(worker, number).run(self.history)
        record.seconds = round(clock.elapsed() - began, 2)
        return record

    def _decide(self, record: Record) -> None:
        incumbent = self.study.best.commit
        if record.kept:
            assert record.parent == incumbent, "a keep must have been measured on the incumbent"
        else:
            record.commit = incumbent  # Another may have been kept while this one ran.
        self._journal(record)
        self._carry_out(self.study.records[-1])
        self._pause_if_linked_data_changed()
        self._pause_if_a_gate_keeps_failing()

    def _journal(self, record: Record) -> None:
        context = self.study.context
        # Redact API keys before the ledger truncates the reason, or half a key would escape.
        record.reason = context.redact(record.reason)
        record.ledger_text, record.ledger_offset = ledger.entry(
            self.results_file, self.study.settings, record, *self.study.records[:1]
        )
        context.log(NOTE, **asdict(record))  # From now on it counts, and the rest can be redone.
        self.study.records = read_records(context)
        context.progress(_progress_line(record))

    def _finish(self, reason: str) -> Result:
        summary.draw_chart(self.study)
        return summary.write(self.study, reason)

    def _carry_out(self, record: Record) -> None:
        """Do all that follows from a decision. Each step may safely be done twice."""
        study = self.study
        ledger.append_once(self.results_file, record.ledger_text, record.ledger_offset)
        summary.save_decision(study, record)
        study.repository.point_at(record.commit)
        if record.kept and record.commit != self.workspace_commit:
            diff = study.repository.diff(self.workspace_commit, record.commit)
            save_artifact(study.context, study.output / "best.diff", diff)
            if study.settings.apply:
                commits = [self.workspace_commit]
                commits += [keep.commit for keep in study.records if keep.kept]
                apply.copy_back(study, commits)
        result = summary.write(study, None)
        if study.settings.on_progress:
            study.settings.on_progress(result)
        if time.monotonic() > self._drawn_at + CHART_SECONDS:
            summary.draw_chart(study)
            self._drawn_at = time.monotonic()

    def _experiments_left(self) -> int | None:
        limit = self.study.settings.stop.iterations
        units = len(self.study.settings.units)
        if units and (limit is None or units < limit):
            limit = units
        return None if limit is None else limit - (len(self.study.records) - 1)

    def _reason_to_stop(self) -> str | None:
        """Say why no further experiment may start. Those under way count towards the limits."""
        study = self.study
        stop = study.settings.stop
        done = len(study.records) - 1 + len(study.under_way)
        best = study.best
        if stop.target is not None and best.value is not None:
            lead = noise.gain_of(study.settings.rule, best.value, stop.target)
            if lead >= 0:
                return f"the target of {format_value(stop.target)} is reached"
        if study.settings.units and done >= len(study.settings.units):
            return "every unit of work was tried"
        if stop.iterations is not None and done >= stop.iterations:
            return f"the iteration limit of {done} is reached" if done else "baseline only"
        if stop.minutes is not None and study.context.deadline.clock.elapsed() >= stop.minutes * 60:
            return f"the time limit of {stop.minutes:g} minutes is reached"
        if stop.plateau is not None and self._discards_since(best) >= stop.plateau:
            return f"a plateau: {stop.plateau} experiments in a row were discarded"
        verdicts = [record.verdict for record in study.records[-MAX_NO_CHANGES:]]
        if verdicts.count("no_change") == MAX_NO_CHANGES and not study.settings.units:
            return NO_CHANGES
        return None

    def _discards_since(self, best: Record) -> int:
        """Count only those that were tried on it, and not those that it overtook."""
        later = self.study.records[self.study.records.index(best) + 1 :]
        # A record from a journal of the first release names no parent.
        return len([record for record in later if record.parent in ("", best.commit)])

    def _pause_if_linked_data_changed(self) -> None:
        last = self.study.records[-1]
        if last.verdict == "linked_data":
            problem = f"paused at experiment {last.number}: {last.reason}"
            raise ToolError(f"{problem}; {LINKED_DATA_CURE}. Then `resume` goes on")

    def _pause_if_a_gate_keeps_failing(self) -> None:
        """End the run if the same check fails again and again, because it may be broken."""
        last = self.study.records[-1]
        if not last.gate or self.study.settings.stop.gate_failures is None:
            return
        # Count from the last pause, because whoever resumed has had the chance to look.
        pauses = [note["after"] for note in self.study.context.logged("loop_paused")]
        last_pause = max(pauses, default=0)
        failures = 0
        for record in reversed(self.study.records[last_pause + 1 :]):
            if record.gate != last.gate:
                break
            failures += 1
        if failures >= self.study.settings.stop.gate_failures:
            raise Paused(
                f"paused: '{last.gate}' failed in {failures} experiments in a row; `resume`"
                f" goes on. The last failure: {last.reason}"
            )


def _begin(context: Context, settings: Settings, branch: str) -> None:
    """Make the output folder, and journal what a resumed run must find unchanged."""
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{context.run_id[-4:]}"
    output = settings.output_dir / name
    start: dict[str, Any] = {"earlier": history.from_ledger(settings.results_file)}
    if settings.start_from:
        run = history.find_run(context.plan, settings.start_from, context.run_id)
        start = {
            "start_from": run.folder.name,
            "earlier": run.history[-history.ROWS :],
            "inherited": history.from_records(run.records),
            "inherited_diffs": history.diffs_of(run.records, run.output, "earlier-"),
        }
    save_artifact(context, output / ".gitignore", "*\n")
    save_artifact(context, output / "config.json", _config(context, settings, branch))
    context.log(history.START_NOTE, output=output, **start)


def _config(context: Context, settings: Settings, branch: str) -> dict[str, Any]:
    # Take the functions out first, because `asdict` would try to copy them.
    plain = replace(settings, metric=None, holdout=None, veto=None, on_progress=None)
    config = asdict(plain)
    for key in (*FUNCTION_SETTINGS, "config"):
        del config[key]
    config["parallel"] = settings.parallel.model_dump()
    config["run"] = context.run_id
    config["goal"] = context.goal
    config["branch"] = branch
    config["model"] = context.plan.model.label
    return config | settings.config


def _with_harness_files_protected(context: Context, settings: Settings) -> Settings:
    """Protect the harness's files and the log by name, so that they are safe in a copy too."""
    source = settings.source.resolve()
    paths = list(context.plan.workspace.protected)
    if settings.results_file:
        results_file = ledger.usable_file(settings.results_file)
        paths += dict.fromkeys([settings.results_file, results_file])
        settings = replace(settings, results_file=results_file)
    protected = list(settings.protected)
    for path in paths:
        if path.is_relative_to(source):
            name = str(path.relative_to(source))
            protected.append(f"{name}/**" if path.is_dir() else name)
    return replace(settings, source=source, protected=tuple(protected))


def _with_nested_repositories_protected(settings: Settings, repository: Repository) -> Settings:
    """Protect submodules, because a commit of this repository cannot hold a change to one."""
    nested = tuple(f"{name}/**" for name in repository.nested)
    for glob in settings.editable:
        if covers(nested, glob):
            raise InputError(
                f"{glob} lies in a submodule or another nested repository, whose files this one"
                " cannot commit; make that repository the workspace"
            )
    return replace(settings, protected=settings.protected + nested)


def _progress_line(record: Record) -> str:
    value = format_value(record.value)
    if record.number > 0:
        outcome = f"{record.decision.upper()} {value} ({record.verdict})"
        if record.worker is not None:
            outcome += f" on worker {record.worker}"
        line = f"experiment {record.number}: {outcome}: {one_line(record.reason)}"
    elif record.samples:
        line = f"baseline: {value}, standard deviation {noise.sigma(record.groups):.2g}"
        if (form := record.samples[0].details.get("form", "#")) != "#":
            line += f", read from `{form}`"
    else:
        line = "baseline: ready"
    if record.advisories:
        line += f"; advisory gates red: {', '.join(record.advisories)}"
    return line
