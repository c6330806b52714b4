"""What a driver gives the loop, and what it gets back.

    from ..keep_discard.loop import run_loop
    from ..keep_discard.settings import Measurement, MeasureError, Sample, Settings

    result = run_loop(context, Settings(source, ("SKILL.md",), output_dir, metric=measure))

`run_loop` goes on from the journal, so a resumed driver simply calls it again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.globs import matches

from .compute import jobs
from .eara.keys import Parallel

if TYPE_CHECKING:
    from .records import Record

ModelSpec = str | dict[str, Any] | None  # None means the run's model.


@dataclass(frozen=True)
class Sample:
    """One request to measure."""

    folder: Path  # a checkout of the files to measure; leave it as it is
    artifacts: Path  # an existing folder for this sample's logs and other files
    key: str  # never shared by two samples, and the same when a resumed run asks again
    seed: int | None = None  # with `Rule.vary_seed`; the two samples of a pair share it
    run: Callable[[jobs.Job], jobs.Result] | None = None  # for commands; the loop always gives it


@dataclass(frozen=True)
class Measurement:
    value: float
    details: dict[str, Any] = field(default_factory=dict)  # JSON; journaled, so keep it small
    note: str = ""  # what the proposer is told about the incumbent, besides its value
    artifacts: str = ""  # filled in by the loop: the sample's folder
    seconds: float = 0.0  # how long it took; the loop times it unless the metric does


class MeasureError(Exception):
    """A sample has no value. That discards a candidate, and stops the run at the baseline."""

    def __init__(self, reason: str, verdict: str = "crash", output: str = "") -> None:
        super().__init__(reason)
        self.verdict = verdict
        self.output = output  # the end of what was printed, for the proposer


Metric = Callable[[Sample], Measurement]  # It may raise MeasureError.
# A veto gets the samples of the candidate and of the incumbent. It returns a reason to discard
# the candidate, or None.
Veto = Callable[[list[Measurement], list[Measurement]], str | None]


@dataclass(frozen=True)
class Gate:
    """A command that must exit with 0. If it is not required, a failure is only reported."""

    name: str
    command: str
    required: bool = True
    timeout: float | None = None  # None follows the baseline's time


@dataclass(frozen=True)
class Threshold:
    """A gate on a further value that the metric reports, in `Measurement.details["values"]`."""

    name: str
    value: str  # the value's name
    operator: str  # <, <=, >, >=, == or !=
    bound: float | str  # a number, or another value's name
    required: bool = True

    def __str__(self) -> str:
        return f"{self.value} {self.operator} {self.bound}"


@dataclass(frozen=True)
class Rule:
    """When a measured change counts as a gain. See noise.py."""

    higher_is_better: bool = False
    baseline_samples: int = 5  # with 1 the noise is unknown, and only `min_gain` guards
    pairs: int = 5  # at most this many fresh (candidate, incumbent) pairs confirm; 2 or more
    min_gain: float = 0.0
    vary_seed: bool = False  # give each pair of runs a fresh seed
    shift_seeds: bool = False  # and mix it into each seed that a command's Python fixes
    keep_simpler: bool = False  # keep a change that is no worse and clearly shorter

    @property
    def confirms(self) -> bool:
        """Is a keep confirmed by fresh runs? Only a single baseline sample switches that off."""
        return self.baseline_samples > 1

    @property
    def direction(self) -> str:
        return "higher" if self.higher_is_better else "lower"


@dataclass(frozen=True)
class Stop:
    """When the loop ends. This is checked between experiments, and counts on across a resume.

    The run's budget applies as well.
    """

    iterations: int | None = None  # 0 measures the baseline and no more
    target: float | None = None
    minutes: float | None = None
    plateau: int | None = None  # discards in a row
    gate_failures: int | None = 5  # of one gate in a row; this one ends the run as not done


@dataclass(frozen=True)
class FileRule:
    """Changes who reviews a candidate that touches a file matching `pattern`."""

    pattern: str
    reduced: bool = False  # if such rules cover every changed file, the first reviewer is enough
    extra_reviewers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Review:
    """The checkers, by their roles in prompts.yaml."""

    strictness: str
    pre_commit: tuple[str, ...]
    reviewers: tuple[str, ...]
    post_commit: tuple[str, ...] = ()
    per_file: tuple[FileRule, ...] = ()
    fixes: int = 3  # how often ISSUES may go back to the proposer
    model: ModelSpec = None
    instructions: dict[str, str] = field(default_factory=dict)  # further text, by role
    full_protocol: bool = False
    verify_quotes: bool = False
    verify_lines: bool = False
    calibration_questions: int = 0  # for each reviewer
    gates_after_commit: bool = False  # on a fresh checkout
    log_dispatches: bool = False
    log_findings: bool = False
    verify_sizes: bool = False  # each finding must say how many lines its file has
    negotiates_contract: bool = False


@dataclass(frozen=True)
class Settings:
    """All that the loop needs. File names and globs are relative to `source`.

    Other paths are absolute, and may lie anywhere.
    """

    source: Path  # unless it is a repository's root, a private repository is made from it
    editable: tuple[str, ...]  # globs
    output_dir: Path  # gets one timestamped folder a run
    metric: Metric | None = None  # without one, gates and checkers alone decide
    metric_name: str = "metric"
    rule: Rule = Rule()
    stop: Stop = Stop()
    veto: Veto | None = None  # asked after the screening run, and again after confirming
    holdout: Metric | None = None  # must not get worse; the proposer learns nothing but that
    gates: tuple[Gate, ...] = ()
    review: Review | None = None  # the checkers
    units: tuple[str, ...] = ()  # if given, one experiment for each and no more

    protected: tuple[str, ...] = ()  # globs that win over `editable`
    hidden: tuple[str, ...] = ()  # globs of files left out of the folders that models work in
    links: tuple[str, ...] = ()  # ignored data, linked into each checkout
    banned_phrases: tuple[str, ...] = ()  # in added lines

    proposer_model: ModelSpec = None
    proposer_timeout: float | None = None  # seconds
    proposer_text: str = ""  # added to the goal, for the proposer alone
    description: str = ""  # added to the goal, for the checkers too

    apply: bool = False  # copy each keep back to `source`, except files changed meanwhile
    results_file: Path | None = None  # by default, results.tsv in the timestamped folder
    results_dialect: str = "v2"  # of a new file; see ledger.py
    config: dict[str, Any] = field(default_factory=dict)  # further fields of config.json
    # This is called after the baseline and after each experiment, so that a driver can add to the
    # report before the run is stopped.
    on_progress: Callable[[Result], None] | None = None

    start_from: str | None = None  # an earlier run's id, or "last"
    thresholds: tuple[Threshold, ...] = ()
    time_budget: float | None = None  # the seconds that one sample should take
    feedback_files: tuple[str, ...] = ()  # globs of files that commands write for the proposer
    repairs: int = 1  # how often a crash or a failed gate may go back to the proposer
    # These two cost further samples, so a driver has to ask for them.
    probe: bool = False  # break the editable files first, to see that the commands notice
    compare_at_end: bool = False  # measure the baseline and the best in fresh pairs
    # With several workers, `metric`, `holdout` and `veto` are called from several threads at once.
    parallel: Parallel = field(default_factory=Parallel)

    @property
    def mode(self) -> str:
        return "execution" if self.units else "loop"

    @property
    def metric_command(self) -> str:
        """It is empty unless the metric is a command."""
        return str((self.config.get("metric") or {}).get("command", ""))

    def may_change(self, name: str) -> bool:
        return covers(self.editable, name) and not covers(self.protected + self.hidden, name)


@dataclass(frozen=True)
class Result:
    """What the loop has found. Its artifacts and its section of the report are already written."""

    folder: Path  # the timestamped one
    baseline: list[Measurement]
    best: list[Measurement]  # the samples on which the last keep was decided; else the baseline's
    records: list[Record]  # the experiments, in the order of their decisions
    summary: str  # a few lines, fit to be the run's answer


def covers(globs: tuple[str, ...], name: str) -> bool:
    """Does a glob match this name? A name also matches itself, even with a wildcard in it."""
    return name in globs or matches(name, globs)


def lies_in(name: str | Path, folders: Iterable[str | Path]) -> bool:
    return any(Path(name).is_relative_to(folder) for folder in folders)
