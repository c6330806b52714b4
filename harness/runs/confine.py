"""Choose a run's sandbox from its policy, and say what it grants."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.approval import Person
from harness.errors import InputError
from harness.files.secrets import is_kept_secret
from harness.runs.plan import Plan
from harness.sandbox import landlock
from harness.sandbox.git import Git
from harness.sandbox.settings import Sandbox
from harness.sandbox.view import follow

INSTALL = "install bubblewrap (docs/safety.md has the steps)"
SWITCH_OFF = "let commands do all that you can, with `--set policy.sandbox=off`"


def secrets_in(
    root: Path, environment: Mapping[str, str], earlier: Iterable[Path], granted: Iterable[Path]
) -> list[Path]:
    """What is secret in a workspace, though its name does not say so.

    What was hidden `earlier` stays so, or a run could uncover a file by editing .gitignore.
    """
    suspects = Git(environment, [root]).ignored(root)
    suspects += [path for path in earlier if root in path.parents]
    found = list(filter(is_kept_secret, suspects))
    home = Path.home().resolve()
    if home.is_relative_to(root):  # Programs keep their logins in its dot files.
        found += home.glob(".*")
    return sorted(set(found) - set(granted) - {root})


def sandbox_for(plan: Plan) -> Sandbox:
    """Use the strictest mode that any layer sets, with all that any layer grants."""
    layers = plan.layers.values()
    modes = {layer.sandbox for layer in layers}
    sandbox = Sandbox(
        mode=next((mode for mode in ("required", "auto", "off") if mode in modes), "auto"),
        network=any(layer.network for layer in layers),
        readable=tuple(_granted(plan, name) for layer in layers for name in layer.readable),
        writable=tuple(_granted(plan, name) for layer in layers for name in layer.writable),
        skills=tuple(skill.folder for skill in plan.skills),
        pass_env=tuple(name for layer in layers for name in layer.pass_env),
        devices=tuple(pattern for layer in layers for pattern in layer.devices),
    )
    if sandbox.mode == "off":
        return sandbox
    sandbox = sandbox.with_a_way(plan.secrets.get("PATH") or os.defpath, plan.workspace.root)
    if not sandbox.way and sandbox.mode == "required":
        plan.need(f"policy.sandbox is required, but does not work ({sandbox.problem}); {INSTALL}")
    has_commands = "run_shell" in plan.allowed or plan.task.driver or _has_checks(plan)
    if sandbox.way == "Landlock" and has_commands:
        plan.warnings.append(f"{landlock.NOT_COVERED}. For all of it, {INSTALL}.")
    return sandbox


def _granted(plan: Plan, name: str) -> Path:
    """A command could point a link in the workspace anywhere, so a grant may not rest on one."""
    path, root = plan.project.path(name), plan.workspace.root
    as_written = plan.project.file.parent / os.path.expanduser(name)
    if (
        not path.is_relative_to(root)
        and not follow(as_written, lambda step: root in step.parents)[0]
    ):
        raise InputError(
            f"policy: {name} leads through a link in the workspace; grant {path} itself"
        )
    return path


def check_commands_can_run(plan: Plan, person: Person) -> None:
    """Stop before anything is spent if commands could be neither confined nor approved."""
    if not plan.sandbox.grant_needed() or person.can_grant or plan.policy.waits_for_approvals():
        return
    if _has_checks(plan) or _would_run_commands(plan, person):
        raise InputError(
            f"no sandbox works here ({plan.sandbox.problem}), and nobody is there to approve each"
            f" command; either {INSTALL}, or {SWITCH_OFF}"
        )


def _has_checks(plan: Plan) -> bool:
    return any(criterion.kind == "passes" for criterion in plan.criteria)


def _would_run_commands(plan: Plan, person: Person) -> bool:
    if "run_shell" not in plan.allowed:
        return False
    actions = [rule.action for _, rule in plan.policy.rules_for("run_shell")]
    actions.append(plan.policy.decide(plan.tools["run_shell"], {}, plan.allowed, plan.workspace)[0])
    return person.approves_all or "allow" in actions


def grants(plan: Plan) -> list[str]:
    """The sandbox and all that it grants, in words, for `--dry-run`."""
    sandbox = plan.sandbox
    if sandbox.mode == "off":
        lines = ["off: commands can do all that you can"]
    elif sandbox.way:
        lines = [f"{sandbox.mode}, by {sandbox.way}"]
    else:
        lines = [f"{sandbox.mode}: not available, so each command asks ({sandbox.problem})"]
    if sandbox.network:
        lines.append("network: granted")
    for key in ("readable", "writable", "pass_env", "devices"):
        if granted := getattr(sandbox, key):
            lines.append(f"{key}: {', '.join(map(str, granted))}")
    if may_change := plan.policy.may_change():
        lines.append(f"may_change: {', '.join(may_change)}")
    return lines
