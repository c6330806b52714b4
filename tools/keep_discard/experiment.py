"""One experiment. The model only proposes; every later step is code, and any can discard."""

from pathlib import Path
from statistics import mean

from harness.context import Context
from harness.util.text import one_line, printable

from . import checkers, noise, prompts
from .bench import Bench, check_scope, check_untouched
from .proposer import propose
from .records import Discard, Record, last_keep, number, save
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
        self.context, self.settings, self.repository = context, settings, repository
        self.records, self.best = records, last_keep(records)
        self.record = Record(len(records), self.best.commit, before=self.best.value)
        self.record.groups = records[-1].groups
        self.folder = self.record.folder(output)
        self.aim = prompts.goal(context.goal, settings, self.record.number)
        self.tree, self.diff = self.best.commit, ""
        self.judgement: noise.Judgement | None = None
        self._incumbent: Bench | None = None

    def run(self, earlier_runs: list[str]) -> Record:
        record = self.record
        self.artifacts.mkdir(parents=True, exist_ok=True)
        try:
            record.commit = self._steps(
                prompts.proposal(self.aim, self.settings, self.records, earlier_runs)
            )
        except Discard as discard:
            record.decision, record.verdict = "discard", discard.verdict
            record.reason, record.gate = str(discard), discard.gate
        if self.judgement:
            record.groups = noise.groups_after(record.groups, self.judgement, record.kept)
        self._save_mutation()
        return record

    def _steps(self, text: str) -> str:
        """Returns the commit, which is on no branch yet. A fix goes through every step again."""
        request = text
        while True:
            self._propose(request)
            self._measure_between_gates()
            commit, issues = self._review_and_commit()
            if not issues:
                return commit
            if not self.settings.review or self.record.fixes >= self.settings.review.fixes:
                raise Discard("issues_left", "; ".join(issues))
            self.record.fixes += 1
            self.record.reason = "; ".join(issues)
            request = f"{text}\n\n{prompts.fix(self.record.hypothesis, self.diff, issues)}"

    def _propose(self, text: str) -> None:
        record, repository, base = self.record, self.repository, self.tree
        self._progress(f"fix {record.fixes}" if record.fixes else "proposing")
        key = f"{record.number}/{record.fixes}/{base}"
        self.tree, record.hypothesis = propose(
            self.context, self.settings, repository, base, text, key
        )
        if self.tree == base:  # asking the checkers again would only be a second throw of dice
            raise Discard("issues_left", record.reason)
        record.value, record.samples, self._incumbent = None, [], None
        self.diff = repository.diff(self.best.commit, self.tree)
        self._save_mutation()
        if not self.diff:
            raise Discard("no_change", "no file was changed")
        check_scope(self.settings, repository.changed(self.best.commit, self.tree), self.diff)

    def _measure_between_gates(self) -> None:
        metric, record = self.settings.metric, self.record
        bench = self._bench(self.repository.check_out(self.tree), self.tree)
        record.advisories, record.reason = bench.gates("before"), "every check passed"
        self._check_untouched()
        if metric:
            first = bench.fresh(metric, self.records[0].outputs)
            record.value, record.samples = first.value, [first]
            self._check_untouched()
            record.advisories = sorted({*record.advisories, *bench.gates("after")})
            self._decide(metric, bench, first)
        if self.settings.holdout:
            self._check_holdout(self.settings.holdout, bench)
        self._check_untouched()

    def _decide(self, metric: Metric, bench: Bench, first: Measurement) -> None:
        record = self.record
        new: list[Measurement] = []
        old: list[Measurement] = []

        def draw(samples: list[Measurement], where: Bench, side: str) -> float:
            if not new and not old:
                self._progress(f"{number(first.value)} looks better; confirming")
            samples.append(where.measure(metric, f"{side}-{len(samples) + 1}"))
            return samples[-1].value

        self._ask_veto([first], self.best.samples)
        self.judgement = judgement = noise.judge(
            self.settings.rule,
            record.groups,
            noise.is_noisy(self.records[0].groups[0]),
            first.value,
            candidate=lambda: draw(new, bench, "candidate"),
            incumbent=lambda: draw(old, self.incumbent(), "incumbent"),
        )
        record.value, record.samples = mean(judgement.candidate), new or [first]
        if judgement.verdict != "improved":
            raise Discard(judgement.verdict, judgement.reason)
        if new:
            self._ask_veto(new, old)
        record.reason = judgement.reason

    def _ask_veto(self, candidate: list[Measurement], incumbent: list[Measurement]) -> None:
        if self.settings.veto and (objection := self.settings.veto(candidate, incumbent)):
            raise Discard("vetoed", objection)

    def _check_holdout(self, holdout: Metric, bench: Bench) -> None:
        """The proposer reads these reasons, so they hold no output and no value."""
        labels = (f"holdout-{n}" for n in range(1, 2 * self.settings.rule.pairs + 2))
        try:
            worse, self.record.holdout = noise.got_worse(
                self.settings.rule,
                self.best.holdout,
                noise.is_noisy(self.records[0].holdout),
                candidate=lambda: bench.measure(holdout, next(labels)).value,
                incumbent=lambda: self.incumbent().measure(holdout, next(labels)).value,
            )
        except Discard:
            raise Discard("holdout", "the holdout could not be measured", "holdout") from None
        if worse:
            raise Discard("holdout", "the holdout got worse")

    def _review_and_commit(self) -> tuple[str, list[str]]:
        review, record, base = self.settings.review, self.record, self.best.commit
        if not review:
            return self.repository.commit(self.tree, base, self._message()), []
        panel = checkers.Panel(self.context, self.settings, self.repository, base, self.tree)
        text = prompts.review(self.aim, record, self.diff)
        self._progress(f"asking {len(panel.before_commit)} checkers")
        record.checks += (checks := panel.ask(panel.before_commit, text))
        if issues := checkers.open_issues(checks):
            return "", issues
        message = f"{self._message()}\n\n{panel.commit_records(checks)}"
        commit = self.repository.commit(self.tree, base, message)
        if review.gates_after_commit:
            self._bench(self.repository.check_out(commit), commit).gates("committed")
        record.checks += (checks := panel.ask(review.post_commit, text))
        return commit, checkers.open_issues(checks)

    def _message(self) -> str:
        record = self.record
        gain = f"{self.settings.metric_name}: {number(record.before)} -> {number(record.value)}; "
        subject = f"Experiment {record.number}: {one_line(record.hypothesis, 60)}"
        # Indented, so that a hypothesis cannot pose as one of the records below it.
        body = "    " + one_line(record.hypothesis, 2000)
        return printable(f"{subject}\n\n{body}\n\n{gain * bool(record.samples)}{record.reason}")

    def incumbent(self) -> Bench:
        """In a second folder, so that neither side needs a new build between two samples."""
        if not self._incumbent:
            folder = self.repository.copy_to_measure("incumbent", self.best.commit)
            self._incumbent = self._bench(folder, self.best.commit)
            try:
                self._incumbent.gates("incumbent")
            except Discard as red:
                raise Discard(red.verdict, f"without the change too, {red}", red.gate) from None
        return self._incumbent

    def _bench(self, folder: Path, version: str) -> Bench:
        return Bench(self.context, self.settings, folder, version, self.artifacts)

    @property
    def artifacts(self) -> Path:
        fixes = self.record.fixes
        return self.folder / "benchmark" / (f"fix-{fixes}" if fixes else "")

    def _check_untouched(self) -> None:
        check_untouched(self.repository, self.tree, self.records[0].by_products)

    def _save_mutation(self) -> None:
        record = self.record
        facts = {"iteration": record.number, "hypothesis": record.hypothesis}
        facts |= {"files": list(self.repository.changed(self.best.commit, self.tree))}
        save(self.context, self.folder / "mutation.json", facts | {"parent": self.best.commit})
        save(self.context, self.folder / "change.diff", self.diff)

    def _progress(self, text: str) -> None:
        self.context.progress(f"experiment {self.record.number}: {text}")
