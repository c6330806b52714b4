"""The keep/discard loop: a baseline, then experiments until the stop rule says enough.

`run_loop` is the whole interface; settings.py describes what it takes and returns.
"""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from harness.context import Context
from harness.errors import Halt, InputError, ModelFailure, ToolError
from harness.util.text import one_line

from . import apply, ledger, noise
from .baseline import measure_baseline
from .experiment import Experiment
from .records import Record, format_value, last_keep, read_records, save_artifact, write_record
from .repository import Repository
from .settings import Result, Settings
from .summary import Summary

EARLIER_ROWS = 15
FUNCTION_SETTINGS = ("metric", "holdout", "veto", "on_progress")


def run_loop(context: Context, settings: Settings) -> Result:
    """Run the loop, or resume it from the journal. A run can have only one loop.

    Raises InputError if the baseline fails, and ToolError if one gate keeps failing.
    Halt and the proposer's ModelFailure pass through. The records are whole in every case.
    """
    settings = _with_harness_files_protected(context, settings)
    repository = Repository(context, settings)
    try:
        return Loop(context, settings, repository).run()
    finally:
        repository.close()


class Loop:
    def __init__(self, context: Context, settings: Settings, repository: Repository) -> None:
        self.context = context
        self.settings = settings
        self.repository = repository
        if not context.logged("loop_started"):
            self._begin()
        start = context.logged("loop_started")[0]
        self.output = Path(start["output"])
        self.earlier_runs = start["earlier"]
        self.results_file = settings.results_file or self.output / "results.tsv"
        self.records = read_records(context)
        self.origin = self.records[0].commit if self.records else repository.starting_point()
        self.summary = Summary(context, settings, repository, self.output)

    def run(self) -> Result:
        self.repository.open(self.records[-1].commit if self.records else self.origin)
        try:
            if self.records:
                # Carry out the last decision again, because a crash may have interrupted it.
                self._carry_out(self.records[-1])
            while True:
                reason = self._reason_to_stop()
                if reason:
                    break
                self._run_next()
                self._carry_out(self.records[-1])
                self._pause_if_a_gate_keeps_failing()
        except (Halt, InputError, ModelFailure, ToolError) as ending:
            if self.records:
                self.summary.write(self.records, one_line(str(ending)))
            raise
        return self.summary.write(self.records, reason)

    def _begin(self) -> None:
        """Make the output folder, and journal what a resumed run must find unchanged."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{self.context.run_id[-4:]}"
        output = self.settings.output_dir / name
        earlier = _earlier_experiments(self.settings.results_file)
        save_artifact(self.context, output / ".gitignore", "*\n")
        self._save_config(output / "config.json")
        self.context.log("loop_started", output=output, earlier=earlier[-EARLIER_ROWS:])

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

    def _run_next(self) -> None:
        """Measure the baseline or run one experiment, and journal the decision."""
        context = self.context
        began = context.deadline.clock.elapsed()
        if self.records:
            experiment = Experiment(
                context, self.settings, self.repository, self.records, self.output
            )
            record = experiment.run(self.earlier_runs)
        else:
            record = measure_baseline(
                context, self.settings, self.repository, self.origin, self.output
            )
        record.seconds = round(context.deadline.clock.elapsed() - began, 2)
        # Redact API keys before the ledger truncates the reason, or half a key would escape.
        record.reason = context.redact(record.reason)
        record.ledger_text, record.ledger_offset = ledger.entry(
            self.results_file, self.settings, record
        )
        write_record(context, record)
        self.records = read_records(context)
        context.progress(_progress_line(record))

    def _carry_out(self, record: Record) -> None:
        """Do all that follows from a decision. Each step may safely be done twice."""
        ledger.append_once(self.results_file, record.ledger_text, record.ledger_offset)
        self.summary.save_decision(record)
        self.repository.point_at(record.commit)
        if record.kept and record.number > 0:
            diff = self.repository.diff(self.origin, record.commit)
            save_artifact(self.context, self.output / "best.diff", diff)
            if self.settings.apply:
                commits = [earlier.commit for earlier in self.records if earlier.kept]
                apply.copy_back(self.context, self.settings.source, self.repository, commits)
        result = self.summary.write(self.records, None)
        if self.settings.on_progress:
            self.settings.on_progress(result)
        self.summary.draw(self.records)

    def _reason_to_stop(self) -> str | None:
        if not self.records:
            return None
        stop = self.settings.stop
        done = len(self.records) - 1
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
        if stop.plateau is not None and done - best.number >= stop.plateau:
            return f"a plateau: {stop.plateau} experiments in a row were discarded"
        return None

    def _pause_if_a_gate_keeps_failing(self) -> None:
        """End the run if the same check fails again and again, because it may be broken."""
        last = self.records[-1]
        if not last.gate:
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
            self.context.log("loop_paused", after=last.number)
            raise ToolError(
                f"paused: '{last.gate}' failed in {failures} experiments in a row; `resume`"
                f" goes on. The last failure: {last.reason}"
            )


def _with_harness_files_protected(context: Context, settings: Settings) -> Settings:
    """Protect the harness's files and the log by name, so that they are safe in a copy too."""
    source = settings.source.resolve()
    paths = list(context.plan.workspace.protected)
    if settings.results_file:
        paths.append(settings.results_file)
    protected = list(settings.protected)
    for path in paths:
        if path.is_relative_to(source):
            name = str(path.relative_to(source))
            protected.append(f"{name}/**" if path.is_dir() else name)
    return replace(settings, source=source, protected=tuple(protected))


def _earlier_experiments(results_file: Path | None) -> list[str]:
    """Describe the experiments of earlier runs, without the rows of baselines and checkers."""
    if results_file is None:
        return []
    _, rows = ledger.read(results_file)
    lines = []
    for row in rows:
        is_baseline = row.get("description", "baseline") == "baseline"
        is_proposal = row.get("agent_type", "implementer") in ("implementer", "loop_iteration")
        if is_proposal and not is_baseline:
            lines.append(one_line(f"{row.get('status')}: {row['description']}", 400))
    return lines


def _progress_line(record: Record) -> str:
    value = format_value(record.value)
    if record.number > 0:
        outcome = f"{record.decision.upper()} {value} ({record.verdict})"
        line = f"experiment {record.number}: {outcome}: {one_line(record.reason)}"
    elif record.samples:
        line = f"baseline: {value}, standard deviation {noise.sigma(record.groups):.2g}"
    else:
        line = "baseline: ready"
    if record.advisories:
        line += f"; advisory gates red: {', '.join(record.advisories)}"
    return line
