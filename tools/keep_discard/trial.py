"""Try one candidate against an incumbent: `screen`, and then `confirm`. No model takes part.

Either step raises Discard if the candidate fails it. What they find out goes into the record.
All values that are compared come from the one worker of the worker.
"""

from pathlib import Path
from statistics import mean

from . import guards, noise, simplicity
from .checkout import Checkout
from .pairs import Pairs
from .records import Discard, Record, format_value, last_keep
from .settings import Measurement, Metric, Sample
from .study import Study
from .worker import Reference, Worker


class Trial:
    def __init__(
        self,
        worker: Worker,
        study: Study,
        records: list[Record],
        record: Record,
        tree: str,
        artifacts: Path,
    ) -> None:
        """Check `tree` out. Its incumbent is the last keep in `records`."""
        self.worker = worker
        self.study = study
        self.context = worker.context
        self.settings = worker.settings
        self.repository = worker.repository
        self.records = records
        self.baseline = records[0]
        self.best = last_keep(records)
        self.record = record
        self.tree = tree
        self.checkout = worker.checkout(self.repository.check_out(tree), tree, artifacts)
        self.judgement: noise.Judgement | None = None
        self._incumbent: Checkout | None = None

    def screen(self) -> None:
        """Run the gates, measure once, and run the gates again."""
        record = self.record
        record.advisories = self.checkout.run_gates("before")
        record.reason = "every check passed"
        self._check_untouched()
        if not self.settings.metric:
            return
        screening = self.checkout.measure_fresh(self.settings.metric, self.baseline.outputs)
        record.value = screening.value
        record.samples = [screening]
        self._check_untouched()
        if self.settings.time_budget:
            at_the_baseline = self.worker.reference([self.baseline])
            guards.check_time(self.settings, screening, at_the_baseline.samples)
        guards.check_thresholds(self.settings, [screening])
        record.advisories = sorted({*record.advisories, *self.checkout.run_gates("after")})

    def confirm(self) -> None:
        """Decide on fresh runs whether the gain is real, and check the holdout.

        Raises Overtaken as soon as those runs would be wasted, because the incumbent has changed.
        """
        if self.settings.metric:
            self._decide(self.settings.metric)
        self._check_untouched()
        if self.settings.holdout:
            self._check_holdout(self.settings.holdout)

    def _decide(self, metric: Metric) -> None:
        record = self.record
        rule = self.settings.rule
        [screening] = record.samples
        reference = self.worker.reference(self.records)
        record.groups = reference.groups
        if record.worker is not None:
            record.before = noise.level(reference.groups)
        self._ask_veto([screening], reference.samples)

        def unless_overtaken(sample: Sample) -> Measurement:
            self.study.check_incumbent(self.best.commit)
            return metric(sample)

        pairs = Pairs(unless_overtaken, self.checkout, self._incumbent_checkout)
        evidence = (rule, record.groups, rule.confirms, screening.value)
        judgement = noise.judge(*evidence, pairs.draw_candidate, pairs.draw_incumbent)
        if judgement.verdict != "improved" and rule.keep_simpler:
            saved = simplicity.lines_saved(self.repository, self.best.commit, self.tree)
            if saved >= simplicity.MIN_LINES_SAVED:
                record.lines_saved = saved
                pairs = Pairs(unless_overtaken, self.checkout, self._incumbent_checkout, "simpler-")
                judgement = noise.judge_tie(*evidence, pairs.draw_candidate, pairs.draw_incumbent)

        self.judgement = judgement
        record.value = mean(judgement.candidate)
        record.samples = pairs.candidate or [screening]
        if judgement.incumbent:
            record.before = mean(judgement.incumbent)
        if judgement.verdict != "improved":
            raise Discard(judgement.verdict, judgement.reason, output=screening.note)
        record.advisories += guards.check_thresholds(self.settings, record.samples)
        if pairs.candidate:
            self._ask_veto(pairs.candidate, pairs.incumbent)
        record.reason = judgement.reason
        if record.lines_saved:
            record.reason += f", and {record.lines_saved} lines of code shorter"

    def remember(self) -> None:
        """Give the worker the values of whichever version is the incumbent after this decision."""
        if not self.judgement:
            return
        record = self.record
        record.groups = noise.groups_after(record.groups, self.judgement, record.kept)
        samples = record.samples if record.kept else self.worker.reference(self.records).samples
        self.worker.references[record.commit] = Reference(record.groups, samples)

    def _ask_veto(self, candidate: list[Measurement], incumbent: list[Measurement]) -> None:
        if not self.settings.veto:
            return
        veto_reason = self.settings.veto(candidate, incumbent)
        if veto_reason:
            raise Discard("vetoed", veto_reason)

    def _check_holdout(self, holdout: Metric) -> None:
        """Raise Discard if the holdout got worse.

        The reasons hold no output and no value, because the proposer will read them.
        """
        rule = self.settings.rule
        pairs = Pairs(holdout, self.checkout, self._incumbent_checkout, "holdout-")
        try:
            known = self.best.holdout
            if not rule.confirms and (self.record.worker, self.best.worker) != (None, None):
                known = [pairs.draw_incumbent()]  # The stored value may be another worker's.
            is_worse, self.record.holdout = noise.got_worse(
                rule, known, rule.confirms, pairs.draw_candidate, pairs.draw_incumbent
            )
        except Discard:
            raise Discard("holdout", "the holdout could not be measured", "holdout") from None
        if is_worse:
            raise Discard("holdout", "the holdout got worse")
        try:
            self._check_untouched()
        except Discard:
            reason = "during the holdout it changed files that the baseline does not"
            raise Discard("out_of_scope", reason, "scope") from None

    def _incumbent_checkout(self) -> Checkout:
        """Set the incumbent up in a second folder, so that no side is rebuilt between samples."""
        self.study.check_incumbent(self.best.commit)
        if self._incumbent is None:
            value = format_value(self.record.value)
            self.context.progress(f"experiment {self.record.number}: confirming {value}")
            try:
                artifacts = self.checkout.artifacts
                self._incumbent = self.worker.set_up("incumbent", self.best.commit, artifacts)
            except Discard as failure:
                raise failure.without_the_change() from None
        return self._incumbent

    def _check_untouched(self) -> None:
        guards.check_untouched(self.settings, self.repository, self.tree, self.baseline.by_products)
