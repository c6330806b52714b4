"""One experiment. The model only proposes. Every later step is code, and any can discard.

The candidate is the changed version of the files. The incumbent is the best version so far.
"""

from pathlib import Path

from harness.errors import WorkerLost
from harness.text import one_line, printable

from . import checkers, guards, prompts
from .history import History, diffs_of
from .proposer import earlier_base, propose
from .records import Discard, Record, format_value, last_keep, save_artifact
from .study import Overtaken
from .trial import Trial
from .worker import Worker

REPAIRABLE = ("crash", "gate_failed", "other_form")
MAX_LOST_WORKERS = 3  # A candidate may itself bring its worker down, as by using up its memory.


class Experiment:
    def __init__(self, worker: Worker, number: int) -> None:
        study = self.study = worker.study
        self.worker = worker
        self.records = study.records  # as they were when it began
        self.best = last_keep(self.records)
        # If this experiment was cut short before, go on from the proposal that is paid for.
        base = earlier_base(study.context, number)
        for record in self.records:
            if record.kept and record.commit == base:
                self.best = record
        groups = self.records[-1].groups
        self.record = Record(number, self.best.commit, before=self.best.value, groups=groups)
        worker.sign(self.record)
        self.folder = self.record.folder(study.output)
        self.goal = prompts.goal(study.context.goal, study.settings, number)
        self.earlier_diffs = diffs_of(self.records, study.output)
        self.tree = self.best.commit  # The candidate starts as the incumbent.
        self.diff = ""
        self.trial: Trial | None = None
        self.moved_onto: int | None = None  # the number of a keep that has overtaken it

    def run(self, history: History) -> Record:
        """Take every step, and return the record of a keep or a discard.

        A keep comes back with the study's turn. Raises WorkerLost if it is to be started again.
        """
        record = self.record
        self.artifacts.mkdir(parents=True, exist_ok=True)
        contract = checkers.contract_for(self.study, self.goal, self.folder)
        self.goal = prompts.with_additions(self.goal, contract, self.study.context.messages())
        self.earlier_diffs |= history.inherited_diffs
        prompt = prompts.proposal(self.goal, self.study.settings, self.records, history)
        prompt = prompts.with_others(prompt, record.number, self.study.under_way.copy())
        commit = ""
        try:
            commit = self._take_steps(prompt)
        except Discard as discard:
            self._discard(discard)
        except WorkerLost as loss:
            self._give_up_or_raise(loss)

        record.parent = self.best.commit
        touched = self.worker.linked_changes(self.study.baseline.linked_outputs)
        if touched:
            reason = f"the linked data changed while it ran: {', '.join(touched[:10])}"
            self._discard(Discard("linked_data", reason))
        record.commit = commit if record.kept else self.best.commit
        if self.trial and not touched:
            self.trial.remember()
        self._save_mutation()
        return record

    def _give_up_or_raise(self, loss: WorkerLost) -> None:
        self.worker.has_executor = False
        self.study.lost_workers[self.record.number] += 1
        if self.study.lost_workers[self.record.number] < MAX_LOST_WORKERS:
            raise loss
        reason = f"it was not judged, because its worker was lost {MAX_LOST_WORKERS} times: {loss}"
        self._discard(Discard("worker_lost", reason, "worker"))

    def _discard(self, discard: Discard) -> None:
        self.record.decision = "discard"
        self.record.verdict = discard.verdict
        self.record.reason = str(discard)
        self.record.gate = discard.gate
        self.record.output = discard.output

    def _take_steps(self, first_prompt: str) -> str:
        """Return the commit, which is on no branch yet. A fix goes through every step again."""
        record = self.record
        review = self.study.settings.review
        self._propose(first_prompt, "proposing")
        while True:
            self._try_until_its_turn(first_prompt)
            commit, issues = self._review_and_commit()
            if not issues:
                return commit
            self.study.pass_turn(record.number)
            failure = Discard("issues_left", "; ".join(issues))
            if not review or record.fixes >= review.fixes:
                raise failure
            record.fixes += 1
            request = prompts.fix(record.hypothesis, self.diff, issues)
            self._propose(f"{first_prompt}\n\n{request}", f"fix {record.fixes}", failure)

    # Step 1: get a change, and check its scope

    def _propose(self, prompt: str, step: str, failure: Discard | None = None) -> None:
        """Ask for a change, or for a cure of `failure`, which stands if none comes."""
        record = self.record
        base = self.tree
        self._progress(step)
        key = f"{record.number}/{record.fixes}/{base}"
        tree, hypothesis = propose(self.worker, base, prompt, key, self.earlier_diffs)
        diff = self.study.repository.diff(self.best.commit, tree)
        if failure and (tree == base or not diff):
            # Trying the same files again would only let them pass by luck.
            raise failure
        record.hypothesis = hypothesis
        self.study.under_way[record.number] = hypothesis
        self._take_candidate(tree, diff)

    def _take_candidate(self, tree: str, diff: str) -> None:
        """Forget what was measured of any other tree, and check this one's scope."""
        record = self.record
        self.tree = tree
        self.diff = diff
        record.before = self.best.value
        record.value = None
        record.samples = []
        record.lines_saved = 0

        self._save_mutation()
        if not self.diff:
            raise Discard("no_change", "no file was changed")
        guards.check_scope(
            self.study.settings, self.study.repository.changed(self.best.commit, self.tree)
        )
        guards.check_phrases(self.study.settings, self.diff)

    # Step 2: test, measure and decide, in trial.py

    def _try_until_its_turn(self, first_prompt: str) -> None:
        """Return with the turn, once this very tree has beaten the present incumbent."""
        number = self.record.number
        while True:
            self._move_onto_the_incumbent()
            try:
                self._screen_and_repair(first_prompt).confirm()
                self.study.take_turn(number)
                self.study.check_incumbent(self.best.commit)
                return
            except Overtaken:
                self.study.pass_turn(number)

    def _move_onto_the_incumbent(self) -> None:
        """If another worker's candidate was kept meanwhile, apply this change on top of it."""
        best = self.study.best
        if best.commit == self.best.commit:
            return
        self.trial = None
        tree = self.study.repository.replay(self.best.commit, self.tree, onto=best.commit)
        if tree is None:
            reason = f"it conflicts with what was kept meanwhile, up to #{best.number}"
            raise Discard("conflict", f"{reason}; it may be worth making again")
        self._progress(f"starting again on top of experiment {best.number}")
        self.best = best
        self.moved_onto = best.number
        diff = self.study.repository.diff(best.commit, tree)
        if not diff:
            self.tree = tree
            raise Discard("no_change", "the same change was kept meanwhile")
        self._take_candidate(tree, diff)

    def _screen_and_repair(self, first_prompt: str) -> Trial:
        """Return a trial that has passed its screening. A slip need not cost a good idea."""
        record = self.record
        while True:
            self.trial = Trial(self.worker, self.best, record, self.tree, self.artifacts)
            try:
                self.trial.screen()
                return self.trial
            except Discard as failure:
                if (
                    failure.verdict not in REPAIRABLE
                    or record.repairs >= self.study.settings.repairs
                ):
                    raise
                record.repairs += 1
                request = prompts.repair(record.hypothesis, self.diff, str(failure), failure.output)
                self._propose(f"{first_prompt}\n\n{request}", "repairing", failure)

    # Step 3: ask the checkers, and commit

    def _review_and_commit(self) -> tuple[str, list[str]]:
        """Return the commit and the issues to fix. The commit counts only if there are none."""
        review = self.study.settings.review
        parent = self.best.commit
        if not review:
            return self.study.repository.commit(self.tree, parent, self._commit_message()), []

        panel = checkers.Panel(self.worker, review, parent, self.tree)
        prompt = prompts.review(self.goal, self.study.settings, self.record, self.diff)
        self._progress(f"asking {len(panel.before_commit)} checkers")
        checks = panel.ask(panel.before_commit, prompt)
        self.record.checks += checks
        issues = checkers.open_issues(checks)
        if issues:
            return "", issues

        message = f"{self._commit_message()}\n\n{panel.commit_records(checks)}"
        commit = self.study.repository.commit(self.tree, parent, message)
        if review.gates_after_commit:
            self.worker.check_out(commit, self.artifacts).run_gates("committed")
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
            outcome = f"{self.study.settings.metric_name}: {change}; {outcome}"
        return printable(f"{subject}\n\n{body}\n\n{outcome}")

    # Helpers

    @property
    def artifacts(self) -> Path:
        """The folder for measurements and logs. Each further attempt has a subfolder."""
        folder = self.folder / "benchmark"
        if self.record.fixes:
            folder /= f"fix-{self.record.fixes}"
        if self.record.repairs:
            folder /= f"repair-{self.record.repairs}"
        if self.moved_onto is not None:
            folder /= f"on-{self.moved_onto}"
        return folder

    def _save_mutation(self) -> None:
        mutation = {
            "iteration": self.record.number,
            "hypothesis": self.record.hypothesis,
            "files": list(self.study.repository.changed(self.best.commit, self.tree)),
            "parent": self.best.commit,
        }
        save_artifact(self.study.context, self.folder / "mutation.json", mutation)
        save_artifact(self.study.context, self.folder / "change.diff", self.diff)

    def _progress(self, text: str) -> None:
        self.study.context.progress(f"experiment {self.record.number}: {text}")
