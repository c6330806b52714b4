"""Choose the back end that the settings ask for. A remote one is imported only now."""

from harness.runs.context import Context

from .jobs import Compute
from .local import LocalCompute
from .options import Kaggle, Parallel, RunPod
from .remote import Files

RENTING = "renting hardware"
PODS_NOTE = "pods_rented"


def open_compute(context: Context, parallel: Parallel, files: Files) -> Compute:
    """Raises ToolError if renting is not approved."""
    local = LocalCompute(context, parallel, files.source, files.links)
    rented = parallel.rented
    if rented:
        context.approve(RENTING, f"Rent {parallel.rental()}.")
    compute: Compute = local
    if isinstance(rented, Kaggle):
        from .on_kaggle import KaggleCompute

        compute = KaggleCompute(context, rented, files, local.executor(0))
    elif isinstance(rented, RunPod):
        from .on_runpod import RunPodCompute

        context.log(PODS_NOTE, key_name=rented.api_key_env)
        compute = RunPodCompute(context, parallel, rented, files)
    elif parallel.scheduler:
        from .on_dask import DaskCompute

        compute = DaskCompute(context, parallel, files)
    context.at_end(compute.close)
    return compute


def end_pods_left_behind(context: Context) -> None:
    """End what a killed attempt had rented, even if the settings no longer name RunPod."""
    rentals = context.logged(PODS_NOTE)
    if rentals and context.leftovers():
        from .on_runpod import Pods

        Pods(context, rentals[-1]["key_name"]).close()
