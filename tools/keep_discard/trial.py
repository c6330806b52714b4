"""Try one candidate against an incumbent: `screen`, and then `confirm`. No model takes part.

Either step raises Discard if the candidate fails it. What they find out goes into the record.
All values that are compared come from one worker.
"""

from pathlib import Path
from statistics import mean

from harness.errors import ToolError

from . import guards, noise, simplicity
from .checkout import Checkout, Pairs
from .records import Discard, Record, format_value
from .settings import MeasureError, Measurement, Metric, Sample, covers
from .worker import Reference, Worker


class Trial:
    def __init__(
        self, worker: Worker, best: Record, record: Record, tree: str, artifacts: Path
    ) -> None:
        """Check `tree` out. Its incumbent is `best`."""
        self.study = worker.study
        self.worker = worker
        self.best = best
        self.record = record
        self.checkout = worker.check_out(tree, artifacts)
        self.judgement: noise.Judgement | None = None
        self._incumbent: Checkout | None = None

    def screen(self) -> None:
        """Run the gates, measure once, and run the gates again."""
        record, settings = self.record, self.study.settings
        record.advisories = self.checkout.run_gates("before")
        record.reason = "every check passed"
        self._check_untouched()
        if not settings.metric:
            return
        screening = self.checkout.measure_fresh(settings.metric, self.study.baseline.outputs)
        record.value = screening.value
        record.samples = [screening]
        self._check_untouched()
        if settings.time_budget:
            at_the_baseline = self.worker.reference(self.study.baseline)
            guards.check_time(settings, screening, at_the_baseline.samples)
        guards.check_thresholds(settings, [screening])
        record.advisories = sorted({*record.advisories, *self.checkout.run_gates_again()})

    def confirm(self) -> None:
        """Decide on fresh runs whether the gain is real, and check the holdout.

        Raises Overtaken as soon as those runs would be wasted, because the incumbent has changed.
        """
        if self.study.settings.metric:
            self._decide(self.study.settings.metric)
        self._check_untouched()
        if self.study.settings.holdout:
            self._check_holdout(self.study.settings.holdout)

    def _decide(self, metric: Metric) -> None:
        record = self.record
        rule = self.study.settings.rule
        [screening] = record.samples
        reference = self.worker.reference(self.best)
        record.groups = reference.groups
        record.before = noise.level(reference.groups)
        self._ask_veto([screening], reference.samples)

        def unless_overtaken(sample: Sample) -> Measurement:
            self.study.check_incumbent(self.best.commit)
            return metric(sample)

        pairs = Pairs(unless_overtaken, self.checkout, self._incumbent_checkout)
        evidence = (rule, record.groups, rule.confirms, screening.value)
        judgement = noise.judge(*evidence, pairs.draw_candidate, pairs.draw_incumbent)
        if judgement.verdict != "improved" and rule.keep_simpler:
            saved = simplicity.lines_saved(
                self.study.repository, self.best.commit, self.checkout.version
            )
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
        record.advisories += guards.check_thresholds(self.study.settings, record.samples)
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
        reference = Reference(record.groups, record.samples, record.holdout)
        if not record.kept:
            reference = self.worker.reference(self.best)._replace(groups=record.groups)
        self.worker.references[record.commit] = reference

    def _ask_veto(self, candidate: list[Measurement], incumbent: list[Measurement]) -> None:
        if not self.study.settings.veto:
            return
        veto_reason = self.study.settings.veto(candidate, incumbent)
        if veto_reason:
            raise Discard("vetoed", veto_reason)

    def _check_holdout(self, holdout: Metric) -> None:
        """Raise Discard if the holdout got worse.

        The reasons hold no output and no value, because the proposer will read them.
        """
        rule = self.study.settings.rule
        pairs = Pairs(holdout, self.checkout, self._incumbent_checkout, "holdout-")
        try:
            known = self.best.holdout
            if not rule.confirms:  # The record's value may be another worker's.
                known = self.worker.reference(self.best).holdout or [pairs.draw_incumbent()]
            is_worse, self.record.holdout = noise.got_worse(
                rule, known, rule.confirms, pairs.draw_candidate, pairs.draw_incumbent
            )
            for sample in pairs.candidate:
                guards.check_form(sample, pairs.incumbent)
        except (Discard, MeasureError):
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
            self.study.context.progress(f"experiment {self.record.number}: confirming {value}")
            try:
                artifacts = self.checkout.artifacts
                self._incumbent = self.worker.set_up("incumbent", self.best.commit, artifacts)
            except Discard as failure:
                raise failure.without_the_change() from None
        return self._incumbent

    def _check_untouched(self) -> None:
        """Discard a candidate that wrote files which the baseline does not write.

        Its code runs while it is tested and measured, so it could rewrite the tests or the metric.
        """
        study, tree = self.study, self.checkout.version
        try:
            strays = self.worker.folders.strays(tree)
        except ToolError as error:
            reason = f"running it broke the checkout: {error}"
            raise Discard("out_of_scope", reason, "scope") from None
        unexpected = []
        for name in strays:
            is_new = name not in study.repository.files(tree)
            is_feedback = is_new and covers(study.settings.feedback_files, name)
            if (
                guards.by_product_pattern(name) not in study.baseline.by_products
                and not is_feedback
            ):
                unexpected.append(name)
        if unexpected:
            reason = f"running it changed {', '.join(unexpected[:10])}, which the baseline does not"
            raise Discard("out_of_scope", reason, "scope")
