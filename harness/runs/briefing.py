"""All that a model is told of its checks: how they fail before the work, and after an answer."""

from contextlib import suppress

from harness.errors import ToolError
from harness.evaluator import Check
from harness.events import of_type
from harness.formats.criteria import parse_criterion
from harness.models import failure, prompts
from harness.models.small.adapter import end_rewrites, rewrite_prompt, try_again
from harness.runner import Conversation
from harness.runs import targets
from harness.runs.checks import Checks

MAX_NAMES = 20_000
MAX_READ_CHARS = 20_000  # of a file whose imports are followed
FAILURE_CHARS = 1_000


class Briefing(Checks):
    _conversation: Conversation

    def first_prompt(self, conversation: Conversation) -> str:
        """The task, with the failure to start from if there is one."""
        self._conversation = conversation
        if prompt := self._rewrite():
            return prompt
        parts = [prompts.task_prompt(self.task, self._services.model())]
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
        if prompt := self._rewrite():
            return prompt
        if not self._user_has_spoken():
            try_again(self._conversation)
        return super().feedback(checks)

    def give_up(self) -> None:
        end_rewrites(self._conversation, self._output(prompts.HANGS))

    def complaint(self, check: Check) -> str:
        for criterion in self.task.criteria:
            if criterion.masked and self.journal.redact(criterion.text) == check["criterion"]:
                return targets.complaint(criterion, check["evidence"])
        # Shown the command, a small model would run it instead of mending the work.
        output = check["evidence"].partition("\n")[2]
        is_command = parse_criterion(check["criterion"]).kind == "passes"
        if self._services.model().is_small and is_command and output:
            return str(output)
        return super().complaint(check)

    def _rewrite(self) -> str | None:
        """A rewrite ends the turn unasked, so commands must be all that there is to meet."""
        model, output = self._services.model(), self._output(prompts.HANGS)
        is_all = all(each.kind == "passes" for each in self.task.criteria)
        if not (model.is_small and output and is_all) or self._user_has_spoken():
            return None
        task = prompts.task_prompt(self.task, model)
        return rewrite_prompt(self._conversation, task, self._files(), output)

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
        output = self._output(hangs="")
        return failure.files_concerned(
            self.task.text, output, names, self.judge_names(), self._read
        )

    def _read(self, name: str) -> str:
        with (
            suppress(ToolError, OSError),
            self.workspace.resolve(name).open(errors="replace") as file,
        ):
            return file.read(MAX_READ_CHARS)
        return ""
