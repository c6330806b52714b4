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

from . import apply, earlier, forecast, headline, history, ledger, linked, noise
from .baseline import measure_baseline
from .compute.choose import end_pods_left_behind
from .experiment import Experiment
from .pool import Pool
from .probe import Probe
from .records import Record, format_value, last_keep, read_records, save_artifact, write_record
from .repository import Repository, covers
from .settings import Result, Settings
from .study import Study
from .summary import Summary
from .worker import Worker

FUNCTION_SETTINGS = ("metric", "holdout", "veto", "on_progress")
ENDINGS = (Halt, InputError, ModelFailure, ToolError)
CHART_SECONDS = 30  # Drawing is slow, and many workers may decide many times in that while.


class Paused(ToolError):
    """The same check keeps failing, and a person should look at it."""


def run_loop(context: Context, settings: Settings) -> Result:
    """Run the loop, or resume it from the journal. A run can have only one loop.

    Raises InputError if the baseline fails, and ToolError if one gate keeps failing.
    Halt and the proposer's ModelFailure pass through. The records are whole in every case.
    """
    end_pods_left_behind(context)
    settings = _with_harness_files_protected(context, settings)
    repository = Repository(context, settings)
    try:
        settings = _with_nested_repositories_protected(settings, repository)
        return Loop(context, settings, repository).run()
    finally:
        repository.close()


