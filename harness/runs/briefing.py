"""All that a model is told of its checks: how they fail before the work, and after an answer."""

from contextlib import suppress

from harness.errors import ToolError
from harness.evaluator import Check
from harness.events import of_type
from harness.models import failure, prompts
from harness.models.small import attempts, turns
from harness.runner import Conversation
from harness.runs import targets
from harness.runs.checks import Checks

MAX_NAMES = 20_000
MAX_READ_CHARS = 20_000  # of a file whose imports are followed
FAILURE_CHARS = 1_000


class Briefing(Checks):
    _conversation: Conversation
    _standing: attempts.Standing  # of the files as they are

    def first_prompt(self, conversation: Conversation) -> str:
        """The task, with the failure to start from if there is one."""
        self._conversation = conversation
        held = of_type(self.journal.events, "held_before")
        met = set(held[-1]["criteria"] if held else ())
        were_run = all(each in self.failures or each.text in met for each in self._commands)
        is_known = were_run and not conversation.history.turns  # A resume does not check first.
        self._standing = attempts.Standing(met, self._output(prompts.HANGS), is_known)
        if prompt := self._rewrite():
            return prompt
        parts = [turns.task_prompt(self.task, self._services.model())]
        if self.judge_names():
            parts.append(prompts.KEEP_THE_TESTS)
            if output := self._output(hangs=""):
                parts.append(prompts.fails_now(failure.gist(output, FAILURE_CHARS), self._files()))
        return "\n\n".join(parts)

    def feedback(self, checks: list[Check]) -> str:
        """The user may only have asked a question. So an answer that changes no file stands."""
        for event in reversed(of_type(self.journal.events, "turn", "file_change")):
            if event["type"] == "file_change":
                break
            if "by_user" in event and not event["text"].startswith(prompts.TASK_EDITED):
                return ""
        is_taken_back = self._take_back(checks)
        if prompt := self._rewrite():
            return prompt
        if is_taken_back:
            complaints = [self.complaint(check) for check in checks if not check["met"]]
            return turns.fresh_prompt(self._conversation, complaints, self.task.text)
        return super().feedback(checks)

    def give_up(self) -> None:
        """There is no further attempt. If the last was a rewrite that did not help, it goes too."""
        if turns.was_a_rewrite(self._conversation):
            self._take_back(of_type(self.journal.events, "checks")[-1]["checks"])

    def _take_back(self, checks: list[Check]) -> bool:
        """Take back a small model's attempt that did not help, and note how the checks stand."""
        services, before = self._services, self._standing
        met = {check["criterion"] for check in checks if check["met"]}
        self._standing = attempts.Standing(met, self._output(prompts.HANGS))
        # Only a command's output can show that a part of the work is done.
        unmet = [each for each in self.task.criteria if each.text not in met]
        can_tell = all(each.kind == "passes" and not each.masked for each in unmet)
        is_left_alone = not (self._user_has_spoken() or services.messages_for("main"))
        if not (turns.can_start_afresh(self._conversation) and can_tell and is_left_alone):
            return False
        if self._standing.may_be_better_than(before):
            return False
        is_confined = services.plan.sandbox.is_tight
        undoing = attempts.undoing(self._conversation, services.changes.store, is_confined)
        if undoing and undoing.write:
            services.progress("taking back an attempt that did not help")
            if self._conversation.call_tool(*undoing.write).status != "ok":
                return False
            self._standing = attempts.UNKNOWN if undoing.leaves_new_files else before
        return undoing is not None

    def complaint(self, check: Check) -> str:
        for criterion in self.task.criteria:
            if criterion.masked and self.journal.redact(criterion.text) == check["criterion"]:
                return targets.complaint(criterion, check["evidence"])
        return turns.output_alone(check, self._services.model()) or super().complaint(check)

    def _rewrite(self) -> str | None:
        """A rewrite ends the turn unasked, so commands must be all that there is to meet."""
        model, output = self._services.model(), self._standing.output
        is_all = all(each.kind == "passes" for each in self.task.criteria)
        if not (model.is_small and output and is_all) or self._user_has_spoken():
            return None
        task = turns.task_prompt(self.task, model)
        return turns.rewrite_prompt(self._conversation, task, self._files(), output)

    def _user_has_spoken(self) -> bool:
        """An attempt that starts afresh would leave the user's words out."""
        return any("by_user" in turn for turn in of_type(self.journal.events, "turn"))

    def _output(self, hangs: str) -> str:
        """Of the commands that failed when they last ran. One with a target tells nothing."""
        outputs = []
        for criterion, finished in self.failures.items():
            if not criterion.masked:
                outputs.append(
                    hangs if finished.code is None else finished.output or finished.ending
                )
        return "\n".join(outputs).strip()

    def _files(self) -> list[str]:
        visible = self._services.visible_files(self._conversation.allowed_tools, self.workspace)
        names = visible.names(self.workspace.root, MAX_NAMES)
        return failure.files_concerned(
            self.task.text, self._standing.output, names, self.judge_names(), self._read
        )

    def _read(self, name: str) -> str:
        with (
            suppress(ToolError, OSError),
            self.workspace.resolve(name).open(errors="replace") as file,
        ):
            return file.read(MAX_READ_CHARS)
        return ""
