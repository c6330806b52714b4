"""`item`: one attempt at an item of a batch, on a cluster's worker. People do not type it."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from harness.cli.orders import take_order
from harness.extras.batch.attempt import Attempt, run_attempt
from harness.extras.batch.copies import Copies
from harness.policy import Policy
from harness.runs.options import Options, Origin
from harness.runs.prepare import prepare_shared


def main(args: Namespace) -> int:
    order, stop = take_order()
    stand_in = Path("../workspace")  # The real one is on another machine.
    stand_in.mkdir()
    options = Options(
        order["task"],
        model=order["model"],
        workspace=stand_in,
        settings=tuple(order["settings"]),
        origin=Origin(Path(order["config"]).absolute(), is_trusted=True),  # The user has sent it.
        own_config=order["own_config"],
    )
    plan = prepare_shared(options, os.environ)
    # A rule may name a path by the workspace's whole name, as it is at home.
    at_home = replace(plan.workspace, root=Path(order["workspace"]))
    plan = replace(plan, policy=Policy(plan.policy.layers, at_home))
    copies = Copies(Path(order["base"]).resolve(), at_home.root.name or "workspace")
    run_attempt(Attempt(**order["attempt"]), plan, copies, stop, model_is_loaded=False)
    return 0
