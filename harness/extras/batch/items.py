"""Read and check all that a batch needs: a plan for each task and model, and the inputs."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path, PurePath

from harness.errors import InputError, ToolError
from harness.extras.batch.spec import Item, Spec, check_size, items_of
from harness.formats.config import BudgetConfig
from harness.formats.input_table import Row, read_inputs
from harness.formats.inputs import nearest, suggest
from harness.runs import targets
from harness.runs.backends import check_caps
from harness.runs.options import Origin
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
        models: list[str | None] = [*spec.models] or [None]
        for task, model in product(spec.tasks, models):
            options = replace(spec.options(task, model), config=config, origin=origin)
            plan = prepare_shared(options, environment, dry_run)
            if plan.is_program:
                raise InputError(f"{task}: a batch takes tasks, since a program has no criteria")
            check_caps(plan.model, BudgetConfig(max_cost_usd=spec.max_cost))
            self.plans[task, model] = plan
        self.first = next(iter(self.plans.values()))
        if any(plan.project.file != self.first.project.file for plan in self.plans.values()):
            raise InputError("the tasks belong to different projects; name one with --config")
        self._hide_targets()
        self._declared: list[str] = []
        for plan in self.plans.values():
            self._declared += [name for name in _params_of(plan) if name not in self._declared]
        for name in spec.params:
            if name not in self._declared:
                hint = suggest(name, self._declared)
                raise InputError(f"--var: no task has a parameter '{name}'; {hint}")

    def _hide_targets(self) -> None:
        """The tasks may share a workspace, so what one must not see is kept from them all."""
        files = [file for plan in self.plans.values() for file in targets.files_of(plan)]
        if files and self.spec.inputs:
            files.append(Path(self.spec.inputs))
        self.plans = {key: targets.hiding(plan, files) for key, plan in self.plans.items()}
        self.first = next(iter(self.plans.values()))

    def take_inputs(self, file: Path) -> None:
        self.take_rows(read_inputs(file, self._declared, self._input_warnings.append), str(file))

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
        if "file" not in self._declared:
            raise InputError("--each: no task has the parameter 'file'; declare it under `params`")
        if not rows:
            raise InputError(f"--each: no file in {workspace.root} fits {pattern}")
        self.take_rows(rows, "--each")

    def take_rows(self, rows: list[Row], source: str) -> None:
        """Check every row with every task. A column that is no parameter is only carried along."""
        check_size(self.spec, len(rows))
        self.rows = rows
        self._check_columns(list(dict.fromkeys(name for row in rows for name in row)), source)
        plans = {task: plan for (task, _), plan in self.plans.items()}
        for plan, (index, row) in product(plans.values(), enumerate(rows)):
            try:
                filled = with_params(replace(plan, warnings=[]), self.values_for(plan, row))
            except InputError as error:
                raise InputError(f"{source}, input {index + 1}: {error}") from None
            self._input_warnings += filled.warnings

    def _check_columns(self, columns: list[str], source: str) -> None:
        """A misspelt column must not leave a parameter at its default unnoticed."""
        unused = [name for name in columns if name not in self._declared]
        for plan in self.plans.values():
            for name, default in _params_of(plan).items():
                if name in columns and name in self.spec.params:
                    raise InputError(f"{source}: '{name}' is given by --var too; give it once")
                if name in columns or name in self.spec.params or not unused:
                    continue
                problem = f"{source}: no column gives the parameter '{name}'"
                if default is None:
                    raise InputError(f"{problem}; {suggest(name, unused)}")
                if nearest(name, unused) or unused == columns:
                    hint = suggest(name, unused)
                    self._input_warnings.append(f"{problem}, so it has its default; {hint}")

    def values_for(self, plan: Plan, row: Row) -> Row:
        values = row | self.spec.params
        return {name: values[name] for name in _params_of(plan) if name in values}

    def items(self) -> list[Item]:
        return items_of(self.spec, len(self.rows))

    def plan_of(self, item: Item) -> Plan:
        return self.plans[item.task, item.model]

    def warnings(self) -> list[str]:
        found = list(self._input_warnings)
        for (task, _), plan in self.plans.items():
            found += plan.warnings
            if not plan.task.criteria:
                found.append(f'{task} has no "Done means", so any answer counts as done')
        return list(dict.fromkeys(found))


def _params_of(plan: Plan) -> Mapping[str, str | None]:
    return plan.task.settings.params or {}


def _as_argument(name: str, workspace: Workspace) -> str:
    """A file's name in a form that both a criterion and a command take for that file."""
    if workspace.unprefixed(name) != PurePath(name):
        raise InputError(
            f"--each: {name} would be read as {workspace.unprefixed(name)}; rename the folder"
            " `workspace` that lies inside the workspace"
        )
    return f"./{name}" if name.startswith("-") else name
