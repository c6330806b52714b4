"""Work out which files an eara.yaml lets a model change, which it protects, and which it hides."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.runs import judges
from harness.workspace import Workspace

from ..settings import Gate, covers
from .keys import Eara
from .reader import FILE_NAME

SCRIPT = re.compile(r"[^*?]+\.(py|sh|js|mjs|ts|rb|pl|R|jl)")
SHELL_WORD = re.compile(r"""[^\s'"`;|&<>()=,:]+""")
QUOTED_TEXT = re.compile(r"""'([^']*)'|"([^"]*)\"""")
LOADED_FROM_ANY_FOLDER = ("conftest.py", "sitecustomize.py")


@dataclass(frozen=True)
class Scope:
    editable: tuple[str, ...]
    protected: tuple[str, ...]
    hidden: tuple[str, ...]
    present: tuple[str, ...]  # the files that may change, of those on disk
    warnings: tuple[str, ...]


def scope_of(
    eara: Eara,
    root: Path,
    gates: Sequence[Gate],
    holdout: str | None,
    secret: tuple[str, ...],
    may_change: Sequence[str],
) -> Scope:
    """Sort the workspace's files. `gates` includes the metric's command.

    `secret` holds the globs of `metric.hidden`.
    """
    files = [str(path.relative_to(root)) for path in Workspace(root).walk()]
    warnings: list[str] = []
    patterns = list(eara.source_files)
    if eara.train_script:
        patterns.append(eara.train_script)
    sources = tuple(_globs(root, "", patterns, warnings))
    editable, forbidden = _boundaries(eara, root, sources, warnings)

    # Protect the files that a command names, unless they are declared as sources.
    relied_on: set[str] = set()
    for gate in gates:
        # `pytest tests` names its tests, but `ruff check src` names the code that is being edited.
        folders_too = gate.name not in ("build", "lint")
        relied_on |= _files_named_in(gate.command, root, files, warnings, folders_too)
    protected = [FILE_NAME, *forbidden]
    for name in sorted(relied_on):
        if covers(editable, name) and not covers(sources, name):
            protected.append(name)

    # A file that judges is editable only by its own name, and never through a glob.
    # That holds for one that is yet to be written too, such as a conftest.py. New tests are free.
    unwritten = [glob.removeprefix("**/") for glob in judges.SETTINGS if glob.count("*") == 2]
    folders = {name.rpartition("/")[0] for name in files if covers(editable, name)} - {""}
    unwritten += [
        f"{folder}/{name}" for folder in sorted(folders) for name in LOADED_FROM_ANY_FOLDER
    ]
    for gate in gates:
        command = judges.with_inner_checks(gate.command, Workspace(root))
        for name in judges.among([*files, *unwritten], command):
            is_meant = name in sources + editable or covers(tuple(may_change), name)
            if covers(editable, name) and not is_meant and name not in protected:
                protected.append(name)

    # Hide the files that only the holdout names, and eara.yaml, which holds its command.
    hidden = list(secret)
    if holdout:
        hidden.append(FILE_NAME)
        held_out = _files_named_in(holdout, root, files, warnings, folders_too=True) - relied_on
        for name in sorted(held_out):
            if not covers(sources, name):
                hidden.append(name)

    off_limits = (*protected, *hidden)
    present = [name for name in files if covers(editable, name) and not covers(off_limits, name)]
    unmatched = []
    for glob in dict.fromkeys(editable + sources):
        if not any(covers((glob,), name) for name in files):
            unmatched.append(glob)
    if unmatched:
        warnings.append(f"no file on disk matches {', '.join(unmatched)}")
    return Scope(
        editable, tuple(protected), tuple(hidden), tuple(present), tuple(dict.fromkeys(warnings))
    )


def relative_name(root: Path, name: str) -> str | None:
    """Return the name relative to the workspace, or None if it leads out of it."""
    path = Path(os.path.normpath(root / os.path.expanduser(name)))
    if not path.is_relative_to(root):
        return None
    return str(path.relative_to(root))


def must_be_inside(root: Path, name: str, key: str) -> str:
    """Return the relative name. Raises InputError unless it is below the root and not in .git."""
    relative = relative_name(root, name)
    if relative is None or relative == "." or ".git" in Path(relative).parts:
        raise InputError(f"{key}: '{name}' must lie inside the workspace")
    return relative


def globs_inside(root: Path, patterns: list[str], key: str) -> tuple[str, ...]:
    """Turn a key's patterns into globs. Raises InputError if one leads out of the workspace."""
    for pattern in patterns:
        must_be_inside(root, pattern, key)
    return tuple(_globs(root, "", patterns, warnings=[]))


def _boundaries(
    eara: Eara, root: Path, sources: tuple[str, ...], warnings: list[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Return the editable globs and the forbidden ones.

    A project whose root is outside the workspace allows nothing, and preflight.py refuses it.
    """
    if not eara.boundaries.projects:
        return sources, []
    allowed = []
    forbidden = []
    for project in eara.boundaries.projects:
        top = relative_name(root, project.root)
        if top is None:
            continue
        forbidden += _globs(root, top, project.forbidden_file_patterns, warnings)
        if project.allowed_file_patterns is not None:
            allowed += _globs(root, top, project.allowed_file_patterns, warnings)
        elif eara.source_files or eara.train_script:
            allowed += [glob for glob in sources if Path(glob).is_relative_to(top)]
        else:
            allowed += _globs(root, top, ["**"], warnings)
    return tuple(dict.fromkeys(allowed)), forbidden


def _globs(root: Path, top: str, patterns: list[str], warnings: list[str]) -> list[str]:
    """Turn patterns below `top` into globs from the root. A folder stands for all that is in it."""
    globs = []
    for pattern in patterns:
        name = relative_name(root, os.path.join(top, pattern))
        if name is None:
            warnings.append(f"{pattern} is outside the workspace")
        elif pattern.endswith("/") or os.path.isdir(root / name):
            globs.append(f"{name}/**".removeprefix("./"))
        else:
            globs.append(name)
    return globs


def _files_named_in(
    command: str, root: Path, files: list[str], warnings: list[str], folders_too: bool
) -> set[str]:
    """Find the files that a command names, as paths or Python modules. Imports are not followed."""
    words = SHELL_WORD.findall(command)
    quoted = [single or double for single, double in QUOTED_TEXT.findall(command)]
    found = set()
    for word in words + quoted:
        name = relative_name(root, word)
        if name is None or name == ".":
            continue
        module_file = f"{word.replace('.', '/')}.py"
        globs: tuple[str, ...] = (name, module_file)
        if folders_too:
            globs += (f"{name}/**",)
        matching = {file for file in files if covers(globs, file)}
        if not matching and word in words and SCRIPT.fullmatch(word):
            warnings.append(f"{word}, which a command names, is not on disk")
        found |= matching
    return found
