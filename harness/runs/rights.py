"""A run's rights: the layers of its policy, and its workspace with what is protected there."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from harness.errors import InputError
from harness.formats import settings, tool_files
from harness.formats.config import (
    PolicyConfig,
    PolicyFile,
    ToolConfig,
    parse,
)
from harness.formats.inputs import read_text
from harness.formats.task_file import TaskFile
from harness.runs import confine, past_runs
from harness.runs.options import Options
from harness.runs.project import (
    CONFIG_NAME,
    DEFAULT_POLICY,
    Project,
    from_own_folder,
)
from harness.sandbox.environment import own_folder
from harness.workspace import Workspace

CHECKOUT = tool_files.PACKAGE.parent
DEFAULT = "the default policy"  # the layer that makes edits ask
EDITS = ("write_file", "edit_file")
Layers = dict[str, PolicyFile]


def read_policy(file: Path) -> PolicyFile:
    return parse(PolicyFile, read_text(file), file)


def policy_layers(project: Project, task: TaskFile, file: Path, given: PolicyConfig) -> Layers:
    """The layers by where each came from, the most specific first."""
    layers = _written_policies(project, task)
    # Edits ask, unless the list of what asks is emptied or their risk is declared to be low.
    is_emptied = any(
        "require_approval" in layer.model_fields_set and not layer.require_approval
        for layer in (given, *layers.values())
    )
    if not is_emptied:
        tools = project.config.tools or {}
        edits = [name for name in EDITS if (tools.get(name) or ToolConfig()).risk != "low"]
        layers[DEFAULT] = PolicyFile(require_approval=edits)
    if given.model_fields_set:
        layers = {name: settings.overruled(layer, given) for name, layer in layers.items()}
        layers = {settings.FLAG: given, **layers}
    blocked = [name.text for name in task.blocked]
    return {
        f'"Cannot do" of {file.name}': PolicyFile(
            block=blocked, may_change=task.settings.may_change
        ),
        **layers,
    }


def _written_policies(project: Project, task: TaskFile) -> Layers:
    """The task's policy, then the project's, and then the user's own."""
    layers: Layers = {}
    if name := task.settings.policy:
        if not project.is_trusted and not os.path.isabs(os.path.expanduser(name)):
            raise InputError(
                f"the task's policy {name} would come from {project.file.parent}, which is not"
                " trusted; start in the task's own project, or run `agent-harness trust`"
            )
        layers[name] = read_policy(project.path(name))
    layers[project.file.name] = project.config.policy
    shared = project.config.policy.file
    if not shared and project.is_trusted and project.path(DEFAULT_POLICY).is_file():
        shared = DEFAULT_POLICY
    if shared:
        layers[shared] = read_policy(project.path(shared))
    own = project.own.policy
    if own.model_fields_set:
        layers[str(own_folder() / CONFIG_NAME)] = own
    if own.file:
        layers[own.file] = from_own_folder(read_policy(Path(own.file)))
    return layers


def workspace_for(
    project: Project,
    task: TaskFile,
    file: Path,
    layers: Layers,
    options: Options,
    environment: Mapping[str, str],
) -> Workspace:
    """The workspace, with all that steers the harness protected, and credentials hidden."""
    root = _root(project, task, layers, options)
    protected = project.own_files()
    for policy in (task.settings.policy, project.config.policy.file, project.own.policy.file):
        if policy:
            protected.append(project.path(policy))
    if (own_folder() / CONFIG_NAME).is_symlink():  # as into a repository of dotfiles
        protected.append((own_folder() / CONFIG_NAME).resolve())
    if options.file is not None:
        protected.append(file)
        # A config beside the task, or above it, would apply to the task's next run.
        protected += [
            folder / CONFIG_NAME for folder in file.parents if root in (folder, *folder.parents)
        ]
    own_code = [tool_files.PACKAGE, tool_files.SHIPPED, Path(sys.prefix).resolve()]
    own_code.append((project.file.parent if project.has_config else CHECKOUT) / "agent.py")
    for path in own_code:
        if path.exists() and not root.is_relative_to(path):
            protected.append(path)

    for path in (*protected, own_folder()):
        if root.is_relative_to(path):
            raise InputError(f"the workspace {root} lies in {path}, which no tool may change")
    if root.exists() and not root.is_dir():
        raise InputError(f"the workspace {root} is not a folder")
    granted = [project.path(name) for layer in layers.values() for name in layer.readable]
    earlier = past_runs.hidden_before(project, root)
    hidden = [*project.private_files(), *confine.secrets_in(root, environment, earlier, granted)]
    return Workspace(root, tuple(protected), tuple(hidden))


def _root(project: Project, task: TaskFile, layers: Layers, options: Options) -> Path:
    if options.origin and options.origin.workspace:
        root = options.origin.workspace
        if options.workspace and not root.is_dir():
            raise InputError(f"the workspace '{root}' is not a folder")
        return root
    if options.workspace is not None:
        root = Path(options.workspace).expanduser().resolve()
        if not options.workspace or not root.is_dir():
            raise InputError(f"the workspace '{options.workspace}' is not a folder")
        return root
    named = [layers.get(settings.FLAG, PolicyFile()).workspace_root, task.settings.workspace]
    named += [layer.workspace_root for layer in layers.values()]
    name = next(filter(None, named), "." if project.is_guest else "workspace")
    project.refuse_links([name])
    return project.path(name)
