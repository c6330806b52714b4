"""Read and check all that a batch needs: a plan for each task and model, and the inputs."""

import glob
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path, PurePath

from harness.errors import InputError, ToolError
from harness.extras.batch.spec import Item, Spec, check_size, items_of
from harness.formats.config import BudgetConfig
from harness.formats.input_table import Row, read_inputs
from harness.formats.inputs import suggest
from harness.runs.backends import check_caps
from harness.runs.options import Options, Origin
from harness.runs.plan import Plan
from harness.runs.prepare import prepare_shared, with_params
from harness.workspace import Workspace


class Batch:
    """The items, and one plan for each task and model, all checked before anything is spent."""

    def __init__(
        self,
        spec: Spec,
        config: Path | None,
        environment: Mapping[str, str],
        dry_run: bool = False,
        origin: Origin | None = None,
    ) -> None:
        self.spec = spec
        self.rows: list[Row] = [{}]
        self._input_warnings: list[str] = []
        self.plans: dict[tuple[str, str | None], Plan] = {}
        for name, values in {"task": spec.tasks, "--model": spec.models}.items():
            if len(set(values)) < len(values):
                raise InputError(f"a {name} is given twice; for more runs of it, use --repeats")
        for _, task, _, model, _ in items_of(replace(spec, repeats=1), row_count=1):
            options = Options(
                task, config=config, model=model, settings=tuple(spec.settings), origin=origin
            )
            plan = prepare_shared(options, environment, dry_run)
            if plan.is_program:
                raise InputError(f"{task}: a batch takes tasks, since a program has no criteria")
            check_caps(plan.model, BudgetConfig(max_cost_usd=spec.max_cost))
            self.plans[task, model] = plan
        self.first = next(iter(self.plans.values()))
        if any(plan.project.file != self.first.project.file for plan in self.plans.values()):
            raise InputError("the tasks belong to different projects; name one with --config")

    def take_inputs(self, file: Path) -> None:
        self.take_rows(read_inputs(file), str(file))

    def take_files(self, pattern: str) -> None:
        """Make an input of each file in the workspace that fits the pattern."""
        workspace = self.first.workspace
        if any(plan.workspace.root != workspace.root for plan in self.plans.values()):
            raise InputError("--each needs one workspace, and these tasks have several")
        relative = str(workspace.unprefixed(pattern))
        rows = []
        for name in sorted(glob.glob(relative, root_dir=workspace.root, recursive=True)):
            try:
                file = workspace.resolve(workspace.root / name)
            except ToolError:
                continue
            if os.path.isfile(file) and not workspace.protects(file):
                rows.append({"file": _as_argument(workspace.name(file), workspace)})
        if not rows:
            raise InputError(f"--each: no file in {workspace.root} fits {pattern}")
        self.take_rows(rows, "--each")

    def take_rows(self, rows: list[Row], source: str) -> None:
        """Each name must be a parameter of some task, or a typo would silently leave a default."""
        check_size(self.spec, len(rows))
        plans = {task: plan for (task, _), plan in self.plans.items()}
        declared = {name for plan in plans.values() for name in plan.task.settings.params or {}}
        self.rows = rows = [_in_declared_case(row, declared) for row in rows]
        for name in dict.fromkeys(name for row in rows for name in row):
            if name not in declared:
                hint = f"{suggest(name, sorted(declared))} or " if declared else ""
                raise InputError(
                    f"{source}: no task has a parameter '{name}'; {hint}declare it under `params`"
                )
        for plan, (index, row) in product(plans.values(), enumerate(rows)):
            try:
                filled = with_params(replace(plan, warnings=[]), values_for(plan, row))
            except InputError as error:
                raise InputError(f"{source}, input {index + 1}: {error}") from None
            self._input_warnings += filled.warnings

    def items(self) -> list[Item]:
        return items_of(self.spec, len(self.rows))

    def plan_of(self, item: Item) -> Plan:
        return self.plans[item.task, item.model]

    def warnings(self) -> list[str]:
        found = list(self._input_warnings)
        for (task, _), plan in self.plans.items():
            found += plan.warnings
            found += _installed_from(plan.workspace.root)
            if not plan.task.criteria:
                found.append(f'{task} has no "Done means", so any answer counts as done')
        return list(dict.fromkeys(found))


def _in_declared_case(row: Row, declared: set[str]) -> Row:
    """The column `Ticket` gives the parameter `ticket`, if it can mean nothing else."""
    renamed = {}
    for name, value in row.items():
        alike = [each for each in declared if each.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in row and alike[0] not in renamed:
            name = alike[0]
        renamed[name] = value
    return renamed


def _as_argument(name: str, workspace: Workspace) -> str:
    """A file's name in a form that both a criterion and a command take for that file."""
    if workspace.unprefixed(name) != PurePath(name):
        raise InputError(
            f"--each: {name} would be read as {workspace.unprefixed(name)}; rename the folder"
            " `workspace` that lies inside the workspace"
        )
    return f"./{name}" if name.startswith("-") else name


def _installed_from(workspace: Path) -> list[str]:
    """Warn of an editable install, through which a check would test the original and not a copy."""
    pattern = "lib/python*/site-packages/*.dist-info/direct_url.json"
    for prefix in (Path(sys.prefix), workspace / ".venv", workspace / "venv"):
        for record in prefix.glob(pattern):
            text = record.read_text(errors="replace")
            if '"editable": true' in text and re.search(
                re.escape(workspace.as_uri()) + '["/]', text
            ):
                return [
                    f"{record.parent.stem} is installed from the workspace itself, so commands may"
                    " import the original in place of an item's copy; start them with PYTHONPATH"
                    " set to the package's folder, as in `PYTHONPATH=src pytest`"
                ]
    return []


def values_for(plan: Plan, row: Row) -> Row:
    return {name: row[name] for name in plan.task.settings.params or {} if name in row}
