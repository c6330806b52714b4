"""Turn `compute`, `parallel` and `loop.collaborative` into the loop's workers, and check them."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from harness.errors import InputError
from harness.formats.inputs import read_text
from harness.runs.plan import Plan

from ..compute.options import Kaggle, Parallel, RunPod
from .keys import Eara
from .scope import must_be_inside

BACK_ENDS = ("local", "kaggle", "runpod")
# These keys of a notebook's kernel-metadata.json are passed on. We set the others.
KEPT_METADATA = (
    "dataset_sources",
    "competition_sources",
    "kernel_sources",
    "model_sources",
    "enable_internet",
    "docker_image",
)


def parallel_of(file: Eara, root: Path, flag: int | None) -> Parallel:
    """The flag wins over `parallel.workers`, and that over `instance_count`."""
    keys = file.parallel
    workers = flag or keys.workers
    if workers is None and file.loop.collaborative.enabled:
        workers = file.loop.collaborative.instance_count
    rented: Kaggle | RunPod | None = None
    if file.compute.lower() == "kaggle":
        kaggle = file.kaggle
        metadata = _notebook_metadata(root, kaggle.notebook_dir)
        rented = Kaggle(kaggle.kernel_ref, kaggle.accelerator, kaggle.api_token_env, metadata)
    if file.compute.lower() == "runpod":
        pod = file.runpod
        rented = RunPod(
            pod.gpu_type, pod.docker_image, pod.api_key_env, pod.volume_id, pod.idle_minutes
        )
    return Parallel(workers, keys.env, keys.launcher, keys.scheduler, rented)


def obstacles(plan: Plan, compute: str, parallel: Parallel) -> list[str]:
    """List what keeps these workers from being used."""
    if compute.lower() not in BACK_ENDS:
        return [f"`compute: {compute}` is not supported; choose from {', '.join(BACK_ENDS)}"]
    found = []
    if parallel.is_remote and plan.sandbox.mode == "required":
        found.append("the policy says `sandbox: required`, and a remote worker has no sandbox")
    if parallel.is_remote and parallel.launcher:
        found.append("`parallel.launcher` is only for workers that start on this machine")
    if parallel.scheduler and parallel.rented:
        found.append(f"choose between `parallel.scheduler` and `compute: {compute}`")
    if parallel.scheduler:
        from harness.extras.cluster import check_address

        try:
            check_address(parallel.scheduler, "parallel.scheduler")
        except InputError as problem:
            found.append(str(problem))
    rented = parallel.rented
    if isinstance(rented, Kaggle):
        if not re.fullmatch(r"\w[\w-]*/[\w-]+", rented.kernel_ref):
            found.append("`kaggle.kernel_ref` must name a notebook, as owner/slug")
        if parallel.workers not in (None, 1):
            found.append("`compute: kaggle` runs one session at a time, so it has one worker")
        found += _lacks_for_renting(plan, "kaggle", rented.api_token_env)
    if isinstance(rented, RunPod):
        if not shutil.which("ssh") or not shutil.which("ssh-keygen"):
            found.append("`compute: runpod` needs ssh and ssh-keygen on the PATH")
        found += _lacks_for_renting(plan, "runpod", rented.api_key_env)
    return found


def describe(parallel: Parallel) -> list[str]:
    """Return the lines for a dry run."""
    if parallel.rented:
        lines = [f"rents, after approval: {parallel.rental()}"]
    elif parallel.scheduler:
        lines = [f"workers: {parallel.workers or 'all'} of the cluster at {parallel.scheduler}"]
    else:
        lines = [f"workers: {parallel.workers or 1} on this machine"]
    for name, value in parallel.env.items():
        lines.append(f"  with {name}={value}")
    if parallel.launcher:
        lines.append(f"  through {parallel.launcher}")
    return lines


def _lacks_for_renting(plan: Plan, extra: str, key_name: str) -> list[str]:
    lacks = []
    if not find_spec(extra):
        lacks.append(f"`compute: {extra}` needs the `{extra}` extra (pip install '.[{extra}]')")
    key = plan.secrets.get(key_name)
    if key:
        plan.secrets.add(key)  # Its name need not look like that of a key.
    else:
        lacks.append(f"`compute: {extra}` needs {key_name}, in the environment or in .env")
    return lacks


def _notebook_metadata(root: Path, notebook_dir: str) -> dict[str, object]:
    name = must_be_inside(root, f"{notebook_dir}/kernel-metadata.json", "kaggle.notebook_dir")
    file = root / name
    if not file.is_file():
        return {}
    try:
        metadata = json.loads(read_text(file))
    except ValueError as error:
        raise InputError(f"{file} is not JSON: {error}") from None
    if not isinstance(metadata, dict):
        raise InputError(f"{file} must hold a JSON object")
    return {key: metadata[key] for key in KEPT_METADATA if key in metadata}
