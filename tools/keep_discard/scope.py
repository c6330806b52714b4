"""Which files an eara.yaml lets a model change, which it protects, and which it hides."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.system.workspace import Workspace

from .eara import FILE_NAME
from .eara_keys import Eara
from .repository import covers
from .settings import Gate

SCRIPT = re.compile(r"[^*?]+\.(py|sh|js|mjs|ts|rb|pl|R|jl)")


@dataclass(frozen=True)
class Scope:
    editable: tuple[str, ...]
    protected: tuple[str, ...]
    hidden: tuple[str, ...]
    present: tuple[str, ...]  # the files that may change, of those on disk
    warnings: tuple[str, ...]


def scope_of(eara: Eara, root: Path, gates: Iterable[Gate], holdout: str | None) -> Scope:
    """`gates` includes the metric's command."""
    files = [path.relative_to(root).as_posix() for path in Workspace(root).walk()]
    warnings: list[str] = []
    named = [*eara.source_files, *filter(None, [eara.train_script])]
    sources = tuple(_globs(root, "", named, warnings))
    editable, forbidden = _boundaries(eara, root, sources, warnings)

    relied_on: set[str] = set()
    for gate in gates:
        # `pytest tests` names its tests. What `ruff check src` names is what is being edited.
        folders_too = gate.name not in ("build", "lint")
        relied_on |= _named_in(gate.command, root, files, folders_too, warnings)
    held_out = _named_in(holdout or "", root, files, True, warnings) - relied_on
    hidden = [FILE_NAME, *(n for n in sorted(held_out) if not covers(sources, n))] * bool(holdout)
    guarded = [n for n in sorted(relied_on) if covers(editable, n) and not covers(sources, n)]
    protected = (FILE_NAME, *forbidden, *guarded)

    present = [n for n in files if covers(editable, n) and not covers((*protected, *hidden), n)]
    globs = dict.fromkeys(editable + sources)
    if missing := [glob for glob in globs if not any(covers((glob,), n) for n in files)]:
        warnings.append(f"no file on disk matches {', '.join(missing)}")
    return Scope(editable, protected, tuple(hidden), tuple(present), tuple(dict.fromkeys(warnings)))


def inside(root: Path, name: str) -> str | None:
    """The name from the workspace, or None if it leads out of it."""
    path = Path(os.path.normpath(root / os.path.expanduser(name)))
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def must_be_inside(root: Path, name: str, key: str) -> str:
    if (found := inside(root, name)) in (None, ".") or ".git" in Path(found or "").parts:
        raise InputError(f"{root / FILE_NAME}: {key}: '{name}' must lie inside the workspace")
    return str(found)


def _boundaries(
    eara: Eara, root: Path, sources: tuple[str, ...], warnings: list[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Boundaries that cannot be applied allow nothing; `source_files` does not stand in."""
    if not eara.boundaries.projects:
        return sources, []
    allowed, forbidden = [], []
    for project in eara.boundaries.projects:
        if (top := inside(root, project.root)) is None:
            warnings.append(f"boundaries: the root {project.root} is outside the workspace")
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
    globs = []
    for pattern in patterns:
        if (name := inside(root, os.path.join(top, pattern))) is None:
            warnings.append(f"{pattern} is outside the workspace")
        elif pattern.endswith("/") or os.path.isdir(root / name):
            globs.append(f"{name}/**".removeprefix("./"))
        else:
            globs.append(name)
    return globs


def _named_in(
    command: str, root: Path, files: list[str], folders_too: bool, warnings: list[str]
) -> set[str]:
    """By its words, as paths or as Python modules. What those files import is not followed."""
    found = set()
    if f"{root}/" in f"{command}/":
        warnings.append(f"a command names {root}, where no experiment is; use relative paths")
    quoted = [a or b for a, b in re.findall(r"""'([^']*)'|"([^"]*)\"""", command)]
    words = re.findall(r"""[^\s'"`;|&<>()=,:]+""", command)
    for word in words + quoted:
        if (name := inside(root, word)) in (None, "."):
            continue
        globs = (str(name), f"{word.replace('.', '/')}.py", *[f"{name}/**"] * folders_too)
        matching = {file for file in files if covers(globs, file)}
        if not matching and word in words and SCRIPT.fullmatch(word):
            warnings.append(f"{word}, which a command names, is not on disk")
        found |= matching
    return found
