"""A target is a parameter that only the criteria use, such as the expected answer.

It must reach the model nowhere: not in a message, and not through a file that holds it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from harness.evaluator import WORD_LIMITS
from harness.formats.params import PLACEHOLDER, fill
from harness.runs.plan import Plan
from harness.runs.project import GUEST_FOLDER
from harness.sandbox import host
from harness.task import OF_A_FILE, Criterion

MASK = "<hidden>"
_MASK_IN_QUOTES = re.compile(f"[\"“'‘`「]{MASK}[\"”'’`」]")


def names_in(plan: Plan, declared: Collection[str]) -> tuple[str, ...]:
    """The targets of a plan whose parameters are not yet filled in."""
    shown = [plan.task.text, *plan.task.cannot_do]
    for criterion in plan.criteria:
        if criterion.kind in OF_A_FILE:
            shown.append(criterion.subject)
        if criterion.kind in WORD_LIMITS:
            shown.append(criterion.value)
    names = _used_in(each.text for each in plan.criteria) - _used_in(shown)
    return tuple(name for name in declared if name in names)


def _used_in(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in PLACEHOLDER.findall(text)}


def masked(criterion: Criterion, values: Mapping[str, str], targets: Collection[str]) -> str:
    """A criterion as the model is told it, or nothing if it has no target."""
    if _used_in([criterion.text]).isdisjoint(targets):
        return ""
    text = fill(criterion.text, {**values, **dict.fromkeys(targets, MASK)})
    if criterion.kind == "passes":
        return text
    return _MASK_IN_QUOTES.sub("the expected text", text)  # A small model would copy a quotation.


def complaint(criterion: Criterion, evidence: str) -> str:
    """Only our own words go back. A command or a judge could give a target away in any spelling."""
    if criterion.kind == "judged":
        return f"{criterion.masked}: not met"
    return f"{criterion.masked}: " + evidence.partition("\n")[0]


def files_of(plan: Plan) -> list[Path]:
    """The files besides the journals in which the plan's targets may stand."""
    if not plan.targets:
        return []
    project, logging = plan.project, plan.config.logging
    files = [project.report("any").parent]
    files += [project.path(name) for name in (logging.tool_calls, logging.llm_calls) if name]
    if project.path(GUEST_FOLDER).exists():
        files.append(project.path(f"{GUEST_FOLDER}/reports"))
    defaults = plan.task.settings.params or {}
    if any(defaults.get(name) for name in plan.targets):
        files.append(plan.file)
    return files


def hiding(plan: Plan, files: Iterable[Path]) -> Plan:
    """The plan with these files hidden, and with git's copies of them, if it has any."""
    workspace = plan.workspace
    hidden = list(workspace.hidden)
    for file in files:
        if file in hidden:
            continue
        hidden.append(file)
        repository = _repository_with(file) if file.is_file() else None
        if repository and repository == _repository_of(workspace.root):
            hidden.append(repository)
            plan.warnings.append(
                f"git has a copy of {file.name}, which holds targets, so {repository} is hidden"
                " too; if the task needs git, keep that file outside the repository"
            )
    return replace(plan, workspace=replace(workspace, hidden=tuple(hidden)))


def _repository_with(file: Path) -> Path | None:
    is_tracked = _git(file.parent, "ls-files", "--", f":(literal){file.name}")
    return _repository_of(file.parent) if is_tracked else None


def _repository_of(folder: Path) -> Path | None:
    folder = next(each for each in (folder, *folder.parents) if each.exists())
    name = _git(folder, "rev-parse", "--git-common-dir")
    return (folder / name).resolve() if name else None


def _git(folder: Path, *words: str) -> str:
    """The repository's own monitor program is not started."""
    settings = ["-c", "core.fsmonitor=", "-c", "safe.directory=*"]
    return host.ask(["git", "-C", folder, *settings, *words])[0].strip()
