"""The keep/discard loop: a baseline, then experiments until the stop rule says enough.

`run_loop` is the whole interface; settings.py describes what it takes and returns.
"""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

from harness.context import Context
from harness.errors import Halt, InputError, ModelFailure, ToolError
from harness.util.text import one_line

from . import apply, bench, ledger, noise
from .experiment import Experiment
from .records import Record, last_keep, number, recall, remember, save
from .repository import Repository
from .settings import Result, Settings
from .summary import Summary

EARLIER_ROWS = 15


def run_loop(context: Context, settings: Settings) -> Result:
    """Runs, or resumes, the one loop of this run.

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
        self.context, self.settings, self.repository = context, settings, repository
        if not context.logged("loop_started"):
            self._begin()
        self.start = context.logged("loop_started")[0]
        self.output = Path(self.start["output"])
        self.results_file = settings.results_file or self.output / "results.tsv"
        self.records = recall(context)
        self.origin = self.records[0].commit if self.records else repository.starting_point()
        self.summary = Summary(context, settings, repository, self.output)

    def run(self) -> Result:
        self.repository.open(self.records[-1].commit if self.records else self.origin)
        try:
            if self.records:
                self._carry_out(self.records[-1])  # a crash may have come half way through
            while not (reason := self._reason_to_stop()):
                self._record_next()
                self._carry_out(self.records[-1])
                self._pause_if_a_gate_keeps_failing()
        except (Halt, InputError, ModelFailure, ToolError) as ending:
            if self.records:
                self.summary.write(self.records, one_line(str(ending)))
            raise
        return self.summary.write(self.records, reason)

    def _begin(self) -> None:
        context, settings = self.context, self.settings
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{context.run.id[-4:]}"
        output = settings.output_dir / name
        rows = ledger.read(settings.results_file)[1] if settings.results_file else []
        earlier = [
            one_line(f"{row.get('status')}: {row['description']}", 400)
            for row in rows
            if row.get("description", "baseline") != "baseline"
            and row.get("agent_type", "implementer") in ("implementer", "loop_iteration")
        ]
        save(context, output / ".gitignore", "*\n")
        code: dict[str, Any] = dict.fromkeys(("metric", "holdout", "veto", "on_progress"))
        facts = asdict(replace(settings, **code))
        facts = {key: value for key, value in facts.items() if key not in (*code, "config")}
        facts |= {"run": context.run.id, "goal": context.goal, "branch": self.repository.branch}
        facts |= {"model": context.run.plan.model.label}
        save(context, output / "config.json", facts | settings.config)
        context.log("loop_started", output=output, earlier=earlier[-EARLIER_ROWS:])

    def _record_next(self) -> None:
        parts = (self.context, self.settings, self.repository)
        began = self.context.deadline.clock.elapsed()
        if self.records:
            record = Experiment(*parts, self.records, self.output).run(self.start["earlier"])
        else:
            record = bench.baseline(*parts, self.origin, self.output)
            record.value = noise.level(record.groups) if record.groups else None
        record.seconds = round(self.context.deadline.clock.elapsed() - began, 2)
        # Keys go before the ledger cuts it, which could otherwise leave half of one.
        record.reason = self.context.run.secrets.redact(record.reason)
        entry = ledger.entry(self.results_file, self.settings, record)
        record.ledger_text, record.ledger_offset = entry
        remember(self.context, record)
        self.records = recall(self.context)
        self.context.progress(_in_one_line(record))

    def _carry_out(self, record: Record) -> None:
        """All that follows from a decision. Each step may safely be done twice."""
        ledger.append_once(self.results_file, record.ledger_text, record.ledger_offset)
        self.summary.save_decision(record)
        self.repository.point_at(record.commit)
        if record.kept and record.number:
            diff = self.repository.diff(self.origin, record.commit)
            save(self.context, self.output / "best.diff", diff)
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
        stop, done, best = self.settings.stop, len(self.records) - 1, last_keep(self.records)
        has_target = stop.target is not None and best.value is not None
        if has_target and noise.gain_of(self.settings.rule, best.value or 0, stop.target or 0) >= 0:
            return f"the target of {number(stop.target)} is reached"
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
        """Whoever resumes after this has had the chance to look, so the count starts again."""
        since = max((note["after"] for note in self.context.logged("loop_paused")), default=0)
        last = self.records[-1]
        streak = list(takewhile(lambda r: r.gate == last.gate, self.records[:since:-1]))
        if last.gate and len(streak) >= self.settings.stop.gate_failures:
            self.context.log("loop_paused", after=last.number)
            raise ToolError(
                f"paused: '{last.gate}' failed in {len(streak)} experiments in a row; `resume`"
                f" goes on. The last failure: {last.reason}"
            )


def _with_harness_files_protected(context: Context, settings: Settings) -> Settings:
    """What the gate protects in the source, it must protect in a copy of the source too."""
    source = settings.source.resolve()
    paths = [*context.run.plan.workspace.protected, *filter(None, [settings.results_file])]
    names = [path.relative_to(source).as_posix() for path in paths if path.is_relative_to(source)]
    globs = [f"{name}/**" if (source / name).is_dir() else name for name in names]
    return replace(settings, source=source, protected=(*settings.protected, *globs))


def _in_one_line(record: Record) -> str:
    red = f"; advisory gates red: {', '.join(record.advisories)}" if record.advisories else ""
    if record.number:
        outcome = f"{record.decision.upper()} {number(record.value)} ({record.verdict})"
        return f"experiment {record.number}: {outcome}: {one_line(record.reason)}{red}"
    spread = f", standard deviation {noise.sigma(record.groups):.2g}"
    return f"baseline: {number(record.value) + spread if record.samples else 'ready'}{red}"