class Loop:
    def __init__(self, context: Context, settings: Settings, repository: Repository) -> None:
        self.context = context
        self.settings = settings
        self.repository = repository
        if not context.logged(earlier.START_NOTE):
            self._begin()
        start = context.logged(earlier.START_NOTE)[0]
        self.output = Path(start["output"])
        self.history = history.History(
            start["earlier"], start.get("inherited", []), start.get("inherited_diffs", {})
        )
        self.results_file = settings.results_file or self.output / "results.tsv"
        self.study = Study(read_records(context))
        # The origin is the workspace's commit, plus any keeps taken over from an earlier run.
        if self.records:
            self.origin = self.records[0].commit
            self.workspace_commit = self.records[0].workspace_commit or self.origin
        else:
            self.workspace_commit = repository.starting_point()
            self.origin = self.workspace_commit
            if start.get("start_from"):
                run = earlier.find(context.plan, start["start_from"])
                self.origin = earlier.take_over(repository, run, self.workspace_commit)
                context.progress(f"starting from the best of run {run.folder.name}")
        self.pool = Pool(context, settings, repository, self.study, self.output)
        self.summary = Summary(context, settings, repository, self.output)
        self._drawn_at = -math.inf

    @property
    def records(self) -> list[Record]:
        return self.study.records

    def run(self) -> Result:
        self.repository.open(self.records[-1].commit if self.records else self.origin)
        try:
            with closing(self.pool):
                if self.records:
                    # Carry out the last decision again, because a crash may have interrupted it.
                    self._carry_out(self.records[-1])
                    self._probe_again()
                else:
                    self._measure_baseline()
                reason = self._reason_to_stop() or self._run_experiments()
                self._compare_at_end()
        except ENDINGS as ending:
            if self.records:
                self._finish(one_line(str(ending)))
            raise
        return self._finish(reason)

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
                    self.context.log("loop_paused", after=len(self.records) - 1)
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

    def _begin(self) -> None:
        """Make the output folder, and journal what a resumed run must find unchanged."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{self.context.run_id[-4:]}"
        output = self.settings.output_dir / name
        start: dict[str, Any] = {"earlier": history.from_ledger(self.settings.results_file)}
        if self.settings.start_from:
            run = earlier.find(self.context.plan, self.settings.start_from, self.context.run_id)
            start = {
                "start_from": run.folder.name,
                "earlier": run.history[-history.ROWS :],
                "inherited": history.from_records(run.records),
                "inherited_diffs": history.diffs_of(run.records, run.output, "earlier-"),
            }
        save_artifact(self.context, output / ".gitignore", "*\n")
        self._save_config(output / "config.json")
        self.context.log(earlier.START_NOTE, output=output, **start)

    def _save_config(self, file: Path) -> None:
        # Take the functions out first, because `asdict` would try to copy them.
        plain = replace(self.settings, metric=None, holdout=None, veto=None, on_progress=None)
        config = asdict(plain)
        for key in (*FUNCTION_SETTINGS, "config"):
            del config[key]
        config["run"] = self.context.run_id
        config["goal"] = self.context.goal
        config["branch"] = self.repository.branch
        config["model"] = self.context.plan.model.label
        config.update(self.settings.config)
        save_artifact(self.context, file, config)

    def _probe_again(self) -> None:
        """Before a `resume`, the project may have been moved, reinstalled or given other gates."""
        if not self.settings.probe or self._reason_to_stop():
            return
        baseline = self.records[0]
        artifacts = baseline.folder(self.output) / "probe"
        self.pool.alone(lambda worker: Probe(worker, baseline, artifacts).run())

    def _measure_baseline(self) -> None:
        clock = self.context.deadline.clock
        began = clock.elapsed()
        record = self.pool.alone(lambda worker: measure_baseline(worker, self.origin, self.output))
        self.pool.note_baseline()
        record.workspace_commit = self.workspace_commit
        record.seconds = round(clock.elapsed() - began, 2)
        self._journal(record)
        self._warn_about_the_baseline(record)
        self._carry_out(self.records[-1])

    def _experiment(self, worker: Worker, number: int) -> Record:
        """This alone runs in the worker's thread."""
        clock = self.context.deadline.clock
        began = clock.elapsed()
        record = Experiment(worker, self.study, number, self.output).run(self.history)
        record.seconds = round(clock.elapsed() - began, 2)
        return record

    def _decide(self, record: Record) -> None:
        incumbent = last_keep(self.records).commit
        if record.kept:
            assert record.parent == incumbent, "a keep must have been measured on the incumbent"
        else:
            record.commit = incumbent  # Another may have been kept while this one ran.
        self._journal(record)
        self._carry_out(self.records[-1])
        self._pause_if_linked_data_changed()
        self._pause_if_a_gate_keeps_failing()

    def _journal(self, record: Record) -> None:
        context = self.context
        # Redact API keys before the ledger truncates the reason, or half a key would escape.
        record.reason = context.redact(record.reason)
        record.ledger_text, record.ledger_offset = ledger.entry(
            self.results_file, self.settings, record
        )
        write_record(context, record)
        self.study.records = read_records(context)
        context.progress(_progress_line(record))

    def _compare_at_end(self) -> None:
        settings, records = self.settings, self.records
        if settings.compare_at_end and headline.needs_comparison(self.context, settings, records):
            self.pool.alone(
                lambda worker: headline.compare_with_baseline(worker, records, self.output)
            )

    def _finish(self, reason: str) -> Result:
        if not self.settings.parallel.is_plain:
            self.summary.draw(self.records)
        return self.summary.write(self.records, reason)

    def _warn_about_the_baseline(self, baseline: Record) -> None:
        budget = self.context.plan.config.budget
        for warning in forecast.after_the_baseline(self.settings, budget, baseline):
            self.context.warn(warning)
        rule = self.settings.rule
        if rule.vary_seed and len(baseline.samples) > 1 and not noise.is_noisy(baseline.groups[0]):
            self.context.warn("every seed gave the same value; does the metric read SEED?")
        parallel = self.settings.parallel
        if baseline.linked_outputs and not parallel.is_plain and parallel.workers != 1:
            self.context.warn(
                f"workers that share {baseline.linked_outputs[0]} overwrite each other's; if the"
                " metric reads it, its values will be mixed up"
            )

    def _carry_out(self, record: Record) -> None:
        """Do all that follows from a decision. Each step may safely be done twice."""
        ledger.append_once(self.results_file, record.ledger_text, record.ledger_offset)
        self.summary.save_decision(record)
        self.repository.point_at(record.commit)
        if record.kept and record.commit != self.workspace_commit:
            diff = self.repository.diff(self.workspace_commit, record.commit)
            save_artifact(self.context, self.output / "best.diff", diff)
            if self.settings.apply:
                commits = [self.workspace_commit]
                commits += [keep.commit for keep in self.records if keep.kept]
                apply.copy_back(self.context, self.settings.source, self.repository, commits)
        result = self.summary.write(self.records, None)
        if self.settings.on_progress:
            self.settings.on_progress(result)
        if self.settings.parallel.is_plain or time.monotonic() > self._drawn_at + CHART_SECONDS:
            self.summary.draw(self.records)
            self._drawn_at = time.monotonic()

    def _experiments_left(self) -> int | None:
        limit = self.settings.stop.iterations
        units = len(self.settings.units)
        if units and (limit is None or units < limit):
            limit = units
        return None if limit is None else limit - (len(self.records) - 1)

    def _reason_to_stop(self) -> str | None:
        """Say why no further experiment may start. Those under way count towards the limits."""
        stop = self.settings.stop
        done = len(self.records) - 1 + len(self.study.under_way)
        best = last_keep(self.records)
        if stop.target is not None and best.value is not None:
            lead = noise.gain_of(self.settings.rule, best.value, stop.target)
            if lead >= 0:
                return f"the target of {format_value(stop.target)} is reached"
        if self.settings.units and done >= len(self.settings.units):
            return "every unit of work was tried"
        if stop.iterations is not None and done >= stop.iterations:
            return f"the iteration limit of {done} is reached" if done else "baseline only"
        if stop.minutes is not None and self.context.deadline.clock.elapsed() >= stop.minutes * 60:
            return f"the time limit of {stop.minutes:g} minutes is reached"
        if stop.plateau is not None and self._discards_since(best) >= stop.plateau:
            return f"a plateau: {stop.plateau} experiments in a row were discarded"
        return None

    def _discards_since(self, best: Record) -> int:
        """Count only those that were tried on it, and not those that it overtook."""
        later = self.records[self.records.index(best) + 1 :]
        # A record from a journal of the first release names no parent.
        return len([record for record in later if record.parent in ("", best.commit)])

    def _pause_if_linked_data_changed(self) -> None:
        last = self.records[-1]
        if last.verdict == "linked_data":
            problem = f"paused at experiment {last.number}: {last.reason}"
            raise ToolError(f"{problem}; {linked.CURE}. Then `resume` goes on")

    def _pause_if_a_gate_keeps_failing(self) -> None:
        """End the run if the same check fails again and again, because it may be broken."""
        last = self.records[-1]
        if not last.gate or self.settings.stop.gate_failures is None:
            return
        # Count from the last pause, because whoever resumed has had the chance to look.
        pauses = [note["after"] for note in self.context.logged("loop_paused")]
        last_pause = max(pauses, default=0)
        failures = 0
        for record in reversed(self.records[last_pause + 1 :]):
            if record.gate != last.gate:
                break
            failures += 1
        if failures >= self.settings.stop.gate_failures:
            raise Paused(
                f"paused: '{last.gate}' failed in {failures} experiments in a row; `resume`"
                f" goes on. The last failure: {last.reason}"
            )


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
    else:
        line = "baseline: ready"
    if record.advisories:
        line += f"; advisory gates red: {', '.join(record.advisories)}"
    return line
