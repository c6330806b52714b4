"""The checks that reach beyond a file's text: commands, in the sandbox, and a model's verdict."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness.approval import BY_NOBODY
from harness.errors import InputError, ToolError
from harness.evaluator import Evaluator, Finding
from harness.events import Event, latest_header, of_type
from harness.files import tree
from harness.files.build_caches import seen_as_changed
from harness.formats.command_line import programs_needed
from harness.formats.criteria import missing_program
from harness.globs import matches
from harness.models import prompts
from harness.models.failure import telling_lines
from harness.models.structured import ask_for
from harness.runs import judges
from harness.runs.journals import is_program
from harness.runs.services import Services
from harness.sandbox.processes import Finished
from harness.task import OF_A_FILE, Criterion
from harness.text import clip
from harness.workspace import Workspace

SHARE_OF_WALL_LIMIT = 0.2  # for one command, so that it can hang at each of the model's tries
SECONDS_WITHOUT_WALL_LIMIT = 3_600
SECONDS_BEFORE_THE_WORK = 20  # for all commands together, and at most half of one's usual time
MAX_NAMED = 10
READ_ONLY = "Read-only file system"
JUDGES_CHANGED = "the check passes only because the run changed {}; --may-change would allow that"


class Checks(Evaluator):
    def __init__(self, services: Services) -> None:
        plan = services.plan
        super().__init__(plan.core_task(), plan.workspace, services.journal)
        self.attempts = plan.attempts or self.attempts
        self.failures: dict[Criterion, Finished] = {}  # the commands that failed when last run
        self._services = services
        self._commands = [each for each in plan.criteria if each.kind == "passes"]
        wall_limit = plan.config.budget.max_wall_seconds
        self._seconds = (
            wall_limit * SHARE_OF_WALL_LIMIT if wall_limit else SECONDS_WITHOUT_WALL_LIMIT
        )

    # Before the work

    def require_programs(self) -> None:
        """Raise InputError if a check needs a program that its shell does not find."""
        for criterion in self._commands:
            programs = programs_needed(criterion.subject)
            if not programs:
                continue
            look = "; ".join(f"command -v {name} >/dev/null || echo {name}" for name in programs)
            found = self._run(Criterion("", "passes", look), self.workspace, is_granted=True)
            for program in programs:
                if program in found.output.split():
                    raise _cannot_be_checked(criterion, program)

    def note_what_holds(self) -> None:
        """Record the criteria that are met already. They do not show that the run did anything."""
        ends_at = self.journal.clock.elapsed() + min(SECONDS_BEFORE_THE_WORK, self._seconds / 2)
        held = []
        for criterion in self.task.criteria:
            if criterion.kind == "passes":
                holds = self._passes_harmlessly(criterion, ends_at - self.journal.clock.elapsed())
            else:
                can_hold = criterion.kind in OF_A_FILE and criterion.kind != "written"
                holds = can_hold and self.check_file(criterion)[0]
            if holds:
                held.append(criterion.text)
        if held:
            self.journal.write("held_before", criteria=held)

    def _passes_harmlessly(self, criterion: Criterion, seconds: float) -> bool:
        """A check may publish or delete things, so here it runs only if it can change nothing."""
        sandbox = self._services.plan.sandbox
        # A small model starts from the failure, so it is worth the full time, and a copy.
        is_needed = self._services.model().is_small
        seconds = self._seconds if is_needed else seconds
        if seconds <= 0 or not sandbox.is_tight:
            return False
        if sandbox.mounts:
            read_only = replace(self.workspace, protected=(self.workspace.root,))
            finished = self._run(criterion, read_only, seconds)
            if finished.code == 0 or READ_ONLY not in "".join(telling_lines(finished.output)):
                return self._passed(criterion, finished)
        return is_needed and self._passed(criterion, self._run_in_a_copy(criterion, []))

    def _passed(self, criterion: Criterion, finished: Finished) -> bool:
        self.failures[criterion] = finished
        if finished.code == 0:
            del self.failures[criterion]
        return finished.code == 0

    def judge_names(self) -> list[str]:
        """The files of the workspace that judge, and that the run may not change."""
        found = []
        for criterion in self._commands:
            names = map(self.workspace.name, self.workspace.walk())
            command = judges.with_inner_checks(criterion.subject, self.workspace, self._at_first)
            found += self._binding(judges.among(names, command))
        return list(dict.fromkeys(found))

    # After an answer

    def check_command(self, criterion: Criterion) -> Finding:
        services, command = self._services, criterion.subject
        services.progress(f"checking: {criterion.text if criterion.variables else command}")
        changes = of_type(self.journal.events, "file_change")
        rewritten = {change["path"] for change in changes if change["before"]}
        with services.watching(self.workspace), seen_as_changed(self.workspace, rewritten):
            finished = self._run(criterion, self.workspace)
        if program := missing_program(command, finished.code, finished.output):
            raise _cannot_be_checked(criterion, program)
        ending = finished.ending
        if finished.code is None:
            ending += f" after {self._seconds:g} s; it hangs, or max_wall_seconds is low"
        passed = self._passed(criterion, finished)
        if passed and (failure := self._failure_with_the_old_judges(criterion)):
            return False, failure
        return passed, f"{ending}\n{clip(finished.output, 2_000)}".strip()

    def was_written(self, file: Path) -> bool:
        return self._services.changes.has_written(file)

    def judge(self, criteria: list[Criterion], answer: str) -> list[Finding]:
        """Ask a model that has seen none of the work being done. An unreadable verdict is unmet."""
        services = self._services
        judge = services.open_conversation(
            "evaluator", system=prompts.JUDGE, tools=services.read_only_tools(), fresh=True
        )
        question, schema = prompts.judging(
            self.task.text, answer, criteria, self.journal.events, judge.allowed_tools
        )
        try:
            verdicts = ask_for(judge, question, schema)
        except ValueError as error:
            return [(False, f"the evaluator gave no verdict: {error}")] * len(criteria)
        return [(verdicts[key]["met"], verdicts[key]["evidence"]) for key in schema["required"]]

    def _run(
        self,
        criterion: Criterion,
        workspace: Workspace,
        seconds: float | None = None,
        is_granted: bool = False,
    ) -> Finished:
        services = self._services
        return services.shell.run(
            criterion.subject,
            workspace,
            services.deadline,
            seconds or self._seconds,
            by_model=False,
            env=services.plan.variables_for(criterion),
            is_granted=is_granted,
        )

    # The judged cannot change the judge

    def _binding(self, names: Iterable[str]) -> list[str]:
        globs = [f"{glob}/**" for glob in self._services.policy.may_change()]  # or that very file
        approved = judges.approved_in(self.journal.events)
        return [name for name in names if name not in approved and not matches(name, globs)]

    def _at_first(self, file: Path) -> bytes:
        """A file as it was before the run changed it, or else as it is."""
        changes = self._services.changes
        first = changes.so_far().get(file)
        return (first and changes.store.load(first.fingerprint)) or file.read_bytes()

    def _failure_with_the_old_judges(self, criterion: Criterion) -> str:
        """If the run changed files that judge, check again in a copy that has them as they were."""
        workspace = self.workspace
        existed = {}
        for path, first in self._services.changes.so_far().items():
            if path.is_relative_to(workspace.root):
                existed[workspace.name(path)] = first is not None
        command = judges.with_inner_checks(criterion.subject, self.workspace, self._at_first)
        changed = self._binding(judges.among(existed, command))
        if not changed:
            return ""
        old = [name for name in changed if existed[name]]
        new = [name for name in changed if not existed[name]]
        known = (*old, *map(workspace.name, workspace.walk()))
        had_tests = any(judges.is_test(name) and existed.get(name, True) for name in known)

        failure = ""
        for names in judges.trials(command, old, new, had_tests):
            shown = ", ".join(names[:MAX_NAMED]) + (" and more" if len(names) > MAX_NAMED else "")
            self._services.progress(f"checking again, without the run's changes to {shown}")
            finished = self._run_in_a_copy(criterion, names)
            if finished.code == 0:
                return ""
            verdict = JUDGES_CHANGED.format(shown)
            failure = f"{verdict}\n{prompts.PUT_BACK.format(shown)}\n{clip(finished.output, 1_500)}"
        return failure

    def _run_in_a_copy(self, criterion: Criterion, put_back: list[str]) -> Finished:
        services, workspace = self._services, self.workspace
        folder = services.folder / "scratch" / "check"
        tree.remove(folder)
        try:
            paths = [workspace.root / name for name in put_back]
            services.changes.copy_workspace(folder, paths, services.plan.sandbox.mounts)
            original = workspace.original or workspace.root
            copy = replace(services.workspace_at(folder), original=original)
            # Where there is no sandbox, a person has just approved this very command.
            return self._run(criterion, copy, is_granted=True)
        except ToolError as error:
            return Finished(1, str(error))
        finally:
            tree.remove(folder)

    def changed_judges(self) -> str:
        """Name the judges that kept the last answer from being done, with the flag for that."""
        start = JUDGES_CHANGED.partition("{")[0]
        checks = of_type(self.journal.events, "checks")[-1]["checks"]
        verdicts = [check["evidence"].partition("\n")[0] for check in checks if not check["met"]]
        return "; ".join(dict.fromkeys(text for text in verdicts if text.startswith(start)))


def _cannot_be_checked(criterion: Criterion, program: str) -> InputError:
    """No edit by the model can mend this, so it is not sent to try."""
    return InputError(f"{criterion.text}: {program} is not on the PATH; install it")


def could_change_nothing(events: list[Event]) -> bool:
    """Since the user last spoke, was a change denied for want of a person, and none made?"""
    read_only = {tool["name"] for tool in latest_header(events)["tools"] if tool["read_only"]}
    starts_again = is_program(events)  # at each resume
    denied = changed = False
    running: set[str] = set()  # What changes while no call runs is the work of a check.
    for event in events:
        match event["type"]:
            case "conversation" if event["conversation"] == "driver":
                return False  # A driver says itself how it went. Its work may lie on a branch.
            case "turn" if "by_user" in event:
                denied = changed = False
            case "run_resumed" if starts_again:
                denied = False
            case "approval" if event["answer"] == BY_NOBODY:
                denied |= event["subject"] not in read_only
            case "tool_started":
                running.add(event["id"])
            case "tool_result":
                running.discard(event["id"])
            case "file_change" | "folder_change" | "file_written" if running:
                changed = True
            case "cli_turn_ended" if event["changed"]:
                changed = True
    return denied and not changed
