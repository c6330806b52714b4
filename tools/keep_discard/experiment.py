"""One experiment. The model only proposes. Every later step is code, and any can discard.

The candidate is the changed version of the files. The incumbent is the best version so far.
"""

import itertools
from pathlib import Path
from statistics import mean

from harness.context import Context
from harness.util.text import one_line, printable

from . import checkers, guards, noise, prompts
from .bench import Bench
from .proposer import propose
from .records import Discard, Record, format_value, last_keep, save_artifact
from .repository import Repository
from .settings import Measurement, Metric, Settings


class Experiment:
    def __init__(
        self,
        context: Context,
        settings: Settings,
        repository: Repository,
        records: list[Record],
        output: Path,
    ) -> None:
        self.context = context
        self.settings = settings
        self.repository = repository
        self.records = records
        self.baseline = records[0]
        self.best = last_keep(records)
        self.record = Record(
            len(records), self.best.commit, before=self.best.value, groups=records[-1].groups
        )
        self.folder = self.record.folder(output)
        self.goal = prompts.goal(context.goal, settings, self.record.number)
        self.tree = self.best.commit  # The candidate starts as the incumbent.
        self.diff = ""
        self.judgement: noise.Judgement | None = None
        self._incumbent: Bench | None = None

    def run(self, earlier_runs: list[str]) -> Record:
        """Take every step, and return the record of a keep or a discard."""
        record = self.record
        self.artifacts.mkdir(parents=True, exist_ok=True)
        prompt = prompts.proposal(self.goal, self.settings, self.records, earlier_runs)
        try:
            record.commit = self._take_steps(prompt)
        except Discard as discard:
            record.decision = "discard"
            record.verdict = discard.verdict
            record.reason = str(discard)
            record.gate = discard.gate
        if self.judgement:
            record.groups = noise.groups_after(record.groups, self.judgement, record.kept)
        self._save_mutation()
        return record

    def _take_steps(self, first_prompt: str) -> str:
        """Return the commit, which is on no branch yet. A fix goes through every step again."""
        record = self.record
        review = self.settings.review
        prompt = first_prompt
        while True:
            self._propose(prompt)
            self._measure_between_gates()
            commit, issues = self._review_and_commit()
            if not issues:
                return commit
            if not review or record.fixes >= review.fixes:
                raise Discard("issues_left", "; ".join(issues))
            record.fixes += 1
            record.reason = "; ".join(issues)
            prompt = f"{first_prompt}\n\n{prompts.fix(record.hypothesis, self.diff, issues)}"

    # Step 1: get a change, and check its scope

    def _propose(self, prompt: str) -> None:
        record = self.record
        base = self.tree
        self._progress(f"fix {record.fixes}" if record.fixes else "proposing")
        key = f"{record.number}/{record.fixes}/{base}"
        self.tree, record.hypothesis = propose(
            self.context, self.settings, self.repository, base, prompt, key
        )
        if self.tree == base:
            # The fix changed nothing. Asking the checkers again would only let it pass by luck.
            raise Discard("issues_left", record.reason)

        # Forget what was measured before a fix.
        record.value = None
        record.samples = []
        self._incumbent = None

        self.diff = self.repository.diff(self.best.commit, self.tree)
        self._save_mutation()
        if not self.diff:
            raise Discard("no_change", "no file was changed")
        guards.check_scope(self.settings, self.repository.changed(self.best.commit, self.tree))
        guards.check_phrases(self.settings, self.diff)

    # Step 2: test, measure and decide

    def _measure_between_gates(self) -> None:
        record = self.record
        metric = self.settings.metric
        bench = self._bench(self.repository.check_out(self.tree), self.tree)
        record.advisories = bench.run_gates("before")
        record.reason = "every check passed"
        self._check_untouched()
        if metric:
            screening = bench.measure_fresh(metric, self.baseline.outputs)
            record.value = screening.value
            record.samples = [screening]
            self._check_untouched()
            later_advisories = bench.run_gates("after")
            record.advisories = sorted(set(record.advisories + later_advisories))
            self._decide(metric, bench, screening)
        if self.settings.holdout:
            self._check_holdout(self.settings.holdout, bench)
        self._check_untouched()

    def _decide(self, metric: Metric, bench: Bench, screening: Measurement) -> None:
        """Raise Discard unless the gain is real. The rule in noise.py may take more samples."""
        record = self.record
        candidate_samples: list[Measurement] = []
        incumbent_samples: list[Measurement] = []

        def take_sample(samples: list[Measurement], side_bench: Bench, side: str) -> float:
            if not candidate_samples and not incumbent_samples:
                self._progress(f"{format_value(screening.value)} looks better; confirming")
            measurement = side_bench.measure(metric, f"{side}-{len(samples) + 1}")
            samples.append(measurement)
            return measurement.value

        def measure_candidate() -> float:
            return take_sample(candidate_samples, bench, "candidate")

        def measure_incumbent() -> float:
            return take_sample(incumbent_samples, self._incumbent_bench(), "incumbent")

        self._ask_veto([screening], self.best.samples)
        judgement = noise.judge(
            self.settings.rule,
            record.groups,
            noise.is_noisy(self.baseline.groups[0]),
            screening.value,
            measure_candidate,
            measure_incumbent,
        )
        self.judgement = judgement
        record.value = mean(judgement.candidate)
        record.samples = candidate_samples or [screening]
        if judgement.verdict != "improved":
            raise Discard(judgement.verdict, judgement.reason)
        if candidate_samples:
            self._ask_veto(candidate_samples, incumbent_samples)
        record.reason = judgement.reason

    def _ask_veto(self, candidate: list[Measurement], incumbent: list[Measurement]) -> None:
        if not self.settings.veto:
            return
        veto_reason = self.settings.veto(candidate, incumbent)
        if veto_reason:
            raise Discard("vetoed", veto_reason)

    def _check_holdout(self, holdout: Metric, bench: Bench) -> None:
        """Raise Discard if the holdout got worse.

        The reasons hold no output and no value, because the proposer will read them.
        """
        sample_numbers = itertools.count(1)

        def measure_candidate() -> float:
            return bench.measure(holdout, f"holdout-{next(sample_numbers)}").value

        def measure_incumbent() -> float:
            incumbent = self._incumbent_bench()
            return incumbent.measure(holdout, f"holdout-{next(sample_numbers)}").value

        try:
            is_worse, self.record.holdout = noise.got_worse(
                self.settings.rule,
                self.best.holdout,
                noise.is_noisy(self.baseline.holdout),
                measure_candidate,
                measure_incumbent,
            )
        except Discard:
            raise Discard("holdout", "the holdout could not be measured", "holdout") from None
        if is_worse:
            raise Discard("holdout", "the holdout got worse")

    def _incumbent_bench(self) -> Bench:
        """Set the incumbent up in a second folder, so that no side is rebuilt between samples."""
        if self._incumbent is None:
            folder = self.repository.copy_to_measure("incumbent", self.best.commit)
            self._incumbent = self._bench(folder, self.best.commit)
            try:
                self._incumbent.run_gates("incumbent")
            except Discard as failure:
                reason = f"without the change too, {failure}"
                raise Discard(failure.verdict, reason, failure.gate) from None
        return self._incumbent

    # Step 3: ask the checkers, and commit

    def _review_and_commit(self) -> tuple[str, list[str]]:
        """Return the commit and the issues to fix. The commit counts only if there are none."""
        review = self.settings.review
        parent = self.best.commit
        if not review:
            return self.repository.commit(self.tree, parent, self._commit_message()), []

        panel = checkers.Panel(self.context, self.settings, self.repository, parent, self.tree)
        prompt = prompts.review(self.goal, self.record, self.diff)
        self._progress(f"asking {len(panel.before_commit)} checkers")
        checks = panel.ask(panel.before_commit, prompt)
        self.record.checks += checks
        issues = checkers.open_issues(checks)
        if issues:
            return "", issues

        message = f"{self._commit_message()}\n\n{panel.commit_records(checks)}"
        commit = self.repository.commit(self.tree, parent, message)
        if review.gates_after_commit:
            self._bench(self.repository.check_out(commit), commit).run_gates("committed")
        checks = panel.ask(review.post_commit, prompt)
        self.record.checks += checks
        return commit, checkers.open_issues(checks)

    def _commit_message(self) -> str:
        record = self.record
        subject = f"Experiment {record.number}: {one_line(record.hypothesis, 60)}"
        # Indent the hypothesis, so that it cannot pose as one of the records below it.
        body = "    " + one_line(record.hypothesis, 2000)
        outcome = record.reason
        if record.samples:
            change = f"{format_value(record.before)} -> {format_value(record.value)}"
            outcome = f"{self.settings.metric_name}: {change}; {outcome}"
        return printable(f"{subject}\n\n{body}\n\n{outcome}")

    # Helpers

    @property
    def artifacts(self) -> Path:
        """The folder for measurements and logs. Each fix has a subfolder of its own."""
        if self.record.fixes:
            return self.folder / "benchmark" / f"fix-{self.record.fixes}"
        return self.folder / "benchmark"

    def _bench(self, folder: Path, version: str) -> Bench:
        return Bench(self.context, self.settings, folder, version, self.artifacts)

    def _check_untouched(self) -> None:
        guards.check_untouched(self.repository, self.tree, self.baseline.by_products)

    def _save_mutation(self) -> None:
        mutation = {
            "iteration": self.record.number,
            "hypothesis": self.record.hypothesis,
            "files": list(self.repository.changed(self.best.commit, self.tree)),
            "parent": self.best.commit,
        }
        save_artifact(self.context, self.folder / "mutation.json", mutation)
        save_artifact(self.context, self.folder / "change.diff", self.diff)

    def _progress(self, text: str) -> None:
        self.context.progress(f"experiment {self.record.number}: {text}")
