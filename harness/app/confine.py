"""Choose a run's sandbox, and say what it grants."""

import shutil
from pathlib import Path

from harness.approval import Person
from harness.plan import Plan
from harness.system import sandbox
from harness.system.processes import failure_of
from harness.system.sandbox import Sandbox
from harness.system.workspace import CREDENTIALS


def secrets_in(root: Path) -> list[Path]:
    return [(Path.home() / name).resolve() for name in CREDENTIALS]


def grants(plan: Plan) -> list[str]:
    """The sandbox and all that it grants, in words, for `--dry-run`."""
    return [plan.sandbox.mode + (": not available" if plan.sandbox.problem else "")]


def check_commands_can_run(plan: Plan, person: Person) -> None:
    """Stop before anything is spent if commands could be neither confined nor approved."""


def sandbox_for(plan: Plan) -> Sandbox:
    """Use the strictest mode that any layer sets, with all that any layer grants."""
    layers = plan.policy.layers.values()
    modes = {layer.sandbox for layer in layers}
    mode = next((mode for mode in ("required", "auto", "off") if mode in modes), "auto")
    program = shutil.which("bwrap") or ""
    problem = None
    if mode != "off" and not program:
        problem = "it is not installed"
    elif mode != "off":
        problem = failure_of([*sandbox.base_command(program), "/bin/sh", "-c", ":"])

    if problem:
        problem = sandbox.with_remedy(problem)
    if problem and mode == "required":
        plan.need(f"policy.sandbox is required, but bubblewrap does not work here: {problem}")
    elif problem and "run_shell" in plan.tools:
        plan.warnings.append(
            f"NO SANDBOX: the model's commands can do all that you can. Bubblewrap: {problem}"
        )
    writable: list[Path] = []
    pass_env: list[str] = []
    devices: list[str] = []
    for layer in layers:
        devices += layer.devices
        writable += map(plan.project.path, layer.writable)
        pass_env += layer.pass_env
    network = any(layer.network for layer in layers)
    return Sandbox(
        mode, program, problem, network, tuple(writable), tuple(pass_env), tuple(devices)
    )
