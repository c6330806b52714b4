"""Where a batch's items run: in threads of this process, or on the workers of a cluster."""

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from harness.deadline import Deadline
from harness.errors import Halt, InputError
from harness.extras.batch.attempt import Attempt, run_attempt
from harness.extras.batch.copies import Copies
from harness.extras.batch.items import Batch
from harness.extras.batch.spec import Item, Spec, run_id
from harness.files import archive
from harness.policy import Policy
from harness.runs.options import Origin
from harness.runs.prepare import prepare_shared
from harness.runs.project import own_config_text
from harness.runs.services import Services

DEFAULT_JOBS = 4
Bases = dict[Path, Path]  # the frozen copy of each workspace


def _attempt(batch: Batch, services: Services, item: Item, allowance: float | None) -> Attempt:
    values = batch.values_for(batch.plan_of(item), batch.rows[item.row])
    yes = services.approver.person.approves_all
    return Attempt(run_id(services.id, item.number), values, allowance, yes, batch.spec.attempts)


class Threads:
    share_our_disk = True

    def __init__(self, batch: Batch, services: Services, bases: Bases) -> None:
        self._batch = batch
        self._services = services
        self._copies = {
            root: Copies(base, root.name or "workspace") for root, base in bases.items()
        }
        self._stop = services.deadline.within(None)
        models = [plan.model for plan in batch.plans.values()]
        # The embedded model answers one request at a time, and waiting would use up items' time.
        is_embedded = any(model.config.provider == "local" for model in models)
        self.count = batch.spec.jobs or (1 if is_embedded else DEFAULT_JOBS)
        self._pool = ThreadPoolExecutor(self.count)
        for model in models:
            if not model.problem():
                services.load(model)

    def start(self, item: Item, allowance: float | None) -> Future[str]:
        return self._pool.submit(self._run, item, allowance)

    def _run(self, item: Item, allowance: float | None) -> str:
        attempt = _attempt(self._batch, self._services, item, allowance)
        plan = self._batch.plan_of(item)
        copies = self._copies[plan.workspace.root]
        run_attempt(attempt, plan, copies, self._stop, model_is_loaded=not plan.model.problem())
        return "local"

    def stop(self) -> None:
        self._stop.end(Halt("interrupted", "the batch has ended"))

    def close(self) -> None:
        self._pool.shutdown()
        for plan in self._batch.plans.values():
            plan.model.close()


class OnCluster:
    """Each attempt gets the project and its own records, and sends its records back."""

    share_our_disk = False

    def __init__(self, batch: Batch, services: Services, bases: Bases) -> None:
        from harness.extras.cluster import Cluster

        self._batch = batch
        self._services = services
        self._bases = bases
        self._home = batch.first.project.file.parent
        for number, row in enumerate(batch.rows, 1):
            if archive.holds_key(" ".join(row.values()).encode(), services.secrets):
                raise InputError(f"input {number} holds one of your keys, so it is not sent")
        self._own_config = own_config_text()
        spec = batch.spec
        given = " ".join([self._own_config, *spec.settings, *spec.checks, *spec.params.values()])
        if archive.holds_key(given.encode(), services.secrets):
            raise InputError("your own config or a flag holds one of your keys, so it is not sent")
        project = archive.pack(self._home, self._project_files(), services.secrets)
        self._cluster = Cluster(str(batch.spec.scheduler), services.deadline, project)
        self.count = max(1, sum(self._cluster.workers().values()))

    def _project_files(self) -> list[str]:
        """All that steers a run. `.env` is not among it, so a worker uses its own keys."""
        project = self._batch.first.project
        files = [project.file, project.memory, *map(project.path, ("policies", "tools"))]
        files += self._bases.values()
        for plan in self._batch.plans.values():
            files += [plan.file, *(skill.folder for skill in plan.skills)]
            for policy in filter(None, (plan.task.settings.policy, plan.config.policy.file)):
                files.append(project.path(policy))
            if plan.model.config.provider == "scripted":
                files.append(Path(str(plan.model.config.name)).resolve())
        return [self._name_of(file) for file in dict.fromkeys(files)]

    def _name_of(self, path: Path) -> str:
        if not path.is_relative_to(self._home):
            raise InputError(f"{path} cannot be sent to the workers, as it is not in {self._home}")
        return str(path.relative_to(self._home))

    def start(self, item: Item, allowance: float | None) -> Future[str]:
        attempt = _attempt(self._batch, self._services, item, allowance)
        plan = self._batch.plan_of(item)
        job = {
            "attempt": asdict(attempt),
            "task": self._name_of(plan.file),
            "config": plan.project.file.name,
            "own_config": self._own_config,
            "spec": asdict(self._batch.spec),
            "model": item.model,
            "base": self._name_of(self._bases[plan.workspace.root]),
            "workspace": os.fspath(plan.workspace.root),
        }
        records = [plan.project.logs / attempt.run, plan.project.report(attempt.run)]
        names = [self._name_of(path) for path in records]
        return self._cluster.run("item", job, self._home, names)

    def stop(self) -> None:
        self._cluster.stop()

    def close(self) -> None:
        self._cluster.close()


def run_on_worker(job: dict[str, Any], environment: Mapping[str, str], stop: Deadline) -> None:
    """Make the attempt that `OnCluster.start` has sent. The current folder holds the project."""
    placeholder = Path("../workspace")  # The real one is on another machine.
    placeholder.mkdir()
    options = replace(
        Spec(**job["spec"]).options(job["task"], job["model"]),
        workspace=placeholder,
        origin=Origin(Path(job["config"]).absolute(), is_trusted=True),  # The user has sent it.
        own_config=job["own_config"],
    )
    plan = prepare_shared(options, environment)
    # A rule may name a path by the workspace's whole name, as it is at home.
    at_home = replace(plan.workspace, root=Path(job["workspace"]))
    plan = replace(plan, policy=Policy(plan.policy.layers, at_home))
    copies = Copies(Path(job["base"]).resolve(), at_home.root.name or "workspace")
    run_attempt(Attempt(**job["attempt"]), plan, copies, stop, model_is_loaded=False)
